// The tiles of `quantized_linear`, for each kind of target.
#include <inlay/ops/batch_invariance.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "linear/time_model.h"
#include "quantized/multiply.h"

namespace inlay::ops {
namespace {

/// As many terms as tensor cores add in 8-bit floats, and as most blocks have.
constexpr int usual_step = 128;

/// Up to here, widening the weights is most of a tile's work.
constexpr int few_rows = 32;

/// How many neighbours along K share the scales of both operands, up to `usual_step`.
int step_of(const QuantizedProduct& work) {
  return std::gcd(shared_columns(work.x_form.block, usual_step), shared_columns(work.weight.form.block, usual_step));
}

bool has_one_scale_along_k(const QuantizedProduct& work) {
  constexpr int64_t most_integer_terms = INT32_MAX / (INT8_MIN * INT8_MIN);
  return work.x_form.block.columns == ScaleBlock::whole && work.weight.form.block.columns == ScaleBlock::whole &&
         (work.x[0].dtype() != i8 || work.weight.grid.columns <= most_integer_terms);
}

/// How many programs share an SM. With few rows, that is as many as have four warpgroups, or two if the rows are
/// over 16.
int programs_per_core(const ProductTiling& tiling) {
  if (tiling.programs != ProductTiling::one_for_each_tile) return 1;
  return std::max((tiling.rows <= 16 ? 256 : 128) / tiling.columns, 1);
}

/// In microseconds, fitted to an H200.
double hopper_time(const QuantizedProduct& work, const ProductTiling& tiling, int64_t tiles, int cores) {
  const int64_t items = tiles * tiling.splits;
  const int64_t together = std::min<int64_t>(cdiv(items, cores), programs_per_core(tiling));
  const double waves = static_cast<double>(cdiv(items, cores * together)), programs = static_cast<double>(together);
  const double area = tiling.rows * tiling.columns;
  const double k =
      static_cast<double>(cdiv(cdiv(work.weight.grid.columns, tiling.block_k), tiling.splits) * tiling.block_k);
  const double nanoseconds =
      work.is_x_quantized() ? 0.75 + 1.27e-4 * area : 1.1 + programs * (0.08 + 0.01 * tiling.columns + 2.7e-4 * area);
  const Tensor& values = work.weight.parts[0];
  const double memory = 2.4e-7 * static_cast<double>(values.elements() * size_of(values.dtype()));
  const double ends = 0.004 * tiling.columns + 4e-5 * waves * programs * area;
  return time_of_slowest({waves * k * nanoseconds / 1e3, memory}) + ends +
         (tiling.splits > 1 ? time_to_add_partials(static_cast<double>(items) * area) : 0);
}

/// Widened weights are wgmma's left operand, so each 64 of their columns take a warpgroup. With few rows, a step reads
/// at least 128 bytes of each of the weight's rows, as memory needs to be fast.
std::vector<ProductTiling> hopper_tilings(const QuantizedProduct& work, int rows) {
  if (work.is_x_quantized()) {
    const int step = has_one_scale_along_k(work) ? usual_step : step_of(work);
    if (rows <= few_rows) return {{std::max(rows, 16), 64, step}, {std::max(rows, 16), 128, step}};
    // Bands this tall leave fewer reads to memory, and with them more of the GPU's power to the MMAs.
    const ProductTiling large = {
        .rows = 128, .columns = 128, .block_k = step, .band = has_one_scale_along_k(work) ? 12 : 16};
    return {{64, 32, step}, {64, 64, step}, {64, 128, step}, large};
  }
  const int step = work.weight.parts[0].dtype() == i32 ? 2 * usual_step : usual_step;
  if (rows > few_rows) {
    return {{.rows = 64, .columns = 128, .block_k = step, .warps = 8},
            {.rows = 128, .columns = 128, .block_k = usual_step, .warps = 8},
            {.rows = 256, .columns = 128, .block_k = 64, .warps = 8}};
  }
  std::vector<ProductTiling> all;
  for (int columns : {64, 128, 256})
    all.push_back({.rows = rows,
                   .columns = columns,
                   .block_k = step,
                   .programs = ProductTiling::one_for_each_tile,
                   .warps = columns / 16});
  return all;
}

/// Splits that follow from the weight alone, and end at the same places for every step. Many rows pay for their partial
/// sums, so each is long.
int64_t invariant_splits(const QuantizedProduct& work) {
  constexpr int64_t least_k = 4096, narrowest_tile = 64;
  const int64_t k = work.weight.grid.columns, tiles = cdiv(work.weight.grid.rows, narrowest_tile);
  int64_t splits = work.is_x_quantized() ? 1 : std::min(work.out.device().cores() / tiles, k / least_k);
  while (splits > 1 && k % (splits * 2 * usual_step) != 0) --splits;
  return std::max<int64_t>(splits, 1);
}

/// For the large tiles of an 8-bit product. If its last wave is nearly empty and its tiles are long, all SMs share
/// those. Otherwise pairs of programs share their weights. That spares the L2, and with it power, which after many
/// waves gains more unless sums are scaled at each step.
void deal_large_tiles(const QuantizedProduct& work, ProductTiling& tiling, int cores) {
  constexpr int64_t least_stream_k = 6144, many_waves = 16, least_paired = 8;
  const int64_t down = cdiv(work.out.shape()[0], tiling.rows),
                tiles = down * cdiv(work.weight.grid.rows, tiling.columns), waves = tiles / cores, rest = tiles % cores;
  if (!batch_invariant() && work.weight.grid.columns >= least_stream_k && waves > 0 && rest > 0 &&
      rest <= cdiv(cores, 8) && (waves < many_waves || !has_one_scale_along_k(work))) {
    tiling.stream_k = true;
    tiling.stages = 5;  // The rare partial sums would otherwise take a stage's memory on their way out.
  } else if (down >= least_paired && down % 2 == 0 && waves >= 2) {
    tiling.cluster_rows = 2;
    tiling.band = 8;
  }
}

ProductTiling best_on_hopper(const QuantizedProduct& work, int rows) {
  constexpr int64_t least_split_k = 512;
  const int cores = work.out.device().cores();
  ProductTiling best;
  double least = inf;
  for (ProductTiling tiling : hopper_tilings(work, rows)) {
    const int64_t tiles = cdiv(work.out.shape()[0], tiling.rows) * cdiv(work.weight.grid.rows, tiling.columns);
    const int64_t filling =
        std::min(cores * programs_per_core(tiling) / tiles, work.weight.grid.columns / least_split_k);
    for (int64_t splits : {int64_t{1}, filling / 2, filling * 4 / 5, filling}) {
      tiling.splits = static_cast<int>(batch_invariant() ? invariant_splits(work) : std::max<int64_t>(splits, 1));
      const double time = hopper_time(work, tiling, tiles, cores);
      if (time >= least) continue;
      best = tiling;
      least = time;
    }
  }
  if (work.is_x_quantized() && best.rows == 128 && best.splits == 1) deal_large_tiles(work, best, cores);
  return best;
}

}  // namespace

QuantizedTiling best_tiling(const QuantizedProduct& work) {
  const Device device = work.out.device();
  const Target& target = device.target();
  const bool has_mma = target.has_matrix(work.is_x_quantized() ? f16 : work.x[0].dtype());
  // Only tensor cores, and the CPU's short tiles, add up in one order whatever the tile's height.
  int64_t height = work.out.shape()[0];
  if (batch_invariant() && !has_mma) height = target.is_cpu() ? std::min<int64_t>(height, 16) : 16;
  const int rows = height <= 8 ? 8 : height <= 16 ? 16 : height <= few_rows ? few_rows : 64;
  const bool is_hopper = has_mma && target.has_warpgroup_mma;

  // Sums are scaled in registers, each after an MMA of its own, so a step should not have many.
  const bool prefers_sums = is_hopper && !batch_invariant() && rows <= few_rows && step_of(work) >= usual_step / 2;
  const Scaling scaling = has_one_scale_along_k(work)             ? Scaling::result
                          : work.is_x_quantized() || prefers_sums ? Scaling::sums
                                                                  : Scaling::weights;
  if (is_hopper) return {best_on_hopper(work, rows), scaling};

  ProductTiling tiling = {std::max(rows, 16), 64, has_mma && rows <= few_rows ? usual_step : run_columns};
  if (has_mma && height > 64 && target.thread_registers >= 255 && scaling != Scaling::sums)
    tiling = {128, 128, run_columns};
  if (target.is_cpu()) tiling = {height <= 4 ? static_cast<int>(height) : std::max(rows, 16), 48, 2 * usual_step};
  if (scaling == Scaling::sums) tiling.block_k = step_of(work);
  return {tiling, scaling};
}

}  // namespace inlay::ops
