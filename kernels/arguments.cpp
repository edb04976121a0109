// Checks of an op's arguments.
#include "arguments.h"

#include <algorithm>
#include <charconv>
#include <iterator>

namespace inlay::ops {
namespace {

std::string shown(std::string_view name, const Tensor& tensor) {
  return std::string(name) + ", " + to_string(tensor) + ",";
}

std::string shown(double number) {
  char digits[32];
  return {digits, std::to_chars(std::begin(digits), std::end(digits), number).ptr};
}

}  // namespace

void Arguments::refuse(const std::string& problem) const { throw Error(std::string(op_) + ": " + problem); }

void Arguments::check_device(std::string_view name, const Tensor& tensor) {
  if (!tensor.defined()) refuse(std::string(name) + " was never assigned");
  if (!device_) device_ = tensor.device();
  if (tensor.device() != *device_)
    refuse(shown(name, tensor) + " must be on " + device_->name() + ", not " + tensor.device().name());
}

void Arguments::remember(std::string_view name, const Tensor& tensor, bool is_result,
                         std::initializer_list<std::string_view> may_be) {
  if (!remembers_) return;
  const Seen& added = count_ < first_.size() ? first_[count_].emplace(name, tensor, is_result)
                                             : rest_.emplace_back(name, tensor, is_result);
  const size_t earlier = count_++;
  has_results_ |= is_result;
  if (!has_results_) return;
  if (is_result && added.footprint.overlaps_itself())
    refuse(shown(name, tensor) + " overlaps itself with the strides " + to_string(tensor.strides()));
  for (size_t i = 0; i < earlier; ++i) {
    const Seen& other = seen(i);
    if (!(is_result || other.is_result) || !added.footprint.overlaps(other.footprint) || other.name == name) continue;
    const bool may_be_same = std::ranges::find(may_be, other.name) != may_be.end();
    if (may_be_same && added.footprint == other.footprint) continue;
    const auto [result, input] = is_result ? std::pair(&added, &other) : std::pair(&other, &added);
    refuse(result->name + " overlaps " + input->name + (may_be_same ? " without being the same tensor" : ""));
  }
}

void Arguments::placed(std::string_view name, const Tensor& tensor) {
  check_device(name, tensor);
  remember(name, tensor, false);
}

void Arguments::exactly(std::string_view name, const Tensor& tensor, const Shape& shape, DType dtype) {
  placed(name, tensor);
  check_type(name, tensor, shape, dtype);
}

void Arguments::check_type(std::string_view name, const Tensor& tensor, const Shape& shape, DType dtype) const {
  if (tensor.shape() != shape || tensor.dtype() != dtype)
    refuse(shown(name, tensor) + " must be " + to_string(dtype) + to_string(shape));
}

void Arguments::floats(std::string_view name, const Tensor& tensor) {
  placed(name, tensor);
  if (tensor.dtype() != f32 && tensor.dtype() != f16 && tensor.dtype() != bf16)
    refuse(shown(name, tensor) + " must be f32, f16 or bf16");
}

void Arguments::floats(std::string_view name, const Tensor& tensor, const Shape& shape) {
  floats(name, tensor);
  if (tensor.shape() != shape) refuse(shown(name, tensor) + " must have the shape " + to_string(shape));
}

void Arguments::integers(std::string_view name, const Tensor& tensor) {
  placed(name, tensor);
  if (is_float(tensor.dtype()) || tensor.dtype() == boolean) refuse(shown(name, tensor) + " must be integers");
}

void Arguments::ranked(std::string_view name, const Tensor& tensor, int rank, std::string_view axes) const {
  if (!tensor.defined()) refuse(std::string(name) + " was never assigned");
  if (tensor.rank() != rank) refuse(shown(name, tensor) + " must be " + std::string(axes));
}

Tensor Arguments::result(std::string_view name, const std::optional<Tensor>& given, const Shape& shape, DType dtype,
                         const Stream& stream, std::initializer_list<std::string_view> may_be) {
  if (!given) return Tensor::empty(shape, dtype, *device_, stream);
  check_device(name, *given);
  check_type(name, *given, shape, dtype);
  remember(name, *given, true, may_be);
  return *given;
}

void Arguments::in_range(std::string_view name, double value, double low, double limit) const {
  if (value >= low && value < limit) return;
  refuse(std::string(name) + " must be in [" + shown(low) + ", " + shown(limit) + "), not " + shown(value));
}

}  // namespace inlay::ops
