// Copies between global and shared memory by the copy engine, a panel at a time, and the tensor maps for them.
#include "nvidia/hopper_threads.h"
#include "simt/buffers.h"
#include "simt/lowering/frame.h"

namespace inlay::nvidia {

using namespace simt;

namespace {

constexpr llvm::StringLiteral map_attribute = "nvidia.tensor_map";

/// The root's axes as a tensor map has them: the contiguous one first, and then from the last to the first.
SmallVector<size_t> map_order(const Box& box) {
  SmallVector<size_t> order;
  for (size_t axis = box.window.axes.size(); axis-- > 0;) {
    order.insert(box.window.axes[axis].kept == box.contiguous ? order.begin() : order.end(), axis);
  }
  return order;
}

TensorMap map_of(const Box& box, const Panels& panels) {
  tile::ViewOp root = box.window.root;
  auto slot = [](Value argument) -> int64_t { return cast<BlockArgument>(argument).getArgNumber(); };
  TensorMap map{.address = slot(root.getAddress()),
                .element_bytes = tile::element_bytes(root.getType().getElementType()),
                .swizzle_bytes = panels.swizzle};
  for (size_t axis : map_order(box)) {
    const bool innermost = map.box.empty();
    map.extents.push_back(slot(root.getExtents()[axis]));
    if (!innermost) map.strides.push_back(slot(root.getStrides()[axis]));
    const int64_t rows = box.window.axes[axis].kept ? panels.bytes / panels.swizzle : 1;
    map.box.push_back(innermost ? panels.swizzle / map.element_bytes : rows);
  }
  return map;
}

Panels panels_of(BulkStoreOp store) { return {warp_rows, 2 * tile::shape_of(store.getValue())[1]}; }

/// Whether the copy engine can do a store. It takes no negative coordinate, clips only at the tensor's own edge, and
/// writes whole chunks of 16 bytes, even where that edge cuts one.
Value suits_copy_engine(BulkStoreOp store, const Box& box) {
  OpBuilder builder(store);
  const Scalars scalars{builder, store.getLoc()};
  auto starts_chunk = [&](Value index) {
    return scalars.at_most(scalars.both(index, scalars.constant(vector_bytes / 2 - 1)), scalars.constant(0));
  };
  tile::ViewOp root = box.window.root;
  Value suits = scalars.boolean(true);
  for (auto [axis, extent] : llvm::zip(box.window.axes, root.getExtents())) {
    Value starts_well = scalars.at_most(axis.lower, axis.origin), is_clipped = scalars.at_most(extent, axis.upper);
    if (axis.kept == box.contiguous) {
      starts_well = scalars.both(starts_well, starts_chunk(axis.origin));
      is_clipped = scalars.both(is_clipped, starts_chunk(extent));
    }
    Value size = scalars.constant(axis.kept ? tile::shape_of(store.getValue())[*axis.kept] : 1);
    Value ends_inside = scalars.at_most(axis.origin, scalars.subtract(axis.upper, size));
    suits = scalars.both(suits, scalars.both(starts_well, scalars.either(ends_inside, is_clipped)));
  }
  return suits;
}

}  // namespace

std::vector<TensorMap> plan_tensor_maps(func::FuncOp kernel) {
  std::vector<TensorMap> maps;
  IndexAnalysis indices;
  kernel.walk([&](Operation* op) {
    if (!isa<FillOp, BulkStoreOp>(op)) return;
    const TensorMap map = map_of(
        Box(op, indices), isa<FillOp>(op) ? Panels(cast<FillOp>(op).getBuffer()) : panels_of(cast<BulkStoreOp>(op)));
    const int64_t index = llvm::find(maps, map) - maps.begin();
    if (index == std::ssize(maps)) maps.push_back(map);
    op->setAttr(map_attribute, Builder(op).getI64IntegerAttr(index));
  });
  return maps;
}

/// The map and the coordinates of the panel that starts at `row` and `column` of a box. Coordinates have 32 bits. An
/// origin at `limit` is as far out of bounds as any beyond, and leaves room to add a tile's extent.
Registers HopperThreads::map_operands(Operation* access, const Box& box, int64_t column, llvm::Value* row) {
  constexpr int64_t limit = (int64_t{1} << 31) - (1 << 21);  // The most that a mappable view's extent is.
  Registers operands{maps_[access->getAttrOfType<IntegerAttr>(map_attribute).getInt()]};
  for (size_t index : map_order(box)) {
    const Window::Axis& axis = box.window.axes[index];
    llvm::Value* start = scalar(axis.origin);
    const Facts range = indices.facts(axis.origin);
    if (range.max > limit) start = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smin, start, builder.getInt64(limit));
    if (range.min < -limit)
      start = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smax, start, builder.getInt64(-limit));
    start = builder.CreateTrunc(start, builder.getInt32Ty());
    if (axis.kept) start = builder.CreateAdd(start, axis.kept == box.contiguous ? builder.getInt32(column) : row);
    operands.push_back(start);
  }
  return operands;
}

void HopperThreads::copy_in(FillOp fill, llvm::Value* buffer, llvm::Value* barrier) {
  const Box box(fill, indices);
  const Panels panels(fill.getBuffer());
  const size_t rank = box.window.axes.size();
  for (int64_t panel = 0; panel < panels.count; ++panel) {
    Registers operands{builder.CreateAdd(buffer, builder.getInt32(panel * panels.bytes)), barrier};
    operands.append(map_operands(fill, box, panel * fill.getBuffer().getColumns() / panels.count, builder.getInt32(0)));
    ptx(llvm::formatv(
            "cp.async.bulk.tensor.{0}d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$2, {1}], [$1];",
            rank, operand_list(3, rank)),
        operands);
  }
}

