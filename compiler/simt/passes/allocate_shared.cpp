// Divides shared memory, and so decides how deep the rings are.
//
//   | `local_alloc` buffers, and scratch above the live ones | TMA stores | rings | small scratch | barriers |
//
// All start with the least they can work with. What is left goes first to a double buffer for the rings of the
// innermost loops, then to scratch, then to more slots, and last to TMA stores. A small scratch area is its
// operation's own, which spares the barrier that sharing would need.
#include "analysis/box.h"
#include "simt/analysis/buffers.h"
#include "simt/analysis/scratch.h"
#include "simt/passes/passes.h"

namespace inlay::simt {
namespace {

constexpr int64_t default_stages = 4;
constexpr int64_t small_scratch_bytes = 512, all_small_scratch_bytes = 1024;

/// More scratch than this would keep other programs off the SM, which costs more than working in pieces.
constexpr int64_t ample_scratch_bytes = 48 * 1024;

int loop_depth(Operation* op) {
  int depth = 0;
  while ((op = op->getParentOfType<LoopLikeOpInterface>())) ++depth;
  return depth;
}

struct Ring {
  explicit Ring(RingOp op) : op(op) {
    for (Operation* user : op->getUsers()) {
      if (!isa<ConsumerWaitOp>(user)) continue;
      if (loop_depth(user) > depth) takes = 0;
      depth = std::max(depth, loop_depth(user));
      takes += loop_depth(user) == depth;
    }
  }

  RingOp op;
  int depth = 0;
  int64_t takes = 0;  ///< In one iteration of its innermost loops, which is what a stage holds.
};

class Allocator {
 public:
  explicit Allocator(func::FuncOp kernel) : kernel_(kernel), options_(Options::of(kernel)) {
    shared_ = allocate_buffers(kernel, [&](Operation* op, SharedRange range, int64_t top) { note(op, range, top); });
    for (const Scratch& scratch : scratches_) shared_ = std::max(shared_, scratch.top + scratch.need.least);
  }

  LogicalResult run() {
    const bool reserves_stages = options_.stages > 0 && has_reserves_;
    if (!reserves_stages && total() > options_.shared_bytes) return refuse("its tiles", "make them smaller");
    if (options_.stages > 0) {
      for (Ring& ring : rings_) ring.op.setSlots(is_streaming(ring) ? options_.stages * ring.takes : 1);
      if (total() > options_.shared_bytes)
        return refuse(Twine(options_.stages) + " stages", "use fewer, or smaller tiles");
    }
    if (options_.stages == 0) deepen(2, true);
    widen_scratch();
    if (options_.stages == 0) deepen(default_stages, true);
    deepen(2, false);
    widen_tma_stores();
    assign();
    return success();
  }

 private:
  struct Scratch {
    Operation* op;
    ScratchNeed need;
    int64_t top;  ///< Of the buffers that are live.
  };

  void note(Operation* op, SharedRange buffer, int64_t top) {
    if (buffer.bytes > 0) buffer.give_to(op);
    has_reserves_ |= isa<AllocSlotsOp>(op);
    if (auto ring = dyn_cast<RingOp>(op)) {
      rings_.emplace_back(ring);
      deepest_ = std::max(deepest_, rings_.back().depth);
    }
    if (isa<TmaStoreOp>(op)) {
      tma_stores_.push_back(op);
      tma_store_bytes_ = std::max(tma_store_bytes_, SharedRange::of(op).bytes);
    }
    const ScratchNeed need = scratch_need(op, cta_of(kernel_));
    if (need.wanted == 0) return;
    const bool is_small = need.wanted <= small_scratch_bytes && small_bytes_ + need.wanted <= all_small_scratch_bytes;
    (is_small ? small_ : scratches_).push_back({op, need, top});
    if (is_small) small_bytes_ += need.wanted;
  }

  bool is_streaming(const Ring& ring) const { return ring.depth > 0 && ring.depth == deepest_; }
  int64_t alignment() const { return rings_.empty() && tma_stores_.empty() ? vector_bytes : buffer_alignment; }

