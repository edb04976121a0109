// Divides shared memory, and so decides how deep the producer's rings are, and how many CTAs share an SM.
//
//   | buffers, and scratch above the live ones | rings    | TMA stores | own scratch | mbarriers |
//   | the epilogue's scratch     | its TMA stores         |
//
// With two groups of consumers, each has its own copy of all but the rings and mbarriers, and those come last.
//
// The *epilogue* is what follows the last use of those rings, and takes over their memory. Everything starts with the
// least that it can work with. What is left goes first to a double buffer for the rings of the innermost loops, then to
// those loops' scratch, then to more slots and other scratch, and then to TMA stores. A CTA that has its SM to itself
// fills the rest with slots. A small scratch area is its operation's own, which spares the barrier that sharing would
// need.
#include "analysis/box.h"
#include "simt/analysis/buffers.h"
#include "simt/analysis/clusters.h"
#include "simt/analysis/scratch.h"
#include "simt/passes/passes.h"

namespace inlay::simt {
namespace {

/// CTAs share an SM only if each keeps the usual stages, or the least if it is too small to fill one. Small stages go
/// deeper, to keep enough bytes on their way.
constexpr int64_t small_cta_warps = 4;
constexpr int64_t least_stages = 3, usual_stages = 4, most_stages = 8, ample_ring_bytes = 96 * 1024;

constexpr int64_t small_scratch_bytes = 512, all_small_scratch_bytes = 1024;

/// More scratch than this would keep other programs off the SM, which costs more than working in pieces.
constexpr int64_t ample_scratch_bytes = 48 * 1024;

/// What a driver keeps of an SM's shared memory for each CTA.
constexpr int64_t driver_bytes = 1024;

struct Ring {
  explicit Ring(RingOp op) : op(op) {
    auto all_waits = llvm::make_filter_range(op->getUsers(), llvm::IsaPred<ConsumerWaitOp>);
    for (Operation* wait : all_waits) depth = std::max(depth, loop_depth(wait));
    DenseMap<Operation*, int64_t> by_loop;
    for (Operation* wait : all_waits) {
      if (loop_depth(wait) == depth) waits = std::max(waits, ++by_loop[wait->getParentOfType<LoopLikeOpInterface>()]);
    }
  }

  RingOp op;
  int depth = 0;
  int64_t waits = 0;  ///< In one iteration of an innermost loop, which is what a stage holds.
};

/// The operations that share memory in one part of the kernel.
struct Phase {
  struct Scratch {
    Operation* op;
    ScratchNeed need;
    int64_t top;  ///< Of the buffers that are live.
  };

  SmallVector<Scratch> scratches;
  SmallVector<TmaStoreOp> tma_stores;
  int64_t scratch_end = 0, tma_store_bytes = 0;
};

/// The first operations of the consumers after which no ring of the producer's is used: one in each branch around the
/// last use, the innermost first, and one outside. None if an issuer reads the rings, which may be further behind.
SmallVector<Operation*> starts_of_epilogue(func::FuncOp kernel) {
  Operation* last = nullptr;
  kernel.walk([&](ConsumerReleaseOp release) { last = release; });
  if (!last || has_issuer(warp_specialize_of(kernel))) return {};
  SmallVector<Operation*> starts;
  for (; !isa<WarpSpecializeOp>(last); last = last->getParentOp()) {
    if (auto branch = dyn_cast<scf::IfOp>(last); !branch || branch.elseBlock()) starts.clear();
    if (last->getNextNode()) starts.push_back(last->getNextNode());
  }
  return starts;
}

class Allocator {
 public:
  explicit Allocator(func::FuncOp kernel)
      : kernel_(kernel), options_(Options::of(kernel)), epilogue_starts_(starts_of_epilogue(kernel)) {
    const int64_t buffers =
        allocate_buffers(kernel, [&](Operation* op, SharedRange range, int64_t top) { note(op, range, top); });
    for (Phase* phase : {&main_, &epilogue_}) {
      phase->scratch_end = buffers;
      for (const Phase::Scratch& scratch : phase->scratches)
        phase->scratch_end = std::max(phase->scratch_end, scratch.top + scratch.need.least);
    }
  }

