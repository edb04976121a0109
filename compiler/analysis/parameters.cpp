#include "analysis/parameters.h"

namespace inlay {

bool is_parameter(tile::ViewOp root) {
  auto is_argument = [](Value value) {
    return isa<BlockArgument>(value) && isa<func::FuncOp>(value.getParentBlock()->getParentOp());
  };
  auto is_given = [&](Value stride) { return is_argument(stride) || isConstantIntValue(stride, 1); };
  return is_argument(root.getAddress()) && llvm::all_of(root.getExtents(), is_argument) &&
         llvm::all_of(root.getStrides(), is_given);
}

std::optional<TensorParameter> parameter_of(tile::ViewOp root) {
  auto kernel = root->getParentOfType<func::FuncOp>();
  auto tensors = kernel->getAttrOfType<ArrayAttr>("tile.tensors");
  if (!tensors || !root.getOrigin()) return std::nullopt;
  for (Attribute entry : tensors) {
    auto fields = dyn_cast<DictionaryAttr>(entry);
    if (!fields || fields.get("origin") != root.getOriginAttr()) continue;
    auto name = fields.getAs<StringAttr>("name");
    auto slot = fields.getAs<IntegerAttr>("slot"), rank = fields.getAs<IntegerAttr>("rank");
    if (name && slot && rank)
      return TensorParameter{name, slot.getValue().getSExtValue(), rank.getValue().getSExtValue()};
  }
  return std::nullopt;
}

std::string name_of(tile::ViewOp root) {
  const std::optional<TensorParameter> parameter = parameter_of(root);
  return parameter ? parameter->name.str() : "the memory";
}

}  // namespace inlay
