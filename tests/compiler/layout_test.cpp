// Properties of layouts, checked by listing every slot of random ones.
#include "simt/layout/layout.h"

#include <gtest/gtest.h>
#include <llvm/ADT/STLExtras.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <numeric>
#include <set>

namespace inlay::simt {
namespace {

using Shape = std::vector<int64_t>;

int64_t pick(int64_t least, int64_t most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

template <class T>
void shuffle(T& items) {
  for (int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[pick(0, i)]);
}

int64_t elements(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), 1L, std::multiplies()); }

Shape any_shape(int least_rank = 1) {
  Shape shape(pick(least_rank, 4), 1);
  for (int64_t& extent : shape) {
    const int64_t drawn = *rc::gen::element(1, 2, 3, 4, 5, 7, 8, 12, 16, 20, 32, 33, 48, 96, 100);
    if (elements(shape) * drawn <= 1024) extent = drawn;
  }
  return shape;
}

Cta any_crew() { return {*rc::gen::element(16, 32), *rc::gen::element(1, 2, 3, 4, 6, 8)}; }

struct Tile {
  Shape shape;
  Layout layout;
};

/// Digits in any order and at any level, with replicas and, if asked for, padding.
Tile any_tile(bool padding = true) {
  Tile tile{.shape = Shape(pick(1, 3), 1), .layout = {}};
  Digits* levels[] = {&tile.layout.registers, &tile.layout.lanes, &tile.layout.warps};
  for (int64_t digits = pick(0, 5); digits > 0; --digits) {
    const int axis = pick(Digit::replica, std::ssize(tile.shape) - 1);
    const int64_t size = pick(2, 4);
    if (axis == Digit::replica) {
      levels[pick(1, 2)]->push_back({size});
    } else {
      levels[pick(0, 2)]->push_back({size, axis, std::exchange(tile.shape[axis], tile.shape[axis] * size)});
    }
  }
  for (Digits* digits : levels) shuffle(*digits);
  for (int64_t& extent : tile.shape) extent = padding && extent > 2 && pick(0, 1) ? pick(2, extent) : extent;
  return tile;
}

struct Slot {
  int64_t thread;
  bool owner;
  Shape position;
  bool operator==(const Slot&) const = default;
};

/// In the order of threads, and then of registers.
std::vector<Slot> slots_of(const Layout& layout, size_t rank) {
  const Digits digits = llvm::to_vector<4>(llvm::concat<const Digit>(layout.registers, layout.lanes, layout.warps));
  std::vector<Slot> slots;
  for (int64_t number = 0; number < count(digits); ++number) {
    Slot slot{number / count(layout.registers), true, Shape(rank, 0)};
    int64_t rest = number;
    for (const Digit& digit : digits) {
      if (digit.axis == Digit::replica) {
        slot.owner &= rest % digit.size == 0;
      } else {
        slot.position.at(digit.axis) += rest % digit.size * digit.step;
      }
      rest /= digit.size;
    }
    slots.push_back(slot);
  }
  return slots;
}

bool is_inside(const Shape& position, const Shape& shape) { return std::ranges::equal(position, shape, std::less()); }

bool has_one_owner_each(const Layout& layout, const Shape& shape) {
  std::set<Shape> owned;
  for (const Slot& slot : slots_of(layout, shape.size())) {
    if (slot.owner && is_inside(slot.position, shape) && !owned.insert(slot.position).second) return false;
  }
  return std::ssize(owned) == elements(shape);
}

void assert_spreads(const Layout& layout, const Shape& shape, Cta cta) {
  RC_ASSERT(layout.fits(shape));
  RC_ASSERT(has_one_owner_each(layout, shape));
  RC_ASSERT(count(layout.lanes) == cta.lanes);
  RC_ASSERT(count(layout.warps) == cta.warps);
  RC_ASSERT(layout == layout.merged());
}

/// What each thread holds, leaving out one axis.
std::map<int64_t, std::set<Shape>> shares_of(const Layout& layout, size_t rank, int ignored) {
  std::map<int64_t, std::set<Shape>> shares;
  for (Slot& slot : slots_of(layout, rank)) {
    slot.position[ignored] = 0;
    shares[slot.thread].insert(slot.position);
  }
  return shares;
}

RC_GTEST_PROP(Layout, CoalescedGivesEachElementOneOwner, ()) {
  const Shape shape = any_shape();
  const Cta cta = any_crew();
  assert_spreads(Layout::coalesced(shape, pick(0, std::ssize(shape) - 1), 1 << pick(0, 4), cta), shape, cta);
}

RC_GTEST_PROP(Layout, BlockedGivesEachElementOneOwner, ()) {
  const Shape shape = any_shape(2);
  const Cta cta = any_crew();
  assert_spreads(Layout::blocked(shape, cta), shape, cta);
}

RC_GTEST_PROP(Layout, ReplicatedHasOneOwner, ()) {
  const Cta cta = any_crew();
  assert_spreads(Layout::replicated(cta), {1, 1}, cta);
}

RC_GTEST_PROP(Layout, WhatFitsHasOneOwnerForEachElement, ()) {
  auto [shape, layout] = any_tile();
  RC_ASSERT(layout.fits(shape));
  // Spoils an extent or a digit, or leaves it as good as it was.
  shape[pick(0, std::ssize(shape) - 1)] += pick(0, 1);
  for (Digit& digit : llvm::concat<Digit>(layout.registers, layout.lanes, layout.warps)) {
    if (digit.axis != Digit::replica && pick(0, 3) == 0) digit.step = pick(1, 4);
  }
  RC_ASSERT(!layout.fits(shape) || has_one_owner_each(layout, shape));
}

RC_GTEST_PROP(Layout, MergingMovesNothing, ()) {
  const auto [shape, layout] = any_tile();
  RC_ASSERT(slots_of(layout.merged(), shape.size()) == slots_of(layout, shape.size()));
  RC_ASSERT(layout.merged().merged() == layout.merged());
}

RC_GTEST_PROP(Layout, CoordinatesAddUpOverTheLevels, ()) {
  const auto [shape, layout] = any_tile();
  const int64_t r = pick(0, count(layout.registers) - 1), lane = pick(0, count(layout.lanes) - 1),
                warp = pick(0, count(layout.warps) - 1), axis = pick(0, std::ssize(shape) - 1);
  const Slot slot = slots_of(layout, shape.size())[(warp * count(layout.lanes) + lane) * count(layout.registers) + r];
  RC_ASSERT(slot.position[axis] == coordinates(layout.registers, r, shape.size())[axis] +
                                       coordinates(layout.lanes, lane, shape.size())[axis] +
                                       coordinates(layout.warps, warp, shape.size())[axis]);
  RC_ASSERT(layout.cover(axis) ==
            1 + reach(layout.registers, axis) + reach(layout.lanes, axis) + reach(layout.warps, axis));
}

RC_GTEST_PROP(Layout, CollapsingLeavesEachThreadItsOwnLines, ()) {
  auto [shape, layout] = any_tile();
  const int axis = pick(0, std::ssize(shape) - 1);
  shape[axis] = 1;
  const Layout collapsed = layout.collapsed(axis);
  assert_spreads(collapsed, shape, {count(layout.lanes), count(layout.warps)});
  RC_ASSERT(shares_of(collapsed, shape.size(), axis) == shares_of(layout, shape.size(), axis));
  RC_ASSERT(layout.collapsed_to(shape) == collapsed);
  RC_ASSERT(layout.partials(axis).collapsed(axis) == collapsed);
}

RC_GTEST_PROP(Layout, PartialsHaveAnElementForEachThreadWithAShare, ()) {
  auto [shape, layout] = any_tile();
  const int axis = pick(0, std::ssize(shape) - 1);
  shape[axis] = simt::count(layout.lanes, axis) * simt::count(layout.warps, axis);
  const Layout partials = layout.partials(axis);
  assert_spreads(partials, shape, {count(layout.lanes), count(layout.warps)});
  RC_ASSERT(partials.cover(axis) == shape[axis]);
  RC_ASSERT(shares_of(partials, shape.size(), axis) == shares_of(layout, shape.size(), axis));
}

RC_GTEST_PROP(Layout, PermutingMovesNothing, ()) {
  const auto [shape, layout] = any_tile();
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  shuffle(order);
  std::vector<Slot> slots = slots_of(layout, shape.size());
  for (Slot& slot : slots) {
    const Shape before = slot.position;
    for (size_t axis = 0; axis < order.size(); ++axis) slot.position[axis] = before[order[axis]];
  }
  RC_ASSERT(slots_of(layout.permuted(order), shape.size()) == slots);
}

/// The row-major number of the element in each slot, or -1.
Shape numbers_in(const Layout& layout, const Shape& shape) {
  Shape numbers;
  for (const Slot& slot : slots_of(layout, shape.size())) {
    int64_t number = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) number = number * shape[axis] + slot.position[axis];
    numbers.push_back(is_inside(slot.position, shape) ? number : -1);
  }
  return numbers;
}

