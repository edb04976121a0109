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

// The same from all four words of each evaluation, at a quarter of the cost. The last axis grows fourfold: offset `j`
// gives elements `4 j` to `4 j + 3`, so a program that starts at a multiple of 4 can number its elements as before.
//
//     Tile keep = uniform4(seed, first / 4 + arange(256)) >= dropout;    // 1024 elements
Tile random_bits4(const Tile& seed, const Tile& offsets, Location at = Location::current());
Tile uniform4(const Tile& seed, const Tile& offsets, Location at = Location::current());
Tile normal4(const Tile& seed, const Tile& offsets, Location at = Location::current());

}  // namespace inlay
