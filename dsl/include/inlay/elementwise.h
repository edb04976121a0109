// Functions of tiles, element by element. Each needs a tile among its operands.
#pragma once

#include <inlay/tile.h>

#include <concepts>
#include <type_traits>

namespace inlay {

namespace detail {
Tile where(const Operand& condition, const Operand& a, const Operand& b);
Tile fma(const Operand& a, const Operand& b, const Operand& c);
}  // namespace detail

// Integers give `f32`. `sqrt` is rounded correctly, and the others are within 4 ulp.
Tile exp(TileOperand x);
Tile exp2(TileOperand x);
Tile expm1(TileOperand x);
Tile log(TileOperand x);
Tile log2(TileOperand x);
Tile log1p(TileOperand x);
Tile sqrt(TileOperand x);
Tile rsqrt(TileOperand x);
Tile sin(TileOperand x);
Tile cos(TileOperand x);
Tile tanh(TileOperand x);
Tile erf(TileOperand x);
Tile sigmoid(TileOperand x);

// These keep the dtype. `round` takes halves away from zero, as in C++.
Tile abs(TileOperand x);
Tile floor(TileOperand x);
Tile ceil(TileOperand x);
Tile round(TileOperand x);

Tile isnan(TileOperand x);
Tile isinf(TileOperand x);

template <class A, TileOperands<A> B>
Tile pow(const A& base, const B& exponent, Location at = Location::current()) {
  return detail::binary(detail::Binary::pow, {base, at}, {exponent, at});
}

/// `min`, `max` and `clamp` propagate NaN.
template <class A, TileOperands<A> B>
Tile min(const A& a, const B& b, Location at = Location::current()) {
  return detail::binary(detail::Binary::min, {a, at}, {b, at});
}
template <class A, TileOperands<A> B>
Tile max(const A& a, const B& b, Location at = Location::current()) {
  return detail::binary(detail::Binary::max, {a, at}, {b, at});
}
template <class A, class B, TileOperands<A, B> C>
Tile clamp(const A& x, const B& low, const C& high, Location at = Location::current()) {
  return clamp(Tile(x), Tile(low), Tile(high), at);
}

/// `fmin` and `fmax` ignore NaN.
template <class A, TileOperands<A> B>
Tile fmin(const A& a, const B& b, Location at = Location::current()) {
  return detail::binary(detail::Binary::fmin, {a, at}, {b, at});
}
template <class A, TileOperands<A> B>
Tile fmax(const A& a, const B& b, Location at = Location::current()) {
  return detail::binary(detail::Binary::fmax, {a, at}, {b, at});
}

/// `a` where the condition holds, else `b`.
template <class A, class B, TileOperands<A, B> C>
Tile where(const C& condition, const A& a, const B& b, Location at = Location::current()) {
  return detail::where({condition, at}, {a, at}, {b, at});
}

/// `a * b + c`, rounded once.
template <class A, class B, TileOperands<A, B> C>
Tile fma(const A& a, const B& b, const C& c, Location at = Location::current()) {
  return detail::fma({a, at}, {b, at}, {c, at});
}

/// The derivative of `y` with respect to `x`, element by element. `y` was computed from `x`, in the same loop or
/// branch, by elementwise operations; whatever else went into it counts as constant.
///
///     Tile y = x * sigmoid(x);
///     grad_x.store({i}, grad_y.load({i}, {1024}) * derivative(y, x));
Tile derivative(const Tile& y, const Tile& x, Location at = Location::current());

/// The upper half of the product of two integers.
template <class A, TileOperands<A> B>
Tile mulhi(const A& a, const B& b, Location at = Location::current()) {
  return detail::binary(detail::Binary::mulhi, {a, at}, {b, at});
}

/// The quotient of two integers, rounded down or up whatever their signs.
template <class A, TileOperands<A> B>
Tile floordiv(const A& a, const B& b, Location at = Location::current()) {
  return detail::binary(detail::Binary::floordiv, {a, at}, {b, at});
}
template <class A, TileOperands<A> B>
Tile cdiv(const A& a, const B& b, Location at = Location::current()) {
  return detail::binary(detail::Binary::cdiv, {a, at}, {b, at});
}

/// `floordiv` and `cdiv` of plain integers, as for a grid's size. Dividing by zero gives 0.
template <std::integral A, std::integral B, class T = std::common_type_t<A, B, int>>
constexpr T floordiv(A dividend, B divisor) {
  const T a = dividend, b = divisor;
  if (b == 0) return 0;
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return static_cast<T>(-static_cast<std::make_unsigned_t<T>>(a));
    if (a % b != 0 && (a < 0) != (b < 0)) return a / b - 1;
  }
  return a / b;
}
template <std::integral A, std::integral B, class T = std::common_type_t<A, B, int>>
constexpr T cdiv(A dividend, B divisor) {
  const T a = dividend, b = divisor;
  const bool is_exact = b == 0 || (std::is_signed_v<T> && b == static_cast<T>(-1)) || a % b == 0;
  return floordiv(a, b) + (is_exact ? 0 : 1);
}

/// The hardware's approximations, which may flush subnormals to zero.
namespace fast {

Tile exp(TileOperand x);
Tile exp2(TileOperand x);
Tile log(TileOperand x);
Tile log2(TileOperand x);
Tile tanh(TileOperand x);
Tile sigmoid(TileOperand x);
Tile rcp(TileOperand x);
Tile rsqrt(TileOperand x);

template <class A, TileOperands<A> B>
Tile div(const A& a, const B& b, Location at = Location::current()) {
  return detail::binary(detail::Binary::fast_divide, {a, at}, {b, at});
}

}  // namespace fast

}  // namespace inlay