RC_GTEST_PROP(Layout, ReshapingMovesNothing, ()) {
  const auto [from, layout] = any_tile(pick(0, 3) == 0);
  Shape to(pick(1, 4), 1);
  for (int64_t rest = elements(from), factor = 2; rest > 1; ++factor) {
    for (; rest % factor == 0; rest /= factor) to[pick(0, std::ssize(to) - 1)] *= factor;
  }
  const std::optional<Layout> reshaped = layout.merged().reshaped(from, to);
  RC_PRE(reshaped.has_value());
  assert_spreads(*reshaped, to, {count(layout.lanes), count(layout.warps)});
  RC_ASSERT(numbers_in(*reshaped, to) == numbers_in(layout, from));
}

RC_GTEST_PROP(Layout, AxesOfExtentOneComeAndGoEvenWithSurplus, ()) {
  const auto [from, layout] = any_tile();
  Shape to = from;
  to.insert(to.begin() + pick(0, std::ssize(from)), 1);
  const std::optional<Layout> reshaped = layout.reshaped(from, to);
  RC_ASSERT(reshaped.has_value());
  RC_ASSERT(numbers_in(*reshaped, to) == numbers_in(layout, from));
  RC_ASSERT(reshaped->reshaped(to, from) == std::optional(layout));
}

