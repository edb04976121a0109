// Counter-based random numbers: a function of a seed and an offset alone, whatever the tiling and the device.
//
//     Tile keep = uniform(seed, first + arange(1024)) >= dropout;
#pragma once

#include <inlay/tile.h>

namespace inlay {

/// As `u32`, the first word of Philox4x32-10 with the 64-bit `seed` as its key and the offset as its counter.
Tile random_bits(const Tile& seed, const Tile& offsets, Location at = Location::current());

/// `f32` multiples of 2^-24 in [0, 1).
Tile uniform(const Tile& seed, const Tile& offsets, Location at = Location::current());

/// `f32` with mean 0 and variance 1. Devices agree to within the rounding of `log` and `cos`.
Tile normal(const Tile& seed, const Tile& offsets, Location at = Location::current());

}  // namespace inlay
