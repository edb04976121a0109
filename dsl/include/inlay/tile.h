// The values that kernels compute with.
#pragma once

#include <inlay/dtype.h>
#include <inlay/location.h>
#include <inlay/shape.h>
#include <inlay/variable.h>

#include <concepts>
#include <functional>
#include <limits>
#include <type_traits>
#include <vector>

namespace inlay {

class Tile;
struct ValuesAndIndices;

inline constexpr float inf = std::numeric_limits<float>::infinity();

enum class SortOrder : uint8_t { ascending, descending };

template <class T>
concept CppNumber = std::is_arithmetic_v<T>;

/// Holds for tiles and C++ numbers if at least one is a tile, so that arithmetic on numbers alone stays on the host.
template <class... T>
concept TileOperands = ((std::same_as<T, Tile> || CppNumber<T>) && ...) && (std::same_as<T, Tile> || ...);

namespace detail {

enum class Binary : uint8_t {
  add,
  subtract,
  multiply,
  divide,
  remainder,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  logical_and,
  logical_or,
  min,
  max,
  fmin,
  fmax,
  pow,
  fast_divide,
  mulhi,
  floordiv,
  cdiv,
};

Value literal(Scalar number);

}  // namespace detail

/// A tile or a C++ number as an argument. It notes the caller's line, which an operator has no other way to learn.
struct Operand {
  Operand(const Tile& tile, Location at = Location::current());
  Operand(CppNumber auto number, Location at = Location::current()) : value(detail::literal(number)), at(at) {}

  detail::Value value;
  Location at;
};

/// An argument that must be a tile.
struct TileOperand : Operand {
  TileOperand(const Tile& tile, Location at = Location::current()) : Operand(tile, at) {}
};

namespace detail {
Tile binary(Binary op, const Operand& a, const Operand& b);
}

/// A value with a dtype and a constant shape of rank 0 to 4. Its extents need not be powers of two.
///
///     Tile row = x.load({i, 0}, {1, 768}).to(f32);
///     Tile centered = row - row.sum(1) / 768;
///
/// Shapes broadcast as in NumPy. Of two dtypes the higher kind (boolean, integer, float) wins, then the wider; a C++
/// number of the same or a lower kind leaves a tile's dtype alone. Negative axes count from the end.
///
/// Each object is a variable: copies are independent, and an assignment inside a traced loop or branch carries the
/// value out of it.
class Tile {
 public:
  static constexpr int max_rank = 4;
  static constexpr int64_t max_elements = 1 << 20;

  /// An unset tile, which must be assigned before it is used.
  Tile() = default;

  /// Wraps a C++ number, which takes its dtype from the tile that it is combined with. Use `full` to choose a dtype.
  Tile(CppNumber auto number) : variable_(detail::literal(number)) {}

  explicit Tile(const detail::Value& value) : variable_(value) {}
  detail::Value value() const { return variable_.read(); }

  DType dtype() const { return variable_.type().dtype; }
  Shape shape() const { return variable_.type().shape; }
  int rank() const { return variable_.type().shape.rank(); }

  /// Converts to another dtype, rounding to nearest even. A float that becomes an integer is truncated and saturated,
  /// and NaN gives 0. A float that becomes f8 saturates, except that infinities stay infinite in `f8e5m2`.
  Tile to(DType dtype, Location at = Location::current()) const;

  /// The same bits, as a dtype of the same width.
  Tile bitcast(DType dtype, Location at = Location::current()) const;

  /// The same elements in row-major order. One extent may be -1.
  Tile reshape(const Shape& shape, Location at = Location::current()) const;
  Tile squeeze(int axis, Location at = Location::current()) const;
  Tile unsqueeze(int axis, Location at = Location::current()) const;
  Tile broadcast(const Shape& shape, Location at = Location::current()) const;

  /// Axis i of the result is axis `order[i]` of this tile.
  Tile permute(const Shape& order, Location at = Location::current()) const;

  /// Swaps the last two axes.
  Tile t(Location at = Location::current()) const;

  /// The elements at `begin`, `begin + step`, ... up to but not including `end`. The step may be negative.
  Tile slice(int axis, int64_t begin, int64_t end, int64_t step = 1, Location at = Location::current()) const;
  Tile flip(int axis, Location at = Location::current()) const;

  /// Along `axis`, the elements that `indices` name, and 0 for an index outside the tile. The other axes broadcast.
  ///
  ///     Tile chosen = scores.gather(1, labels.reshape({rows, 1}));
  Tile gather(int axis, const Tile& indices, Location at = Location::current()) const;

  // Reductions keep their axis, with extent 1. Without an axis they cover the tile and give rank 0.

  /// The sum. Dtypes of under 32 bits are summed as `f32` or `i32`.
  Tile sum(int axis, Location at = Location::current()) const;
  Tile sum(Location at = Location::current()) const;

