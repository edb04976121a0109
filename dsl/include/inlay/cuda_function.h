// Calling CUDA C++ from a kernel.
#pragma once

#include <inlay/tile.h>

#include <string>

namespace inlay {

/// A device function, applied to each element of tiles that broadcast together. NVRTC compiles it with the first
/// kernel that calls it, and it is cached and bundled as part of that kernel. Only NVIDIA's GPUs run such a kernel.
///
///     const CudaFunction sinc("sinc", f32, R"(
///       __device__ float sinc(float x) { return x == 0 ? 1 : sinpif(x) / (3.14159265f * x); }
///     )");
///     y.store({i}, sinc(x.load({i}, {1024})));
///
/// Each argument arrives as the C++ type of its dtype, and floats of under 32 bits as `float`. The function must have
/// no effects: it may be called more than once for an element, or for values that are no element's.
class CudaFunction {
 public:
  /// `name` is what to call, such as "blend<3>". What it returns is converted to `result`.
  CudaFunction(std::string name, DType result, std::string source);

  Tile operator()(TileOperand first, const std::convertible_to<Tile> auto&... rest) const {
    return call({Tile(first.value), Tile(rest)...}, first.at);
  }

 private:
  Tile call(const Tiles& arguments, Location at) const;

  std::string name_, source_;
  DType result_;
};

}  // namespace inlay
