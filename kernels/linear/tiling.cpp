#include "linear/tiling.h"

#include <inlay/ops/batch_invariance.h>

#include <algorithm>
#include <cmath>

#include "linear/time_model.h"

namespace inlay::ops {
namespace {

using Tilings = std::vector<ProductTiling>;

/// If one warpgroup holds a whole tile, the compiler adds a second, and each hides the other's epilogues.
constexpr int alternating_warps = 4;

/// Many widths let some count of tiles fill the last wave. Tiles of under 64 rows are computed transposed, with the
/// weight as wgmma's left operand. Small tiles take long steps along K, which spares barriers.
Tilings hopper_tilings(const Product& product, const Operands& operands, Variety variety) {
  Tilings all;
  auto add = [&](int rows, std::initializer_list<int> widths, int block_k) {
    for (int columns : widths) all.push_back({rows, columns, block_k});
  };
  add(128, {256, 192, 160, 128, 96}, 64);
  add(64, {128}, 64);
  add(64, {64}, 128);
  if (variety == Variety::full) {
    add(128, {224, 112, 80}, 64);
    add(64, {96, 48}, 128);
    add(64, {32}, 256);
    if (!product.row_starts && !product.k_starts) {
      all.push_back({.rows = 128, .columns = 256, .block_k = 64, .cluster_rows = 2});
      if (product.accumulators == 1) add(64, {144}, 64);
    }
    for (int rows : {32, 16}) add(rows, {128}, 128);
    for (int rows : {32, 16, 8}) add(rows, {64}, 256);
  }
  if (product.row_starts) add(64, {256}, 64);
  if (product.accumulators == 1) {
    // The wider tile leaves no registers for an epilogue. Pairs of programs that share a weight gain with a long one.
    const bool is_paired = operands.epilogue == EpilogueWork::heavy && !product.row_starts;
    all.push_back({.rows = 128,
                   .columns = operands.epilogue == EpilogueWork::none ? 192 : 128,
                   .block_k = 64,
                   .cluster_rows = is_paired ? 2 : 1,
                   .warps = alternating_warps});
  }
  if (product.accumulators > 1) {
    for (ProductTiling& tiling : all) {
      if (tiling.columns >= 128 || tiling.rows < 64) (tiling.columns >= 128 ? tiling.columns : tiling.block_k) /= 2;
    }
  }
  // A box is fastest if its contiguous axis fills the swizzle of 128 bytes.
  std::erase_if(all, [&](const ProductTiling& tiling) {
    return (operands.is_x_transposed && tiling.rows % 64 != 0) ||
           (operands.is_weight_transposed && tiling.columns % 64 != 0);
  });
  return all;
}

/// Tiles of up to 16 rows are inner products along K, whose lanes are added up at each step. So steps are long.
Tilings cpu_tilings(const Product& product, const Operands& operands) {
  const ProductTiling large = {96, 128, 128};
  if (operands.is_weight_transposed || product.k <= 128) return {large, {16, 128, 64}, {4, 128, 32}, {1, 128, 32}};
  auto cost = [&](int size) { return cdiv(product.k, size) * (size + 48); };
  // A step that passes the end of K needs a padded copy of its boxes.
  auto whole = [&](int64_t most) {
    return static_cast<int>(product.k % 64 == 0 ? std::clamp<int64_t>(product.k, 256, most) : most);
  };
  const int step = std::ranges::min({1024, 768, 384, 256, whole(1024)}, {}, cost);
  // One row is bound by memory, which is fastest if the weight is read from end to end in few streams.
  const ProductTiling row = {1, 4, std::ranges::min({4096, 3072, 2048, 1536, step, whole(4096)}, {}, cost)};
  return {{large.rows, large.columns, step % 384 == 0 ? 384 : 256}, {16, 48, step}, {4, 48, step}, row};
}

/// How many tiles there are, and what each adds up. With groups on the device, these are likely values.
struct Cut {
  Cut(const Product& product, const ProductTiling& tiling) {
    const auto& starts = product.row_starts ? product.row_starts : product.k_starts;
    const double groups = starts ? std::max(static_cast<double>(starts->elements() - 1), 1.0) : 1;
    const double rows = static_cast<double>(product.rows), whole_k = static_cast<double>(product.k);
    weights = product.row_starts ? std::min(groups, rows) : 1;
    const double down = product.row_starts
                            ? std::max(weights, rows / tiling.rows + weights / 2)
                            : std::ceil(rows / (tiling.rows * tiling.cluster_rows)) * tiling.cluster_rows;
    const int64_t across = cdiv(product.columns, tiling.columns * tiling.cluster_columns) * tiling.cluster_columns;
    tiles = down * static_cast<double>(across) * tiling.splits * (product.k_starts ? groups : 1);
    steps = std::ceil(whole_k / (product.k_starts ? groups : 1) / tiling.block_k / tiling.splits);
    k = steps * tiling.block_k;
  }

