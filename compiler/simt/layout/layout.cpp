#include "simt/layout/layout.h"

#include <bit>
#include <numeric>

#include <llvm/ADT/STLExtras.h>
#include <llvm/Support/MathExtras.h>

namespace inlay::simt {
namespace {

constexpr Digits Layout::* levels[] = {&Layout::registers, &Layout::lanes, &Layout::warps};

/// Covers a shape with digits, each stepping over all that were placed on its axis before.
class Tiler {
 public:
  explicit Tiler(Extents shape) : shape_(shape), covered_(shape.size(), 1) {}

  void place(Digits& digits, int axis, int64_t size) {
    digits.push_back({size, axis, covered_[axis]});
    covered_[axis] *= size;
  }

  /// Places a divisor of `units` on an axis: the largest that adds at most a quarter of padding. Gives what is left.
  int64_t place_snugly(Digits& digits, int axis, int64_t units, int64_t most = INT64_MAX) {
    int64_t size = std::min(units, most);
    while (units % size != 0 || 4 * static_cast<int64_t>(llvm::alignTo(left(axis), size)) > 5 * left(axis)) --size;
    place(digits, axis, size);
    return units / size;
  }

  /// Places all `units`: where they fit snugly, then wherever anything is left to cover, then as replicas.
  void spread(Digits& digits, llvm::ArrayRef<int> axes, int64_t units) {
    for (int axis : axes) units = place_snugly(digits, axis, units);
    for (int axis : axes) {
      int64_t size = std::min(units, left(axis));
      while (units % size != 0) ++size;
      place(digits, axis, size);
      units /= size;
    }
    digits.push_back({units});
  }

  /// Lanes go to the inner axes first and warps to the outer ones. Registers cover the rest.
  Layout finish(Layout layout, llvm::SmallVector<int> inner_first, Cta cta) {
    spread(layout.lanes, inner_first, cta.lanes);
    spread(layout.warps, llvm::to_vector(llvm::reverse(inner_first)), cta.warps);
    for (int axis : inner_first) place(layout.registers, axis, left(axis));
    return layout.merged();
  }

 private:
  int64_t left(int axis) const { return llvm::divideCeilSigned(shape_[axis], covered_[axis]); }

  Extents shape_;
  Coordinates covered_;
};

llvm::SmallVector<int> axes_from(int inner, size_t rank) {
  llvm::SmallVector<int> axes{inner};
  for (int axis = static_cast<int>(rank) - 1; axis >= 0; --axis) {
    if (axis != inner) axes.push_back(axis);
  }
  return axes;
}

Layout renamed(Layout layout, llvm::function_ref<int(int)> new_axis) {
  for (auto level : levels) {
    for (Digit& digit : layout.*level) {
      if (digit.axis != Digit::replica) digit.axis = new_axis(digit.axis);
    }
  }
  return layout;
}

/// Writes a digit that steps `step` through the flat tile as digits of `shape`, cutting it where the axes meet.
bool unflatten(int64_t size, int64_t step, Extents shape, Digits& digits) {
  const Coordinates strides = row_major(shape);
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0 && size > 1; --axis) {
    const int64_t end = strides[axis] * shape[axis];
    if (step >= end) continue;
    const int64_t part = std::min(size, end / step);
    if (step % strides[axis] != 0 || end % (step * part) != 0 || size % part != 0) return false;
    digits.push_back({part, axis, step / strides[axis]});
    size /= part;
    step *= part;
  }
  return size == 1;
}

/// A reshape regroups some runs of axes, and the first axis of each may grow without moving an element. Grows those of
/// `from` to what the layout covers, and those of `to` to match; false if they cannot.
bool include_padding(const Layout& layout, Coordinates& from, Coordinates& to) {
  const auto old_axes = long_axes(from), new_axes = long_axes(to);
  for (size_t i = 0, j = 0; i < old_axes.size();) {
    const int old_first = old_axes[i++], new_first = new_axes[j++];
    int64_t old_rest = 1, new_rest = 1;
    while (from[old_first] * old_rest != to[new_first] * new_rest) {
      if (from[old_first] * old_rest < to[new_first] * new_rest) {
        old_rest *= from[old_axes[i++]];
      } else {
        new_rest *= to[new_axes[j++]];
      }
    }
    from[old_first] = layout.cover(old_first);
    if (from[old_first] * old_rest % new_rest != 0) return false;
    to[new_first] = from[old_first] * old_rest / new_rest;
  }
  return true;
}

/// With one element along `axis` for each `factor`, which divides the lowest digit.
Layout thinned(Layout layout, int axis, int64_t factor) {
  for (Digit& digit : llvm::concat<Digit>(layout.registers, layout.lanes, layout.warps)) {
    if (digit.axis == axis) (digit.step == 1 ? digit.size : digit.step) /= factor;
  }
  return layout.merged();
}

}  // namespace