  LogicalResult run() {
    const bool has_stages = options_.stages > 0;
    choose_groups();
    if (!fits() && !(has_stages && has_other_rings_)) return refuse("its tiles", "make them smaller");
    if (has_stages) set_stages(options_.stages);
    if (!fits()) return refuse(Twine(options_.stages) + " stages", "use fewer, or smaller tiles");

    share_sm();
    if (!has_stages) deepen(2, true);
    auto is_streamed = [&](const Phase::Scratch& scratch) { return loop_depth(scratch.op) >= deepest_; };
    if (!has_stages && llvm::none_of(main_.scratches, is_streamed)) deepen(usual_stages, true);
    widen_scratch(main_);
    if (!has_stages) deepen(wanted_stages(), true);
    deepen(2, false);
    widen_scratch(epilogue_);
    for (Phase* phase : {&main_, &epilogue_}) widen_tma_stores(*phase);
    if (!has_stages && ctas_ == 1) fill_with_stages();
    assign();
    return success();
  }

 private:
  void note(Operation* op, SharedRange buffer, int64_t top) {
    is_in_epilogue_ |= llvm::is_contained(epilogue_starts_, op);
    Phase& phase = is_in_epilogue_ ? epilogue_ : main_;
    if (buffer.bytes > 0) buffer.give_to(op);
    if (auto ring = dyn_cast<RingOp>(op); ring && ring.getColumns()) {
      other_mbarriers_.push_back(ring);
    } else if (ring && ring.getMbarriers()) {
      const int depth = rings_.emplace_back(ring).depth;
      if (filler_of(ring) == Role::producer) deepest_ = std::max(deepest_, depth);
    } else if (ring) {
      has_other_rings_ = true;
      if (is_filled_by_tma(ring)) other_mbarriers_.push_back(ring);
    }
    if (auto store = dyn_cast<TmaStoreOp>(op)) {
      phase.tma_stores.push_back(store);
      phase.tma_store_bytes = std::max(phase.tma_store_bytes, SharedRange::of(op).bytes);
    }
    if (has_mailbox(op)) mailboxes_.push_back(cast<tile::ReduceOp>(op));
    const ScratchNeed need = scratch_need(op, cta_of(kernel_));
    if (need.wanted == 0) return;
    const bool is_small = need.wanted <= small_scratch_bytes && own_bytes_ + need.wanted <= all_small_scratch_bytes;
    if (!is_small && role_of(op) == Role::consumer) return phase.scratches.push_back({op, need, top});
    own_bytes_ += own_.emplace_back(op, is_small ? need.wanted : need.least).second;
  }

  bool is_streaming(const Ring& ring) const {
    return ring.depth > 0 && ring.depth == deepest_ && filler_of(ring.op) == Role::producer;
  }

  int64_t aligned(int64_t offset) const {
    return llvm::alignTo(offset, rings_.empty() && main_.tma_stores.empty() ? vector_bytes : buffer_alignment);
  }

  /// The end of the memory that the epilogue takes over.
  int64_t phases_end() {
    int64_t end = aligned(main_.scratch_end);
    for (Ring& ring : rings_) end += ring.op.getSlots() * ring.op.getSlotBytes();
    return std::max(end, aligned(epilogue_.scratch_end) + epilogue_.tma_store_bytes);
  }

  /// What a second group of consumers adds.
  int64_t group_bytes() const { return aligned(aligned(main_.scratch_end) + main_.tma_store_bytes + own_bytes_); }

  int64_t total() {
    int64_t bytes = phases_end() + main_.tma_store_bytes + own_bytes_;
    if (has_groups_)
      bytes = phases_end() - aligned(main_.scratch_end) + 2 * group_bytes() + handover_bytes(rings_.size());
    for (tile::ReduceOp reduce : mailboxes_) bytes += vector_bytes + Mailbox(reduce).bytes();
    for (Ring& ring : rings_) bytes += ring.op.getSlots() * slot_barrier_bytes;
    for (RingOp ring : other_mbarriers_) bytes += ring.getSlots() * slot_barrier_bytes;
    return bytes + (has_issuer(warp_specialize_of(kernel_)) ? issuer_own_bytes : 0);
  }

