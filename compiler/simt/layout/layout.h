// Which thread holds which element of a tile.
//
// A slot is a register of a lane of a warp. Each of those three numbers is written in mixed radix, fastest digit
// first, and each digit steps along one axis of the tile. A 4 x 768 tile, in 16-byte vectors of 16-bit elements:
//
//   registers [8 on 1 by 1, 3 on 1 by 256]     register 10 is digits (2, 1): column 2 + 256
//   lanes     [32 on 1 by 8]                   lane 5:                       column 40
//   warps     [4 on 0 by 1]                    warp 3:                       row 3
//
// so that slot holds element (3, 298). The digits of one axis never overlap: sorted by step, each step is the
// product of the sizes before it. Two things loosen this picture:
//
// - A lane or warp digit without an axis makes *replicas*, threads that hold the same elements. The one whose such
//   digits are all 0 is the *owner*, and it alone writes.
// - The digits may *cover* more than an axis's extent. The *padding* slots hold anything, NaN too. An axis of extent
//   1 has no digits.
#pragma once

#include <cstdint>
#include <optional>

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/Hashing.h>
#include <llvm/ADT/SmallVector.h>

namespace inlay::simt {

using Extents = llvm::ArrayRef<int64_t>;
using Coordinates = llvm::SmallVector<int64_t, 4>;

struct Digit {
  static constexpr int replica = -1;

  int64_t size;
  int axis = replica;
  int64_t step = 0;

  bool operator==(const Digit&) const = default;
};

using Digits = llvm::SmallVector<Digit, 4>;

/// How many numbers the digits can write, and how many of them differ along an axis.
int64_t count(const Digits& digits);
int64_t count(const Digits& digits, int axis);

/// Where `number` steps to, in a tile of `rank` axes.
Coordinates coordinates(const Digits& digits, int64_t number, size_t rank);

/// The furthest that the digits step along an axis.
int64_t reach(const Digits& digits, int axis);

/// The digit that steps along an axis by 1; null if it is not among these.
const Digit* lowest(const Digits& digits, int axis);

/// The threads of a program.
struct Cta {
  int64_t lanes, warps;
  int64_t threads() const { return lanes * warps; }
};

struct Layout {
  Digits registers, lanes, warps;

  /// Neighbouring threads hold neighbouring runs of up to `vector` elements along `inner`; warps prefer other axes.
  static Layout coalesced(Extents shape, int inner, int64_t vector, Cta cta);

  /// Each thread holds a few rows by a few columns, so that a product reads few operands for each of its elements.
  static Layout blocked(Extents shape, Cta cta);

  /// One element, which every thread holds.
  static Layout replicated(Cta cta);

  /// The same slots in the fewest digits. Equal layouts compare equal in this form, which all functions here give.
  Layout merged() const;

  /// With `axis` shrunk to extent 1: what a reduction leaves, and what a broadcast starts from.
  Layout collapsed(int axis) const;
  Layout collapsed_to(Extents shape) const;

  /// With one element along `axis` for each thread that has a share of it: what is left once each has reduced its own.
  Layout partials(int axis) const;

  /// With one element for each block that the lowest digit along `axis` covers.
  Layout blocks(int axis) const;

  /// Axis i becomes what `order[i]` was.
  Layout permuted(Extents order) const;

  /// The layout of the reshaped tile in which no element moves, if there is one.
  std::optional<Layout> reshaped(Extents old_shape, Extents new_shape) const;

  /// The same for the slice, of shape `to`, that takes every `step`th element from `begin` on. The step is positive.
  std::optional<Layout> sliced(Extents to, int axis, int64_t begin, int64_t step) const;

  int64_t cover(int axis) const { return count(registers, axis) * count(lanes, axis) * count(warps, axis); }
  bool has_replicas() const { return cover(Digit::replica) > 1; }

  /// How many consecutive registers hold consecutive elements along `axis`.
  int64_t vector(int axis) const;

  /// How many consecutive elements along `axis` a warp reaches with one such vector in each lane.
  int64_t run(int axis) const;

  /// Whether every element has a slot, and no two registers of a thread hold the same.
  bool fits(Extents shape) const;

  bool operator==(const Layout&) const = default;
};

llvm::hash_code hash_value(const Digit& digit);
llvm::hash_code hash_value(const Layout& layout);

/// How far apart neighbours along each axis are, in row-major order.
Coordinates row_major(Extents shape);

/// The axes whose extent is not 1.
llvm::SmallVector<int> long_axes(Extents shape);

/// Whether two shapes differ only by axes of extent 1.
bool same_but_for_units(Extents a, Extents b);

}  // namespace inlay::simt
