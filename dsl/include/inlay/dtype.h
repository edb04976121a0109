// The types of elements, in tensors and in tiles.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

namespace inlay {

/// The type of an element. `f8e4m3` has no infinity, and its largest value is 448. `f8e5m2` is the upper byte of an
/// `f16`.
enum class DType : uint8_t { boolean, i8, u8, i16, i32, u32, i64, u64, f8e4m3, f8e5m2, f16, bf16, f32, f64 };

/// The bare names, for programs that want them without the rest of `inlay`.
inline namespace dtypes {
inline constexpr DType boolean = DType::boolean, i8 = DType::i8, u8 = DType::u8, i16 = DType::i16, i32 = DType::i32,
                       u32 = DType::u32, i64 = DType::i64, u64 = DType::u64, f8e4m3 = DType::f8e4m3,
                       f8e5m2 = DType::f8e5m2, f16 = DType::f16, bf16 = DType::bf16, f32 = DType::f32, f64 = DType::f64;
}  // namespace dtypes

inline constexpr DType all_dtypes[] = {boolean, i8, u8, i16, i32, u32, i64, u64, f8e4m3, f8e5m2, f16, bf16, f32, f64};

constexpr bool is_float(DType dtype) { return dtype >= f8e4m3; }
constexpr bool is_integer(DType dtype) { return dtype != boolean && !is_float(dtype); }
constexpr bool is_unsigned(DType dtype) { return dtype == u8 || dtype == u32 || dtype == u64; }

/// The bytes that an element takes in memory.
constexpr int size_of(DType dtype) {
  constexpr int sizes[] = {1, 1, 1, 2, 4, 4, 8, 8, 1, 1, 2, 2, 4, 8};
  return sizes[static_cast<int>(dtype)];
}

/// The name as it is written in programs: "bf16".
std::string to_string(DType dtype);

/// The dtype of a C++ arithmetic type.
template <class T>
  requires(std::is_arithmetic_v<T> && sizeof(T) <= 8 && !(std::is_unsigned_v<T> && sizeof(T) == 2))
inline constexpr DType dtype_of = [] {
  if (std::is_same_v<T, bool>) return boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? f32 : f64;
  if (std::is_unsigned_v<T>) return sizeof(T) == 1 ? u8 : sizeof(T) == 4 ? u32 : u64;
  return sizeof(T) == 1 ? i8 : sizeof(T) == 2 ? i16 : sizeof(T) == 4 ? i32 : i64;
}();

}  // namespace inlay
