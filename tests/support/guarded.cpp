// Lays a tensor into a poisoned buffer, and checks the buffer afterwards.
#include "support/guarded.h"

#include <gtest/gtest.h>

#include <algorithm>

namespace inlay::test {

namespace {

constexpr int64_t guard_bytes = 1024;

Shape row_major_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return strides;
}

}  // namespace

Guarded::Guarded(const Shape& shape, DType dtype, Device device)
    : Guarded(shape, row_major_strides(shape), dtype, device) {}

Guarded::Guarded(const Shape& shape, const Shape& strides, DType dtype, Device device, int64_t misalignment)
    : poison_(is_float(dtype) ? 0xFF : 0xA5) {
  int64_t before = misalignment, after = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    int64_t reach = std::max<int64_t>(shape[axis] - 1, 0) * strides[axis];
    (reach < 0 ? before : after) += std::abs(reach);
  }
  buffer_ = Tensor::full({2 * guard_bytes + (before + after) * size_of(dtype)}, poison_, u8, device);
  device.synchronize();  // The borrowed tensor may be used on any stream.
  char* first = static_cast<char*>(buffer_.data()) + guard_bytes + before * size_of(dtype);
  tensor_ = Tensor::borrow(first, shape, strides, dtype, device);
}

Guarded::~Guarded() {
  try {
    EXPECT_TRUE(intact()) << "memory around a " << to_string(tensor_) << " was overwritten";
  } catch (const Error& error) {
    ADD_FAILURE() << error.what();
  }
}

bool Guarded::intact() const {
  std::vector<uint8_t> all = bytes();
  for (int64_t offset : byte_offsets()) std::fill_n(&all[offset], size_of(tensor_.dtype()), poison_);
  return all == std::vector<uint8_t>(all.size(), poison_);
}

Tensor Guarded::on_host() const {
  const std::vector<uint8_t> all = bytes();
  const int size = size_of(tensor_.dtype());
  std::vector<uint8_t> packed(tensor_.elements() * size);
  uint8_t* next = packed.data();
  for (int64_t offset : byte_offsets()) next = std::copy_n(&all[offset], size, next);
  return Tensor::from_bytes(packed.data(), packed.size(), tensor_.shape(), tensor_.dtype(), Device::cpu());
}

std::vector<uint8_t> Guarded::bytes() const {
  buffer_.device().synchronize();
  return buffer_.to_vector<uint8_t>();
}

std::vector<int64_t> Guarded::byte_offsets() const {
  std::vector<int64_t> offsets = {static_cast<char*>(tensor_.data()) - static_cast<char*>(buffer_.data())};
  for (int axis = 0; axis < tensor_.rank(); ++axis) {
    const int64_t extent = tensor_.shape()[axis], step = tensor_.strides()[axis] * size_of(tensor_.dtype());
    std::vector<int64_t> finer(offsets.size() * extent);
    int64_t* next = finer.data();
    for (int64_t offset : offsets) {
      for (int64_t i = 0; i < extent; ++i) *next++ = offset + i * step;
    }
    offsets = std::move(finer);
  }
  return offsets;
}

}  // namespace inlay::test
