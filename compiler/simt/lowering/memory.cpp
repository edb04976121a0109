// Loads and stores of boxes, in vectors as wide as the layout and the alignment allow.
#include "simt/lowering/box_addresses.h"

namespace inlay::simt {
namespace {

/// Whether a coordinate of the root is known to be from 0 to 2^31 - 1.
bool is_short(Threads& threads, tile::ViewOp root, Value coordinate) {
  if (root.getMappable() && llvm::is_contained(root.getExtents(), coordinate)) return true;
  const Facts facts = threads.indices.facts(coordinate);
  return facts.min >= 0 && facts.within(INT32_MAX);
}

}  // namespace

ThreadBox::ThreadBox(Threads& threads, Operation* access, RankedTensorType tile)
    : box(access, threads.indices),
      threads_(threads),
      builder_(threads.builder),
      layout_(layout_of(tile)),
      addresses_(threads, box, tile.getShape()) {
  SmallVector<llvm::Value*> start;
  for (auto [index, axis] : llvm::enumerate(addresses_.axes)) {
    start.push_back(threads.coordinate(layout_, index));
    if (axis.begin != builder_.getInt32(0)) begins_[index] = builder_.CreateSub(axis.begin, start.back());
    ends_.push_back(builder_.CreateSub(axis.end, start.back()));
  }
  first_ = addresses_.pointer_to(threads, start);
  row_ = {position_of(0), first_};
  if (!box.contiguous) return;
  vector = std::gcd(layout_.vector(*box.contiguous), box.aligned);
  whole_vector = std::gcd(std::gcd(vector, box.unbroken), tile.getDimSize(*box.contiguous));
}

Registers ThreadBox::by_width(function_ref<Registers(int64_t)> access) {
  if (whole_vector == vector) return access(vector);
  const BoxAddresses::Axis& axis = addresses_.axes[*box.contiguous];
  llvm::Value* whole = builder_.CreateIsNull(builder_.CreateAnd(builder_.CreateOr(axis.begin, axis.end), vector - 1));
  return threads_.branch(whole, [&] { return access(vector); }, [&] { return access(whole_vector); });
}

llvm::Value* ThreadBox::moved(llvm::Value* pointer, const Coordinates& from, const Coordinates& to) {
  for (auto [start, end, axis] : llvm::zip(from, to, addresses_.axes)) {
    if (start == end) continue;
    llvm::Value* offset = builder_.CreateMul(axis.stride, builder_.getInt64(end - start));
    pointer = builder_.CreateGEP(addresses_.element, pointer, offset);
  }
  return pointer;
}

llvm::Value* ThreadBox::pointer(int64_t r) { return moved(first_, position_of(0), position_of(r)); }

llvm::Value* ThreadBox::next_pointer(int64_t r) {
  Coordinates row = position_of(r);
  if (box.contiguous) row[*box.contiguous] = 0;
  if (row != row_.first) row_ = {row, threads_.opaque(moved(row_.second, row_.first, row))};
  return moved(row_.second, row, position_of(r));
}

llvm::Value* ThreadBox::is_inside(int64_t r) {
  llvm::Value* inside = builder_.getTrue();
  for (auto [axis, position] : llvm::enumerate(position_of(r))) {
    llvm::Value* at = builder_.getInt32(position);
    inside = threads_.both(inside, builder_.CreateICmpSLT(at, ends_[axis]));
    if (begins_.contains(axis)) inside = threads_.both(inside, builder_.CreateICmpSGE(at, begins_[axis]));
  }
  return inside;
}

llvm::Value* ThreadBox::elements_to_end(int64_t r) {
  return builder_.CreateSub(ends_[*box.contiguous], builder_.getInt32(position_of(r)[*box.contiguous]));
}

void ThreadBox::explain(Operation* access, RankedTensorType tile) const {
  const bool is_cut = whole_vector < vector;
  remark(access, width_text(vector, tile) + (is_cut ? ", and narrower ones where an edge would cut one" : ""));
  if (count(layout_.registers) > vector) misses(access, "vectors of 16 bytes", box.misalignment());
}

std::string width_text(int64_t vector, Type tile) {
  if (vector == 1) return "one element at a time";
  return llvm::formatv("vectors of {0} bytes", vector * tile::element_bytes(tile));
}

llvm::Value* is_between(Threads& threads, llvm::Value* index, const Window::Axis& axis) {
  if (tile::is_zero(axis.lower) && threads.indices.facts(axis.upper).min >= 0)
    return threads.builder.CreateICmpULT(index, threads.scalar(axis.upper));
  return threads.both(threads.builder.CreateICmpSGE(index, threads.scalar(axis.lower)),
                      threads.builder.CreateICmpSLT(index, threads.scalar(axis.upper)));
}

BoxAddresses::BoxAddresses(Threads& threads, const Box& box, Extents shape) : axes(shape.size()) {
  llvm::IRBuilderBase& builder = threads.builder;
  tile::ViewOp root = box.window.root;
  element = threads.arithmetic.memory_type_of(root.getType().getElementType());
  corner = builder.CreateIntToPtr(threads.scalar(root.getAddress()), builder.getPtrTy(global_address_space));
  llvm::Value* reachable = builder.getTrue();
  for (const Window::Axis& axis : box.window.axes) {
    llvm::Value *origin = threads.scalar(axis.origin), *stride = threads.scalar(axis.stride);
    corner = builder.CreateGEP(element, corner, builder.CreateMul(origin, stride));
    if (!axis.kept) {
      reachable = threads.both(reachable, is_between(threads, origin, axis));
      continue;
    }
    auto clamped = [&](Value bound) {
      const bool is_near = is_short(threads, root, bound) && is_short(threads, root, axis.origin);
      llvm::Type* type = builder.getIntNTy(is_near ? 32 : 64);
      llvm::Value* distance = builder.CreateTrunc(threads.scalar(bound), type);
      distance = builder.CreateSub(distance, builder.CreateTrunc(origin, type));
      llvm::Value *most = llvm::ConstantInt::get(type, shape[*axis.kept]), *least = llvm::ConstantInt::get(type, 0);
      distance = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smin, distance, most);
      distance = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smax, distance, least);
      return builder.CreateTrunc(distance, builder.getInt32Ty());
    };
    const bool starts_inside = threads.indices.facts(axis.origin).min >= threads.indices.facts(axis.lower).max;
    llvm::Value* begin = starts_inside ? builder.getInt32(0) : clamped(axis.lower);
    llvm::Value* end = clamped(axis.upper);
    axes[*axis.kept] = {stride, begin, end};
  }
  axes[0].end = builder.CreateSelect(reachable, axes[0].end, builder.getInt32(0));
}

