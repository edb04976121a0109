// A C++ number of any type, as an argument.
#pragma once

#include <inlay/dtype.h>

#include <bit>
#include <cstdint>
#include <type_traits>

namespace inlay {

/// Holds any C++ number without loss, as a `boolean`, `i64`, `u64`, `f32` or `f64`, in the low bytes of `bits`.
struct Scalar {
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Scalar(T value) {
    if constexpr (std::is_integral_v<T>) {
      dtype = std::is_same_v<T, bool> ? boolean : std::is_unsigned_v<T> && sizeof(T) == 8 ? u64 : i64;
      bits = static_cast<uint64_t>(+value);
    } else if constexpr (std::is_same_v<T, float>) {
      dtype = f32;
      bits = std::bit_cast<uint32_t>(value);
    } else {
      dtype = f64;
      bits = std::bit_cast<uint64_t>(static_cast<double>(value));
    }
  }

  DType dtype = i64;
  uint64_t bits = 0;
};

}  // namespace inlay
