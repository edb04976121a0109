// Gathers, scatters and atomics, which move vectors where their indices are known to allow it.
#include "analysis/aliasing.h"
#include "simt/lowering/box_addresses.h"
#include "simt/lowering/element_pointers.h"
#include "simt/lowering/shared.h"

namespace inlay::simt {

using Elements = ArrayRef<ElementPointers::Element>;

ElementPointers::ElementPointers(Threads& threads, Operation* access)
    : threads_(threads),
      access_(access),
      contiguity_(access, threads.indices),
      layout_(threads.layout(access->getOperands().back())),
      vector_(std::gcd(layout_.vector(contiguity_.axis), contiguity_.width)),
      mask_(threads.get(access->getOperands().back())) {
  for (Value index : access->getOperands().slice(1, cast<tile::ViewType>(access->getOperand(0).getType()).getRank()))
    indices_.push_back(threads.get(index));
  ArrayRef<int64_t> shape = tile::shape_of(access->getOperands().back());
  llvm::Value* acts = writes_memory(access) ? threads.is_owner(layout_) : threads.builder.getTrue();
  for (auto [r, mask] : llvm::enumerate(mask_)) {
    llvm::Value* holds = threads.holds_element(layout_, shape, coordinates(layout_.registers, r, shape.size()));
    mask = threads.both(threads.both(acts, holds), mask);
  }
}

// Addresses are summed as integers, since LLVM takes an offset from a null pointer for a mistake.
SmallVector<ElementPointers::Element> ElementPointers::elements(bool is_regular) const {
  llvm::IRBuilderBase& builder = threads_.builder;
  tile::ViewOp root = contiguity_.window.root;
  return llvm::map_to_vector(llvm::seq<int64_t>(mask_.size()), [&](int64_t r) {
    const int64_t first = r - r % vector_, source = is_regular || r == first ? first : first + vector_ - 1;
    llvm::Value *offset = builder.getInt64(0), *takes_part = mask_[r];
    for (const Window::Axis& axis : contiguity_.window.axes) {
      llvm::Value* index = threads_.scalar(axis.origin);
      if (axis.kept) index = builder.CreateAdd(index, indices_[*axis.kept][source]);
      if (r != source && isConstantIntValue(axis.stride, 1))
        index = builder.CreateAdd(index, builder.getInt64(r - source));
      if (!root.getUnbounded()) takes_part = threads_.both(takes_part, is_between(threads_, index, axis));
      offset = builder.CreateAdd(builder.CreateMul(index, threads_.scalar(axis.stride)), offset);
    }
    llvm::Value* address =
        builder.CreateMul(offset, builder.getInt64(tile::element_bytes(root.getType().getElementType())));
    address = builder.CreateAdd(address, threads_.scalar(root.getAddress()));
    return Element{builder.CreateIntToPtr(address, builder.getPtrTy(global_address_space)), takes_part};
  });
}

Registers ElementPointers::by_width(Access access) const {
  const SmallVector<Element> runs = elements(true);
  if (vector_ == 1) return access(1, runs);
  llvm::Value* whole = contiguity_.guard ? threads_.scalar(contiguity_.guard) : threads_.builder.getTrue();
  for (auto [r, element] : llvm::enumerate(runs)) {
    if (contiguity_.unbroken || r % vector_ == 0) continue;
    whole = threads_.both(whole, threads_.builder.CreateICmpEQ(element.takes_part, runs[r - r % vector_].takes_part));
  }
  return threads_.branch(
      whole, [&] { return access(vector_, runs); },
      [&] { return access(1, contiguity_.guard ? elements(false) : runs); });
}

llvm::Value* ElementPointers::all_take_part() const {
  constexpr int64_t small_range = 1 << 16;
  llvm::IRBuilderBase& builder = threads_.builder;
  llvm::Value* all = builder.getTrue();
  if (tile::ViewOp(contiguity_.window.root).getUnbounded() || llvm::count(mask_, all) != std::ssize(mask_))
    return nullptr;
  for (const Window::Axis& axis : contiguity_.window.axes) {
    Registers ends{axis.kept ? indices_[*axis.kept][0] : builder.getInt64(0)};
    if (axis.kept && !llvm::all_equal(indices_[*axis.kept])) {
      const Facts range = threads_.indices.facts(access_->getOperand(1 + *axis.kept));
      if (!range.within(small_range)) return nullptr;
      ends = {builder.getInt64(range.min), builder.getInt64(range.max)};
    }
    for (llvm::Value* end : ends)
      all = threads_.both(all, is_between(threads_, builder.CreateAdd(threads_.scalar(axis.origin), end), axis));
  }
  return all;
}

Registers ElementPointers::by_axis() const {
  llvm::IRBuilderBase& builder = threads_.builder;
  tile::ViewOp root = contiguity_.window.root;
  Registers pointers(mask_.size(), threads_.scalar(root.getAddress()));
  for (const Window::Axis& axis : contiguity_.window.axes) {
    llvm::Value* step = builder.CreateMul(threads_.scalar(axis.stride),
                                          builder.getInt64(tile::element_bytes(root.getType().getElementType())));
    for (auto [r, pointer] : llvm::enumerate(pointers)) {
      pointer = builder.CreateAdd(pointer, builder.CreateMul(threads_.scalar(axis.origin), step));
      if (axis.kept) pointer = builder.CreateAdd(pointer, builder.CreateMul(indices_[*axis.kept][r], step));
    }
  }
  for (llvm::Value*& pointer : pointers)
    pointer = builder.CreateIntToPtr(pointer, builder.getPtrTy(global_address_space));
  return pointers;
}

void ElementPointers::explain(Type element) const {
  if (!tile::is_tile(access_->getOperands().back())) return remark(access_, "one scalar");
  remark(access_, "by index, " + width_text(vector_, element));
  if (contiguity_.width > 1 || mask_.size() == 1) return;
  misses(access_, "vectors",
         Obstacle{"the indices are not known to run through aligned neighbours",
                  "if they do, use a box, or add arange() to an offset under assume_multiple"});
}

// Many clamped indices, as into a table of distances, are checked once. LLVM can then merge loads of the same element.
void emit_gather(Threads& threads, tile::GatherOp gather) {
  constexpr size_t many = 16;
  const ElementPointers pointers(threads, gather);
  pointers.explain(gather.getType());
  const Registers fill = threads.get(gather.getFill());
  auto checked = [&] {
    return pointers.by_width([&](int64_t width, Elements elements) {
      return read_vectors(threads, gather, pointers.vector(), width, [&](int64_t r, int64_t size) {
        return threads.load_if(elements[r].takes_part, elements[r].pointer,
                               threads.pack(ArrayRef(fill).slice(r, size)));
      });
    });
  };
  auto unchecked = [&] {
    Registers loaded = pointers.by_axis();
    for (llvm::Value*& each : loaded) each = threads.load_if(threads.builder.getTrue(), each, threads.pack(fill[0]));
    return loaded;
  };
  llvm::Value* all = pointers.vector() == 1 && fill.size() >= many ? pointers.all_take_part() : nullptr;
  set_from_vectors(threads, gather, all ? threads.branch(all, unchecked, checked) : checked());
}

void emit_scatter(Threads& threads, tile::ScatterOp scatter) {
  const ElementPointers pointers(threads, scatter);
  pointers.explain(scatter.getValue().getType());
  const Registers values = threads.get(scatter.getValue());
  pointers.by_width([&](int64_t width, Elements elements) {
    for (size_t r = 0; r < values.size(); r += width)
      threads.store_if(elements[r].takes_part, elements[r].pointer, threads.pack(ArrayRef(values).slice(r, width)));
    return Registers();
  });
}

void emit_atomics(Threads& threads, tile::AtomicOp atomic) {
  const ElementPointers pointers(threads, atomic);
  Type element = getElementTypeOrSelf(atomic.getType());
  const Registers values = threads.get(atomic.getValue()), expected = threads.get(atomic.getExpected());
  if (atomic->hasAttr(atomic_bytes_attribute)) {
    pointers.explain(element);
    pointers.by_width([&](int64_t width, Elements elements) {
      for (size_t r = 0; r < values.size(); r += width)
        threads.add_vector_if(elements[r].takes_part, elements[r].pointer, ArrayRef(values).slice(r, width), element);
      return Registers();
    });
    return;
  }

  remark(atomic, "one element at a time");
  Registers results = pointers.by_width([&](int64_t, Elements elements) {
    Registers found;
    for (auto [place, value, compared] : llvm::zip(elements, values, expected)) {
      const AtomicUpdate update{atomic.getKind(), atomic.getOrder(), element, place.pointer, value, compared};
      found.append(threads.branch(
          place.takes_part,
          [&]() -> Registers { return {emit_atomic(threads.arithmetic, threads.atomic_support(), update)}; },
          [&]() -> Registers { return {llvm::Constant::getNullValue(update.value->getType())}; }));
    }
    return found;
  });
  if (const std::optional<Exchange> exchange = exchange_of(atomic, threads.cta))
    results = pass_through(threads, atomic, *exchange, {{element, {results}}})[0];
  threads.set(atomic, results);
}

}  // namespace inlay::simt
