// Kernels of any length, of several kinds. Each step of one adds 1 to every element of the result.
#include <functional>
#include <map>

#include "shim.h"

using namespace inlay;
using namespace bench;

namespace {

constexpr int side = 64, rows = 8;

/// `ones` is a matrix of ones, and `one` is 1, but the compiler knows neither.
struct Step {
  View ones, out;
  Tile one;
  int number;
};

const std::map<std::string, std::function<void(const Step&, Tile&)>> kinds = {
    {"elementwise", [](const Step& step, Tile& x) { x = max(x * step.one, step.number) + 1; }},
    {"accesses",
     [](const Step& step, Tile& x) {
       x += step.ones.load({step.number, 0}, {rows, side});
       step.out.store({rows * (1 + step.number), 0}, x);
     }},
    {"reductions", [](const Step&, Tile& x) { x = x.sum(1) / side + (x - x.max(1)) + 1; }},
    {"products",
     [](const Step& step, Tile& x) {
       const Tile a = step.ones.load({step.number, 0}, {side, side});
       x = dot(a, step.ones.load({step.number + 1, 0}, {side, side}), x) - (side - 1);
     }},
    {"loops",
     [](const Step& step, Tile& x) {
       for (Tile i : range(step.one)) x += step.ones.load({step.number + i, 0}, {rows, side});
     }},
    {"branches",
     [](const Step& step, Tile& x) {
       when(step.one > -step.number, [&] { x += 1; }, [&] { step.out.store({rows * (1 + step.number), 0}, x); });
     }},
};

}  // namespace

/// Makes a kernel, calls it and waits. Kernels of different names share nothing in any cache.
extern "C" const char* bench_long_kernel(const char* name, const char* kind, int steps, const Tensor* ones,
                                         const Tensor* out) {
  return guarded([&] {
    const Kernel kernel(name, [&](View source, View target, Tile one) {
      Tile x = source.load({0, 0}, {kind == std::string("products") ? side : rows, side}).to(f32);
      for (int number = 0; number < steps; ++number) kinds.at(kind)({source, target, one, number}, x);
      target.store({0, 0}, x);
    });
    kernel({.grid = {1}}, *ones, *out, 1);
    out->device().synchronize();
  });
}