  bool fits() { return total() <= (options_.shared_bytes + driver_bytes) / ctas_ - driver_bytes; }

  void set_stages(int64_t stages) {
    for (Ring& ring : rings_) ring.op.setSlots(is_streaming(ring) ? stages * ring.waits : 1);
  }

  int64_t wanted_stages() {
    int64_t bytes = 1;
    for (Ring& ring : rings_) bytes += is_streaming(ring) ? ring.waits * ring.op.getSlotBytes() : 0;
    return std::clamp(ample_ring_bytes * (has_groups_ ? 2 : 1) / bytes, usual_stages, most_stages);
  }

  /// Keeps a second group of consumers only if that leaves room for the stages.
  void choose_groups() {
    WarpSpecializeOp split = warp_specialize_of(kernel_);
    if (!split || split.getGroups() == 1) return;
    has_groups_ = true;
    set_stages(options_.stages > 0 ? options_.stages : least_stages);
    has_groups_ = fits();
    set_stages(1);
    if (has_groups_) return;
    misses(
        rings_[0].op, "overlap of epilogues",
        Obstacle{"a second warpgroup would not have the shared memory", "make the tiles smaller, or use fewer stages"});
    split.setGroups(1);
  }

  /// Settles on the most CTAs, up to the kernel's wish, that have room for their stages and scratch.
  void share_sm() {
    if (ctas_of(kernel_) == 1) return;
    const int64_t least_scratch = main_.scratch_end;
    widen_scratch(main_);
    if (options_.stages == 0) set_stages(cta_of(kernel_).warps > small_cta_warps ? usual_stages : least_stages);
    for (ctas_ = ctas_of(kernel_); ctas_ > 1 && !fits();) --ctas_;
    for (Ring& ring : rings_) ring.op.setSlots(options_.stages == 0 ? 1 : ring.op.getSlots());
    main_.scratch_end = least_scratch;
    kernel_->setAttr(ctas_attribute, Builder(kernel_).getI64IntegerAttr(ctas_));
  }

  /// Adds slots to the rings in turn, while they fit.
  void deepen(int64_t stages, bool streaming) {
    for (bool grew = true; std::exchange(grew, false);) {
      for (Ring& ring : rings_) {
        const int64_t slots = ring.op.getSlots();
        if (ring.depth == 0 || is_streaming(ring) != streaming || slots >= stages * ring.waits) continue;
        ring.op.setSlots(slots + 1);
        if (!fits()) ring.op.setSlots(slots);
        grew |= static_cast<int64_t>(ring.op.getSlots()) > slots;
      }
    }
  }

  /// Only whole stages are added, since the rest of the memory serves as L1 cache.
  void fill_with_stages() {
    for (int64_t stages = usual_stages + 1; stages <= most_stages; ++stages) {
      const auto before = llvm::map_to_vector(rings_, [](Ring& ring) { return ring.op.getSlots(); });
      for (Ring& ring : rings_) {
        if (is_streaming(ring)) ring.op.setSlots(std::max<int64_t>(ring.op.getSlots(), stages * ring.waits));
      }
      if (fits()) continue;
      for (auto [ring, slots] : llvm::zip(rings_, before)) ring.op.setSlots(slots);
    }
  }

  /// Raises `size` as far towards `wanted` as there is room.
  void widen(int64_t& size, int64_t wanted) {
    const int64_t least = size;
    for (size = std::max(least, wanted); size > least && !fits();)
      size = std::max<int64_t>(least, llvm::alignDown(size - 1, buffer_alignment));
  }

  void widen_scratch(Phase& phase) {
    int64_t wanted = 0;
    for (const Phase::Scratch& scratch : phase.scratches) {
      const int64_t unused = &phase == &epilogue_ ? phases_end() - phase.tma_store_bytes - scratch.top : 0;
      wanted = std::max(wanted, scratch.top + std::min(scratch.need.wanted, std::max(ample_scratch_bytes, unused)));
    }
    widen(phase.scratch_end, wanted);
  }

