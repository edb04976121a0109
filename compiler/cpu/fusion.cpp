#include "cpu/fusion.h"

namespace inlay::cpu {
namespace {

/// What may be computed again by each reader, in simple operations.
constexpr int cheap = 6;
constexpr int costly = cheap + 1;

/// Fused operations are emitted by recursion, and this bounds its depth.
constexpr int max_depth = 200;

bool moves_elements(Operation* op) {
  return isa<tile::BroadcastOp, tile::ReshapeOp, tile::PermuteOp, tile::SliceOp>(op);
}

bool can_fuse(Operation* op) {
  if (op->getNumResults() == 0 || !tile::is_tile(op->getResult(0))) return false;
  return moves_elements(op) || isa<arith::ConstantOp, tile::SplatOp, tile::RampOp>(op) ||
         op->hasTrait<OpTrait::Elementwise>();
}

int own_cost(Operation* op) {
  if (isa<arith::ConstantOp, tile::SplatOp>(op)) return 0;
  bool slow = isa<math::MathDialect>(op->getDialect()) ||
              isa<arith::DivFOp, arith::RemFOp, arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op);
  return slow ? costly : 1;
}

bool is_regrouped(Operation* op) {
  return llvm::any_of(op->getUsers(), [](Operation* user) {
    auto reshape = dyn_cast<tile::ReshapeOp>(user);
    return reshape && regroups(reshape);
  });
}

}  // namespace

bool regroups(tile::ReshapeOp op) {
  auto long_axes = [](Value value) {
    return llvm::filter_to_vector(tile::shape_of(value), [](int64_t extent) { return extent != 1; });
  };
  return long_axes(op.getSource()) != long_axes(op.getResult());
}

Fusion::Fusion(func::FuncOp kernel) {
  kernel.walk([&](Operation* op) { measure(op); });
  kernel.walk([&](Block* block) {
    choose(*block);
    find_last_readers(*block);
  });
}

ArrayRef<Value> Fusion::dead_after(Operation* op) const {
  auto found = dead_after_.find(op);
  return found == dead_after_.end() ? ArrayRef<Value>() : found->second;
}

void Fusion::measure(Operation* op) {
  if (!can_fuse(op) || is_regrouped(op)) return;
  int cost = own_cost(op);
  for (Value operand : op->getOperands()) {
    int part = cost_.lookup(operand.getDefiningOp());
    if (part <= cheap || !moves_elements(op)) cost += part;  // `choose` stores what is costly before it is moved.
  }
  cost_[op] = std::min(cost, costly);
}

void Fusion::choose(Block& block) {
  // The nest of loops that computes a fused operation, known by the stored operation or the operand that it serves.
  struct Nest {
    const void* owner;
    int depth;
  };
  DenseMap<Operation*, Nest> nests;
  auto only_nest = [&](Operation& op) -> std::optional<Nest> {
    Nest only{nullptr, 0};
    for (OpOperand& use : op.getUses()) {
      Operation* user = use.getOwner();
      if (user->getBlock() != &block || moves_elements(user)) return std::nullopt;
      Nest nest = nests.lookup_or(user, Nest{can_fuse(user) ? static_cast<void*>(user) : &use, 0});
      if ((only.owner && only.owner != nest.owner) || nest.depth >= max_depth) return std::nullopt;
      only = {nest.owner, std::max(only.depth, nest.depth + 1)};
    }
    return only;
  };

  for (Operation& op : llvm::reverse(block)) {
    auto cost = cost_.find(&op);
    if (cost == cost_.end()) continue;
    if (cost->second > cheap) {
      std::optional<Nest> nest = only_nest(op);
      if (!nest) continue;
      nests[&op] = *nest;
    }
    fused_.insert(&op);
  }
}

void Fusion::find_last_readers(Block& block) {
  DenseMap<Operation*, Operation*> last_readers;  // Of the fused operations.
  auto last_reader = [&](Operation& op, auto users) {
    Operation* last = &op;
    for (Operation* user : users) {
      Operation* reader = last_readers.lookup_or(user, block.findAncestorOpInBlock(*user));
      if (last->isBeforeInBlock(reader)) last = reader;
    }
    return last;
  };
  for (Operation& op : llvm::reverse(block)) {
    if (is_fused(&op)) {
      Operation* last = last_reader(op, op.getUsers());
      last_readers[&op] = last;
      continue;
    }
    for (Value result : op.getResults())
      if (tile::is_tile(result)) dead_after_[last_reader(op, result.getUsers())].push_back(result);
  }
}

}  // namespace inlay::cpu
