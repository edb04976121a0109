#include "optimizer/overlap.h"

#include <algorithm>

namespace inlay::ops {

void WrittenMemory::add(std::string name, const Tensor& tensor) {
  names_.push_back(std::move(name));
  const Footprint& added = footprints_.emplace_back(tensor);
  spans_.push_back({added.begin(), added.end()});
}

void WrittenMemory::finish(const Arguments& arguments) {
  check(arguments, {}, nullptr);
  std::ranges::sort(spans_, {}, &Span::begin);
  for (size_t i = 1; i < spans_.size(); ++i) spans_[i].end = std::max(spans_[i].end, spans_[i - 1].end);
}

bool WrittenMemory::may_overlap(const Footprint& other) const {
  const auto after = std::ranges::lower_bound(spans_, other.end(), {}, &Span::begin);
  return after != spans_.begin() && after[-1].end > other.begin();
}

void WrittenMemory::check(const Arguments& arguments, const std::vector<Footprint>& others,
                          const std::function<std::string(size_t)>& name_of) const {
  std::vector<Footprint> all = footprints_;
  all.insert(all.end(), others.begin(), others.end());
  const auto overlap = find_overlap(all, footprints_.size());
  if (!overlap) return;
  const auto [first, second] = *overlap;
  if (first == second) arguments.refuse(names_[first] + " overlaps itself");
  arguments.refuse(names_[first] + " and " +
                   (second < names_.size() ? names_[second] : name_of(second - names_.size())) + " overlap");
}

}  // namespace inlay::ops