  /// A tile that leaves all at once keeps no warp waiting for TMA.
  void widen_tma_stores(Phase& phase) {
    for (TmaStoreOp store : phase.tma_stores) {
      const RankedTensorType tile = store.getValue().getType();
      const int64_t whole =
          llvm::alignTo(tile.getNumElements() * tile::element_bytes(tile), cta_of(kernel_).warps * buffer_alignment);
      const int64_t before = std::exchange(phase.tma_store_bytes, std::max(phase.tma_store_bytes, whole));
      if (!fits()) phase.tma_store_bytes = before;
    }
  }

  void assign() {
    for (Phase* phase : {&main_, &epilogue_}) {
      for (const auto& [op, need, top] : phase->scratches)
        SharedRange{top, std::min(need.wanted, phase->scratch_end - top)}.give_to(op);
    }
    for (TmaStoreOp store : epilogue_.tma_stores)
      SharedRange{aligned(epilogue_.scratch_end), epilogue_.tma_store_bytes}.give_to(store);
    for (Operation* start : epilogue_starts_) {
      OpBuilder builder(start);
      if (!epilogue_.scratches.empty() || !epilogue_.tma_stores.empty()) BarrierOp::create(builder, start->getLoc());
    }

    int64_t end = aligned(main_.scratch_end);
    auto next = [&](int64_t bytes) { return SharedRange{std::exchange(end, end + bytes), bytes}; };
    auto place_rings = [&] {
      for (Ring& ring : rings_) {
        next(ring.op.getSlots() * ring.op.getSlotBytes()).give_to(ring.op);
        remark(ring.op, Twine(ring.op.getSlots()) + " x " + Twine(ring.op.getSlotBytes()) + " bytes of shared memory");
      }
    };
    auto place = [&](Operation* op, StringRef attribute, int64_t bytes) {
      op->setAttr(attribute, Builder(op).getI64IntegerAttr(next(bytes).offset));
    };
    if (!has_groups_) {
      place_rings();
      end = phases_end();
    }
    const SharedRange staging = next(main_.tma_store_bytes);
    for (TmaStoreOp store : main_.tma_stores) staging.give_to(store);
    for (auto [op, bytes] : own_) next(bytes).give_to(op);
    if (has_groups_) {
      SharedRange{group_bytes(), group_bytes()}.give_to(warp_specialize_of(kernel_));
      end = 2 * group_bytes();
      place_rings();
      place(warp_specialize_of(kernel_), handover_attribute, handover_bytes(rings_.size()));
    }
    for (Ring& ring : rings_) place(ring.op, barriers_attribute, ring.op.getSlots() * slot_barrier_bytes);
    for (RingOp ring : other_mbarriers_) place(ring, barriers_attribute, ring.getSlots() * slot_barrier_bytes);
    if (has_issuer(warp_specialize_of(kernel_))) place(warp_specialize_of(kernel_), issuer_attribute, issuer_own_bytes);
    for (tile::ReduceOp reduce : mailboxes_) {
      end = llvm::alignTo(end, vector_bytes);
      place(reduce, mailbox_attribute, Mailbox(reduce).bytes());
    }
    SharedRange{0, end}.give_to(kernel_);
  }

  LogicalResult refuse(const Twine& what, StringRef advice) {
    return kernel_.emitError(what) << " need " << total() << " bytes of shared memory, and " << options_.target
                                   << " has " << options_.shared_bytes << ": " << advice;
  }

  func::FuncOp kernel_;
  Options options_;
  SmallVector<Operation*> epilogue_starts_;
  Phase main_, epilogue_;
  SmallVector<std::pair<Operation*, int64_t>> own_;
  SmallVector<Ring> rings_;
  SmallVector<RingOp> other_mbarriers_;  ///< Of rings in tensor memory, and of those that a loop fills by TMA.
  SmallVector<tile::ReduceOp> mailboxes_;
  int64_t own_bytes_ = 0, ctas_ = 1;
  int deepest_ = 0;
  bool is_in_epilogue_ = false, has_other_rings_ = false, has_groups_ = false;
};

}  // namespace

LogicalResult allocate_shared(func::FuncOp kernel) {
  if (failed(require_layouts(kernel))) return failure();
  return Allocator(kernel).run();
}

}  // namespace inlay::simt
