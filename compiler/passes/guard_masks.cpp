// Skips masks that are true across a whole tile, and computes the others in 32 bits.
//
//   where(j + arange(128) < n, s, -inf)   becomes   j + 127 < n ? s : where(ramp(clamp(j - n)) < 0, s, -inf)
//
// Runs before layouts are assigned. The guard is uniform, so barriers may stand on either side of it.
#include "analysis/masks.h"
#include "passes/passes.h"

namespace inlay {
namespace {

/// A smaller mask costs a thread less than a branch does.
constexpr int64_t least_guarded_elements = 1024;

bool is_filler(Value tile) { return isa_and_present<arith::ConstantOp, tile::SplatOp>(tile.getDefiningOp()); }

void guard(arith::SelectOp select, Masks& masks) {
  auto mask = dyn_cast<RankedTensorType>(select.getCondition().getType());
  if (!mask || mask.getNumElements() < least_guarded_elements) return;
  // The usual case is the one with data in it.
  const bool usual = !is_filler(select.getTrueValue());
  OpBuilder builder(select);
  Value skip = masks.everywhere({builder, select.getLoc()}, select.getCondition(), usual);
  if (!skip) return;

  auto branch = scf::IfOp::create(builder, select.getLoc(), select.getType(), skip, /*withElseRegion=*/true);
  select.replaceAllUsesWith(branch.getResult(0));
  builder.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(builder, select.getLoc(), usual ? select.getTrueValue() : select.getFalseValue());
  builder.setInsertionPointToEnd(branch.elseBlock());
  select->moveBefore(scf::YieldOp::create(builder, select.getLoc(), select.getResult()));
}

}  // namespace

LogicalResult guard_masks(func::FuncOp kernel) {
  Masks masks;
  SmallVector<arith::SelectOp> selects;
  kernel.walk([&](arith::SelectOp select) { selects.push_back(select); });
  for (arith::SelectOp select : selects) guard(select, masks);

  kernel.walk([&](arith::CmpIOp comparison) {
    if (!tile::is_tile(comparison) || !getElementTypeOrSelf(comparison.getLhs()).isInteger(64)) return;
    OpBuilder builder(comparison);
    if (Value narrow = masks.narrowed({builder, comparison.getLoc()}, comparison))
      comparison.replaceAllUsesWith(narrow);
  });
  clean_up(kernel);
  return success();
}

}  // namespace inlay
