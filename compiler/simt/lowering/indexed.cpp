// Gathers, scatters and atomics. The first two move vectors where their indices are known to allow it.
#include "analysis/contiguity.h"
#include "simt/lowering/box_addresses.h"
#include "simt/lowering/shared.h"

namespace inlay::simt {
namespace {

/// Where each of a thread's elements is, and whether it takes part.
struct ElementPointers {
  ElementPointers(Threads& threads, Operation* access, Value value) : threads(threads), runs(access, threads.indices) {
    const Layout layout = threads.layout(value);
    ArrayRef<int64_t> shape = tile::shape_of(value);
    vector = std::gcd(layout.vector(runs.axis), runs.width);
    const auto operands =
        llvm::map_to_vector(access->getOperands().drop_front(), [&](Value each) { return threads.get(each); });
    llvm::Value* acts = isa<tile::GatherOp>(access) ? threads.builder.getTrue() : threads.is_owner(layout);
    for (auto [r, mask] : llvm::enumerate(operands.back())) {
      llvm::Value* holds = threads.holds_element(layout, shape, coordinates(layout.registers, r, shape.size()));
      add(operands, r, threads.both(threads.both(acts, holds), mask));
    }
  }

  /// Calls `access` with the width to use. Only the threads in which a mask or an edge cuts a vector pay for that.
  Registers by_width(function_ref<Registers(int64_t)> access) const {
    if (runs.unbroken || vector == 1) return access(vector);
    llvm::Value* whole = threads.builder.getTrue();
    for (auto [r, part] : llvm::enumerate(takes_part)) {
      if (r % vector != 0) whole = threads.both(whole, threads.builder.CreateICmpEQ(part, takes_part[r - r % vector]));
    }
    return threads.branch(whole, [&] { return access(vector); }, [&] { return access(1); });
  }

  void explain(Operation* access, Value value) const {
    if (!tile::is_tile(value)) return remark(access, "one scalar");
    remark(access, "by index, " + width_text(vector, value.getType()));
    if (runs.width > 1 || pointers.size() == 1) return;
    misses(access, "vectors",
           Obstacle{"the indices are not known to run through aligned neighbours",
                    "if they do, use a box, or add arange() to an offset under assume_multiple"});
  }

  Threads& threads;
  Contiguity runs;
  int64_t vector;
  Registers pointers, takes_part;

 private:
  // Addresses are summed as integers, since LLVM takes an offset from a null pointer for a mistake.
  void add(ArrayRef<Registers> indices, size_t r, llvm::Value* wanted) {
    llvm::IRBuilderBase& builder = threads.builder;
    const int64_t bytes = tile::element_bytes(runs.window.root.getType().getElementType()), within = r % vector;
    llvm::Value* offset = builder.getInt64(0);
    for (const Window::Axis& axis : runs.window.axes) {
      llvm::Value* index = threads.scalar(axis.origin);
      if (axis.kept) index = builder.CreateAdd(index, indices[*axis.kept][r - within]);
      if (within > 0 && isConstantIntValue(axis.stride, 1)) index = builder.CreateAdd(index, builder.getInt64(within));
      if (!runs.window.root.getUnbounded()) wanted = threads.both(wanted, is_between(threads, index, axis));
      offset = builder.CreateAdd(builder.CreateMul(index, threads.scalar(axis.stride)), offset);
    }
    llvm::Value* address = builder.CreateMul(offset, builder.getInt64(bytes));
    address = builder.CreateAdd(address, threads.scalar(runs.window.root.getAddress()));
    pointers.push_back(builder.CreateIntToPtr(address, builder.getPtrTy(global_address_space)));
    takes_part.push_back(wanted);
  }
};

}  // namespace

void emit_gather(Threads& threads, tile::GatherOp gather) {
  const ElementPointers places(threads, gather, gather);
  places.explain(gather, gather);
  const Registers fill = threads.get(gather.getFill());
  auto read = [&](int64_t r, int64_t width) {
    return threads.load_if(places.takes_part[r], places.pointers[r], threads.pack(ArrayRef(fill).slice(r, width)));
  };
  set_from_vectors(threads, gather, places.by_width([&](int64_t width) {
    return read_vectors(threads, gather, places.vector, width, read);
  }));
}

void emit_scatter(Threads& threads, tile::ScatterOp scatter) {
  const ElementPointers places(threads, scatter, scatter.getValue());
  places.explain(scatter, scatter.getValue());
  const Registers elements = threads.get(scatter.getValue());
  places.by_width([&](int64_t width) {
    for (size_t r = 0; r < elements.size(); r += width)
      threads.store_if(places.takes_part[r], places.pointers[r], threads.pack(ArrayRef(elements).slice(r, width)));
    return Registers();
  });
}

void emit_atomics(Threads& threads, tile::AtomicOp atomic) {
  const ElementPointers places(threads, atomic, atomic);
  remark(atomic, "one element at a time");
  Type element = getElementTypeOrSelf(atomic.getType());
  const Registers values = threads.get(atomic.getValue()), expected = threads.get(atomic.getExpected());
  Registers results;
  for (auto [r, value] : llvm::enumerate(values)) {
    const AtomicUpdate update{atomic.getKind(), atomic.getOrder(), element, places.pointers[r], value, expected[r]};
    results.append(threads.branch(
        places.takes_part[r],
        [&]() -> Registers { return {emit_atomic(threads.arithmetic, threads.atomic_support(), update)}; },
        [&]() -> Registers { return {llvm::Constant::getNullValue(update.value->getType())}; }));
  }
  if (const std::optional<Exchange> exchange = exchange_of(atomic, threads.cta))
    results = pass_through(threads, atomic, *exchange, {{element, {results}}})[0];
  threads.set(atomic, results);
}

}  // namespace inlay::simt
