// Puts together lines of IR and messages.
//
//     text("arith.addf ", a, ", ", b, " : ", TypeOf{a})   gives   arith.addf %3, %4 : tensor<8xf32>
//     fail("shapes differ: ", Shown{a}, " and ", Shown{b})   throws   ... shapes differ: f32[8] and f32[4]
#pragma once

#include <inlay/variable.h>

#include <charconv>
#include <concepts>
#include <string>
#include <string_view>
#include <vector>

namespace inlay::detail {

using Values = std::vector<Value>;

/// A value's type, as the IR spells it.
struct TypeOf {
  const Value& value;
};
struct TypesOf {
  const Values& values;
};

/// Arguments of a block: `%1: f32, %2: i64`.
struct Declared {
  const Values& values;
};

/// A value's type, or a number, as a message shows it.
struct Shown {
  const Value& value;
};

/// Any bytes, as a string of the IR.
struct Quoted {
  std::string_view bytes;
};

inline void write_one(std::string& out, std::string_view part) { out += part; }

template <size_t size>
void write_one(std::string& out, const char (&literal)[size]) {
  out.append(literal, size - 1);
}

void write_one(std::string& out, Quoted quoted);
void write_one(std::string& out, const Value& value);
void write_one(std::string& out, const Values& values);
void write_one(std::string& out, TypeOf type);
void write_one(std::string& out, TypesOf types);
void write_one(std::string& out, Declared declared);
void write_one(std::string& out, Shown shown);
void write_one(std::string& out, DType dtype);
void write_one(std::string& out, const Shape& shape);

void write_one(std::string& out, std::integral auto number) {
  char digits[24];
  out.append(digits, std::to_chars(std::begin(digits), std::end(digits), +number).ptr - digits);
}

/// The shortest digits that give this number back, always with a point: "1.0e-05".
void write_one(std::string& out, double number);

void write(std::string& out, const auto&... parts) { (write_one(out, parts), ...); }

std::string text(const auto&... parts) {
  std::string out;
  write(out, parts...);
  return out;
}

[[noreturn]] void throw_error(const std::string& problem);

/// Throws an `Error` that also names the user's line, the kernel and the current operation.
[[noreturn]] void fail(const auto&... parts) { throw_error(text(parts...)); }

}  // namespace inlay::detail
