#include "linear/tiling.h"

#include <inlay/inlay.h>

#include <algorithm>
#include <cmath>

namespace inlay::ops {

std::vector<LinearTiling> linear_tilings(const Target& target, DType dtype) {
  if (target.is_cpu()) return {{64, 128, 128}};
  if (!target.has_matrix(dtype)) return {{64, 64, 16}};
  if (target.has_tensor_maps) {
    // The smallest tile is deep, so that its stages keep enough bytes on their way to hide the memory's latency.
    return {{128, 256, 64, true}, {192, 192, 64, true}, {128, 192, 64, true},
            {128, 128, 64, true}, {128, 96, 64, true},  {64, 128, 128, true}};
  }
  if (target.thread_registers >= 255) return {{128, 128, 32}, {64, 64, 32}};
  return {{64, 64, 32}};
}

LinearTiling best_linear_tiling(const Device& device, DType dtype, int64_t rows, int64_t columns) {
  // In units of one result's products: what it costs a core to read a row of an operand, and the cache to supply it
  // while all cores ask. Small tiles need more rows for each result.
  constexpr double read_cost = 16, supply_cost = 85;
  auto time = [&](const LinearTiling& tiling) {
    const int64_t tiles = cdiv(rows, tiling.rows) * cdiv(columns, tiling.columns);
    const double operands = tiling.rows + tiling.columns, cores = device.cores();
    const double waves = std::ceil(static_cast<double>(tiles) / cores);
    return std::max(waves * (tiling.rows * tiling.columns + read_cost * operands),
                    static_cast<double>(tiles) / cores * operands * supply_cost);
  };
  return std::ranges::min(linear_tilings(device.target(), dtype), {}, time);
}

int linear_stages(const LinearTiling& tiling, int64_t inputs) {
  // Where tiles end often, the memory of a fourth stage does more good by letting a large one leave all at once.
  constexpr int64_t short_product = 1024, large_tile = 128 * 256;
  return tiling.persistent && inputs <= short_product && tiling.rows * tiling.columns >= large_tile ? 3 : 0;
}

}  // namespace inlay::ops