RC_GTEST_PROP(Layout, ASliceStaysInItsThreads, ()) {
  const auto [from, layout] = any_tile();
  const int axis = pick(0, std::ssize(from) - 1);
  const int64_t begin = pick(0, 1) * pick(0, from[axis] - 1), step = pick(1, 2);
  Shape to = from;
  to[axis] = pick(1, (from[axis] - 1 - begin) / step + 1);
  const std::optional<Layout> sliced = layout.merged().sliced(to, axis, begin, step);
  RC_PRE(sliced.has_value());
  assert_spreads(*sliced, to, {count(layout.lanes), count(layout.warps)});
  std::set<std::pair<int64_t, Shape>> held;
  for (const Slot& slot : slots_of(layout, from.size())) held.emplace(slot.thread, slot.position);
  for (Slot slot : slots_of(*sliced, to.size())) {
    slot.position[axis] = begin + slot.position[axis] * step;
    RC_ASSERT(held.contains({slot.thread, slot.position}));
  }
}

TEST(Layout, SurplusOnALeadingAxisSurvivesAReshape) {
  const Layout layout = {{{8, 0, 1}}, {{32, 0, 8}}, {{4, 0, 256}}};
  EXPECT_TRUE((layout.reshaped({1000}, {250, 4}) == Layout{{{4, 1, 1}, {2, 0, 1}}, {{32, 0, 2}}, {{4, 0, 64}}}));
}

TEST(Layout, TheWorkedExample) {
  const Layout layout = Layout::coalesced({4, 768}, 1, 8, {32, 4});
  EXPECT_TRUE((layout == Layout{{{8, 1, 1}, {3, 1, 256}}, {{32, 1, 8}}, {{4, 0, 1}}}));
  EXPECT_EQ(layout.vector(1), 8);
  EXPECT_EQ(layout.vector(0), 1);
  EXPECT_EQ(layout.run(1), 256);
  EXPECT_FALSE(layout.has_replicas());
  EXPECT_TRUE(layout.collapsed(1).has_replicas());
}

}  // namespace
}  // namespace inlay::simt
