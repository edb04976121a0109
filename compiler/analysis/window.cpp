#include "analysis/window.h"

#include "dialect/scalars.h"

namespace inlay {
namespace {

/// The indices of a slice stay below this, which is round so that it hides no alignment of the bounds.
constexpr int64_t max_reach = INT64_MAX - INT32_MAX;

}  // namespace

Window::Axis& Window::kept(unsigned view_axis) {
  return *llvm::find_if(axes, [&](const Axis& axis) { return axis.kept == view_axis; });
}

tile::ViewOp root_of(Value view) {
  Operation* op = view.getDefiningOp();
  while (isa_and_present<tile::SelectOp, tile::NarrowOp>(op)) op = op->getOperand(0).getDefiningOp();
  return dyn_cast_or_null<tile::ViewOp>(op);
}

Window window_of(OpBuilder& builder, Location at, Value view) {
  Scalars scalars{builder, at};
  if (auto select = view.getDefiningOp<tile::SelectOp>()) {
    Window window = window_of(builder, at, select.getView());
    Window::Axis& dropped = window.kept(select.getAxis());
    dropped.origin = scalars.add(dropped.origin, select.getIndex());
    dropped.kept.reset();
    for (Window::Axis& axis : window.axes) {
      if (axis.kept > select.getAxis()) --*axis.kept;
    }
    return window;
  }
  if (auto narrow = view.getDefiningOp<tile::NarrowOp>()) {
    Window window = window_of(builder, at, narrow.getView());
    Window::Axis& axis = window.kept(narrow.getAxis());
    // The end is clipped before it moves, so that any integer will do, and to what an index can reach. So only an
    // empty axis has an origin that wraps. Its bounds are equal, and so are their distances from any origin.
    Value first = scalars.subtract(axis.lower, axis.origin);
    Value reach = scalars.add(scalars.min(narrow.getBegin(), scalars.constant(0)), scalars.constant(max_reach));
    Value end = scalars.min(scalars.min(narrow.getEnd(), reach), scalars.subtract(axis.upper, axis.origin));
    end = scalars.select(scalars.less(narrow.getBegin(), end), scalars.max(end, first), first);
    end = scalars.add(axis.origin, end);
    axis.origin = scalars.add(axis.origin, narrow.getBegin());
    axis.lower = scalars.max(axis.lower, axis.origin);
    axis.upper = scalars.max(axis.lower, end);
    axis.narrowed = true;
    return window;
  }
  Window window{.root = view.getDefiningOp<tile::ViewOp>()};
  Value zero = scalars.constant(0);
  for (auto [index, extent, stride] : llvm::enumerate(window.root.getExtents(), window.root.getStrides())) {
    window.axes.push_back({.origin = zero, .lower = zero, .upper = extent, .stride = stride, .kept = index});
    if (!window.root.getUnbounded()) continue;
    window.axes.back().lower = scalars.constant(INT64_MIN);
    window.axes.back().upper = scalars.constant(INT64_MAX);
  }
  return window;
}

}  // namespace inlay