  double tiles, steps, k, weights;
};

/// In microseconds, fitted to 16-bit products on an H200.
double hopper_time(const Product& product, EpilogueWork work, const ProductTiling& tiling, int cores) {
  const Cut cut(product, tiling);
  const double rows = tiling.rows, columns = tiling.columns * product.accumulators, area = rows * columns;
  const double m = static_cast<double>(product.rows), n = static_cast<double>(product.columns * product.accumulators);
  const double waves = std::ceil(cut.tiles / cores), read = std::min(rows, m) + columns;

  const double mma = cut.k * (2.43e-7 * std::max(rows, 32.0) * columns + 6.6e-6 * (rows + columns)) + 0.01 * cut.steps;
  const double sm = waves * std::max(mma, 1.3e-5 * cut.k * read);
  const double l2 = 1e-7 * cut.tiles * cut.k * read;
  const double memory = 4.1e-7 * ((m + cut.weights * n) * static_cast<double>(product.k) + m * n);
  double mainloop = time_of_slowest({sm, l2, memory});
  // Pairs of programs start later, but read less from L2, which leaves a long product more of the GPU's power.
  if (tiling.cluster_rows > 1 && tiling.warps != alternating_warps) mainloop = 0.985 * mainloop + 3;

  const double each = work == EpilogueWork::heavy ? 7e-5 : 3.3e-5;
  // Of alternating tiles only the last epilogue shows, and it has half the warps.
  const double epilogues = each * area * (tiling.warps == alternating_warps ? 1.7 : waves);
  return mainloop + epilogues + (tiling.splits > 1 ? time_to_add_partials(cut.tiles * area) : 0);
}

/// In the time of one multiply-add. Small tiles read more rows of their operands for each.
double other_time(const Product& product, const ProductTiling& tiling, const Device& device) {
  const Cut cut(product, tiling);
  const double area = tiling.rows * tiling.columns, cores = device.cores(), waves = std::ceil(cut.tiles / cores);
  if (device.target().is_cpu()) {
    constexpr double packing_rows = 14, reading_rows = 4;
    return waves * cut.k * tiling.columns * (tiling.rows + (tiling.rows > 16 ? packing_rows : reading_rows));
  }
  constexpr double read_cost = 16, supply_cost = 85;  // Of an SM, and of L2 while all SMs ask.
  const double operands = tiling.rows + tiling.columns;
  return cut.k * std::max(waves * (area + read_cost * operands), cut.tiles / cores * operands * supply_cost);
}

/// As many as fill the device once, while each keeps enough of K to be worth its partial sum.
int filling_splits(const Product& product, const ProductTiling& tiling, const Device& device) {
  constexpr double least_k = 512, most_splits = 64;
  const Target& target = device.target();
  const Cut cut(product, tiling);
  const int programs = device.cores() * (target.is_cpu() || target.has_warpgroup_mma ? 1 : 2);
  return static_cast<int>(std::clamp(std::min(programs / std::max(cut.tiles, 1.0), cut.k / least_k), 1.0, most_splits));
}

bool uses_wgmma(const Target& target, DType dtype) { return target.has_warpgroup_mma && target.has_matrix(dtype); }

/// The CPU's tallest tile adds up in another order than the rest, and so do steps of other lengths.
Tilings of_one_order(Tilings all) {
  all.erase(all.begin());
  for (ProductTiling& tiling : all) tiling.block_k = all.back().block_k;
  return all;
}

}  // namespace

// Tensor cores add up K in the same order in every tile, so there only a split can break batch invariance.
Tilings linear_tilings(const Product& product, const Operands& operands, const Target& target, Variety variety) {
  if (target.is_cpu())
    return batch_invariant() ? of_one_order(cpu_tilings(product, operands)) : cpu_tilings(product, operands);
  if (uses_wgmma(target, operands.dtype)) return hopper_tilings(product, operands, variety);
  const bool has_mma = target.has_matrix(operands.dtype);
  Tilings all = {{64, 64, has_mma ? 32 : 16}};
  if (has_mma && target.thread_registers >= 255) all.push_back({128, 128 / product.accumulators, 32});
  if (variety == Variety::full && (has_mma || !batch_invariant())) all.push_back({16, 32, has_mma ? 128 : 32});
  for (ProductTiling& tiling : all) tiling.programs = ProductTiling::one_for_each_tile;
  return all;
}

ProductTiling best_tiling(const Product& product, const Operands& operands, const Device& device, Variety variety) {
  const bool is_hopper = uses_wgmma(device.target(), operands.dtype);
  ProductTiling best;
  double least = inf;
  auto consider = [&](const ProductTiling& tiling) {
    const double time = is_hopper ? hopper_time(product, operands.epilogue, tiling, device.cores())
                                  : other_time(product, tiling, device);
    if (time >= least) return;
    best = tiling;
    least = time;
  };
  for (ProductTiling tiling : linear_tilings(product, operands, device.target(), variety)) {
    consider(tiling);
    if (variety == Variety::full && !batch_invariant()) tiling.splits = filling_splits(product, tiling, device);
    if (tiling.splits > 1) consider(tiling);
  }
  return best;
}

}  // namespace inlay::ops