  int64_t total() {
    int64_t bytes = llvm::alignTo(shared_, alignment()) + tma_store_bytes_ + small_bytes_;
    for (Ring& ring : rings_) bytes += ring.op.getSlots() * (ring.op.getSlotBytes() + slot_barrier_bytes);
    return bytes;
  }

  /// Adds slots to the rings in turn, while they fit.
  void deepen(int64_t stages, bool streaming) {
    for (bool grew = true; std::exchange(grew, false);) {
      for (Ring& ring : rings_) {
        const int64_t slots = ring.op.getSlots();
        if (ring.depth == 0 || is_streaming(ring) != streaming || slots >= stages * ring.takes) continue;
        ring.op.setSlots(slots + 1);
        if (total() > options_.shared_bytes) ring.op.setSlots(slots);
        grew |= static_cast<int64_t>(ring.op.getSlots()) > slots;
      }
    }
  }

  void widen_scratch() {
    const int64_t room =
        llvm::alignTo(shared_, alignment()) + llvm::alignDown(options_.shared_bytes - total(), alignment());
    for (const Scratch& scratch : scratches_) {
      shared_ = std::max(shared_, std::min(room, scratch.top + std::min(scratch.need.wanted, ample_scratch_bytes)));
    }
  }

  /// A tile that leaves all at once keeps no warp waiting for TMA.
  void widen_tma_stores() {
    for (Operation* store : tma_stores_) {
      auto tile = cast<TmaStoreOp>(store).getValue().getType();
      const int64_t whole =
          llvm::alignTo(tile.getNumElements() * tile::element_bytes(tile), cta_of(kernel_).warps * buffer_alignment);
      if (total() + whole - tma_store_bytes_ <= options_.shared_bytes)
        tma_store_bytes_ = std::max(tma_store_bytes_, whole);
    }
  }

  void assign() {
    for (const Scratch& scratch : scratches_) {
      SharedRange{scratch.top, std::min(scratch.need.wanted, shared_ - scratch.top)}.give_to(scratch.op);
    }
    int64_t end = llvm::alignTo(shared_, alignment());
    auto next = [&](int64_t bytes) { return SharedRange{std::exchange(end, end + bytes), bytes}; };
    const SharedRange bulk = next(tma_store_bytes_);
    for (Operation* store : tma_stores_) bulk.give_to(store);
    for (Ring& ring : rings_) {
      next(ring.op.getSlots() * ring.op.getSlotBytes()).give_to(ring.op);
      remark(ring.op, Twine(ring.op.getSlots()) + " x " + Twine(ring.op.getSlotBytes()) + " bytes of shared memory");
    }
    for (const Scratch& scratch : small_) next(scratch.need.wanted).give_to(scratch.op);
    for (Ring& ring : rings_) {
      const int64_t offset = next(ring.op.getSlots() * slot_barrier_bytes).offset;
      ring.op->setAttr(barriers_attribute, Builder(kernel_).getI64IntegerAttr(offset));
    }
    SharedRange{0, end}.give_to(kernel_);
  }

  LogicalResult refuse(const Twine& what, StringRef advice) {
    return kernel_.emitError(what) << " need " << total() << " bytes of shared memory, and " << options_.target
                                   << " has " << options_.shared_bytes << ": " << advice;
  }

  func::FuncOp kernel_;
  Options options_;
  SmallVector<Scratch> scratches_, small_;
  SmallVector<Ring> rings_;
  SmallVector<Operation*> tma_stores_;
  int64_t shared_ = 0, tma_store_bytes_ = 0, small_bytes_ = 0;
  int deepest_ = 0;
  bool has_reserves_ = false;
};

}  // namespace

LogicalResult allocate_shared(func::FuncOp kernel) {
  if (failed(require_layouts(kernel))) return failure();
  return Allocator(kernel).run();
}

}  // namespace inlay::simt
