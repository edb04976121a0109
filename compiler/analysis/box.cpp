#include "analysis/box.h"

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

  auto power_of_two = [&](Value value) { return std::gcd(vector_bytes, indices.facts(value).multiple); };
  for (const Window::Axis& axis : window.axes) {
    // Along any other axis that the box spans, each step must keep the alignment, and not just their sum.
    const bool spans = axis.kept && axis.kept != contiguous;
    bytes = std::gcd(bytes, power_of_two(axis.stride) * (spans ? 1 : power_of_two(axis.origin)) * element_bytes);
  }
  aligned = std::max<int64_t>(bytes / element_bytes, 1);
  const Window::Axis& inner = window.kept(*contiguous);
  unbroken = std::min({aligned, power_of_two(inner.origin), power_of_two(inner.lower), power_of_two(inner.upper)});
}

}  // namespace inlay
