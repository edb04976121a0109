// The simt dialect's verifiers, and the checks that a kernel is at the stage that a pass expects.
#include "dialect/simt.h"

namespace inlay::simt {
namespace {

bool has_layout(Value tile) {
  return isa_and_present<LayoutAttr>(cast<RankedTensorType>(tile.getType()).getEncoding());
}

LogicalResult verify_layouts(Operation* op) {
  if (has_layout(op->getOperand(0)) && has_layout(op->getResult(0))) return success();
  return op->emitOpError("needs tiles with layouts");
}

LogicalResult verify_thread_copy(Operation* op, ValueRange offsets, BufferType buffer, RankedTensorType tile) {
  auto layout = dyn_cast_if_present<LayoutAttr>(tile.getEncoding());
  if (!layout || buffer.getElementType() != tile.getElementType() ||
      count(layout.getValue().registers) % buffer.getColumns() != 0) {
    return op->emitOpError("needs a tile whose registers fill whole rows of its buffer");
  }
  return tile::verify_box(op, cast<tile::ViewType>(op->getOperand(0).getType()), offsets, tile);
}

/// Of an operand of a product, as it is multiplied.
Coordinates matrix_shape(Value operand, bool transposed) {
  auto buffer = dyn_cast<BufferType>(operand.getType());
  if (!buffer) return Coordinates(tile::shape_of(operand));
  if (transposed) return {buffer.getColumns(), buffer.getRows()};
  return {buffer.getRows(), buffer.getColumns()};
}

/// A buffer may be larger than its matrix.
bool holds(Extents room, Extents shape) { return std::ranges::equal(room, shape, std::greater_equal()); }

/// `side` is a region of a split. An operation that only releases a slot has no `buffer`.
LogicalResult verify_ring_user(Operation* op, Value ring, Region& (WarpSpecializeOp::*side)(), BufferType buffer = {}) {
  auto split = op->getParentOfType<WarpSpecializeOp>();
  if (!split || !(split.*side)().isAncestor(op->getParentRegion())) {
    return op->emitOpError("belongs to the ") << (side == &WarpSpecializeOp::getProducer ? "producer" : "consumers");
  }
  auto made = ring.getDefiningOp<RingOp>();
  if (!made) return op->emitOpError("needs the result of a simt.ring");
  if (buffer && std::cmp_greater(buffer.bytes(), made.getSlotBytes())) return op->emitOpError("needs a larger slot");
  return success();
}

LogicalResult require(func::FuncOp kernel, bool layouts, StringRef message) {
  auto is_wrong = [&](Value value) { return tile::is_tile(value) && has_layout(value) != layouts; };
  const WalkResult walk = kernel.walk([&](Operation* op) -> WalkResult {
    if (llvm::any_of(op->getResults(), is_wrong)) return op->emitError(message);
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

}  // namespace

LogicalResult require_layouts(func::FuncOp kernel) {
  return require(kernel, true, "this tile has no layout yet: run assign-layouts first");
}

LogicalResult require_no_layouts(func::FuncOp kernel) {
  return require(kernel, false, "this tile has a layout already: start from a stage before assign-layouts");
}

LogicalResult ConvertOp::verify() { return verify_layouts(*this); }

LogicalResult PartialSumOp::verify() {
  Coordinates shape(tile::shape_of(getSource()));
  if (failed(verify_layouts(*this)) || failed(tile::verify_axis(*this, getAxis(), shape.size()))) return failure();
  const Layout partials = layout_of(getSource()).partials(getAxis());
  shape[getAxis()] = partials.cover(getAxis());
  if (isa<FloatType>(getType().getElementType()) && getType().getShape() == Extents(shape) &&
      layout_of(getResult()) == partials) {
    return success();
  }
  return emitOpError("must give one float for each thread along its axis");
}

LogicalResult LocalAllocOp::verify() {
  if (holds(matrix_shape(getResult(), false), tile::shape_of(getSource())) &&
      getType().getElementType() == getElementTypeOrSelf(getSource())) {
    return success();
  }
  return emitOpError("needs a buffer of its tile's elements, with room for them");
}

int64_t MmaOp::k_extent() { return matrix_shape(getRhs(), getRhsTransposed())[0]; }

LogicalResult MmaOp::verify() {
  const Coordinates a = matrix_shape(getLhs(), getLhsTransposed()), b = matrix_shape(getRhs(), getRhsTransposed());
  if (b.size() != 2 || a.size() != 2 || a[1] < b[0] || !holds({a[0], b[1]}, getType().getShape())) {
    return emitOpError("has shapes that do not multiply");
  }
  auto fits = [](Value operand, LayoutAttr layout) {
    return tile::is_tile(operand) ? layout && layout.getValue().fits(tile::shape_of(operand)) : !layout;
  };
  if (!fits(getLhs(), getLhsLayoutAttr()) || !fits(getAcc(), getAccLayout())) {
    return emitOpError("needs a layout that fits each tile, and none for a buffer");
  }
  auto may_follow = [](OpOperand& use) {
    auto next = dyn_cast<MmaOp>(use.getOwner());
    return next ? &use == &next.getAccMutable() : isa<MmaWaitOp, scf::YieldOp>(use.getOwner());
  };
  if (!getResult().use_empty() && llvm::all_of(getResult().getUses(), may_follow)) return success();
  return emitOpError("must be awaited before its result is read");
}

LogicalResult TmaStoreOp::verify() {
  return tile::verify_box(*this, getView().getType(), getOffsets(), getValue().getType());
}

LogicalResult AsyncCopyOp::verify() {
  const BufferType buffer = getBuffer().getType();
  if (getShape().size() != 2 || llvm::min_element(getShape())[0] < 1 ||
      llvm::product_of(getShape()) > buffer.getRows() * buffer.getColumns()) {
    return emitOpError("needs a matrix that fits its buffer");
  }
  return tile::verify_box(*this, getView().getType(), getOffsets(),
                          RankedTensorType::get(getShape(), buffer.getElementType()));
}

LogicalResult ThreadAsyncCopyOp::verify() {
  return verify_thread_copy(*this, getOffsets(), getBuffer().getType(), cast<RankedTensorType>(getTile()));
}

LogicalResult ThreadLocalLoadOp::verify() {
  return verify_thread_copy(*this, getOffsets(), getBuffer().getType(), getType());
}

LogicalResult LocalLoadOp::verify() {
  const BufferType buffer = getBuffer().getType();
  if (buffer.getRows() == 1 && getType().getShape() == Extents(buffer.getColumns()) &&
      getType().getElementType() == buffer.getElementType()) {
    return success();
  }
  return emitOpError("must give the one row of its buffer");
}

LogicalResult WarpSpecializeOp::verify() {
  if (isa_and_present<func::ReturnOp>((*this)->getNextNode())) return success();
  return emitOpError("must be the last thing that a kernel does");
}

LogicalResult TmaLoadOp::verify() {
  const BufferType buffer = getBuffer();
  const Type box = RankedTensorType::get(Coordinates(buffer.getRows() == 1 ? 1 : 2, 1), buffer.getElementType());
  if (failed(tile::verify_box(*this, getView().getType(), getOffsets(), box))) return failure();
  return verify_ring_user(*this, getRing(), &WarpSpecializeOp::getProducer, buffer);
}

LogicalResult ConsumerWaitOp::verify() {
  return verify_ring_user(*this, getRing(), &WarpSpecializeOp::getConsumers, getType());
}
LogicalResult ConsumerReleaseOp::verify() {
  return verify_ring_user(*this, getRing(), &WarpSpecializeOp::getConsumers);
}

}  // namespace inlay::simt
