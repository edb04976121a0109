#include "normalization/tiling.h"

#include <inlay/inlay.h>

#include <algorithm>
#include <bit>

namespace inlay::ops {
namespace {

constexpr int usual_per_thread = 32, piece_per_thread = 16, piece_threads = 256;

/// The tile for rows that do not fit in a program, or for a target without threads; otherwise nothing.
std::optional<Tiling> plain_tiling(const Target& target, int64_t width, int widest) {
  if (target.max_threads == 1) {
    // A lone thread keeps a few `f32` tiles in its cache.
    const auto elements = static_cast<int>(target.shared_bytes / (4 * size_of(f32)));
    if (width == 0 || width > elements) return Tiling{1, elements / 4, 0};
    return Tiling{static_cast<int>(std::clamp<int64_t>(elements / 4 / width, 1, 64)), static_cast<int>(width), 0};
  }
  if (width > 0 && width <= widest) return std::nullopt;
  const int threads = std::min(piece_threads, target.max_threads);
  return Tiling{1, threads * piece_per_thread, threads / target.lanes};
}

bool has_ample_registers(const Target& target) { return target.thread_registers >= 4 * usual_per_thread; }

int warps_for(const Target& target, int columns, int per_thread) {
  return static_cast<int>(std::bit_ceil<uint64_t>(cdiv(columns, target.lanes * per_thread)));
}

/// How many rows a warp takes to have about `per_thread` elements in each lane.
int rows_for(const Target& target, int columns, int per_thread) {
  return static_cast<int>(std::bit_floor<unsigned>(std::clamp(target.lanes * per_thread / columns, 1, target.lanes)));
}

}  // namespace

Tiling forward_tiling(const Target& target, int64_t width, bool is_fused) {
  constexpr int least_warps = 4, crowded_warps = 8;
  if (const auto plain = plain_tiling(target, width, target.max_threads * usual_per_thread)) return *plain;
  const int columns = static_cast<int>(width);
  int row_warps = warps_for(target, columns, usual_per_thread);
  // Every thread needs some registers besides its part of the row. With half the threads, a second program fits on the
  // core, and loads its row while the first computes.
  if (row_warps > crowded_warps && has_ample_registers(target) && !is_fused) row_warps /= 2;
  const int warps = std::min(std::max(row_warps, least_warps), target.max_threads / target.lanes);
  // A warp takes several narrow rows, which share its reads of the weights and its scalar work.
  const int per_thread = has_ample_registers(target) && !is_fused ? 2 * usual_per_thread : usual_per_thread / 2;
  return {static_cast<int>(cdiv(warps, row_warps)) * rows_for(target, columns, per_thread), columns, warps};
}

BackwardTiling backward_tiling(const Target& target, int64_t width, int /*sums*/, int /*row_bytes*/) {
  constexpr int vector = 8;
  // Few threads with many registers each, which together fill the core.
  const bool ample = has_ample_registers(target);
  const int threads = std::min(target.max_threads, ample ? piece_threads : target.max_threads);
  const int per_thread = ample ? usual_per_thread : vector;
  if (const auto plain = plain_tiling(target, width, threads * per_thread * (ample ? 2 : 1))) return {*plain, 1, 2};
  const int columns = static_cast<int>(width), warps = threads / target.lanes;
  const int row_warps = std::min(warps_for(target, columns, per_thread), warps);
  const int chunk = std::min(row_warps * target.lanes * vector, columns),
            chunks = static_cast<int>(cdiv(columns, chunk));
  return {{warps / row_warps * rows_for(target, columns, per_thread / 2), chunks * chunk, warps},
          chunks,
          1,
          chunks * vector <= per_thread};
}

}  // namespace inlay::ops
