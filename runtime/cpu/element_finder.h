// Tells checked mode which element of a tensor is at an address.
#pragma once

#include <inlay/footprint.h>

#include <optional>

namespace inlay::runtime {

class ElementFinder {
 public:
  ElementFinder(uintptr_t data, const Shape& shape, const Shape& strides, int64_t element_bytes);

  /// Whether an element starts there. Where the axes interleave, any address in the footprint's span counts.
  bool contains(uintptr_t address) const { return spans(address) && (!has_gaps_ || index_of(address)); }

  /// The element that starts there, if that can be told.
  std::optional<Shape> index_of(uintptr_t address) const;

  const uintptr_t data;
  const Shape shape, strides;
  const int64_t element_bytes;

 private:
  bool spans(uintptr_t address) const { return address >= footprint_.begin() && address < footprint_.end(); }

  Footprint footprint_;
  Shape order_;  // The axes that step, the longest step first.
  bool nests_ = true, has_gaps_ = false;
};

}  // namespace inlay::runtime
