// Traces a lambda without a device.
#pragma once

#include <inlay/language.h>
#include <inlay/trace.h>

#include <functional>
#include <string>

namespace inlay::test {

/// The IR of a kernel named "k", whose parameters are a matrix of `f32` and an `i64`.
inline std::string traced(const std::function<void(View x, Tile n)>& body) {
  Trace trace("k");
  const View x = trace.view_parameter({.dtype = f32, .rank = 2});
  body(x, trace.scalar_parameter(i64));
  return trace.finish();
}

}  // namespace inlay::test