void HopperThreads::emit_bulk_store(BulkStoreOp store) {
  const Box box(store, indices);
  const Panels panels = panels_of(store);
  ArrayRef<int64_t> shape = tile::shape_of(store.getValue());
  const SharedRange staging = SharedRange::of(store);
  const int64_t panel_stride = llvm::alignTo(panels.bytes, buffer_alignment), panel_columns = shape[1] / panels.count;
  const int64_t warp_bytes = staging.bytes / crew.warps, at_once = warp_bytes / panel_stride;
  auto constant = [&](int64_t value) { return builder.getInt32(value); };
  auto scaled = [&](llvm::Value* value, int64_t factor) { return builder.CreateMul(value, constant(factor)); };

  llvm::Value* suits = scalar(suits_copy_engine(store, box));
  llvm::Value* own = builder.CreateAdd(scaled(warp_index(), warp_bytes), constant(staging.offset));
  llvm::Value* own_address = builder.CreateAdd(shared_address(0), own);
  const Registers elements = get(store.getValue());

  // stmatrix writes 16 x 16 elements; lane l names the row l % 16 of their half l / 16.
  llvm::Value* line = builder.CreateAdd(scaled(builder.CreateURem(lane_index(), constant(warp_rows)), panels.swizzle),
                                        scaled(builder.CreateUDiv(lane_index(), constant(warp_rows)), vector_bytes));
  auto write_panel = [&](int64_t block, int64_t panel, int64_t offset) {
    for (int64_t column = 0; column < panel_columns; column += 16) {
      llvm::Value* chunk = swizzled(builder.CreateAdd(line, constant(2 * column)), panels);
      Registers operands{builder.CreateAdd(builder.CreateAdd(own_address, chunk), constant(offset))};
      const int64_t first = (block * shape[1] + panel * panel_columns + column) / 2;
      for (int64_t r = first; r < first + 8; r += 2) operands.push_back(pack(ArrayRef(elements).slice(r, 2)));
      ptx("stmatrix.sync.aligned.m8n8.x4.shared.b16 [$0], " + operand_list(1, 4) + ";", operands);
    }
  };

  auto send = [&](llvm::Value* row, int64_t first, int64_t count) {
    when(is_first_lane(), [&] {
      const size_t rank = box.window.axes.size();
      for (int64_t i = 0; i < count; ++i) {
        Registers operands{builder.CreateAdd(own_address, constant(i * panel_stride))};
        operands.append(map_operands(store, box, (first + i) * panel_columns, row));
        ptx(llvm::formatv("cp.async.bulk.tensor.{0}d.global.shared::cta.bulk_group [$1, {1}], [$0];", rank,
                          operand_list(2, rank)),
            operands);
      }
      ptx("cp.async.bulk.commit_group;");
    });
    return Registers();
  };

  // The rare way out: the warp itself copies what it staged, an element at a time.
  auto copy = [&](llvm::Value* row, int64_t first, int64_t count) {
    const Frame frame(*this, box, shape);
    auto body = [&](llvm::Value* cell, const Registers&) {
      llvm::Value* panel = builder.CreateUDiv(cell, constant(panels.bytes / 2));
      llvm::Value* within = builder.CreateURem(cell, constant(panels.bytes / 2));
      llvm::Value* column = scaled(builder.CreateAdd(panel, constant(first)), panel_columns);
      const Registers position{builder.CreateAdd(row, builder.CreateUDiv(within, constant(panel_columns))),
                               builder.CreateAdd(column, builder.CreateURem(within, constant(panel_columns)))};
      llvm::Value* offset =
          builder.CreateAdd(builder.CreateAdd(own, scaled(panel, panel_stride)), swizzled(scaled(within, 2), panels));
      llvm::Value* element = builder.CreateLoad(builder.getInt16Ty(), builder.CreatePtrAdd(shared_memory(), offset));
      store_if(frame.contains(*this, position), frame.pointer_to(*this, position), element);
      return Registers();
    };
    loop(lane_index(), constant(count * panels.bytes / 2), constant(warp_lanes), {}, body);
    ptx("fence.proxy.async;");
    return Registers();
  };

  for (int64_t block = 0; block < shape[0] / (crew.warps * warp_rows); ++block) {
    llvm::Value* row = scaled(builder.CreateAdd(warp_index(), constant(block * crew.warps)), warp_rows);
    for (int64_t first = 0; first < panels.count; first += at_once) {
      const int64_t count = std::min(at_once, panels.count - first);
      // An earlier store must have landed, since this one may overwrite it. An earlier turn must only have been read.
      ptx(block == 0 && first == 0 ? "cp.async.bulk.wait_group 0;" : "cp.async.bulk.wait_group.read 0;");
      ptx("bar.warp.sync 0xffffffff;");
      for (int64_t i = 0; i < count; ++i) write_panel(block, first + i, i * panel_stride);
      ptx("fence.proxy.async.shared::cta;");
      ptx("bar.warp.sync 0xffffffff;");
      branch(suits, [&] { return send(row, first, count); }, [&] { return copy(row, first, count); });
    }
  }
}

/// Shared memory must outlive the copies that read it.
void HopperThreads::finish_bulk_stores() {
  if (contains<BulkStoreOp>()) ptx("cp.async.bulk.wait_group.read 0;");
}

}  // namespace inlay::nvidia
