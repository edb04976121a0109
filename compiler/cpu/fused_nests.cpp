// Fused loop nests: loads, elementwise work and stores of one shape, which share one nest of loops. Reading, computing
// and writing then overlap, which they do not if each has a nest of its own. A store of long rows is such a nest even
// alone.
//
//   direct = every box is inside its view, with contiguous rows, and no store moves what another access reaches
//   if (!direct) load the boxes into buffers
//   for each strip: read, compute and write, through pointers to the boxes or else to the buffers
//   if (!direct) store the buffers
//
// Both ways run the same arithmetic, so a result does not depend on where its box lies.
#include "codegen/source_lines.h"
#include "cpu/program.h"

namespace inlay::cpu {
namespace {

constexpr size_t most_accesses = 12, most_steps = 48;

bool is_scalar(Operation* op) {
  return op->getNumRegions() == 0 && llvm::none_of(op->getOperands(), tile::is_tile) &&
         llvm::none_of(op->getResults(), tile::is_tile);
}

}  // namespace

std::optional<Program::FusedNest> Program::fused_nest_from(Operation* first) const {
  if (!isa<tile::LoadOp>(first) && !(isa<tile::StoreOp>(first) && has_long_rows(first))) return std::nullopt;
  const ArrayRef<int64_t> shape = tile::shape_of(tile_of(first));
  if (checker_.sites || shape.empty() || shape[inner_axis(shape)] < strip_lanes) return std::nullopt;
  if (llvm::count_if(shape, [](int64_t extent) { return extent > 1; }) > 2) return std::nullopt;

  FusedNest nest;
  std::optional<FusedNest> up_to_a_store;
  DenseSet<Value> made;
  size_t accesses = 0;
  for (Operation* op = first; op != &op->getBlock()->back() && nest.steps.size() < most_steps; op = op->getNextNode()) {
    const bool is_elementwise = op->hasTrait<OpTrait::Elementwise>(), is_access = isa<tile::LoadOp, tile::StoreOp>(op);
    if (fusion_.is_fused(op)) {
      if (llvm::none_of(op->getOperands(), [&](Value operand) { return made.contains(operand); })) continue;
      if (!is_elementwise) break;
    } else if (is_scalar(op) && !is_access) {
      if (!isMemoryEffectFree(op) && (up_to_a_store || !isa<tile::GatherOp>(op))) break;
      nest.scalars.push_back(op);
      continue;
    } else {
      if (!(is_access ? windows_.contains(op) : is_elementwise) || tile::shape_of(tile_of(op)) != shape) break;
      if ((isa<tile::LoadOp>(op) && (up_to_a_store || is_factor_in_place(cast<tile::LoadOp>(op)))) ||
          (is_access && ++accesses > most_accesses))
        break;
      nest.steps.push_back(op);
      if (isa<tile::StoreOp>(op)) up_to_a_store = nest;
    }
    made.insert_range(op->getResults());
  }
  return up_to_a_store;
}

Program::Rows Program::rows_of(Operation* access, llvm::Value*& direct) {
  const ArrayRef<int64_t> shape = tile::shape_of(tile_of(access));
  const int64_t bytes = tile::element_bytes(tile_of(access).getType());
  auto load = dyn_cast<tile::LoadOp>(access);
  const Corners box = corners_of(access, load ? load.getOffsets() : cast<tile::StoreOp>(access).getOffsets(), shape);
  llvm::Value* const width = builder_.getInt64(shape[inner_axis(shape)]);
  llvm::Value* pitch = width;
  for (unsigned axis = 0; axis < inner_axis(shape); ++axis)
    if (shape[axis] > 1) pitch = scalars_.at(windows_[access].kept(axis).stride);
  direct = builder_.CreateAnd({direct, box.is_plain, builder_.CreateICmpSGE(pitch, width)});
  return {box.first, builder_.CreatePtrAdd(box.last, builder_.getInt64(bytes)),
          builder_.CreateMul(pitch, builder_.getInt64(bytes))};
}

llvm::Value* Program::are_apart(const Rows& a, const Rows& b) {
  return builder_.CreateOr(builder_.CreateICmpULE(a.end, b.begin), builder_.CreateICmpULE(b.end, a.begin));
}

/// Whether each element of the one is apart from all of the other, or is the same element of it.
llvm::Value* Program::are_apart_or_same(const Rows& a, const Rows& b) {
  return builder_.CreateOr({are_apart(a, b), builder_.CreateAnd({builder_.CreateICmpEQ(a.begin, b.begin),
                                                                 builder_.CreateICmpEQ(a.end, b.end),
                                                                 builder_.CreateICmpEQ(a.pitch, b.pitch)})});
}

void Program::emit(const FusedNest& nest) {
  for (Operation* op : nest.scalars) emit(op);
  SmallVector<Value> dead;
  for (Operation* op : nest.steps) llvm::append_range(dead, fusion_.dead_after(op));
  auto is_read_later = [&](Value result) { return !llvm::is_contained(dead, result); };

  // A strip is read before it is written, so a store may take the buffer of a load that nothing else reads.
  SmallVector<Buffer> spare, owned;
  auto buffer_for = [&](Operation* op) -> Buffer {
    const auto type = cast<RankedTensorType>(tile_of(op).getType());
    if (isa<tile::LoadOp>(op)) {
      if (!is_read_later(tile_of(op))) spare.push_back(buffers_.at(tile_of(op)));
      return buffers_.at(tile_of(op));
    }
    if (spare.empty() || tile::element_bytes(spare.back().type) != tile::element_bytes(type))
      return owned.emplace_back(scratch_.allocate(type));
    return {spare.pop_back_val().offset, type};
  };

  llvm::Value* direct = builder_.getTrue();
  llvm::MapVector<Operation*, Rows> boxes;
  DenseMap<Operation*, Buffer> staged;
  for (Operation* op : nest.steps) {
    for (Value result : op->getResults())
      if (isa<tile::LoadOp>(op) || is_read_later(result)) buffers_[result] = scratch_.allocate(result.getType());
    if (!isa<tile::LoadOp, tile::StoreOp>(op)) continue;
    const Rows rows = rows_of(op, direct);
    if (isa<tile::StoreOp>(op)) {
      direct = builder_.CreateAnd(direct, is_apart_from_those_in_place(rows, dead));
      for (const Rows& earlier : llvm::make_second_range(boxes))
        direct = builder_.CreateAnd(direct, are_apart_or_same(rows, earlier));
    }
    boxes[op] = rows;
    staged[op] = buffer_for(op);
  }

  builder_.when(builder_.CreateNot(direct), [&] {
    for (auto op : llvm::make_first_range(boxes)) {
      auto load = dyn_cast<tile::LoadOp>(op);
      if (!load) continue;
      const AtLine line(builder_, op->getLoc());
      explain_box(load, load);
      load_box(load, corners_of(load, load.getOffsets(), tile::shape_of(load)).is_plain);
    }
  });
  const ArrayRef<int64_t> shape = tile::shape_of(tile_of(nest.steps.front()));
  for (auto& [op, rows] : boxes) {
    const int64_t row_bytes = shape[inner_axis(shape)] * tile::element_bytes(staged[op].type);
    rows.begin = builder_.CreateSelect(direct, rows.begin, address_of(staged[op], {}));
    rows.pitch = builder_.CreateSelect(direct, rows.pitch, builder_.getInt64(row_bytes));
  }

  builder_.sweep(shape, strip_lanes, [&](Strip& strip) {
    auto pointer_of = [&](Operation* op) {
      llvm::Value* offset = builder_.times(strip.position[strip.axis], tile::element_bytes(staged[op].type));
      for (llvm::Value* row : ArrayRef(strip.position).take_front(strip.axis))
        offset = builder_.CreateAdd(offset, builder_.CreateMul(row, boxes[op].pitch));
      return builder_.CreatePtrAdd(boxes[op].begin, offset);
    };
    for (Operation* op : nest.steps) {
      const AtLine line(builder_, op->getLoc());
      if (isa<tile::LoadOp>(op)) strip.known[tile_of(op)] = load(pointer_of(op), staged[op].type, strip.lanes);
      if (isa<tile::StoreOp>(op)) {
        prefetch_beyond(tile_of(op), pointer_of(op));
        store(pointer_of(op), evaluate(tile_of(op), strip));
      }
      if (!boxes.contains(op))
        for (auto [result, elements] : llvm::zip_equal(op->getResults(), compute(op, strip)))
          strip.known[result] = elements;
      for (Value result : llvm::make_filter_range(op->getResults(), is_read_later))
        define(result, strip, strip.known[result]);
    }
  });

  builder_.when(builder_.CreateNot(direct), [&] {
    for (auto op : llvm::make_first_range(boxes)) {
      auto store = dyn_cast<tile::StoreOp>(op);
      if (!store) continue;
      const AtLine line(builder_, op->getLoc());
      store_box(store, [&](Strip& strip) { return read(staged[op], strip); });
    }
  });
  for (const Buffer& buffer : owned) scratch_.release(buffer);
  for (Value value : dead)
    if (buffers_.contains(value)) scratch_.release(buffers_.at(value));
}

}  // namespace inlay::cpu
