#include "simt/lowering/combiner.h"

namespace inlay::simt {

Partial Combiner::operator()(const Partial& a, const Partial& b) const {
  llvm::IRBuilderBase& builder = threads_.builder;
  const size_t sources = op_->getNumResults();
  Partial operands(a.begin(), a.begin() + sources);
  operands.append(b.begin(), b.begin() + sources);
  Partial result = threads_.arithmetic.emit(op_->getRegion(0).front(), operands);
  if (a.size() == sources) return result;
  for (auto [both, left, right] : llvm::zip(result, a, b)) {
    both = builder.CreateSelect(a.back(), builder.CreateSelect(b.back(), both, left), right);
  }
  result.push_back(builder.CreateOr(a.back(), b.back()));
  return result;
}

SmallVector<Partial> Combiner::sources() const {
  return by_register(llvm::map_to_vector(op_->getOperands(), [&](Value source) { return threads_.get(source); }));
}

void Combiner::set_results(ArrayRef<Partial> partials) const {
  for (auto [index, result] : llvm::enumerate(op_->getResults())) threads_.set(result, column(partials, index));
}

Partial Combiner::shuffled(const Partial& partial, int64_t mask) const {
  return llvm::map_to_vector<2>(partial, [&](llvm::Value* part) { return threads_.shuffle(part, mask); });
}

SmallVector<Partial> Combiner::exchanged(const Exchange& exchange, ArrayRef<Partial> partials) const {
  SmallVector<Payload> payload;
  for (size_t index = 0; index < partials[0].size(); ++index) {
    const bool is_flag = index == op_->getNumResults();
    Type element = is_flag ? IntegerType::get(op_->getContext(), 1) : getElementTypeOrSelf(op_->getResult(index));
    payload.push_back({element, {column(partials, index)}});
  }
  return by_register(pass_through(threads_, op_, exchange, payload));
}

SmallVector<Partial> by_register(ArrayRef<Registers> tiles) {
  return llvm::map_to_vector(llvm::seq(tiles[0].size()), [&](size_t r) {
    return llvm::map_to_vector<2>(tiles, [&](const Registers& tile) { return tile[r]; });
  });
}

Registers column(ArrayRef<Partial> partials, size_t index) {
  return llvm::map_to_vector<1>(partials, [&](const Partial& partial) { return partial[index]; });
}

std::string combining_text(const Layout& layout, int axis) {
  std::string text = "in registers";
  if (const int64_t lanes = count(layout.lanes, axis); lanes > 1)
    text += llvm::formatv(", by shuffles across {0} lanes", lanes);
  if (const int64_t warps = count(layout.warps, axis); warps > 1)
    text += llvm::formatv(", through shared memory across {0} warps", warps);
  return text;
}

}  // namespace inlay::simt
