#include "cpu/element_finder.h"

#include <algorithm>
#include <cstdlib>

namespace inlay::runtime {

ElementFinder::ElementFinder(uintptr_t data, const Shape& shape, const Shape& strides, int64_t element_bytes)
    : data(data),
      shape(shape),
      strides(strides),
      element_bytes(element_bytes),
      footprint_(data, shape, strides, element_bytes) {
  if (shape.elements() == 0) return;
  int axes[Shape::max_rank], count = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != 0) axes[count++] = axis;
  }
  std::sort(axes, axes + count, [&](int a, int b) { return std::abs(strides[a]) > std::abs(strides[b]); });
  for (int i = 0; i < count; ++i) order_.push_back(axes[i]);

  int64_t span = 1;  // In elements, of the axes so far.
  for (int i = count - 1; i >= 0; --i) {
    const int64_t step = std::abs(strides[axes[i]]), reach = (shape[axes[i]] - 1) * step;
    nests_ &= step >= span;
    has_gaps_ |= step > span;
    span += reach;
  }
  has_gaps_ &= nests_;
}

std::optional<Shape> ElementFinder::index_of(uintptr_t address) const {
  if (!nests_ || !spans(address)) return std::nullopt;
  auto rest = static_cast<int64_t>(address - footprint_.begin()) / element_bytes;
  Shape index = shape;
  for (int axis = 0; axis < shape.rank(); ++axis) index[axis] = 0;
  for (const int64_t entry : order_) {
    const int axis = static_cast<int>(entry);
    const int64_t steps = std::min(rest / std::abs(strides[axis]), shape[axis] - 1);
    rest -= steps * std::abs(strides[axis]);
    index[axis] = strides[axis] < 0 ? shape[axis] - 1 - steps : steps;
  }
  return rest == 0 ? std::optional(index) : std::nullopt;
}

}  // namespace inlay::runtime
