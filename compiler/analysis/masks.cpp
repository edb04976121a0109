#include "analysis/masks.h"

namespace inlay {
namespace {

using Predicate = arith::CmpIPredicate;

constexpr int max_mask_depth = 8;

/// `low + gap <= high`, the form of every ordering.
struct Ordering {
  Affine low, high;
  int64_t gap;
  bool bounded;  ///< Whether both sides are known to be far from wrapping.
};

std::optional<Ordering> ordering(IndexAnalysis& indices, const Scalars& scalars, arith::CmpIOp comparison, bool truth) {
  constexpr int64_t bound = int64_t{1} << 61;
  const Predicate is = truth ? comparison.getPredicate() : arith::invertPredicate(comparison.getPredicate());
  auto among = [&](std::initializer_list<Predicate> predicates) { return llvm::is_contained(predicates, is); };
  Value low = comparison.getLhs(), high = comparison.getRhs();
  if (among({Predicate::eq, Predicate::ne})) return std::nullopt;
  if (among({Predicate::sgt, Predicate::sge, Predicate::ugt, Predicate::uge})) std::swap(low, high);

  const Facts a = indices.facts(low), b = indices.facts(high);
  const bool is_signed = among({Predicate::slt, Predicate::sle, Predicate::sgt, Predicate::sge});
  if (!is_signed && (a.min < 0 || b.min < 0)) return std::nullopt;
  std::optional<Affine> lower = indices.affine(scalars, low), higher = indices.affine(scalars, high);
  if (!lower || !higher) return std::nullopt;
  const bool strict = among({Predicate::slt, Predicate::sgt, Predicate::ult, Predicate::ugt});
  return Ordering{*lower, *higher, strict, a.within(bound) && b.within(bound)};
}

Value holds_everywhere(const Scalars& scalars, const Ordering& order, ArrayRef<int64_t> shape) {
  auto ends = [&](const Affine& side) {
    const auto [least, most] = side.spread(shape);
    return std::pair(scalars.add(side.base, scalars.constant(least)), scalars.add(side.base, scalars.constant(most)));
  };
  const auto [low_min, low_max] = ends(order.low);
  const auto [high_min, high_max] = ends(order.high);
  Value holds = order.gap ? scalars.less(low_max, high_min) : scalars.at_most(low_max, high_min);
  if (order.bounded) return holds;
  // A side that wraps has its ends the wrong way round.
  return scalars.both(holds, scalars.both(scalars.at_most(low_min, low_max), scalars.at_most(high_min, high_max)));
}

}  // namespace

Value Masks::everywhere(const Scalars& scalars, Value mask, bool truth, int depth) {
  Operation* op = mask.getDefiningOp();
  if (!op || depth == max_mask_depth) return nullptr;
  auto operand = [&](unsigned index, bool is) { return everywhere(scalars, op->getOperand(index), is, depth + 1); };
  if (isa<tile::BroadcastOp, tile::ReshapeOp, tile::PermuteOp>(op)) return operand(0, truth);
  if (isa<arith::XOrIOp>(op) && matchPattern(op->getOperand(1), m_One())) return operand(0, !truth);
  if (APInt constant; matchPattern(mask, m_ConstantInt(&constant))) return scalars.boolean(constant.isOne() == truth);
  if (auto splat = dyn_cast<tile::SplatOp>(op)) {
    return scalars.select(splat.getSource(), scalars.boolean(truth), scalars.boolean(!truth));
  }
  if (isa<arith::AndIOp, arith::OrIOp>(op)) {
    Value a = operand(0, truth), b = operand(1, truth);
    if (isa<arith::AndIOp>(op) == truth) return a && b ? scalars.both(a, b) : nullptr;
    return a && b ? scalars.either(a, b) : a ? a : b;
  }
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  std::optional<Ordering> order = comparison ? ordering(indices_, scalars, comparison, truth) : std::nullopt;
  return order ? holds_everywhere(scalars, *order, tile::shape_of(mask)) : nullptr;
}

Value Masks::narrowed(const Scalars& scalars, arith::CmpIOp comparison) {
  constexpr int64_t limit = int64_t{1} << 30;
  std::optional<Ordering> order = ordering(indices_, scalars, comparison, true);
  if (!order || !order->bounded) return nullptr;
  Affine excess = order->low;
  for (auto [step, other] : llvm::zip(excess.steps, order->high.steps)) step -= other;
  const auto [least, most] = excess.spread(tile::shape_of(comparison));
  if (most - least >= limit / 2) return nullptr;

  OpBuilder& builder = scalars.builder;
  Value base = scalars.subtract(order->low.base, order->high.base);
  base = scalars.max(scalars.min(base, scalars.constant(limit)), scalars.constant(-limit));
  base = builder.createOrFold<arith::TruncIOp>(scalars.at, builder.getI32Type(), base);
  Type type = tile::with_element(comparison.getType(), builder.getI32Type());
  Value ramp = tile::RampOp::create(builder, scalars.at, type, base, excess.steps);
  Value zero = arith::ConstantOp::create(builder, scalars.at, builder.getZeroAttr(type));
  return arith::CmpIOp::create(builder, scalars.at, order->gap ? Predicate::slt : Predicate::sle, ramp, zero);
}

}  // namespace inlay
