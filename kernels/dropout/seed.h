// The seed of an op's dropout: a number of the host, plus one that the kernel reads from the device.
#pragma once

#include "arguments.h"

namespace inlay::ops {

/// Refuses a dropout that a graph would replay with the same mask.
void check_dropout(Arguments& arguments, double dropout, const std::optional<Tensor>& device_seed, const Stream& stream,
                   Device device);

/// The argument for a kernel's `device_seed`, which a kernel without dropout does not take.
inline std::optional<Tensor> seed_argument(double dropout, const std::optional<Tensor>& device_seed) {
  return dropout > 0 && device_seed ? std::optional(device_seed->reshape({1})) : std::nullopt;
}

inline Tile whole_seed(const Tile& seed, const std::optional<View>& device_seed) {
  return device_seed ? seed + device_seed->at({0}) : seed;
}

}  // namespace inlay::ops