int64_t count(const Digits& digits) {
  int64_t product = 1;
  for (const Digit& digit : digits) product *= digit.size;
  return product;
}

int64_t count(const Digits& digits, int axis) {
  int64_t product = 1;
  for (const Digit& digit : digits) product *= digit.axis == axis ? digit.size : 1;
  return product;
}

Coordinates coordinates(const Digits& digits, int64_t number, size_t rank) {
  Coordinates result(rank, 0);
  for (const Digit& digit : digits) {
    if (digit.axis != Digit::replica) result[digit.axis] += number % digit.size * digit.step;
    number /= digit.size;
  }
  return result;
}

int64_t reach(const Digits& digits, int axis) {
  int64_t sum = 0;
  for (const Digit& digit : digits) sum += digit.axis == axis ? (digit.size - 1) * digit.step : 0;
  return sum;
}

const Digit* lowest(const Digits& digits, int axis) {
  const auto* found = llvm::find_if(digits, [&](const Digit& digit) { return digit.axis == axis && digit.step == 1; });
  return found == digits.end() ? nullptr : found;
}

Coordinates row_major(Extents shape) {
  Coordinates strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

llvm::SmallVector<int> long_axes(Extents shape) {
  llvm::SmallVector<int> axes;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    if (extent != 1) axes.push_back(axis);
  }
  return axes;
}

bool same_but_for_units(Extents a, Extents b) {
  return std::ranges::equal(long_axes(a), long_axes(b), [&](int i, int j) { return a[i] == b[j]; });
}

Layout Layout::coalesced(Extents shape, int inner, int64_t vector, Cta cta) {
  const int64_t per_thread = std::max<int64_t>(llvm::product_of(shape) / cta.threads(), 1);
  vector = std::gcd(std::min<int64_t>(vector, std::bit_floor<uint64_t>(per_thread)), shape[inner]);
  Layout layout;
  Tiler tiler(shape);
  tiler.place(layout.registers, inner, vector);
  return tiler.finish(layout, axes_from(inner, shape.size()), cta);
}

Layout Layout::blocked(Extents shape, Cta cta) {
  constexpr int64_t lanes_across = 8, vector = 4;
  const int columns = static_cast<int>(shape.size()) - 1, rows = columns - 1;
  Layout layout;
  Tiler tiler(shape);
  tiler.place(layout.registers, columns, shape[columns] % (lanes_across * vector) == 0 ? vector : 1);
  cta.lanes = tiler.place_snugly(layout.lanes, columns, cta.lanes, lanes_across);
  cta.lanes = tiler.place_snugly(layout.lanes, rows, cta.lanes);
  return tiler.finish(layout, axes_from(columns, shape.size()), cta);
}

Layout Layout::replicated(Cta cta) { return Layout{{}, {{cta.lanes}}, {{cta.warps}}}.merged(); }

Layout Layout::merged() const {
  Layout result;
  for (auto level : levels) {
    Digits& digits = result.*level;
    for (const Digit& digit : this->*level) {
      if (digit.size == 1) continue;
      if (!digits.empty() && digits.back().axis == digit.axis &&
          digits.back().size * digits.back().step == digit.step) {
        digits.back().size *= digit.size;
      } else {
        digits.push_back(digit);
      }
    }
  }
  return result;
}

Layout Layout::collapsed(int axis) const {
  Layout result = partials(axis);
  for (Digit& digit : llvm::concat<Digit>(result.lanes, result.warps)) {
    if (digit.axis == axis) digit = {digit.size};
  }
  return result.merged();
}

Layout Layout::collapsed_to(Extents shape) const {
  Layout result = *this;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    if (extent == 1) result = result.collapsed(axis);
  }
  return result;
}

