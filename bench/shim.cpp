// The C functions that shim.py calls. Each returns null, or the text of an error.
#include <inlay/ops.h>

#include <algorithm>
#include <exception>
#include <string>
#include <vector>

#include "kernels.h"

using namespace inlay;

namespace {

template <class Body>
const char* guarded(Body body) noexcept {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

Shape to_shape(const int64_t* values, int rank) { return Shape(std::vector<int64_t>(values, values + rank)); }
DType float_type(int bytes) { return bytes == 2 ? bf16 : f32; }

/// A null `native` is the default stream, for inlay as for CUDA.
Stream stream_of(void* native, const Tensor& tensor) {
  return native ? Stream::borrow(native, tensor.device()) : Stream();
}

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

const char* bench_textbook_attention(const Tensor* q, const Tensor* k, const Tensor* v, const Tensor* out, int causal,
                                     void* stream) {
  return guarded([&] {
    const Shape& shape = q->shape();
    attention({.grid = {cdiv(shape[1], 128), shape[2], shape[0]}, .stream = stream_of(stream, *q)}, *q, *k, *v, *out,
              int(shape[3]), causal != 0);
  });
}

const char* bench_attention(const Tensor* q, const Tensor* k, const Tensor* v, const Tensor* out, int causal,
                            void* stream) {
  return guarded(
      [&] { ops::attention(*q, *k, *v, {.causal = causal != 0, .stream = stream_of(stream, *q), .out = *out}); });
}

const char* bench_matmul(const Tensor* a, const Tensor* b, const Tensor* c, void* stream) {
  return guarded([&] { bench::matmul(*a, *b, *c, stream_of(stream, *a)); });
}

const char* bench_layer_norm(const Tensor* x, const Tensor* weight, const Tensor* bias, const Tensor* out,
                             void* stream) {
  return guarded([&] { ops::layer_norm(*x, *weight, *bias, {.stream = stream_of(stream, *x), .out = *out}); });
}

const char* bench_adamw(ops::Optimizer** result, const Tensor* parameter, double lr, double weight_decay) {
  return guarded(
      [&] { *result = new ops::Optimizer({*parameter}, ops::AdamW{.lr = lr, .weight_decay = weight_decay}); });
}

const char* bench_step(ops::Optimizer* optimizer, const Tensor* gradient, void* stream) {
  return guarded([&] { optimizer->step({*gradient}, {.stream = stream_of(stream, *gradient)}); });
}

const char* bench_free_optimizer(ops::Optimizer* optimizer) {
  return guarded([&] { delete optimizer; });
}

const char* bench_increment(const Tensor* x, int times, int bare) {
  return guarded([&] { (bare ? bench::increment_bare : bench::increment)(*x, times); });
}
}
