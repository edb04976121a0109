#include "analysis/strides.h"

#include "simt/layout/layout.h"

namespace inlay {
namespace {

using Found = std::optional<Strided>;

constexpr int max_visits = 64;

class Finder {
 public:
  Finder(const Scalars& scalars, IndexAnalysis& indices) : scalars_(scalars), indices_(indices) {}

  Found of(Value tile) {
    if (const std::optional<Affine> affine = indices_.affine(scalars_, tile)) return strided(*affine, tile);
    Operation* op = tile.getDefiningOp();
    if (!op || ++visits_ > max_visits) return std::nullopt;
    if (isa<arith::RemSIOp, arith::RemUIOp, arith::MinSIOp>(op)) return below_limit(op);
    if (isa<tile::BroadcastOp, tile::ReshapeOp, tile::AssumeOp>(op)) return reshaped(op->getOperand(0), tile);
    if (!isa<arith::AddIOp, arith::MulIOp, arith::ShRSIOp>(op)) return std::nullopt;

    Found a = of(op->getOperand(0)), b = of(op->getOperand(1));
    if (!a || !b) return std::nullopt;
    if (isa<arith::MulIOp>(op) && is_uniform(*a)) std::swap(a, b);
    if (!isa<arith::AddIOp>(op) && !is_uniform(*b)) return std::nullopt;
    a->guard = scalars_.both(a->guard, b->guard);
    for (auto [step, other] : llvm::zip(a->steps, b->steps)) {
      Value before = std::exchange(step, again(op, step, isa<arith::AddIOp>(op) ? other : b->base));
      if (!isa<arith::ShRSIOp>(op)) continue;
      Value undone = scalars_.builder.createOrFold<arith::ShLIOp>(scalars_.at, step, b->base);
      a->guard = scalars_.both(a->guard, scalars_.equal(undone, before));
    }
    a->base = again(op, a->base, b->base);
    return a;
  }

 private:
  static bool is_uniform(const Strided& tile) { return llvm::all_of(tile.steps, tile::is_zero); }

  Strided strided(const Affine& affine, Value tile) const {
    Strided result{affine.base, {}, scalars_.boolean(true)};
    for (auto [step, extent] : llvm::zip(affine.steps, tile::shape_of(tile)))
      result.steps.push_back(scalars_.constant(extent == 1 ? 0 : step));
    return result;
  }

  /// The same operation on scalars.
  Value again(Operation* op, Value a, Value b) const {
    if (isa<arith::ShRSIOp>(op)) return scalars_.builder.createOrFold<arith::ShRSIOp>(scalars_.at, a, b);
    return isa<arith::AddIOp>(op) ? scalars_.add(a, b) : scalars_.multiply(a, b);
  }

  /// A remainder or a minimum changes nothing in a tile that is wholly between 0 and the limit.
  Found below_limit(Operation* op) {
    Value tile = op->getOperand(0);
    const std::optional<Affine> affine = indices_.affine(scalars_, tile);
    const Found limit = of(op->getOperand(1));
    if (!affine || !limit || !is_uniform(*limit)) return std::nullopt;
    const auto [least, most] = affine->spread(tile::shape_of(tile));
    Strided result = strided(*affine, tile);
    result.guard = limit->guard;
    for (int64_t end : {least, most}) {
      Value element = scalars_.add(affine->base, scalars_.constant(end));
      Value is_inside =
          scalars_.both(scalars_.at_most(scalars_.constant(0), element), scalars_.less(element, limit->base));
      result.guard = scalars_.both(result.guard, is_inside);
    }
    return result;
  }

  Found reshaped(Value source, Value tile) {
    Found result = of(source);
    ArrayRef<int64_t> from = tile::shape_of(source), to = tile::shape_of(tile);
    if (!result || !tile.getDefiningOp<tile::ReshapeOp>()) return result;
    if (!simt::same_but_for_units(from, to)) return std::nullopt;
    SmallVector<Value> steps(to.size(), scalars_.constant(0));
    for (auto [old_axis, new_axis] : llvm::zip(simt::long_axes(from), simt::long_axes(to)))
      steps[new_axis] = result->steps[old_axis];
    result->steps = steps;
    return result;
  }

  const Scalars& scalars_;
  IndexAnalysis& indices_;
  int visits_ = 0;
};

}  // namespace

std::optional<Strided> as_strided(const Scalars& scalars, Value tile, IndexAnalysis& indices) {
  return Finder(scalars, indices).of(tile);
}

}  // namespace inlay
