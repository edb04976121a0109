#include "simt/analysis/hazards.h"

namespace inlay::simt {
namespace {

/// The tile that a box access moves between its threads and memory; null for any other access.
RankedTensorType tile_of(Operation* access) {
  return TypeSwitch<Operation*, RankedTensorType>(access)
      .Case([](tile::LoadOp load) { return load.getType(); })
      .Case([](AsyncCopyOp copy) { return copy.tile_type(); })
      .Case<tile::StoreOp, TmaStoreOp>([](auto store) { return store.getValue().getType(); })
      .Default([](Operation*) { return nullptr; });
}

/// Updates that nobody looks at, and that give the same in any order.
bool commute(Operation* first, Operation* second) {
  if (auto bulk = dyn_cast<TmaStoreOp>(first)) return first == second && bulk.getAdds();
  auto a = dyn_cast<tile::AtomicOp>(first), b = dyn_cast<tile::AtomicOp>(second);
  return a && b && a.use_empty() && b.use_empty() && a.getKind() == b.getKind() &&
         a.getKind() != tile::AtomicKind::exchange && a.getKind() != tile::AtomicKind::compare_swap;
}

}  // namespace

bool Hazards::between(Operation* earlier, Operation* later) {
  tile::ViewOp a = accessed_root(earlier), b = accessed_root(later);
  const bool ordered = writes_memory(earlier) ? same_origin(a, b) : writes_memory(later) && may_be_same_tensor(a, b);
  return ordered && !commute(earlier, later) && !stay_in_thread(earlier, later);
}

const Box& Hazards::box_of(Operation* access) { return boxes_.try_emplace(access, access, indices_).first->second; }

bool Hazards::is_on_grid(Operation* access) {
  return llvm::all_of(box_of(access).window.axes, [&](const Window::Axis& axis) {
    return !axis.kept || indices_.facts(axis.origin).divisible_by(tile::shape_of(tile_of(access))[*axis.kept]);
  });
}

bool Hazards::stay_in_thread(Operation* a, Operation* b) {
  const RankedTensorType first = tile_of(a), second = tile_of(b);
  if (!first || first != second) return false;
  // Replicas read, and only their owner writes.
  if (layout_of(first).has_replicas() && !(writes_memory(a) && writes_memory(b))) return false;
  tile::ViewOp root = accessed_root(a), other = accessed_root(b);
  // Within one origin, another root, or this one in another iteration of a loop, may start anywhere.
  if (same_origin(root, other) && (root != other || root->getParentOfType<LoopLikeOpInterface>())) return false;
  auto same_axis = [](const Window::Axis& x, const Window::Axis& y) { return x.kept == y.kept; };
  return std::ranges::equal(box_of(a).window.axes, box_of(b).window.axes, same_axis) && is_on_grid(a) && is_on_grid(b);
}

}  // namespace inlay::simt