llvm::Value* BoxAddresses::pointer_to(Threads& threads, ArrayRef<llvm::Value*> coordinates) const {
  llvm::IRBuilderBase& builder = threads.builder;
  llvm::Value* pointer = corner;
  for (auto [index, axis] : llvm::zip(coordinates, axes)) {
    pointer = builder.CreateGEP(element, pointer,
                                builder.CreateMul(builder.CreateZExt(index, builder.getInt64Ty()), axis.stride));
  }
  return pointer;
}

llvm::Value* BoxAddresses::contains(Threads& threads, ArrayRef<llvm::Value*> coordinates) const {
  llvm::Value* inside = threads.builder.getTrue();
  for (auto [index, axis] : llvm::zip(coordinates, axes)) {
    inside = threads.both(inside, threads.builder.CreateICmpSGE(index, axis.begin));
    inside = threads.both(inside, threads.builder.CreateICmpSLT(index, axis.end));
  }
  return inside;
}

Registers read_vectors(Threads& threads, Value tile, int64_t vector, int64_t width,
                       function_ref<llvm::Value*(int64_t r, int64_t width)> read) {
  Registers whole, parts;
  for (int64_t r = 0; r < count(threads.layout(tile).registers); r += width) {
    llvm::Value* part = read(r, width);
    if (width < vector) parts.append(threads.unpack(part, tile.getType()));
    if ((r + width) % vector == 0) whole.push_back(parts.empty() ? part : threads.pack(std::exchange(parts, {})));
  }
  return whole;
}

void set_from_vectors(Threads& threads, Value tile, const Registers& vectors) {
  Registers elements;
  for (llvm::Value* vector : vectors) elements.append(threads.unpack(vector, tile.getType()));
  threads.set(tile, elements);
}

void emit_load(Threads& threads, tile::LoadOp load) {
  ThreadBox share(threads, load, load.getType());
  share.explain(load, load.getType());
  llvm::Value* fill = threads.scalar(load.getFill());
  auto read = [&](int64_t r, int64_t width) {
    return threads.load_if(share.is_inside(r), share.pointer(r), threads.pack(Registers(width, fill)));
  };
  set_from_vectors(threads, load, share.by_width([&](int64_t width) {
    return read_vectors(threads, load, share.vector, width, read);
  }));
}

void emit_store(Threads& threads, tile::StoreOp store) {
  ThreadBox share(threads, store, store.getValue().getType());
  share.explain(store, store.getValue().getType());
  const Registers elements = threads.get(store.getValue());
  llvm::Value* owner = threads.is_owner(layout_of(store.getValue()));
  share.by_width([&](int64_t width) {
    for (size_t r = 0; r < elements.size(); r += width) {
      threads.store_if(threads.both(owner, share.is_inside(r)), share.pointer(r),
                       threads.pack(ArrayRef(elements).slice(r, width)));
    }
    return Registers();
  });
}

}  // namespace inlay::simt
