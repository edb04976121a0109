// What the simulator keeps in the 128 opaque bytes of a CUtensorMap. Axes run innermost first.
#pragma once

#include <array>
#include <cstdint>

namespace simulator {

struct TensorMap {
  static constexpr uint32_t valid = 0x70616D54;
  static constexpr int max_rank = 5, alignment = 64, bytes = 128;

  uint32_t tag = valid;
  uint8_t rank = 0, element_bytes = 0, swizzle_bytes = 0;
  bool fills_nan : 1 = false, holds_f32 : 1 = false;
  uint64_t address = 0;
  std::array<uint64_t, max_rank> extents{}, byte_strides{};
  std::array<uint32_t, max_rank> box{};
};

static_assert(sizeof(TensorMap) <= TensorMap::bytes);

}  // namespace simulator
