#include "analysis/aliasing.h"

#include "analysis/parameters.h"
#include "dialect/simt.h"

namespace inlay {
namespace {

/// Whether `op` is over before `later` first starts. That is not so across a producer and its consumers.
bool comes_before(Operation* op, Operation* later) {
  while (!op->getBlock()->findAncestorOpInBlock(*later)) op = op->getParentOp();
  return op->isBeforeInBlock(op->getBlock()->findAncestorOpInBlock(*later)) &&
         !op->getParentOfType<LoopLikeOpInterface>();
}

}  // namespace

tile::ViewOp accessed_root(Operation* op) {
  if (op->getNumRegions() > 0 || isMemoryEffectFree(op)) return nullptr;
  if (op->hasOneUse() && isa<simt::PrefetchOp>(*op->user_begin())) return nullptr;  // It only names a box.
  auto view = llvm::find_if(op->getOperands(), [](Value operand) { return isa<tile::ViewType>(operand.getType()); });
  return view == op->operand_end() ? nullptr : root_of(*view);
}

bool writes_memory(Operation* access) {
  auto effects = dyn_cast<MemoryEffectOpInterface>(access);
  if (!effects) return false;
  SmallVector<MemoryEffects::EffectInstance> global;
  effects.getEffectsOnResource(SideEffects::DefaultResource::get(), global);
  return llvm::any_of(global, [](const auto& each) { return isa<MemoryEffects::Write>(each.getEffect()); });
}

bool acquires(Operation* op) {
  auto atomic = dyn_cast<tile::AtomicOp>(op);
  return atomic && llvm::is_contained({tile::MemoryOrder::acquire, tile::MemoryOrder::acq_rel}, atomic.getOrder());
}

bool releases(Operation* op) {
  auto atomic = dyn_cast<tile::AtomicOp>(op);
  return atomic && llvm::is_contained({tile::MemoryOrder::release, tile::MemoryOrder::acq_rel}, atomic.getOrder());
}

bool same_origin(tile::ViewOp a, tile::ViewOp b) {
  return !a.getOrigin() || !b.getOrigin() || a.getOrigin() == b.getOrigin();
}

bool may_be_same_tensor(tile::ViewOp a, tile::ViewOp b) {
  if (same_origin(a, b) || a.getType() == b.getType()) return true;
  // A view that is made from a pointer may show a tensor in another rank.
  auto has_own_rank = [](tile::ViewOp root) {
    if (is_parameter(root)) return true;
    const std::optional<TensorParameter> parameter = parameter_of(root);
    return parameter && parameter->rank == root.getType().getRank();
  };
  return a.getType().getElementType() == b.getType().getElementType() && !(has_own_rank(a) && has_own_rank(b));
}

Accesses::Accesses(Operation* scope) : scope_(scope) {
  scope->walk([&](Operation* op) {
    tile::ViewOp root = accessed_root(op);
    if (!root) return;
    Uses& uses = roots_[root];
    uses.all.push_back(op);
    if (!uses.first_write && writes_memory(op)) uses.first_write = op;
    if (!first_acquire_ && acquires(op)) first_acquire_ = op;
    releases_ |= releases(op);
  });
}

bool Accesses::can_precede(Operation* op, Operation* load) const {
  if (!op) return false;
  if (isa<LoopLikeOpInterface>(scope_)) return true;
  Block& body = scope_->getRegion(0).front();
  return !body.findAncestorOpInBlock(*load)->isBeforeInBlock(body.findAncestorOpInBlock(*op));
}

MaybeObstacle Accesses::obstacle_to_early_read(Operation* load) const {
  tile::ViewOp root = accessed_root(load);
  auto is_written_before = [&](const auto& other) {
    return same_origin(root, other.first) && can_precede(other.second.first_write, load);
  };
  if (can_precede(first_acquire_, load))
    return Obstacle{"an atomic that acquires may come before it",
                    "move the atomic out of the loop, or make it relaxed"};
  if (llvm::none_of(roots_, is_written_before)) return std::nullopt;
  return Obstacle{"the kernel may write " + name_of(root) + " before it", "write through a parameter of its own"};
}

bool Accesses::is_constant(tile::ViewOp root) const {
  auto written = [&](const auto& other) { return other.second.first_write && may_be_same_tensor(root, other.first); };
  return !releases_ && llvm::none_of(roots_, written);
}

bool Accesses::is_last(Operation* write) const {
  auto comes_first = [&](Operation* other) {
    return other == write || (!writes_memory(other) && comes_before(other, write));
  };
  return !releases_ && llvm::all_of(roots_, [&](const auto& other) {
    return !same_origin(accessed_root(write), other.first) || llvm::all_of(other.second.all, comes_first);
  });
}

}  // namespace inlay
