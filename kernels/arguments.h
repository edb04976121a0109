// Checks of an op's arguments, worded alike for every op.
#pragma once

#include <inlay/footprint.h>
#include <inlay/inlay.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace inlay::ops {

/// "parameter 3"
inline std::string numbered(const char* what, size_t index) { return what + (" " + std::to_string(index)); }

/// Every check throws an `Error` that starts with the op's name.
///
/// It remembers where each checked tensor lies, and refuses a result that overlaps an input, another result or itself,
/// whichever of them is checked first. So an op must pass every tensor that it reads through one of the checks.
class Arguments {
 public:
  explicit Arguments(std::string_view op, std::optional<Device> device = {}) : op_(op), device_(device) {}

  /// For an op with thousands of tensors, which looks for overlaps itself, by `find_overlap`. It remembers none.
  static Arguments of_many(std::string_view op, std::optional<Device> device = {}) {
    Arguments arguments(op, device);
    arguments.remembers_ = false;
    return arguments;
  }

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

  /// The tensor that the user gave for a result, or a new one on the inputs' device. It may be exactly the same
  /// elements as the inputs that `may_be` names, which must have been checked before it.
  ///
  ///     Tensor out = arguments.result("out", options.out, shape, dtype, stream, {"residual"});
  Tensor result(std::string_view name, const std::optional<Tensor>& given, const Shape& shape, DType dtype,
                const Stream& stream, std::initializer_list<std::string_view> may_be = {});

  /// `low <= value < limit`, which NaN is not.
  void in_range(std::string_view name, double value, double low, double limit = inf) const;

 private:
  struct Seen {
    Seen(std::string_view name, const Tensor& tensor, bool is_result)
        : name(name), footprint(tensor), is_result(is_result) {}

    std::string name;
    Footprint footprint;
    bool is_result;
  };

  void check_device(std::string_view name, const Tensor& tensor);
  void check_type(std::string_view name, const Tensor& tensor, const Shape& shape, DType dtype) const;
  void remember(std::string_view name, const Tensor& tensor, bool is_result,
                std::initializer_list<std::string_view> may_be = {});
  const Seen& seen(size_t index) const { return index < first_.size() ? *first_[index] : rest_[index - first_.size()]; }

  std::string_view op_;
  std::optional<Device> device_;

  // The tensors of a usual call fit in `first_`, so that it allocates nothing.
  std::array<std::optional<Seen>, 16> first_;
  std::vector<Seen> rest_;
  size_t count_ = 0;
  bool remembers_ = true, has_results_ = false;
};

}  // namespace inlay::ops
