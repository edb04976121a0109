// Checks of an op's arguments, worded alike for every op.
#pragma once

#include <inlay/inlay.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace inlay::ops {

/// "parameter 3"
inline std::string numbered(const char* what, size_t index) { return what + (" " + std::to_string(index)); }

/// Every check throws an `Error` that starts with the op's name.
class Arguments {
 public:
  explicit Arguments(std::string_view op, std::optional<Device> device = {}) : op_(op), device_(device) {}

  /// For a tensor that need not be with the others.
  Arguments on_any_device() const { return Arguments(op_); }

  [[noreturn]] void refuse(const std::string& problem) const;

  /// A tensor on the device of those checked before.
  void placed(std::string_view name, const Tensor& tensor);

  /// Likewise, of that shape and dtype.
  void exactly(std::string_view name, const Tensor& tensor, const Shape& shape, DType dtype);

  /// Likewise, of `f32`, `f16` or `bf16`.
  void floats(std::string_view name, const Tensor& tensor);
  void floats(std::string_view name, const Tensor& tensor, const Shape& shape);

  /// Likewise, of an integer dtype.
  void integers(std::string_view name, const Tensor& tensor);

  /// Any tensor with that many axes; `axes` is like "[batch, length]".
  void ranked(std::string_view name, const Tensor& tensor, int rank, std::string_view axes) const;

  /// No element is repeated by a stride of 0.
  void writable(std::string_view name, const Tensor& tensor) const;

  /// The tensor that the user gave for a result, and for no other, or a new one on the inputs' device.
  Tensor output(std::string_view name, const std::optional<Tensor>& given, const Shape& shape, DType dtype,
                const Stream& stream);

  /// `low <= value < limit`, which NaN is not.
  void in_range(std::string_view name, double value, double low, double limit = inf) const;

 private:
  std::string_view op_;
  std::optional<Device> device_;
  std::map<const void*, std::string> outputs_;
};

}  // namespace inlay::ops