  /// The greatest and the least element. A NaN makes the result NaN.
  Tile max(int axis, Location at = Location::current()) const;
  Tile max(Location at = Location::current()) const;
  Tile min(int axis, Location at = Location::current()) const;
  Tile min(Location at = Location::current()) const;

  /// The `i32` position of the first NaN, else of the first extreme. Without an axis, it counts in row-major order.
  Tile argmax(int axis, Location at = Location::current()) const;
  Tile argmax(Location at = Location::current()) const;
  Tile argmin(int axis, Location at = Location::current()) const;
  Tile argmin(Location at = Location::current()) const;

  /// The result of `argmax` or `argmin` and the elements there, from one pass.
  ///
  ///     auto [best, label] = scores.max_with_index(1);
  ValuesAndIndices max_with_index(int axis, Location at = Location::current()) const;
  ValuesAndIndices max_with_index(Location at = Location::current()) const;
  ValuesAndIndices min_with_index(int axis, Location at = Location::current()) const;
  ValuesAndIndices min_with_index(Location at = Location::current()) const;

  Tile any(int axis, Location at = Location::current()) const;
  Tile any(Location at = Location::current()) const;
  Tile all(int axis, Location at = Location::current()) const;
  Tile all(Location at = Location::current()) const;

  /// The sum of each element and those before it. Narrower dtypes are summed as `f32` or `i32`.
  Tile cumsum(int axis, Location at = Location::current()) const;

  /// Sorts along an axis. NaN is the greatest value, and -0 is less than 0.
  Tile sort(int axis, SortOrder order = SortOrder::ascending, Location at = Location::current()) const;

  /// The `k` greatest along an axis, the greatest first.
  Tile topk(int axis, int64_t k, Location at = Location::current()) const;

  /// The `i32` positions of what `sort` and `topk` give. Of equal values, the earlier comes first.
  Tile argsort(int axis, SortOrder order = SortOrder::ascending, Location at = Location::current()) const;
  Tile argtopk(int axis, int64_t k, Location at = Location::current()) const;

  /// The results of `sort` and `argsort`, or of `topk` and `argtopk`, from one pass.
  ///
  ///     auto [weights, experts] = probabilities.topk_with_indices(1, 8);
  ValuesAndIndices sort_with_indices(int axis, SortOrder order = SortOrder::ascending,
                                     Location at = Location::current()) const;
  ValuesAndIndices topk_with_indices(int axis, int64_t k, Location at = Location::current()) const;

  // As in C++, `/` and `%` truncate. Integers wrap, shifts take their count modulo the width, and nothing traps.
  friend Tile operator+(Operand a, Operand b) { return binary(Binary::add, a, b); }
  friend Tile operator-(Operand a, Operand b) { return binary(Binary::subtract, a, b); }
  friend Tile operator*(Operand a, Operand b) { return binary(Binary::multiply, a, b); }
  friend Tile operator/(Operand a, Operand b) { return binary(Binary::divide, a, b); }
  friend Tile operator%(Operand a, Operand b) { return binary(Binary::remainder, a, b); }
  friend Tile operator&(Operand a, Operand b) { return binary(Binary::bit_and, a, b); }
  friend Tile operator|(Operand a, Operand b) { return binary(Binary::bit_or, a, b); }
  friend Tile operator^(Operand a, Operand b) { return binary(Binary::bit_xor, a, b); }
  friend Tile operator<<(Operand a, Operand b) { return binary(Binary::shift_left, a, b); }
  friend Tile operator>>(Operand a, Operand b) { return binary(Binary::shift_right, a, b); }
  friend Tile operator==(Operand a, Operand b) { return binary(Binary::equal, a, b); }
  friend Tile operator!=(Operand a, Operand b) { return binary(Binary::not_equal, a, b); }
  friend Tile operator<(Operand a, Operand b) { return binary(Binary::less, a, b); }
  friend Tile operator<=(Operand a, Operand b) { return binary(Binary::less_equal, a, b); }
  friend Tile operator>(Operand a, Operand b) { return binary(Binary::greater, a, b); }
  friend Tile operator>=(Operand a, Operand b) { return binary(Binary::greater_equal, a, b); }
  Tile operator+() const { return *this; }
  Tile operator!() const;

  // These convert the result back to this tile's dtype, unless it is of a higher kind.
  Tile& operator+=(Operand b) { return update(Binary::add, b); }
  Tile& operator-=(Operand b) { return update(Binary::subtract, b); }
  Tile& operator*=(Operand b) { return update(Binary::multiply, b); }
  Tile& operator/=(Operand b) { return update(Binary::divide, b); }
  Tile& operator%=(Operand b) { return update(Binary::remainder, b); }
  Tile& operator&=(Operand b) { return update(Binary::bit_and, b); }
  Tile& operator|=(Operand b) { return update(Binary::bit_or, b); }
  Tile& operator^=(Operand b) { return update(Binary::bit_xor, b); }
  Tile& operator<<=(Operand b) { return update(Binary::shift_left, b); }
  Tile& operator>>=(Operand b) { return update(Binary::shift_right, b); }
  Tile& operator++() { return *this += Operand(1, {}); }
  Tile& operator--() { return *this -= Operand(1, {}); }
  Tile operator++(int);
  Tile operator--(int);

