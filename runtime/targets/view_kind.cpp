#include "targets/view_kind.h"

#include <charconv>

#include "targets/plan.h"

namespace inlay::runtime {
namespace {

constexpr int64_t alignment = 16;

// An axis of extent 1 has a stride of 1 by accident, as in [n, 1], so any longer axis comes first.
int find_unit_axis(int rank, const int64_t* extents, const int64_t* strides) {
  int unit = -1;
  for (int axis = 0; axis < rank; ++axis) {
    if (strides[axis] == 1 && (extents[axis] != 1 || unit < 0 || extents[unit] == 1)) unit = axis;
  }
  return unit;
}

// The restrictions of cl_intel_subgroup_2d_block_io, for a region that may start at any row. Of four axes or more, the
// first is a batch, which may be of any size, so the compiler takes no rows along it.
bool fits_block_loads(const ViewKind& kind, uint64_t address, const int64_t* extents, const int64_t* strides) {
  constexpr int64_t cache_line = 64, most_bytes = 1 << 24, element_bytes = 2;
  if ((kind.dtype != f16 && kind.dtype != bf16) || kind.rank < 2 || address % cache_line != 0) return false;
  const int64_t width = extents[kind.unit_axis] * element_bytes;
  bool fits = width >= cache_line && width % 4 == 0 && width <= most_bytes;
  for (int axis = 0; axis < kind.rank; ++axis) {
    const int64_t pitch = strides[axis] * element_bytes;
    if (axis != kind.unit_axis)
      fits &= pitch % cache_line == 0 && pitch >= width && (pitch <= most_bytes || (axis == 0 && kind.rank > 3));
  }
  return fits;
}

}  // namespace

void classify_layout(ViewKind& kind, uint64_t address, const int64_t* extents, int64_t* strides, const Target& target) {
  const int64_t size = size_of(kind.dtype);
  auto is_aligned = [&](int64_t elements) { return static_cast<uint64_t>(elements) * size % alignment == 0; };
  const int rank = kind.rank, unit = kind.unit_axis = find_unit_axis(rank, extents, strides);
  kind.address_aligned = address % alignment == 0;
  kind.extent_aligned = unit >= 0 && is_aligned(extents[unit]);

  // Numbers are all aligned if the union of their bits is.
  int64_t stepped = 0;
  for (int axis = 0; axis < rank; ++axis) stepped |= axis == unit || extents[axis] == 1 ? 0 : strides[axis];
  const bool could_be_aligned = kind.address_aligned && kind.extent_aligned && is_aligned(stepped);

  bool is_in_range = true;
  for (int axis = 0; axis < rank; ++axis) {
    is_in_range &= extents[axis] >= 1 && extents[axis] <= TensorMap::max_extent;
    if (axis == unit) continue;
    int64_t& stride = strides[axis];
    if (could_be_aligned && extents[axis] == 1 && (stride <= 0 || !is_aligned(stride))) stride = extents[unit];
    stepped |= stride;
    is_in_range &= stride > 0 && stride * size <= TensorMap::max_stride_bytes;
  }
  kind.strides_aligned = is_aligned(stepped);
  kind.mappable = (target.has_tensor_maps || target.has_block_loads) && unit >= 0 && rank <= int{TensorMap::max_rank} &&
                  kind.address_aligned && kind.strides_aligned && is_in_range;
  if (kind.mappable && target.has_block_loads) kind.mappable = fits_block_loads(kind, address, extents, strides);
}

ViewKind from_word(uint64_t word) {
  auto byte = [&](int first) { return int(word >> first & 0xFF); };
  auto bit = [&](int which) { return (word >> which & 1) != 0; };
  return {DType(byte(0)), byte(8), byte(16) - 1, bit(24), bit(25), bit(26), bit(27)};
}

std::string to_text(const std::vector<ViewKind>& kinds) {
  std::string text;
  for (const ViewKind& kind : kinds) text += std::to_string(to_word(kind)) + " ";
  return text;
}

std::vector<ViewKind> kinds_from_text(std::string_view text) {
  std::vector<ViewKind> kinds;
  for (const char *at = text.data(), *end = at + text.size(); at != end;) {
    uint64_t word = 0;
    const auto [stop, failure] = std::from_chars(at, end, word);
    if (failure != std::errc() || stop == end) break;
    kinds.push_back(from_word(word));
    at = stop + 1;
  }
  return kinds;
}

bool serves(const ViewKind& assumed, const ViewKind& actual) {
  if (assumed.dtype != actual.dtype || assumed.rank != actual.rank) return false;
  if (assumed.address_aligned && !actual.address_aligned) return false;
  // The other promises are about the unit axis, or about all axes but that one.
  if (assumed.unit_axis != actual.unit_axis)
    return assumed.unit_axis < 0 && !assumed.strides_aligned && !assumed.extent_aligned && !assumed.mappable;
  return assumed.strides_aligned <= actual.strides_aligned && assumed.extent_aligned <= actual.extent_aligned &&
         assumed.mappable <= actual.mappable;
}

std::string describe(const ViewKind& kind) {
  std::string text = to_string(kind.dtype) + " of rank " + std::to_string(kind.rank);
  if (kind.unit_axis >= 0) text += ", contiguous along axis " + std::to_string(kind.unit_axis);
  const bool has_extent = kind.unit_axis >= 0, has_strides = kind.rank > (has_extent ? 1 : 0);
  if (kind.address_aligned) text += ", aligned address";
  if (has_strides && kind.strides_aligned) text += ", aligned strides";
  if (has_extent && kind.extent_aligned) text += ", aligned extent";
  return kind.mappable ? text + ", fit for TMA or block loads" : text;
}

}  // namespace inlay::runtime
