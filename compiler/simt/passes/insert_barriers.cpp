// Puts a barrier wherever one thread could overtake another's access to shared or global memory.
//
// It follows the accesses that are *pending*, those since the last barrier on some path, and inserts one as late as
// it can. An operation with scratch memory has a barrier inside, between writing and reading. Rings and
// copies have their own.
#include "passes/passes.h"
#include "simt/analysis/buffers.h"
#include "simt/analysis/hazards.h"
#include "simt/passes/passes.h"

namespace inlay::simt {
namespace {

/// With more pending accesses than this, a barrier is cheaper than comparing each with all the others.
constexpr size_t most_pending = 128;

class Barriers {
 public:
  using Pending = llvm::SetVector<Operation*>;

  void visit(Region& region, Pending& pending) {
    for (Block& block : region) {
      for (Operation& op : llvm::make_early_inc_range(block)) visit(&op, pending);
    }
  }

 private:
  void visit(Operation* op, Pending& pending) {
    if (isa<BarrierOp>(op)) return pending.clear();
    if (isa<AsyncCopyOp, ThreadAsyncCopyOp>(op)) return;
    if (auto split = dyn_cast<WarpSpecializeOp>(op)) return visit(split.getConsumers(), pending);
    if (isa<LoopLikeOpInterface>(op)) return visit_loop(op, pending);
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      Pending otherwise = pending;
      visit(branch.getThenRegion(), pending);
      visit(branch.getElseRegion(), otherwise);
      pending.set_union(otherwise);
      return;
    }
    const bool has_scratch = SharedRange::of(op).bytes > 0 && !isa<LocalAllocOp, AllocSlotsOp, RingOp, TmaStoreOp>(op);
    if (!has_scratch && !isa<LocalAllocOp, AllocSlotsOp, MmaOp>(op) && !accessed_root(op)) return;

    // An ordered atomic speaks for the accesses of all threads, before it and after.
    auto atomic = dyn_cast<tile::AtomicOp>(op);
    const bool is_ordered = atomic && atomic.getOrder() != tile::MemoryOrder::relaxed;
    auto overtakes = [&](Operation* earlier) { return is_ordered || conflict(earlier, op); };
    if (pending.size() > most_pending || llvm::any_of(pending, overtakes)) {
      OpBuilder builder(op);
      BarrierOp::create(builder, op->getLoc());
      pending.clear();
    }
    if (has_scratch) pending.clear();
    pending.insert(op);
  }

  /// Goes round until an iteration leaves nothing new pending. Any iteration may be the last, and so may none. An inner
  /// loop goes on from where it stopped in the last iteration of its outer one, or each level of a nest would double
  /// the time.
  void visit_loop(Operation* loop, Pending& pending) {
    const bool is_new = !between_iterations_.contains(loop);
    Pending& known = between_iterations_[loop];
    for (bool grew = known.set_union(pending) || is_new; grew;) {
      grew = false;
      Pending turn = known;
      for (Region& region : loop->getRegions()) {
        visit(region, turn);
        grew |= known.set_union(turn);
      }
    }
    pending = known;
  }

  bool conflict(Operation* earlier, Operation* later) {
    if (auto atomic = dyn_cast<tile::AtomicOp>(earlier); atomic && atomic.getOrder() != tile::MemoryOrder::relaxed) {
      if (accessed_root(later) && SharedRange::of(earlier).bytes == 0) return true;
    }
    if (accessed_root(earlier) && accessed_root(later) && hazards_.between(earlier, later)) return true;
    if (isa<MmaOp>(later)) return isa<LocalAllocOp>(earlier) && llvm::is_contained(earlier->getUsers(), later);
    if (isa<TmaStoreOp>(later)) return false;  // Each warp has its own memory for those.
    const SharedRange written = SharedRange::of(later);
    auto is_overwritten = [&](Operation* holder) { return holder && SharedRange::of(holder).overlaps(written); };
    if (!isa<MmaOp, ThreadLocalLoadOp>(earlier)) return is_overwritten(earlier);
    return llvm::any_of(earlier->getOperands(), [&](Value operand) { return is_overwritten(holder_of(operand)); });
  }

  Hazards hazards_;
  std::map<Operation*, Pending> between_iterations_;
};

}  // namespace

LogicalResult insert_barriers(func::FuncOp kernel) {
  if (failed(require_layouts(kernel))) return failure();
  Barriers::Pending pending;
  Barriers().visit(kernel.getBody(), pending);
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::simt
