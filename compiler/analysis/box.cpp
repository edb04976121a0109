#include "analysis/box.h"

#include "analysis/parameters.h"

namespace inlay {

Box::Box(Operation* access, IndexAnalysis& indices) {
  OpBuilder builder(access);
  Scalars scalars{builder, access->getLoc()};
  window = window_of(builder, access->getLoc(), access->getOperand(0));

  const int64_t element_bytes = tile::element_bytes(window.root.getType().getElementType());
  int64_t bytes = std::gcd(vector_bytes, indices.facts(window.root.getAddress()).multiple);
  for (Window::Axis& axis : window.axes) {
    if (axis.kept) axis.origin = scalars.add(axis.origin, access->getOperand(1 + *axis.kept));
    if (axis.kept && isConstantIntValue(axis.stride, 1)) contiguous = axis.kept;
  }
  if (!contiguous) return;
  if (bytes < vector_bytes) limit_ = Limit::address;

  auto power_of_two = [&](Value value) { return std::gcd(vector_bytes, indices.facts(value).multiple); };
  for (const Window::Axis& axis : window.axes) {
    // Along any other axis that the box spans, each step must keep the alignment, and not just their sum.
    const bool spans = axis.kept && axis.kept != contiguous;
    bytes = std::gcd(bytes, power_of_two(axis.stride) * (spans ? 1 : power_of_two(axis.origin)) * element_bytes);
    if (bytes < vector_bytes && limit_ == Limit::none) limit_ = axis.kept == contiguous ? Limit::offset : Limit::stride;
  }
  aligned = std::max<int64_t>(bytes / element_bytes, 1);
  const Window::Axis& inner = window.kept(*contiguous);
  unbroken_at_start = std::min({aligned, power_of_two(inner.origin), power_of_two(inner.lower)});
  unbroken = std::min(unbroken_at_start, power_of_two(inner.upper));
}

MaybeObstacle Box::misalignment() const {
  tile::ViewOp root = window.root;
  const std::string name = name_of(root);
  if (!contiguous) {
    return Obstacle{"no axis of the box is known to have a stride of 1 in " + name,
                    "make the tensor contiguous along an axis of the box, and take it as a View, not an AnyView"};
  }
  // The runtime has looked at a parameter's address and strides.
  const bool is_known = is_parameter(root);
  const std::string problem =
      is_known ? " is not a multiple of 16 bytes" : " is not known to be a multiple of 16 bytes";
  const std::string promise = "if it is one, say so with assume_multiple";
  const int64_t elements = vector_bytes / tile::element_bytes(root.getType().getElementType());
  switch (limit_) {
    case Limit::none: return std::nullopt;
    case Limit::address:
      return Obstacle{
          "the address of " + name + problem,
          is_known ? llvm::formatv("start a slice at a multiple of {0} elements", elements).str() : promise};
    case Limit::stride:
      return Obstacle{"the stride of " + name + problem,
                      is_known ? llvm::formatv("pad its rows to a multiple of {0} elements", elements).str() : promise};
    case Limit::offset:
      return Obstacle{
          llvm::formatv("the offset along axis {0} is not known to be a multiple of {1}", *contiguous, elements),
          "compute it from such multiples, or say so with assume_multiple"};
  }
  llvm_unreachable("unknown limit");
}

}  // namespace inlay
