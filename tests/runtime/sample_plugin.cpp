// A user's plugin, for the tests that load and unload one.
#include <inlay/inlay.h>

using namespace inlay;

namespace {

const Kernel add("plugin_add",
                 [table = Tensor::zeros({1 << 10}, f32, Device::cpu())](View x) { x.store({0}, x.at({0}) + 1); });

}  // namespace

extern "C" void add_one(const Tensor& x) { add({.grid = {1}}, x); }
