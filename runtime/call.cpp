// Classifies arguments into a signature and slots, and makes a trace's parameters from a signature.
#include "call.h"

#include <inlay/error.h>

#include <bit>

namespace inlay::runtime {
namespace {

constexpr int64_t alignment = 16;
constexpr int64_t max_mapped_extent = (int64_t{1} << 31) - (1 << 21), max_mapped_stride_bytes = (int64_t{1} << 40) - 1;

uint64_t to_word(const ViewKind& kind) {
  return uint64_t(kind.dtype) | uint64_t(kind.rank) << 8 | uint64_t(kind.unit_axis + 1) << 16 |
         uint64_t(kind.address_aligned) << 24 | uint64_t(kind.strides_aligned) << 25 |
         uint64_t(kind.extent_aligned) << 26 | uint64_t(kind.mappable) << 27;
}

ViewKind from_word(uint64_t word) {
  auto byte = [&](int first) { return int(word >> first & 0xFF); };
  auto bit = [&](int which) { return (word >> which & 1) != 0; };
  return {DType(byte(0)), byte(8), byte(16) - 1, bit(24), bit(25), bit(26), bit(27)};
}

// An axis of extent 1 has a stride of 1 by accident, as in [n, 1], so any longer axis comes first.
int find_unit_axis(int rank, const int64_t* extents, const int64_t* strides) {
  int unit = -1;
  for (int axis = 0; axis < rank; ++axis) {
    if (strides[axis] == 1 && (extents[axis] != 1 || unit < 0 || extents[unit] == 1)) unit = axis;
  }
  return unit;
}

// The stride of an axis of extent 1 is never multiplied by anything but 0. Where such strides alone keep a tensor
// from being aligned, they are replaced, in `strides`.
void classify_layout(ViewKind& kind, uint64_t address, const int64_t* extents, int64_t* strides, bool has_maps) {
  const int64_t size = size_of(kind.dtype);
  auto is_aligned = [&](int64_t elements) { return elements * size % alignment == 0; };
  const int unit = kind.unit_axis = find_unit_axis(kind.rank, extents, strides);
  kind.address_aligned = address % alignment == 0;
  kind.extent_aligned = unit >= 0 && is_aligned(extents[unit]);

  bool could_be_aligned = kind.address_aligned && kind.extent_aligned;
  for (int axis = 0; axis < kind.rank; ++axis) {
    could_be_aligned &= axis == unit || extents[axis] == 1 || is_aligned(strides[axis]);
  }

  kind.strides_aligned = true;
  kind.mappable = has_maps && unit >= 0 && kind.rank <= TensorMap::max_rank && kind.address_aligned;
  for (int axis = 0; axis < kind.rank; ++axis) {
    kind.mappable &= extents[axis] >= 1 && extents[axis] <= max_mapped_extent;
    if (axis == unit) continue;
    int64_t& stride = strides[axis];
    if (could_be_aligned && extents[axis] == 1 && (stride <= 0 || !is_aligned(stride))) stride = extents[unit];
    kind.strides_aligned &= is_aligned(stride);
    kind.mappable &= is_aligned(stride) && stride > 0 && stride * size <= max_mapped_stride_bytes;
  }
}

}  // namespace

void pack_tensor(Call& call, const Tensor& tensor, bool by_layout) {
  call.tensors.push_back(&tensor);
  auto which = [&] { return "tensor argument " + std::to_string(call.tensors.items().size()); };
  if (!tensor.defined()) throw Error(which() + " was never assigned");
  Driver& driver = tensor.device().driver();
  if (call.driver && call.driver != &driver) {
    throw Error("all tensors must be on one device, but " + which() + ", " + to_string(tensor) + ", is on " +
                driver.facts.name + " and those before it are on " + call.driver->facts.name);
  }
  call.driver = &driver;

  const int rank = tensor.rank();
  uint64_t* slots = call.slots.grow(1 + 2 * rank);
  auto *extents = reinterpret_cast<int64_t*>(slots + 1), *strides = extents + rank;
  slots[0] = reinterpret_cast<uintptr_t>(tensor.data());
  for (int axis = 0; axis < rank; ++axis) {
    extents[axis] = tensor.shape().begin()[axis];
    strides[axis] = tensor.strides().begin()[axis];
  }

  ViewKind kind = {.dtype = tensor.dtype(), .rank = rank};
  if (by_layout) classify_layout(kind, slots[0], extents, strides, driver.facts.target.has_tensor_maps);
  call.signature.push_back(to_word(kind));
}

void pack_scalar(Call& call, Scalar scalar) {
  call.signature.push_back(uint64_t(scalar.dtype == u64 ? i64 : scalar.dtype));
  call.slots.push_back(scalar.bits);
}

void pack_word(Call& call, uint64_t word) { call.signature.push_back(word); }

View make_view(Replay& replay) { return replay.trace.view_parameter(from_word(make_word(replay))); }

Tile make_tile(Replay& replay) {
  const auto dtype = DType(make_word(replay));
  return replay.trace.scalar_parameter(dtype, dtype == f64);
}

uint64_t make_word(Replay& replay) {
  const uint64_t word = replay.rest.front();
  replay.rest = replay.rest.subspan(1);
  return word;
}

}  // namespace inlay::runtime
