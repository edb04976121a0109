// Loads that copy nothing. Their readers go to the box itself, or to a copy only if it is ragged or strided.
//
// That is right while nothing is written between the load and its last reader. This reader may be a store, whose nest
// tests whether the two boxes overlap.
#include "cpu/program.h"

namespace inlay::cpu {
namespace {

/// How far a load's last reader is looked for, so that compile time stays linear.
constexpr int most_steps = 256;

bool reads_along_rows(Operation* user) {
  if (auto reshape = dyn_cast<tile::ReshapeOp>(user)) return !regroups(reshape);
  return user->hasTrait<OpTrait::Elementwise>() || isa<tile::BroadcastOp, tile::ReduceOp, tile::StoreOp>(user);
}

}  // namespace

bool only_reads(Operation* op) { return isa<tile::LoadOp, tile::GatherOp>(op) || isMemoryEffectFree(op); }

bool Program::are_rows_in_place(tile::LoadOp op) const {
  const ArrayRef<int64_t> shape = tile::shape_of(op);
  if (checker_.sites || !is_streamed(op) || shape.size() > 2 || shape.back() == 1) return false;
  if (!llvm::all_of(op->getUsers(), reads_along_rows)) return false;
  Operation* next = op->getNextNode();
  for (int steps = 0; next && steps < most_steps; next = next->getNextNode(), ++steps) {
    if (llvm::is_contained(fusion_.dead_after(next), op.getResult())) return only_reads(next) || fused_nest_from(next);
    if (!only_reads(next)) break;
  }
  return false;
}

void Program::leave_in_place(tile::LoadOp op, const Corners& box) {
  Buffer& buffer = buffers_[op];
  const int64_t bytes = tile::element_bytes(op.getType());
  auto bytes_along = [&](unsigned axis) {
    return builder_.CreateMul(scalars_.at(windows_[op].kept(axis).stride), builder_.getInt64(bytes));
  };
  buffer.address = builder_.CreateSelect(box.is_plain, box.first, address_of(buffer, {}));
  buffer.pitch =
      builder_.CreateSelect(box.is_plain, bytes_along(0), builder_.getInt64(tile::shape_of(op).back() * bytes));

  const bool moves = llvm::any_of(op.getOffsets(), [](Value offset) { return !getConstantIntValue(offset); });
  if (moves && !is_factor_in_place(op)) buffer.ahead = builder_.getInt64(stream_distance);
  auto loop = dyn_cast<scf::ForOp>(op->getParentOp());
  for (auto [axis, offset] : llvm::enumerate(op.getOffsets()))
    if (loop && offset == loop.getInductionVar())
      buffer.ahead = builder_.CreateMul(bytes_along(axis), scalars_.at(loop.getStep()));
}

llvm::Value* Program::is_apart_from_those_in_place(const Rows& written, ArrayRef<Value> read) {
  llvm::Value* apart = builder_.getTrue();
  for (Value value : read) {
    if (!buffers_.lookup(value).address) continue;
    const Rows rows = rows_of(value.getDefiningOp(), apart);
    apart = builder_.CreateAnd(apart, are_apart(written, rows));
  }
  return apart;
}

}  // namespace inlay::cpu
