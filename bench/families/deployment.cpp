// The calls that deployment.py measures.
#include <inlay/bundle.h>
#include <inlay/ops.h>

#include <chrono>

#include "shim.h"

using namespace inlay;
using namespace bench;

namespace {

double seconds_of(const auto& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

extern "C" {

const char* bench_load_bundle(const char* path) {
  return guarded([&] { bundle::load(path); });
}

const char* bench_layer_norm(const Tensor* x, const Tensor* weight, const Tensor* out) {
  return guarded([&] { ops::layer_norm(*x, *weight, *weight, {.out = *out}); });
}

/// Warm launches that go round the last 10 of so many specializations, which all have the same code.
const char* bench_specializations(const Tensor* x, int count, int launches, double* seconds) {
  return guarded([&] {
    const Kernel tagged("tagged", [](View y, int) { y.store({0}, y.at({0}) + 1); });
    for (int tag = 0; tag < count; ++tag) tagged({.grid = {1}}, *x, tag);
    x->device().synchronize();
    *seconds = seconds_of([&] {
      for (int i = 0; i < launches; ++i) tagged({.grid = {1}}, *x, count - 1 - i % 10);
      x->device().synchronize();
    });
  });
}
}
