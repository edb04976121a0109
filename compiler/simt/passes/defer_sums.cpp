// Lets a running sum cross threads once, after its loop.
//
//   for (...) total = total * keep + p.sum(1);
//
// becomes
//
//   for (...) partials = partials * keep + (each thread's own sum of p);
//   total = partials.sum(1);
//
// The factor is optional, and must be known not to be infinite: that would turn a partial of 0 into NaN. Nothing else
// in the loop may read the total. Runs once layouts are known.
#include <cmath>

#include "passes/passes.h"
#include "simt/passes/passes.h"

namespace inlay::simt {
namespace {

bool is_float_sum(tile::ReduceOp reduce) {
  Block& combiner = reduce.getCombiner().front();
  auto add = combiner.getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>();
  return reduce.getNumResults() == 1 && add && add.getLhs() != add.getRhs() &&
         llvm::all_of(add->getOperands(), llvm::IsaPred<BlockArgument>);
}

std::optional<double> constant_of(Value value) {
  APFloat number(0.0);
  return matchPattern(value, m_ConstantFloat(&number)) ? std::optional(number.convertToDouble()) : std::nullopt;
}

/// A number that no element exceeds.
double upper_bound(Value value) {
  double bound = constant_of(value).value_or(INFINITY);
  if (auto least = value.getDefiningOp<arith::MinimumFOp>()) bound = constant_of(least.getRhs()).value_or(INFINITY);
  if (auto difference = value.getDefiningOp<arith::SubFOp>()) {
    auto most = difference.getRhs().getDefiningOp<arith::MaximumFOp>();
    if (most && llvm::is_contained(most->getOperands(), difference.getLhs())) bound = 0;
  }
  return bound;
}

bool is_never_infinite(Value value) {
  constexpr double largest_exponent = 80;
  Operation* op = value.getDefiningOp();
  if (isa_and_present<tile::BroadcastOp, tile::SplatOp>(op)) return is_never_infinite(op->getOperand(0));
  if (isa_and_present<math::ExpOp, math::Exp2Op>(op)) return upper_bound(op->getOperand(0)) <= largest_exponent;
  return std::isfinite(constant_of(value).value_or(INFINITY));
}

template <class Op>
Op only_user(Value value) {
  return value.hasOneUse() ? dyn_cast<Op>(*value.user_begin()) : nullptr;
}

OpOperand& other_operand(Operation* binary, Value one) { return binary->getOpOperand(binary->getOperand(0) == one); }

/// `total` in the first thread's partial, and zero in the others.
Value as_partials(OpBuilder& builder, Location at, Value total, RankedTensorType type, unsigned axis) {
  Type indices = type.clone(builder.getI32Type());
  SmallVector<int64_t> steps(type.getRank(), 0);
  steps[axis] = 1;
  Value thread = tile::RampOp::create(builder, at, indices, arith::ConstantIntOp::create(builder, at, 0, 32), steps);
  auto zero = [&](Type of) { return arith::ConstantOp::create(builder, at, builder.getZeroAttr(of)); };
  Value first = arith::CmpIOp::create(builder, at, arith::CmpIPredicate::eq, thread, zero(indices));
  return arith::SelectOp::create(builder, at, first, tile::BroadcastOp::create(builder, at, type, total), zero(type));
}

void defer(scf::ForOp loop, BlockArgument total) {
  auto scale = only_user<arith::MulFOp>(total);
  if (scale && !is_never_infinite(other_operand(scale, total).get())) return;
  Value scaled = scale ? scale.getResult() : Value(total);
  auto add = only_user<arith::AddFOp>(scaled);
  if (!add || !add->hasOneUse() || loop.getTiedLoopYieldedValue(total)->get() != add) return;
  OpOperand& term = other_operand(add, scaled);
  auto sum = term.get().getDefiningOp<tile::ReduceOp>();
  if (!sum || !sum->hasOneUse() || !is_float_sum(sum)) return;

  const unsigned axis = sum.getAxis();
  const Layout layout = layout_of(sum.getOperand(0)).partials(axis);
  if (layout.cover(axis) == 1) return;
  SmallVector<int64_t> shape(tile::shape_of(total));
  shape[axis] = layout.cover(axis);
  const RankedTensorType type = with_layout(RankedTensorType::get(shape, getElementTypeOrSelf(total)), layout);
  Location at = sum.getLoc();

  OpBuilder builder(loop);
  OpOperand* start = loop.getTiedLoopInit(total);
  start->set(as_partials(builder, at, start->get(), type, axis));
  if (scale) {
    OpOperand& factor = other_operand(scale, total);
    builder.setInsertionPoint(scale);
    factor.set(tile::BroadcastOp::create(builder, at, type, factor.get()));
  }
  builder.setInsertionPoint(sum);
  term.set(PartialSumOp::create(builder, at, type, sum.getOperand(0), axis));

  Value result = loop.getTiedLoopResult(total);
  for (Value value : {Value(total), scaled, add.getResult(), result}) value.setType(type);
  result.replaceAllUsesWith(sum.getResult(0));
  sum->moveAfter(loop);
  sum.setOperand(0, result);
}

}  // namespace

LogicalResult defer_sums(func::FuncOp kernel) {
  if (failed(require_layouts(kernel))) return failure();
  SmallVector<scf::ForOp> loops;
  kernel.walk([&](scf::ForOp loop) { loops.push_back(loop); });
  for (scf::ForOp loop : loops) {
    for (BlockArgument carried : loop.getRegionIterArgs()) defer(loop, carried);
  }
  clean_up(kernel);
  return success();
}

}  // namespace inlay::simt