Layout Layout::partials(int axis) const {
  Layout result = *this;
  llvm::erase_if(result.registers, [&](const Digit& digit) { return digit.axis == axis; });
  int64_t step = 1;
  for (Digit& digit : llvm::concat<Digit>(result.lanes, result.warps)) {
    if (digit.axis == axis) digit.step = std::exchange(step, step * digit.size);
  }
  return result.merged();
}

Layout Layout::blocks(int axis) const {
  if (const Digit* digit = lowest(registers, axis)) return thinned(*this, axis, digit->size);
  Layout result = *this;
  int64_t size = 1;
  for (Digit& digit : llvm::concat<Digit>(result.lanes, result.warps)) {
    if (digit.axis == axis && digit.step == 1) digit = {size = digit.size};
  }
  return thinned(result, axis, size);
}

Layout Layout::permuted(Extents order) const {
  return renamed(*this, [&](int axis) { return llvm::find(order, axis) - order.begin(); });
}

std::optional<Layout> Layout::reshaped(Extents old_shape, Extents new_shape) const {
  Coordinates from(old_shape), to(new_shape);
  if (same_but_for_units(from, to)) {
    const auto old_axes = long_axes(from), new_axes = long_axes(to);
    return renamed(*this, [&](int axis) { return new_axes[llvm::find(old_axes, axis) - old_axes.begin()]; });
  }
  if (!include_padding(*this, from, to)) return std::nullopt;
  const Coordinates strides = row_major(from);
  Layout flat = *this, result;
  for (auto level : levels) {
    for (Digit& digit : flat.*level) {
      if (digit.axis == Digit::replica) continue;
      if (cover(digit.axis) != from[digit.axis]) return std::nullopt;
      digit = {digit.size, 0, digit.step * strides[digit.axis]};
    }
  }
  flat = flat.merged();
  for (auto level : levels) {
    for (const Digit& digit : flat.*level) {
      if (digit.axis == Digit::replica) {
        (result.*level).push_back(digit);
      } else if (!unflatten(digit.size, digit.step, to, result.*level)) {
        return std::nullopt;
      }
    }
  }
  return result.merged();
}

std::optional<Layout> Layout::sliced(Extents to, int axis, int64_t begin, int64_t step) const {
  const Digit* first = lowest(registers, axis);
  if (step > 1 && (!first || first->size % step != 0)) return std::nullopt;
  Layout result = thinned(*this, axis, step);
  begin /= step;
  const int64_t whole = result.cover(axis);
  for (Digit& digit : result.registers) {
    if (digit.axis != axis || digit.size * digit.step != whole) continue;
    digit.size = llvm::divideCeilSigned(to[axis], digit.step);
    begin %= digit.step;
  }
  result = result.merged();
  // A layout that is mostly padding would leave most threads idle.
  if (begin != 0 || result.cover(axis) > 2 * to[axis] || !result.fits(to)) return std::nullopt;
  return result;
}

int64_t Layout::vector(int axis) const {
  return !registers.empty() && registers[0].axis == axis && registers[0].step == 1 ? registers[0].size : 1;
}

int64_t Layout::run(int axis) const {
  int64_t length = vector(axis);
  for (size_t pass = 0; pass < lanes.size(); ++pass) {
    for (const Digit& digit : lanes) length *= digit.axis == axis && digit.step == length ? digit.size : 1;
  }
  return length;
}

bool Layout::fits(Extents shape) const {
  Digits digits = llvm::to_vector<4>(llvm::concat<const Digit>(registers, lanes, warps));
  llvm::sort(digits, [](const Digit& a, const Digit& b) { return a.step < b.step; });
  Coordinates covered(shape.size(), 1);
  for (const Digit& digit : digits) {
    if (digit.size < 2 || digit.axis < Digit::replica || digit.axis >= std::ssize(shape)) return false;
    if (digit.axis == Digit::replica) continue;
    if (shape[digit.axis] == 1 || digit.step != covered[digit.axis]) return false;
    covered[digit.axis] *= digit.size;
  }
  return count(registers, Digit::replica) == 1 && std::ranges::equal(covered, shape, std::greater_equal());
}

llvm::hash_code hash_value(const Digit& digit) { return llvm::hash_combine(digit.size, digit.axis, digit.step); }

llvm::hash_code hash_value(const Layout& layout) {
  return llvm::hash_combine(llvm::ArrayRef(layout.registers), llvm::ArrayRef(layout.lanes),
                            llvm::ArrayRef(layout.warps));
}

}  // namespace inlay::simt
