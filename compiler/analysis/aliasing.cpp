#include "analysis/aliasing.h"

#include "analysis/parameters.h"

namespace inlay {

tile::ViewOp accessed_root(Operation* op) {
  if (op->getNumRegions() > 0 || isMemoryEffectFree(op)) return nullptr;
  auto view = llvm::find_if(op->getOperands(), [](Value operand) { return isa<tile::ViewType>(operand.getType()); });
  return view == op->operand_end() ? nullptr : root_of(*view);
}

bool writes_memory(Operation* access) { return hasEffect<MemoryEffects::Write>(access); }

bool same_origin(tile::ViewOp a, tile::ViewOp b) {
  return !a.getOrigin() || !b.getOrigin() || a.getOrigin() == b.getOrigin();
}

bool may_be_same_tensor(tile::ViewOp a, tile::ViewOp b) {
  if (same_origin(a, b) || a.getType() == b.getType()) return true;
  // Any view but a parameter may show a tensor in any rank.
  return a.getType().getElementType() == b.getType().getElementType() && !(is_parameter(a) && is_parameter(b));
}

Accesses::Accesses(func::FuncOp kernel) {
  kernel.walk([&](Operation* op) {
    tile::ViewOp root = accessed_root(op);
    if (!root) return;
    ++roots_[root].count;
    roots_[root].written |= writes_memory(op);
    if (auto atomic = dyn_cast<tile::AtomicOp>(op)) synchronizes_ |= atomic.getOrder() != tile::MemoryOrder::relaxed;
  });
}

MaybeObstacle Accesses::obstacle_to_early_reads(tile::ViewOp root) const {
  auto written = [&](const auto& other) { return other.second.written && same_origin(root, other.first); };
  if (synchronizes_) return Obstacle{"the kernel has an atomic with an order", "move that to a kernel of its own"};
  if (llvm::none_of(roots_, written)) return std::nullopt;
  return Obstacle{"the kernel may also write " + name_of(root), "write through a parameter of its own"};
}

bool Accesses::is_constant(tile::ViewOp root) const {
  auto written = [&](const auto& other) { return other.second.written && may_be_same_tensor(root, other.first); };
  return !synchronizes_ && llvm::none_of(roots_, written);
}

bool Accesses::is_alone(Operation* access) const {
  int64_t count = 0;
  for (const auto& [root, uses] : roots_) count += same_origin(accessed_root(access), root) ? uses.count : 0;
  return !synchronizes_ && count == 1;
}

}  // namespace inlay
