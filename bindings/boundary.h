// What crosses between C and C++: pointers that may be null, names, and exceptions.
#pragma once

#include <inlay/c.h>
#include <inlay/dlpack.h>
#include <inlay/error.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace inlay::bindings {

/// Keeps the message of the exception that is being handled.
InlayStatus note_failure() noexcept;

template <class Action>
InlayStatus guarded(const Action& action) noexcept {
  try {
    action();
    return INLAY_OK;
  } catch (...) {
    return note_failure();
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (!pointer) throw Error(std::string(name) + " is null");
  return *pointer;
}

template <class T>
std::span<const T> list_of(const T* first, int count, const char* name) {
  if (count < 0) throw Error(std::string("the number of ") + name + " is negative");
  return {count > 0 ? &required(first, name) : nullptr, static_cast<size_t>(count)};
}

Tensor tensor_of(const DLTensor* tensor, const char* name);
std::optional<Tensor> maybe(const DLTensor* tensor);
Stream stream_of(void* native, Device device);

/// The place of `name` among the `choices`, which a refusal lists.
size_t choose(const char* what, const char* name, const std::vector<std::string>& choices);

}  // namespace inlay::bindings
