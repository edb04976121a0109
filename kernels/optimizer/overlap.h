// Refuses tensors that overlap the memory which an optimizer writes.
#pragma once

#include <inlay/footprint.h>

#include <functional>
#include <string>
#include <vector>

#include "arguments.h"

namespace inlay::ops {

class WrittenMemory {
 public:
  void add(std::string name, const Tensor& tensor);

  /// Follows the last `add`. Refuses two tensors that overlap, and one that overlaps itself.
  void finish(const Arguments& arguments);

  /// Whether the addresses of another tensor lie among these at all. It is quick, and seldom true.
  bool may_overlap(const Footprint& other) const;

  /// Refuses any of the `others` that overlaps these. They may overlap one another.
  void check(const Arguments& arguments, const std::vector<Footprint>& others,
             const std::function<std::string(size_t)>& name_of) const;

 private:
  struct Span {
    uintptr_t begin, end;
  };

  std::vector<std::string> names_;
  std::vector<Footprint> footprints_;
  std::vector<Span> spans_;  ///< Sorted. Each `end` is the greatest so far.
};

}  // namespace inlay::ops
