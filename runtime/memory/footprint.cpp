// Whether two tensors share a byte is whether an equation has a solution in bounded integers. Count the bytes of one
// tensor up from its first, and those of the other down from its last. They meet if the two offsets add up to the
// distance between those ends:
//
//   step[0] * x[0] + step[1] * x[1] + ... = distance,   0 <= x[i] <= most[i]
//
// There is a term for each axis of each tensor, and one of step 1 for the bytes within the elements.
#include <inlay/footprint.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <vector>

namespace inlay {
namespace {

/// Holds the sum of two tensors' spans, each of which may have 2^62 bytes.
__extension__ using Wide = __int128;

class Equation {
 public:
  explicit Equation(int64_t slack) { terms_[0] = {1, slack}; }

  /// Keeps the terms in the order of their steps.
  void add(int64_t step, int64_t most) {
    if (step == 0 || most == 0) return;
    int at = count_++;
    for (; terms_[at - 1].step > step; --at) terms_[at] = terms_[at - 1];
    terms_[at] = {step, most};
  }

  bool has_solution(Wide distance) {
    merge_terms();
    return search(count_ - 1, distance);
  }

 private:
  struct Term {
    int64_t step;
    Wide most;
    Wide reach_below;  ///< The greatest sum of the terms before this one.
    int64_t divisor;   ///< Of the steps from the second term to this one.
  };

  /// A term that only lengthens the evenly spaced sums of the one before it becomes part of that one.
  void merge_terms() {
    int last = 0;
    for (int i = 1; i < count_; ++i) {
      const Term next = terms_[i];
      Term& before = terms_[last];
      if (next.step % before.step == 0 && next.step / before.step <= before.most + 1) {
        before.most += next.step / before.step * next.most;
      } else {
        terms_[++last] = {next.step, next.most, before.reach_below + before.step * before.most,
                          std::gcd(before.divisor, next.step)};
      }
    }
    count_ = last + 1;
  }

  /// Where the axes nest, as those of slices of one tensor do, each term leaves two values to try at most.
  bool search(int last, Wide distance) {
    if (distance < 0) return false;
    if (last == 0) return distance <= terms_[0].most;
    const auto& [step, most, reach_below, divisor] = terms_[last];
    if (distance % divisor > terms_[0].most) return false;
    for (Wide x = std::min(most, distance / step); x >= 0 && distance - x * step <= reach_below; --x) {
      if (--steps_left_ < 0 || search(last - 1, distance - x * step)) return true;
    }
    return false;
  }

  std::array<Term, 2 * Shape::max_rank + 1> terms_;
  int count_ = 1;
  int steps_left_ = 1 << 20;
};

struct Interval {
  uintptr_t begin, end;
  size_t index;
};

}  // namespace

Footprint::Footprint(uintptr_t data, const Shape& shape, const Shape& strides, int64_t element_bytes)
    : shape_(shape), strides_(strides), element_bytes_(element_bytes), begin_(data), end_(data + element_bytes) {
  const int64_t* stride = strides_.begin();
  for (const int64_t extent : shape_) {
    if (extent == 0) {
      begin_ = end_ = 0;
      return;
    }
    const int64_t reach = (extent - 1) * *stride++ * element_bytes_;
    (reach < 0 ? begin_ : end_) += reach;
  }
}

bool Footprint::operator==(const Footprint& other) const {
  if (begin_ != other.begin_ || element_bytes_ != other.element_bytes_ || shape_ != other.shape_) return false;
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (shape_[axis] > 1 && strides_[axis] != other.strides_[axis]) return false;
  }
  return true;
}

bool Footprint::meets(const Footprint& other) const {
  Equation equation(element_bytes_ - 1 + other.element_bytes_ - 1);
  for (const Footprint* each : {this, &other}) {
    for (int axis = 0; axis < each->shape_.rank(); ++axis)
      equation.add(std::abs(each->strides_[axis]) * each->element_bytes_, each->shape_[axis] - 1);
  }
  return equation.has_solution(other.end_ - 1 - begin_);
}

// Two indices differ first on some axis, by 1 or more, and by anything in either direction on the axes after it.
bool Footprint::overlaps_itself() const {
  if (begin_ == end_) return false;
  const int64_t *extents = shape_.begin(), *strides = strides_.begin();
  int64_t reach = 0;  // Of the axes after `first`, in elements.
  for (int first = shape_.rank() - 1; first >= 0; --first) {
    const int64_t step = std::abs(strides[first]);
    if (extents[first] > 1 && step <= reach) {
      Equation equation(0);
      equation.add(step, extents[first] - 2);
      for (int axis = first + 1; axis < shape_.rank(); ++axis)
        equation.add(std::abs(strides[axis]), 2 * (extents[axis] - 1));
      if (equation.has_solution(reach - step)) return true;
    }
    reach += step * (extents[first] - 1);
  }
  return false;
}

// Tensors whose spans meet form a cluster. The column blocks of a matrix are all in one, so addresses are then taken
// modulo the longest steps, which sets the blocks apart again. Only the pairs that still meet are compared.
std::optional<std::pair<size_t, size_t>> find_overlap(std::span<const Footprint> footprints, size_t written) {
  std::vector<Interval> intervals;
  for (size_t i = 0; i < footprints.size(); ++i) {
    const Footprint& each = footprints[i];
    if (i < written && each.overlaps_itself()) return std::pair(i, i);
    if (each.begin_ != each.end_) intervals.push_back({each.begin_, each.end_, i});
  }
  auto outermost = [&](const Interval& interval) {
    const Footprint& each = footprints[interval.index];
    std::pair<uintptr_t, uintptr_t> step_and_most = {0, 0};
    for (int axis = 0; axis < each.shape_.rank(); ++axis) {
      if (each.shape_[axis] == 1) continue;
      step_and_most =
          std::max(step_and_most, {std::abs(each.strides_[axis]) * each.element_bytes_, each.shape_[axis] - 1});
    }
    return step_and_most;
  };
  auto fold = [&](std::span<Interval> cluster) {
    uintptr_t period = 0;
    for (const Interval& each : cluster) period = std::gcd(period, outermost(each).first);
    if (period == 0) return;
    const uintptr_t origin = cluster[0].begin;
    for (Interval& each : cluster) {
      const auto [step, most] = outermost(each);
      const uintptr_t begin = (each.begin - origin) % period, end = begin + (each.end - each.begin) - step * most;
      each = end <= period ? Interval{begin, end, each.index} : Interval{0, period, each.index};
    }
    std::ranges::sort(cluster, {}, &Interval::begin);
  };

  std::ranges::sort(intervals, {}, &Interval::begin);
  for (auto first = intervals.begin(), next = first; first != intervals.end(); first = next) {
    for (uintptr_t end = (next++)->end; next != intervals.end() && next->begin < end; ++next)
      end = std::max(end, next->end);
    if (next - first == 1 || std::none_of(first, next, [&](const Interval& each) { return each.index < written; }))
      continue;
    fold({first, next});
    for (auto a = first; a != next; ++a) {
      for (auto b = a + 1; b != next && b->begin < a->end; ++b) {
        const auto [lower, higher] = std::minmax(a->index, b->index);
        if (lower < written && footprints[lower].overlaps(footprints[higher])) return std::pair(lower, higher);
      }
    }
  }
  return std::nullopt;
}

}  // namespace inlay
