// The parts of Shape that can fail, and its printed form.
#include <inlay/error.h>
#include <inlay/shape.h>

#include <algorithm>

namespace inlay {

int64_t Shape::elements() const {
  if (std::find(begin(), end(), 0) != end()) return 0;
  int64_t product = 1;
  for (int64_t entry : *this) {
    if (__builtin_mul_overflow(product, entry, &product))
      throw Error("shape: the number of elements overflows 64 bits: " + to_string(*this));
  }
  return product;
}

Shape Shape::without(int axis) const {
  const int64_t dropped = position(axis);
  Shape rest;
  for (int kept = 0; kept < rank_; ++kept) {
    if (kept != dropped) rest.push_back(entries_[kept]);
  }
  return rest;
}

void Shape::refuse_axis(int64_t axis) const {
  throw Error("shape: there is no axis " + std::to_string(axis) + " in " + to_string(*this));
}

void Shape::refuse_rank() { throw Error("shape: the rank is at most " + std::to_string(max_rank)); }

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (int axis = 0; axis < shape.rank(); ++axis) text += (axis > 0 ? ", " : "") + std::to_string(shape[axis]);
  return text + "]";
}

}  // namespace inlay
