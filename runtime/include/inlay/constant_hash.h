// Hashes a kernel's constants, of which nothing is required but `==`. Programs use this only through `Kernel`.
#pragma once

#include <inlay/scalar.h>

#include <bit>
#include <functional>
#include <iterator>
#include <optional>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>

namespace inlay::runtime {

struct ConstantHash {
  static void mix(uint64_t& hash, uint64_t word) { hash = (std::rotl(hash, 29) + word + 1) * 0x9E3779B97F4A7C15; }

  /// Says where to look first for a specialization. It is only a hint, as a type's `==` may ignore a member.
  uint64_t hint = 0;

  /// Of the text in string views. This does tell constants apart, as a kept view may see its text change.
  uint64_t viewed = 0;
};

/// Initializes any member of the struct T, but no base and no union, which structured bindings would refuse.
template <class T, size_t>
struct AnyMemberOf {
  template <class Member>
    requires(!std::is_base_of_v<Member, T> && !std::is_union_v<Member>)
  operator Member() const;
};

/// The number of an aggregate's members, or 0 if that cannot be told. Parentheses do not descend into arrays.
template <class T, size_t... I>
constexpr size_t count_members() {
  using Next = AnyMemberOf<T, sizeof...(I)>;
  if constexpr (requires { T(AnyMemberOf<T, I>()..., Next()); }) {
    return count_members<T, I..., sizeof...(I)>();
  } else {
    const bool has_more =
        requires { T{AnyMemberOf<T, I>()..., {}}; } || requires { T{AnyMemberOf<T, I>()..., Next()}; };
    return has_more ? 0 : sizeof...(I);
  }
}

template <class T>
concept HasPlainMembers = std::is_aggregate_v<T> && std::is_class_v<T> && !requires { std::tuple_size<T>::value; } &&
                          (count_members<T>() > 0);

template <class T>
void hash_constant(ConstantHash& hash, const T& value);

template <class T>
void hash_members([[maybe_unused]] ConstantHash& hash, [[maybe_unused]] const T& value) {
  constexpr size_t members = count_members<T>();
  // Each name takes a letter, a comma and a space.
#define INLAY_HASH_MEMBERS(...)                                                  \
  if constexpr (members == std::string_view(#__VA_ARGS__).size() / 3 + 1) {      \
    const auto& [__VA_ARGS__] = value;                                           \
    [&](const auto&... each) { (hash_constant(hash, each), ...); }(__VA_ARGS__); \
  }
  INLAY_HASH_MEMBERS(a)
  INLAY_HASH_MEMBERS(a, b)
  INLAY_HASH_MEMBERS(a, b, c)
  INLAY_HASH_MEMBERS(a, b, c, d)
  INLAY_HASH_MEMBERS(a, b, c, d, e)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w)
  INLAY_HASH_MEMBERS(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x)
#undef INLAY_HASH_MEMBERS
}

/// Leaves out whatever it cannot look into.
template <class T>
void hash_constant([[maybe_unused]] ConstantHash& hash, [[maybe_unused]] const T& value) {
  if constexpr (std::is_enum_v<T>) {
    ConstantHash::mix(hash.hint, static_cast<uint64_t>(value));
  } else if constexpr (std::is_arithmetic_v<T>) {
    ConstantHash::mix(hash.hint, Scalar(value).bits);
  } else if constexpr (std::is_same_v<T, std::string_view>) {
    ConstantHash::mix(hash.viewed, std::hash<T>()(value));
  } else if constexpr (requires { requires std::same_as<T, std::optional<typename T::value_type>>; }) {
    hash_constant(hash, value.has_value());
    if (value) hash_constant(hash, *value);
  } else if constexpr (requires { std::hash<T>()(value); }) {
    ConstantHash::mix(hash.hint, std::hash<T>()(value));
  } else if constexpr (requires { requires !std::same_as<T, std::remove_cvref_t<decltype(*std::begin(value))>>; }) {
    for (const auto& element : value) hash_constant(hash, element);
  } else if constexpr (requires {
                         requires std::tuple_size<T>::value > 0;
                         std::get<0>(value);
                       }) {
    std::apply([&](const auto&... each) { (hash_constant(hash, each), ...); }, value);
  } else if constexpr (HasPlainMembers<T>) {
    hash_members(hash, value);
  } else if constexpr (std::has_unique_object_representations_v<T>) {
    ConstantHash::mix(hash.hint, std::hash<std::string_view>()({reinterpret_cast<const char*>(&value), sizeof value}));
  }
}

}  // namespace inlay::runtime
