// How values and types are spelled in the IR and in messages.
#include "text.h"

#include <inlay/error.h>

#include <bit>
#include <charconv>
#include <cmath>

#include "recorder.h"

namespace inlay::detail {
namespace {

std::string_view element_type(DType dtype) {
  constexpr std::string_view names[] = {"i1",  "i8",       "i8",     "i16", "i32",  "i32", "i64",
                                        "i64", "f8E4M3FN", "f8E5M2", "f16", "bf16", "f32", "f64"};
  return names[static_cast<int>(dtype)];
}

void write_number(std::string& out, Scalar number) {
  if (number.dtype == boolean) return write(out, number.bits != 0 ? "true" : "false");
  if (number.dtype == i64) return write(out, static_cast<int64_t>(number.bits));
  if (number.dtype == u64) return write(out, number.bits);
  write(out, std::bit_cast<double>(number.bits));
}

}  // namespace

void write_one(std::string& out, const Value& value) { write(out, "%", value.id); }
void write_one(std::string& out, DType dtype) { out += to_string(dtype); }
void write_one(std::string& out, const Shape& shape) { out += to_string(shape); }

// In a recorded line, `%` always starts a value's name.
void write_one(std::string& out, Quoted quoted) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  out += '"';
  for (unsigned char c : quoted.bytes) {
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\' && c != '%') {
      out += static_cast<char>(c);
    } else {
      out += {'\\', digits[c / 16], digits[c % 16]};
    }
  }
  out += '"';
}

void write_one(std::string& out, const Values& values) {
  for (const Value& value : values) write(out, &value == values.data() ? "" : ", ", value);
}

void write_one(std::string& out, TypesOf types) {
  for (const Value& value : types.values) write(out, &value == types.values.data() ? "" : ", ", TypeOf{value});
}

void write_one(std::string& out, Declared declared) {
  for (const Value& value : declared.values)
    write(out, &value == declared.values.data() ? "" : ", ", value, ": ", TypeOf{value});
}

void write_one(std::string& out, TypeOf type) {
  const Value& value = type.value;
  const std::string_view element = element_type(value.dtype);
  if (value.kind == Value::Kind::view) return write(out, "!tile.view<", value.view_rank, ", ", element, ">");
  if (value.shape.empty()) return write(out, element);
  out += "tensor<";
  for (int64_t extent : value.shape) write(out, extent, "x");
  write(out, element, ">");
}

void write_one(std::string& out, Shown shown) {
  const Value& value = shown.value;
  switch (value.kind) {
    case Value::Kind::literal: return write_number(out, value.literal);
    case Value::Kind::view: return write(out, "a view of ", value.dtype, " with rank ", value.view_rank);
    case Value::Kind::pointer: return write(out, value.pointee, "*", value.shape);
    default: return write(out, value.dtype, value.shape);
  }
}

void write_one(std::string& out, double number) {
  char buffer[32];
  std::string digits(buffer, std::to_chars(std::begin(buffer), std::end(buffer), number).ptr);
  if (std::isfinite(number) && digits.find('.') == std::string::npos)
    digits.insert(std::min(digits.find('e'), digits.size()), ".0");
  out += digits;
}

void throw_error(const std::string& problem) {
  const Recorder* recorder = Recorder::current();
  throw Error(recorder != nullptr ? recorder->describe(problem) : problem);
}

}  // namespace inlay::detail
