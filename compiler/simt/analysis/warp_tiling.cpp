#include "simt/analysis/warp_tiling.h"

namespace inlay::simt {

WarpTiling WarpTiling::choose(Extents shape, Extents block, int64_t warps, bool whole_rows) {
  SmallVector<WarpTiling> candidates;
  for (int64_t down = 1; down <= warps; ++down) {
    for (int64_t across = 1; down * across <= warps; ++across) {
      if (warps % (down * across) != 0) continue;
      const int64_t rows = llvm::alignTo(llvm::divideCeil(shape[0], down), block[0]);
      const int64_t columns = llvm::alignTo(llvm::divideCeil(shape[1], across), block[1]);
      candidates.push_back({warps, down, across, rows, columns});
    }
  }
  return *std::ranges::min_element(candidates, {}, [&](const WarpTiling& each) {
    return std::pair(each.rows * each.columns, whole_rows ? each.across : each.rows + each.columns);
  });
}

Layout WarpTiling::spread(Layout strip, int64_t parts) const {
  const int64_t height = strip.cover(0), width = strip.cover(1);
  strip.registers.push_back({rows / height, 0, height});
  strip.warps = {{down, 0, rows}, {parts, 1, width}, {warps / down / parts}};
  return strip.merged();
}

Operation* load_behind(Value tile) {
  while (isa_and_nonnull<tile::PermuteOp, tile::ReshapeOp>(tile.getDefiningOp()))
    tile = tile.getDefiningOp()->getOperand(0);
  return isa_and_present<tile::LoadOp, tile::GatherOp>(tile.getDefiningOp()) ? tile.getDefiningOp() : nullptr;
}

bool wants_whole_rows(func::FuncOp kernel) {
  const WalkResult walk = kernel.walk([](Operation* op) {
    auto dot = dyn_cast<tile::DotOp>(op);
    const bool wants = isa<tile::ReduceOp>(op) || (dot && !load_behind(dot.getLhs()));
    return wants ? WalkResult::interrupt() : WalkResult::advance();
  });
  return walk.wasInterrupted();
}

}  // namespace inlay::simt
