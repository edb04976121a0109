// The cost of a launch: one tiny elementwise kernel, launched over and over through inlay or straight by the driver.
#include <dlfcn.h>
#include <inlay/ops.h>

#include <stdexcept>
#include <string>

#include "shim.h"

using namespace inlay;
using namespace bench;

namespace {

constexpr int width = 256;

Kernel add_one("add_one", [](View x) {
  Tile first = program_id(0) * width;
  x.store({first}, x.load({first}, {width}) + 1);
});

constexpr const char* add_one_ptx = R"(
.version 7.0
.target sm_70
.address_size 64
.visible .entry add_one(.param .u64 x, .param .u32 count) {
  .reg .pred %outside;
  .reg .b32 %block, %width, %thread, %i, %count, %value;
  .reg .b64 %at;
  mov.u32 %block, %ctaid.x;
  mov.u32 %width, %ntid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %i, %block, %width, %thread;
  ld.param.u32 %count, [count];
  setp.ge.u32 %outside, %i, %count;
  @%outside ret;
  ld.param.u64 %at, [x];
  mad.wide.u32 %at, %i, 4, %at;
  ld.global.f32 %value, [%at];
  add.f32 %value, %value, 0f3F800000;
  st.global.f32 [%at], %value;
  ret;
})";

/// An entry point of the CUDA driver that throws if it fails. It is looked up by name, so building needs no toolkit.
template <class... Parameters>
auto driver_function(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  const auto function = reinterpret_cast<int (*)(Parameters...)>(library ? dlsym(library, name) : nullptr);
  if (!function) throw std::runtime_error(std::string("no CUDA driver has ") + name);
  return [=](Parameters... arguments) {
    if (const int code = function(arguments...))
      throw std::runtime_error(name + (" failed with code " + std::to_string(code)));
  };
}

/// Makes the primary context of `device` current, which inlay uses too.
void* load_bare_kernel(Device device) {
  int handle = 0;
  void *context = nullptr, *module = nullptr, *kernel = nullptr;
  driver_function<int*, int>("cuDeviceGet")(&handle, std::stoi(device.name().substr(sizeof "cuda")));
  driver_function<void**, int>("cuDevicePrimaryCtxRetain")(&context, handle);
  driver_function<void*>("cuCtxSetCurrent")(context);
  driver_function<void**, const char*>("cuModuleLoadData")(&module, add_one_ptx);
  driver_function<void**, void*, const char*>("cuModuleGetFunction")(&kernel, module, "add_one");
  return kernel;
}

void increment(const Tensor& x, int times) {
  const int64_t programs = cdiv(x.elements(), width);
  for (int i = 0; i < times; ++i) add_one({.grid = {programs}}, x);
}

void increment_bare(const Tensor& x, int times) {
  using Size = unsigned;
  static void* const kernel = load_bare_kernel(x.device());
  const auto launch =
      driver_function<void*, Size, Size, Size, Size, Size, Size, Size, void*, void**, void**>("cuLaunchKernel");
  void* address = x.data();
  auto count = Size(x.elements());
  void* arguments[] = {static_cast<void*>(&address), &count};
  const auto programs = Size(cdiv(x.elements(), width));
  for (int i = 0; i < times; ++i) launch(kernel, programs, 1, 1, width, 1, 1, 0, nullptr, arguments, nullptr);
}

}  // namespace

/// Adds 1 to each `f32` element of `x`, `times` times over, with a launch for each, and waits.
extern "C" const char* bench_increment(const Tensor* x, int times, int bare) {
  return guarded([&] {
    (bare ? increment_bare : increment)(*x, times);
    x->device().synchronize();
  });
}

extern "C" const char* bench_enqueue_bare(const Tensor* x, int times) {
  return guarded([&] { increment_bare(*x, times); });
}

extern "C" const char* bench_enqueue_attention(const Tensor* q, const Tensor* k, const Tensor* v, const Tensor* out,
                                               int times) {
  return guarded([&] {
    for (int i = 0; i < times; ++i) ops::attention(*q, *k, *v, {.causal = true, .out = *out});
  });
}
