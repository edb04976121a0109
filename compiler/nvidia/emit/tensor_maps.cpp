#include "nvidia/emit/tensor_maps.h"

#include "simt/analysis/buffers.h"

namespace inlay::nvidia {

using namespace simt;

namespace {

constexpr llvm::StringLiteral map_attribute = "nvidia.tensor_map";
constexpr int near_shift = 4, far_shift = 34;
constexpr int64_t ragged_extent = int64_t{1} << (far_shift - near_shift);

/// The root's axes as a tensor map has them: the contiguous one first, and then from the last to the first.
SmallVector<size_t> map_order(const Box& box) {
  SmallVector<size_t> order;
  for (size_t axis = box.window.axes.size(); axis-- > 0;) {
    order.insert(box.window.axes[axis].kept == box.contiguous ? order.begin() : order.end(), axis);
  }
  return order;
}

/// Coordinates have 32 bits. An origin at the limit is as far out of bounds as any beyond, and leaves room to add a
/// tile's extent.
llvm::Value* narrowed(Threads& threads, Value origin) {
  llvm::IRBuilderBase& builder = threads.builder;
  llvm::Value* start = threads.scalar(origin);
  const Facts range = threads.indices.facts(origin);
  if (range.max > TensorMap::max_extent)
    start = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smin, start, builder.getInt64(TensorMap::max_extent));
  if (range.min < -TensorMap::max_extent)
    start = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smax, start, builder.getInt64(-TensorMap::max_extent));
  return builder.CreateTrunc(start, builder.getInt32Ty());
}

RankedTensorType tile_of(Operation* access) {
  auto load = dyn_cast<AsyncCopyOp>(access);
  return load ? load.tile_type() : cast<TmaStoreOp>(access).getValue().getType();
}

Panels panels_of(Operation* access) {
  auto load = dyn_cast<AsyncCopyOp>(access);
  return load ? Panels(load.getBuffer().getType()) : WarpPanels::of(cast<TmaStoreOp>(access).getValue())->panels;
}

}  // namespace

TmaCopy::TmaCopy(Operation* access, IndexAnalysis& indices)
    : access(access),
      box(access, indices),
      inner(box.contiguous.value_or(0)),
      shape(tile_of(access).getShape()),
      element_bytes(tile::element_bytes(box.window.root.getType().getElementType())),
      panels(panels_of(access)),
      is_ragged(llvm::any_of(box.window.axes,
                             [&](const Window::Axis& axis) { return axis.narrowed && axis.kept != inner; })) {}

TensorMap TmaCopy::map() const {
  tile::ViewOp root = box.window.root;
  auto slot = [](Value argument) -> int64_t { return cast<BlockArgument>(argument).getArgNumber(); };
  auto store = dyn_cast<TmaStoreOp>(access);
  TensorMap map{.address = slot(root.getAddress()),
                .element_bytes = element_bytes,
                .swizzle_bytes = panels.is_swizzled ? panels.width : 0,
                .adds_floats = store && store.getAdds()};
  auto add_axis = [&](int64_t extent, std::optional<int64_t> stride, int64_t size) {
    map.extents.push_back(extent);
    if (stride) map.strides.push_back(*stride);
    map.box.push_back(size);
  };
  for (size_t axis : map_order(box)) {
    const std::optional<unsigned> kept = box.window.axes[axis].kept;
    if (kept == inner) {
      add_axis(slot(root.getExtents()[axis]), std::nullopt, panels.width / element_bytes);
    } else if (kept || !is_ragged) {
      add_axis(is_ragged ? -height(*kept) : slot(root.getExtents()[axis]), slot(root.getStrides()[axis]),
               kept ? height(*kept) : 1);
    }
  }
  for (int shift : {near_shift, far_shift}) {
    if (is_ragged) add_axis(-ragged_extent, -(int64_t{1} << shift) / element_bytes, 1);
  }
  return map;
}

size_t TmaCopy::map_number() const { return access->getAttrOfType<IntegerAttr>(map_attribute).getInt(); }

Registers TmaCopy::coordinates(Threads& threads, const BoxAddresses& addresses, llvm::Value* row,
                               llvm::Value* column) const {
  llvm::IRBuilderBase& builder = threads.builder;
  Registers result;
  for (size_t index : map_order(box)) {
    const Window::Axis& axis = box.window.axes[index];
    if (is_ragged && axis.kept != inner) break;
    llvm::Value* start = narrowed(threads, axis.origin);
    result.push_back(axis.kept ? builder.CreateAdd(start, axis.kept == inner ? column : row) : start);
  }
  if (!is_ragged) return result;

  const BoxAddresses::Axis& down = addresses.axes[1 - inner];
  llvm::Value *zero = builder.getInt32(0), *rows = builder.getInt32(height(1 - inner));
  llvm::Value *begin = builder.CreateSub(down.begin, row), *end = builder.CreateSub(down.end, row);
  llvm::Value* first = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smax, builder.CreateSub(rows, end), zero);
  first = builder.CreateSelect(builder.CreateICmpSGT(begin, zero), builder.CreateNeg(begin), first);
  first = builder.CreateSelect(builder.CreateICmpSGT(addresses.axes[inner].end, zero), first, rows);
  result.push_back(first);

  llvm::Value* distance =
      builder.CreateMul(builder.CreateSExt(builder.CreateSub(row, first), builder.getInt64Ty()), down.stride);
  for (const Window::Axis& axis : box.window.axes) {
    if (axis.kept == inner) continue;
    distance = builder.CreateAdd(distance, builder.CreateMul(threads.scalar(axis.origin), threads.scalar(axis.stride)));
  }
  distance = builder.CreateMul(distance, builder.getInt64(element_bytes));
  for (int shift : {near_shift, far_shift}) {
    llvm::Value* digit = builder.CreateTrunc(builder.CreateLShr(distance, shift), builder.getInt32Ty());
    result.push_back(builder.CreateAnd(digit, ragged_extent - 1));
  }
  return result;
}

std::vector<TensorMap> plan_tensor_maps(func::FuncOp kernel) {
  std::vector<TensorMap> maps;
  IndexAnalysis indices;
  kernel.walk([&](Operation* op) {
    if (!isa<TmaStoreOp>(op) && !is_tma_copy(op)) return;
    const TensorMap map = TmaCopy(op, indices).map();
    const int64_t index = llvm::find(maps, map) - maps.begin();
    if (index == std::ssize(maps)) maps.push_back(map);
    op->setAttr(map_attribute, Builder(op).getI64IntegerAttr(index));
  });
  return maps;
}

}  // namespace inlay::nvidia
