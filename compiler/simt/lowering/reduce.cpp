// Reductions: among a thread's registers, then across lanes by shuffles, then across warps through shared memory.
//
// Every thread ends up with the result, and all with the same bits. A combiner has no known identity, so where slots
// are padding each partial result carries a flag that says whether it holds anything.
#include "simt/lowering/combiner.h"

namespace inlay::simt {
namespace {

using Combine = function_ref<Partial(const Partial&, const Partial&)>;

/// As a balanced tree, which is more accurate than a chain and leaves the hardware more to overlap.
Partial combine_all(ArrayRef<Partial> partials, Combine combine) {
  if (partials.size() == 1) return partials[0];
  const Partial left = combine_all(partials.take_front(partials.size() / 2), combine);
  return combine(left, combine_all(partials.drop_front(partials.size() / 2), combine));
}

/// Combines the registers that differ only along `axis`. The others keep their order.
SmallVector<Partial> within_thread(ArrayRef<Partial> partials, const Layout& layout, size_t rank, int axis,
                                   Combine combine) {
  std::map<Coordinates, size_t> group_at;
  SmallVector<SmallVector<Partial, 0>> groups;
  for (int64_t r = 0; r < count(layout.registers); ++r) {
    Coordinates position = coordinates(layout.registers, r, rank);
    position[axis] = 0;
    const auto [group, is_new] = group_at.try_emplace(position, groups.size());
    if (is_new) groups.emplace_back();
    groups[group->second].push_back(partials[r]);
  }
  return llvm::map_to_vector(groups, [&](ArrayRef<Partial> group) { return combine_all(group, combine); });
}

Registers flags_of(Threads& threads, Value tile, int axis) {
  const Layout& layout = layout_of(tile);
  ArrayRef<int64_t> shape = tile::shape_of(tile);
  Registers flags;
  for (int64_t r = 0; r < count(layout.registers); ++r) {
    flags.push_back(threads.holds_element(layout, shape, coordinates(layout.registers, r, shape.size()), axis));
  }
  return flags;
}

}  // namespace

void emit_reduce(Threads& threads, tile::ReduceOp reduce) {
  const int axis = reduce.getAxis();
  Value source = reduce.getOperand(0);
  const size_t rank = tile::shape_of(source).size();
  const Combiner combine(threads, reduce);
  SmallVector<Partial> partials = combine.sources();
  if (needs_flags(reduce)) {
    for (auto [partial, flag] : llvm::zip(partials, flags_of(threads, source, axis))) partial.push_back(flag);
  }
  partials = within_thread(partials, layout_of(source), rank, axis, combine);

  int64_t below = 1;
  for (const Digit& digit : layout_of(source).lanes) {
    for (int64_t bit = 1; digit.axis == axis && bit < digit.size; bit *= 2) {
      for (Partial& own : partials) own = combine(own, combine.shuffled(own, below * bit));
    }
    below *= digit.size;
  }

  remark(reduce, combining_text(layout_of(source), axis));
  if (const std::optional<Exchange> exchange = exchange_of(reduce, threads.cta)) {
    partials = within_thread(combine.exchanged(*exchange, partials), exchange->reader.layout, rank, axis, combine);
  }
  combine.set_results(partials);
}

void emit_partial_sum(Threads& threads, PartialSumOp sum) {
  llvm::IRBuilderBase& builder = threads.builder;
  Value source = sum.getSource();
  Registers terms = threads.get(source);
  for (auto [term, flag] : llvm::zip(terms, flags_of(threads, source, sum.getAxis()))) {
    term = builder.CreateSelect(flag, term, llvm::ConstantFP::getNegativeZero(term->getType()));
  }
  auto add = [&](const Partial& a, const Partial& b) { return Partial{builder.CreateFAdd(a[0], b[0])}; };
  threads.set(sum, column(within_thread(by_register(terms), layout_of(source), tile::shape_of(source).size(),
                                        sum.getAxis(), add),
                          0));
}

}  // namespace inlay::simt
