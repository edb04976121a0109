// Devices and tensors, for shim.py.
#include "shim.h"

#include <algorithm>
#include <vector>

using namespace inlay;
using namespace bench;

namespace {

Shape to_shape(const int64_t* values, int rank) { return Shape(std::vector<int64_t>(values, values + rank)); }
DType float_type(int bytes) { return bytes == 1 ? f8e4m3 : bytes == 2 ? bf16 : f32; }

}  // namespace

extern "C" {

/// An empty `name` asks for the best device.
const char* bench_device(const char* name, const char** full_name, const char** model) {
  return guarded([&] {
    const Device device = *name ? Device::parse(name) : Device::best();
    *full_name = device.name().c_str();
    *model = device.model().c_str();
  });
}

const char* bench_synchronize(const char* device) {
  return guarded([&] { Device::parse(device).synchronize(); });
}

const char* bench_borrow(Tensor** result, const char* device, void* data, int element_bytes, int rank,
                         const int64_t* shape, const int64_t* strides) {
  return guarded([&] {
    *result = new Tensor(Tensor::borrow(data, to_shape(shape, rank), to_shape(strides, rank), float_type(element_bytes),
                                        Device::parse(device)));
  });
}

const char* bench_upload(Tensor** result, const char* device, const void* data, int element_bytes, int rank,
                         const int64_t* shape) {
  return guarded([&] {
    const Shape extents = to_shape(shape, rank);
    *result = new Tensor(Tensor::from_bytes(data, extents.elements() * element_bytes, extents,
                                            float_type(element_bytes), Device::parse(device)));
  });
}

const char* bench_read(const Tensor* tensor, float* values) {
  return guarded([&] { std::ranges::copy(tensor->to_vector<float>(), values); });
}

const char* bench_free_tensor(Tensor* tensor) {
  return guarded([&] { delete tensor; });
}
}
