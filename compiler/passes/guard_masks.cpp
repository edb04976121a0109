// Skips masks that are true across a whole tile, and computes the others in 32 bits.
//
//   where(j + arange(128) < n, s, -inf)   becomes   j + 127 < n ? s : where(ramp(clamp(j - n)) < 0, s, -inf)
//
// Runs before layouts are assigned. The guard is uniform, so barriers may stand on either side of it.
#include "analysis/indices.h"
#include "passes/passes.h"

namespace inlay {
namespace {

using Predicate = arith::CmpIPredicate;

/// A smaller mask costs a thread less than a branch does.
constexpr int64_t least_guarded_elements = 1024;
constexpr int max_mask_depth = 8;

/// `low + gap <= high`, the form of every ordering.
struct Ordering {
  Affine low, high;
  int64_t gap;
  bool bounded;  ///< Whether both sides are known to be far from wrapping.
};

class Masks {
 public:
  /// A scalar that implies that every element of `mask` is `truth`; null if there is none.
  Value everywhere(const Scalars& scalars, Value mask, bool truth, int depth = 0) {
    Operation* op = mask.getDefiningOp();
    if (!op || depth == max_mask_depth) return nullptr;
    auto operand = [&](unsigned index, bool is) { return everywhere(scalars, op->getOperand(index), is, depth + 1); };
    if (isa<tile::BroadcastOp, tile::ReshapeOp, tile::PermuteOp>(op)) return operand(0, truth);
    if (isa<arith::XOrIOp>(op) && matchPattern(op->getOperand(1), m_One())) return operand(0, !truth);
    if (auto splat = dyn_cast<tile::SplatOp>(op)) {
      return scalars.select(splat.getSource(), scalars.boolean(truth), scalars.boolean(!truth));
    }
    if (isa<arith::AndIOp, arith::OrIOp>(op)) {
      Value a = operand(0, truth), b = operand(1, truth);
      if (isa<arith::AndIOp>(op) == truth) return a && b ? scalars.both(a, b) : nullptr;
      return a && b ? scalars.either(a, b) : a ? a : b;
    }
    auto comparison = dyn_cast<arith::CmpIOp>(op);
    std::optional<Ordering> order = comparison ? ordering(scalars, comparison, truth) : std::nullopt;
    return order ? holds_everywhere(scalars, *order, tile::shape_of(mask)) : nullptr;
  }

  /// The comparison as one of a 32-bit ramp with zero; null if it is not of that kind.
  Value narrowed(const Scalars& scalars, arith::CmpIOp comparison) {
    constexpr int64_t limit = int64_t{1} << 30;
    std::optional<Ordering> order = ordering(scalars, comparison, true);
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

 private:
  std::optional<Ordering> ordering(const Scalars& scalars, arith::CmpIOp comparison, bool truth) {
    constexpr int64_t bound = int64_t{1} << 61;
    const Predicate is = truth ? comparison.getPredicate() : arith::invertPredicate(comparison.getPredicate());
    auto among = [&](std::initializer_list<Predicate> predicates) { return llvm::is_contained(predicates, is); };
    Value low = comparison.getLhs(), high = comparison.getRhs();
    if (among({Predicate::eq, Predicate::ne})) return std::nullopt;
    if (among({Predicate::sgt, Predicate::sge, Predicate::ugt, Predicate::uge})) std::swap(low, high);

    const Facts a = indices_.facts(low), b = indices_.facts(high);
    const bool is_signed = among({Predicate::slt, Predicate::sle, Predicate::sgt, Predicate::sge});
    if (!is_signed && (a.min < 0 || b.min < 0)) return std::nullopt;
    std::optional<Affine> lower = indices_.affine(scalars, low), higher = indices_.affine(scalars, high);
    if (!lower || !higher) return std::nullopt;
    const bool strict = among({Predicate::slt, Predicate::sgt, Predicate::ult, Predicate::ugt});
    return Ordering{*lower, *higher, strict, a.within(bound) && b.within(bound)};
  }

  static Value holds_everywhere(const Scalars& scalars, const Ordering& order, ArrayRef<int64_t> shape) {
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

  IndexAnalysis indices_;
};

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
