// What the C functions that Python calls have in common. Each returns null, or the text of an error.
#pragma once

#include <inlay/inlay.h>

#include <exception>
#include <string>

namespace bench {

template <class Body>
const char* guarded(Body body) noexcept {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

/// A null `native` is the default stream, for inlay as for CUDA.
inline inlay::Stream stream_of(void* native, const inlay::Tensor& tensor) {
  return native ? inlay::Stream::borrow(native, tensor.device()) : inlay::Stream();
}

}  // namespace bench
