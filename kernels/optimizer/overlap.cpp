// Ranges of addresses settle most cases. Only where those of tensors with gaps meet are their elements marked off.
#include "optimizer/overlap.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <span>

namespace inlay::ops {
namespace {

using Overlap = std::optional<std::pair<size_t, size_t>>;

/// Memory is counted in units of the narrowest element.
constexpr int64_t unit_bytes = 2;

/// The units that a tensor covers: runs of `run`, which start at `begin` plus any combination of the axes' steps.
struct Footprint {
  struct Axis {
    int64_t step, extent;
  };

  Footprint(const Tensor& tensor, size_t index)
      : index(index),
        begin(reinterpret_cast<intptr_t>(tensor.data()) / unit_bytes),
        run(size_of(tensor.dtype()) / unit_bytes) {
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const int64_t step = tensor.strides()[axis] * run, extent = tensor.shape()[axis];
      if (extent > 1) axes.push_back({std::abs(step), extent});
      begin += std::min<int64_t>(step, 0) * (extent - 1);
    }
    std::ranges::sort(axes, {}, &Axis::step);
    for (; !axes.empty() && axes[0].step == run; axes.erase(axes.begin())) run *= axes[0].extent;
    end = begin + run;
    for (const auto& [step, extent] : axes) {
      may_repeat |= step < end - begin;
      end += step * (extent - 1);
    }
  }

  /// Stops at the first run for which `visit` gives true.
  bool any_run(const std::function<bool(int64_t start)>& visit) const { return any_run(visit, axes.size(), begin); }
  bool any_run(const std::function<bool(int64_t start)>& visit, size_t rank, int64_t start) const {
    if (rank == 0) return visit(start);
    for (int64_t i = 0; i < axes[rank - 1].extent; ++i) {
      if (any_run(visit, rank - 1, start + i * axes[rank - 1].step)) return true;
    }
    return false;
  }

  size_t index;
  int64_t begin, end = 0, run;
  std::vector<Axis> axes;
  bool may_repeat = false;
};

/// `cluster` is sorted by `begin`, and reaches to `end`.
Overlap mark_off(std::span<const Footprint> cluster, int64_t end) {
  if (cluster.size() == 1 && !cluster[0].may_repeat) return std::nullopt;
  const int64_t origin = cluster[0].begin;
  std::vector<bool> taken(end - origin);
  for (const Footprint& later : cluster) {
    int64_t shared = 0;
    const bool collides = later.any_run([&](int64_t start) {
      for (shared = start; shared < start + later.run; ++shared) {
        if (taken[shared - origin]) return true;
        taken[shared - origin] = true;
      }
      return false;
    });
    if (!collides) continue;
    const Footprint& earlier = *std::ranges::find_if(cluster, [&](const Footprint& each) {
      return each.any_run([&](int64_t start) { return start <= shared && shared < start + each.run; });
    });
    return std::minmax(earlier.index, later.index);
  }
  return std::nullopt;
}

}  // namespace

Overlap find_overlap(const std::vector<Tensor>& tensors) {
  std::vector<Footprint> all;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].elements() > 0) all.emplace_back(tensors[i], i);
  }
  std::ranges::sort(all, {}, &Footprint::begin);
  for (auto first = all.begin(), next = first; first != all.end(); first = next) {
    int64_t end = first->end;
    for (++next; next != all.end() && next->begin < end; ++next) {
      if (const Footprint& before = next[-1]; next->begin < before.begin + before.run)
        return std::minmax(before.index, next->index);
      end = std::max(end, next->end);
    }
    if (const Overlap found = mark_off({first, next}, end)) return found;
  }
  return std::nullopt;
}

}  // namespace inlay::ops
