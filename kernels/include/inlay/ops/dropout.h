// Seeds for dropout that are drawn on the device, so that each replay of a CUDA graph drops other elements.
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>

#include <optional>

namespace inlay::ops {

struct DrawSeedOptions {
  Stream stream = {};
  std::optional<Tensor> out = {};  ///< Where to put the seed, instead of a new tensor.
};

/// Draws a `device_seed` for the dropout of attention or of a norm, as an `i64` scalar.
///
/// `generator` is `i64[2]` on the device, and holds a seed and an offset. The result depends on those two alone, and
/// the offset then grows by 1. Both happen in the stream, so a graph that captures this call draws again at each
/// replay. Give the same result to a forward pass and to its backward pass.
///
///     const Tensor generator = Tensor::from(std::vector<int64_t>{42, 0}, {2});    // Before the capture.
///     const ops::NormOptions options = {
///         .dropout = 0.1, .device_seed = ops::draw_seed(generator, {.stream = stream}), .stream = stream};
Tensor draw_seed(const Tensor& generator, const DrawSeedOptions& options = {});

}  // namespace inlay::ops