  // These match exactly, and so win over the templates in `std` where both are visible.
  friend Tile min(const Tile& a, const Tile& b, Location at = Location::current()) {
    return binary(Binary::min, {a, at}, {b, at});
  }
  friend Tile max(const Tile& a, const Tile& b, Location at = Location::current()) {
    return binary(Binary::max, {a, at}, {b, at});
  }
  friend Tile clamp(const Tile& x, const Tile& low, const Tile& high, Location at = Location::current()) {
    return binary(Binary::min, binary(Binary::max, {x, at}, {low, at}), {high, at});
  }

  template <bool IsKnown = false>
  explicit operator bool() const {
    static_assert(IsKnown, "a Tile has no value while a kernel is traced: branch with when(), or select with where()");
    return false;
  }

 private:
  using Binary = detail::Binary;
  Tile& update(Binary op, const Operand& b);

  detail::Variable variable_;
};

/// Some of a tile's elements, and their `i32` positions in it.
struct ValuesAndIndices {
  Tile values, indices;
};

inline Operand::Operand(const Tile& tile, Location at) : value(tile.value()), at(at) {}

Tile operator-(TileOperand x);
Tile operator~(TileOperand x);

/// Logical and, and logical or. Both sides are always evaluated. These are templates, to match better than the built-in
/// operators do.
template <class A, class B>
  requires TileOperands<A, B>
Tile operator&&(const A& a, const B& b) {
  return binary(detail::Binary::logical_and, Operand(a, {}), Operand(b, {}));
}
template <class A, class B>
  requires TileOperands<A, B>
Tile operator||(const A& a, const B& b) {
  return binary(detail::Binary::logical_or, Operand(a, {}), Operand(b, {}));
}

using Tiles = std::vector<Tile>;

Tile zeros(const Shape& shape, DType dtype = f32, Location at = Location::current());

/// A tile whose elements are all `value`, which is a number or a scalar.
Tile full(const Shape& shape, const Tile& value, DType dtype = f32, Location at = Location::current());

/// 0, 1, ... `extent - 1`, as `i32`.
Tile arange(int64_t extent, Location at = Location::current());

/// This program's position in the grid, and the grid's size, as `i64` scalars.
Tile program_id(int axis, Location at = Location::current());
Tile num_programs(int axis, Location at = Location::current());

/// Joins tiles along an axis. Their other extents must be equal.
Tile concat(const Tiles& tiles, int axis, Location at = Location::current());

/// Reduces with `combine`, which is traced once on scalars and must be associative and commutative. It may use only
/// its arguments, C++ numbers and elementwise operations.
///
///     Tile product = reduce(x, 1, [](Tile a, Tile b) { return a * b; });
Tile reduce(const Tile& tile, int axis, const std::function<Tile(Tile, Tile)>& combine,
            Location at = Location::current());

/// Reduces several tiles together, after broadcasting them. Each argument of `combine` has one scalar for each tile.
Tiles reduce(const Tiles& tiles, int axis, const std::function<Tiles(Tiles, Tiles)>& combine,
             Location at = Location::current());

/// Like `reduce`, but gives the running result at each element. `combine` need not be commutative: its first
/// argument stands for the earlier elements.
///
///     Tile highest_so_far = scan(x, 1, [](Tile a, Tile b) { return max(a, b); });
Tile scan(const Tile& tile, int axis, const std::function<Tile(Tile, Tile)>& combine,
          Location at = Location::current());
Tiles scan(const Tiles& tiles, int axis, const std::function<Tiles(Tiles, Tiles)>& combine,
           Location at = Location::current());

/// How often each of 0 to `bins - 1` occurs among the integers where `mask` holds, as `i32[bins]`.
Tile histogram(const Tile& tile, int64_t bins, const Tile& mask = true, Location at = Location::current());

/// `tf32` lets `dot` round `f32` inputs to 10 bits of fraction.
enum class Precision : uint8_t { exact, tf32 };

/// The matrix product `acc + a b`, of matrices or of batches of them. Floats accumulate in `f32`, `f64` in `f64` and
/// 8-bit integers in `i32`. The inputs have one dtype, or are both f8.
///
///     acc = dot(x.load({i, k}, {128, 64}), w.load({j, k}, {256, 64}).t(), acc);
Tile dot(const Tile& a, const Tile& b, const Tile& acc = 0, Precision precision = Precision::exact,
         Location at = Location::current());
Tile dot(const Tile& a, const Tile& b, Precision precision, Location at = Location::current());

/// The same tile, with the promise that `multiple` divides each integer, or each pointer's address in bytes.
Tile assume_multiple(const Tile& tile, int64_t multiple, Location at = Location::current());

}  // namespace inlay
