// The tiles of `linear`, for each kind of target.
#pragma once

#include <inlay/ops/linear.h>

#include <vector>

namespace inlay::ops {

struct LinearTiling {
  int rows, columns, block_k;
  bool persistent = false;  ///< Whether there is one program for each SM, which takes tile after tile.

  bool operator==(const LinearTiling&) const = default;
};

/// All that `linear` chooses from.
std::vector<LinearTiling> linear_tilings(const Target& target, DType dtype);

/// The one that ends soonest for a result of this size, its last wave of tiles included.
LinearTiling best_linear_tiling(const Device& device, DType dtype, int64_t rows, int64_t columns);

/// 0 leaves it to the compiler.
int linear_stages(const LinearTiling& tiling, int64_t inputs);

/// `linear`, in these tiles if there are any.
Tensor linear_in_tiles(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                       const LinearOptions& options, const std::optional<LinearTiling>& tiling);

}  // namespace inlay::ops
