// Leaves views only where memory is accessed, each leading back to a `tile.view`.
//
// A view that a loop or a branch carries is carried as scalars instead, and rebuilt from them. Extents, strides and
// addresses become arithmetic on the root's operands. A long chain of narrows, which every access would have to walk,
// starts again from its root.
#include <mlir/Dialect/SCF/Transforms/Patterns.h>
#include <mlir/Transforms/DialectConversion.h>

#include "analysis/parameters.h"
#include "analysis/window.h"
#include "dialect/scalars.h"
#include "passes/passes.h"

namespace inlay {
namespace {

/// Whether every selected index is inside its bounds.
Value is_reachable(const Scalars& scalars, const Window& window) {
  Value inside = scalars.boolean(true);
  for (const Window::Axis& axis : window.axes) {
    if (axis.kept) continue;
    inside = scalars.both(inside, scalars.at_most(axis.lower, axis.origin));
    inside = scalars.both(inside, scalars.less(axis.origin, axis.upper));
  }
  return inside;
}

Value advance(const Scalars& scalars, Value address, Value index, Value stride, tile::ViewType view) {
  Value bytes = scalars.constant(tile::element_bytes(view.getElementType()));
  return scalars.add(address, scalars.multiply(scalars.multiply(index, stride), bytes));
}

Value address_of(const Scalars& scalars, Window& window) {
  Value address = window.root.getAddress();
  for (const Window::Axis& axis : window.axes) {
    address = advance(scalars, address, axis.origin, axis.stride, window.root.getType());
  }
  return address;
}

// The scalars of a carried view: its address, 1 if it is reachable, and for each axis its lower bound, its upper
// bound and its stride.
unsigned part_count(tile::ViewType view) { return 2 + 3 * view.getRank(); }

SmallVector<Value> take_apart(const Scalars& scalars, Value view) {
  Window window = window_of(scalars.builder, scalars.at, view);
  SmallVector<Value> parts{address_of(scalars, window),
                           scalars.select(is_reachable(scalars, window), scalars.constant(1), scalars.constant(0))};
  for (const Window::Axis& axis : window.axes) {
    if (!axis.kept) continue;
    parts.append({scalars.subtract(axis.lower, axis.origin), scalars.subtract(axis.upper, axis.origin), axis.stride});
  }
  return parts;
}

/// The new root starts at the lower bounds, and has a leading axis whose extent is 0 if nothing is reachable.
Value put_together(const Scalars& scalars, tile::ViewType type, ValueRange parts) {
  OpBuilder& builder = scalars.builder;
  Value zero = scalars.constant(0), address = parts[0];
  SmallVector<Value> extents{parts[1]}, strides{zero}, begins;
  for (ValueRange axis = parts.drop_front(2); !axis.empty(); axis = axis.drop_front(3)) {
    address = advance(scalars, address, axis[0], axis[2], type);
    begins.push_back(scalars.subtract(zero, axis[0]));
    extents.push_back(scalars.subtract(axis[1], axis[0]));
    strides.push_back(axis[2]);
  }
  auto root_type = tile::ViewType::get(type.getContext(), type.getRank() + 1, type.getElementType());
  Value view = tile::ViewOp::create(builder, scalars.at, root_type, address, extents, strides, IntegerAttr(),
                                    UnitAttr(), UnitAttr());
  view = tile::SelectOp::create(builder, scalars.at, type, view, 0, zero);
  for (auto [axis, begin] : llvm::enumerate(begins)) {
    view = tile::NarrowOp::create(builder, scalars.at, type, view, axis, begin, extents[axis + 1]);
  }
  return view;
}

LogicalResult expand_carried_views(func::FuncOp kernel) {
  MLIRContext* context = kernel.getContext();
  TypeConverter types;
  types.addConversion([](Type type) { return type; });
  types.addConversion([&](tile::ViewType view, SmallVectorImpl<Type>& parts) {
    parts.append(part_count(view), IntegerType::get(context, 64));
    return success();
  });
  ConversionTarget target(*context);
  RewritePatternSet patterns(context);
  scf::populateSCFStructuralTypeConversionsAndLegality(types, patterns, target);
  ConversionConfig config;
  config.buildMaterializations = false;
  if (failed(applyPartialConversion(kernel, target, std::move(patterns), config))) return failure();

  // The conversion leaves casts between views and their parts. Roots must exist before a view is taken apart.
  IRRewriter rewriter(context);
  kernel.walk([&](UnrealizedConversionCastOp cast) {
    rewriter.setInsertionPoint(cast);
    if (auto type = dyn_cast<tile::ViewType>(cast.getType(0))) {
      rewriter.replaceOp(cast, put_together({rewriter, cast.getLoc()}, type, cast.getInputs()));
    }
  });
  kernel.walk([&](UnrealizedConversionCastOp cast) {
    rewriter.setInsertionPoint(cast);
    rewriter.replaceOp(cast, take_apart({rewriter, cast.getLoc()}, cast.getInputs()[0]));
  });
  return success();
}

Value extent_of(const Scalars& scalars, Window& window, unsigned view_axis) {
  const Window::Axis& axis = window.kept(view_axis);
  Value zero = scalars.constant(0), extent = scalars.subtract(axis.upper, axis.origin);
  auto argument = dyn_cast<BlockArgument>(axis.upper);
  if (axis.narrowed || !argument || !isa<func::FuncOp>(argument.getOwner()->getParentOp())) {
    extent = scalars.select(scalars.less(axis.lower, axis.upper), extent, zero);
  }
  return scalars.select(is_reachable(scalars, window), extent, zero);
}

/// The same view in at most two steps for each axis of its root.
Value shortened(const Scalars& scalars, Value view) {
  OpBuilder& builder = scalars.builder;
  Window window = window_of(builder, scalars.at, view);
  view = window.root;
  for (unsigned index = window.axes.size(); index-- > 0;) {
    const Window::Axis& axis = window.axes[index];
    auto type = cast<tile::ViewType>(view.getType());
    Value origin = scalars.subtract(axis.origin, axis.lower);
    if (axis.narrowed) view = tile::NarrowOp::create(builder, scalars.at, type, view, index, axis.lower, axis.upper);
    if (!axis.kept) {
      type = tile::ViewType::get(type.getContext(), type.getRank() - 1, type.getElementType());
      view = tile::SelectOp::create(builder, scalars.at, type, view, index, origin);
    } else if (axis.narrowed) {
      view = tile::NarrowOp::create(builder, scalars.at, type, view, index, origin,
                                    scalars.subtract(axis.upper, axis.lower));
    }
  }
  return view;
}

bool is_far_from_root(Value view) {
  const unsigned most_steps = 4 * root_of(view).getType().getRank();
  unsigned steps = 0;
  for (; !view.getDefiningOp<tile::ViewOp>(); view = view.getDefiningOp()->getOperand(0)) ++steps;
  return steps > most_steps;
}

/// A parameter's own view goes if it only gives its address to pointers, and so theirs must keep its promise.
void note_mappable_pointers(func::FuncOp kernel) {
  DenseMap<Attribute, int64_t> axes;
  kernel.walk([&](tile::ViewOp view) {
    for (auto [axis, stride] : llvm::enumerate(view.getStrides())) {
      if (view.getMappable() && isConstantIntValue(stride, 1)) axes[view.getOriginAttr()] = static_cast<int64_t>(axis);
    }
    if (view.getUnbounded() && axes.contains(view.getOriginAttr()))
      view->setAttr(mappable_axis_attribute, Builder(view).getI64IntegerAttr(axes[view.getOriginAttr()]));
  });
}

}  // namespace

LogicalResult resolve_views(func::FuncOp kernel) {
  note_mappable_pointers(kernel);
  if (failed(expand_carried_views(kernel))) return failure();
  IRRewriter rewriter(kernel.getContext());
  WalkResult walk = kernel.walk([&](Operation* op) -> WalkResult {
    for (Value operand : op->getOperands()) {
      if (isa<tile::ViewType>(operand.getType()) && !root_of(operand)) return op->emitError("this view has no root");
    }
    rewriter.setInsertionPoint(op);
    Scalars scalars{rewriter, op->getLoc()};
    if (auto narrow = dyn_cast<tile::NarrowOp>(op); narrow && is_far_from_root(narrow.getView())) {
      narrow.getViewMutable().assign(shortened(scalars, narrow.getView()));
    }
    if (!isa<tile::ExtentOp, tile::StrideOp, tile::AddressOp>(op)) return WalkResult::advance();
    Window window = window_of(rewriter, op->getLoc(), op->getOperand(0));
    Value answer = TypeSwitch<Operation*, Value>(op)
                       .Case([&](tile::ExtentOp query) { return extent_of(scalars, window, query.getAxis()); })
                       .Case([&](tile::StrideOp query) { return window.kept(query.getAxis()).stride; })
                       .Default([&](Operation*) { return address_of(scalars, window); });
    rewriter.replaceOp(op, answer);
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

}  // namespace inlay
