#include "dropout/seed.h"

#include <inlay/ops/dropout.h>

namespace inlay::ops {
namespace {

const Kernel draw("draw_seed", [](AnyView generator, AnyView out) {
  const Tile seed = generator.at({0}), offset = generator.at({1});
  out.store({}, random_bits(seed, 2 * offset + 1).to(i64) << 32 | random_bits(seed, 2 * offset).to(i64));
  generator.store({1}, offset + 1);
});

}  // namespace

void check_dropout(Arguments& arguments, double dropout, const std::optional<Tensor>& device_seed, const Stream& stream,
                   Device device) {
  arguments.in_range("dropout", dropout, 0, 1);
  if (device_seed) {
    arguments.placed("device_seed", *device_seed);
    if (device_seed->dtype() != i64 || device_seed->elements() != 1)
      arguments.refuse("device_seed, " + to_string(*device_seed) + ", must be one i64");
  } else if (dropout > 0 && stream.on(device).capturing()) {
    arguments.refuse(
        "a CUDA graph would drop the same elements at each replay, as the seed is a number of the host: "
        "capture draw_seed too, and pass its result as device_seed");
  }
}

Tensor draw_seed(const Tensor& generator, const DrawSeedOptions& options) {
  Arguments arguments("draw_seed");
  arguments.result("generator", generator, {2}, i64, options.stream);
  const Tensor out = arguments.result("out", options.out, {}, i64, options.stream);
  draw({.grid = {1}, .stream = options.stream}, generator, out);
  return out;
}

}  // namespace inlay::ops
