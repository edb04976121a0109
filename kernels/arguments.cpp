// Checks of an op's arguments.
#include "arguments.h"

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

void Arguments::placed(std::string_view name, const Tensor& tensor) {
  if (!tensor.defined()) refuse(std::string(name) + " was never assigned");
  if (!device_) device_ = tensor.device();
  if (tensor.device() != *device_)
    refuse(shown(name, tensor) + " must be on " + device_->name() + ", not " + tensor.device().name());
}

void Arguments::exactly(std::string_view name, const Tensor& tensor, const Shape& shape, DType dtype) {
  placed(name, tensor);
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

void Arguments::writable(std::string_view name, const Tensor& tensor) const {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides()[axis] == 0 && tensor.shape()[axis] > 1 && tensor.elements() > 0)
      refuse(shown(name, tensor) + " is written to, so it cannot have the strides " + to_string(tensor.strides()));
  }
}

Tensor Arguments::output(std::string_view name, const std::optional<Tensor>& given, const Shape& shape, DType dtype,
                         const Stream& stream) {
  if (!given) return Tensor::empty(shape, dtype, *device_, stream);
  exactly(name, *given, shape, dtype);
  writable(name, *given);
  if (given->elements() == 0) return *given;
  if (const auto [other, is_new] = outputs_.try_emplace(given->data(), name); !is_new)
    refuse(other->second + " and " + std::string(name) + " must not be one tensor");
  return *given;
}

void Arguments::in_range(std::string_view name, double value, double low, double limit) const {
  if (value >= low && value < limit) return;
  refuse(std::string(name) + " must be in [" + shown(low) + ", " + shown(limit) + "), not " + shown(value));
}

}  // namespace inlay::ops
