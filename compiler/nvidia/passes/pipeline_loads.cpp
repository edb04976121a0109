// Lets loads run ahead of their uses, through rings in shared memory. simt/pipeline/ does that; this pass chooses how.
//
// Each load takes the best transport that it can, whatever uses it, and a missed condition costs one step down:
//
//   TMA         by a producer, or for large `mma.sync` by one of the loop's own threads: aligned boxes of parameters
//   cp.async    by a producer, or else by the loop's own threads: all that lies in aligned runs of 4 bytes
//   registers   a producer's, for large operands of MMAs. The rest is for a second pass, since only the layouts say how
//               many registers it takes
//
// A kernel with wgmma has a producer, since its own threads then never wait for one another. So has one with large
// products by `mma.sync`, if TMA can feed them and the registers allow. The producer takes the loads of innermost
// loops, and the operands of MMAs anywhere. Where memory is short, those that an MMA reads in place go first.
#include "nvidia/passes/passes.h"
#include "simt/analysis/buffers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

constexpr int64_t most_stages = 4;

/// With more than this to copy in an iteration, a producer has a whole warpgroup.
constexpr int64_t bytes_of_one_warp = 4 * 1024;

/// A kernel without products keeps to the shared memory that lets so many threads fill an SM.
constexpr int64_t streaming_threads = 1024;

/// Short iterations need more stages to cover the memory's latency. Rings this small keep no program off an SM.
constexpr int64_t most_small_stages = 16, free_bytes_of_a_warp = 3 * 1024;

/// The phases of a ring that a loop's own threads fill by TMA are the bits of a word.
constexpr int64_t most_own_tma_stages = 32;

/// A smaller box goes sooner by `cp.async`, since the warp that uses TMA holds up the others.
constexpr int64_t least_own_tma_bytes = 12 * 1024;

const Obstacle no_room = {"its stages do not fit shared memory beside the others", "make the tiles smaller"};

/// Beside wgmma, a large gather of single elements is quicker straight into the consumers' registers. They are more
/// threads than a producer, and the latency that they could save is less than the time of so many copies.
MaybeObstacle obstacle_in_count(const AsyncLoad& load) {
  constexpr int64_t most_copies = 16 * warpgroup_threads;
  const bool is_large_gather = isa<tile::GatherOp>(load.load) && load.in_place.empty() && load.runs.vector == 1 &&
                               load.tile().getNumElements() > most_copies;
  if (!is_large_gather || !is_in_innermost_loop(load.load) || !has_wgmma(load.load->getParentOfType<func::FuncOp>()))
    return std::nullopt;
  return Obstacle{"so many copies of single elements would cost more than they hide",
                  "gather consecutive elements, or a smaller tile"};
}

/// Later loads come first, so that one which only gives them their addresses is known for that.
SmallVector<AsyncLoad> candidates(ArrayRef<Operation*> loads, IndexAnalysis& indices) {
  SmallVector<AsyncLoad> in_place, others;
  for (Operation* load : llvm::reverse(loads)) {
    if (!tile::is_tile(load->getResult(0))) continue;
    const AsyncLoad candidate(load, indices);
    if (misses(load, "cp.async", obstacle_in_count(candidate))) continue;
    (candidate.in_place.empty() ? others : in_place).push_back(candidate);
  }
  in_place.append(others);
  return in_place;
}

bool is_same_box(Operation* a, Operation* b) {
  return a->getResult(0).getType() == b->getResult(0).getType() && llvm::equal(a->getOperands(), b->getOperands());
}

int64_t replaced_bytes(const AsyncLoad& load) { return std::ssize(load.in_place) * slot_bytes(load.buffer); }

std::string outcome(const AsyncLoad& load, const Twine& schedule) {
  const StringRef reader = !load.first_reader ? ", for the MMA to read in place" : ", and on to registers";
  const bool is_narrow = load.runs.vector * tile::element_bytes(load.tile()) < word_bytes;
  const StringRef transport = load.by_tma ? "TMA" : is_narrow ? "element by element" : "cp.async";
  return (transport + ", into shared memory, " + schedule + reader).str();
}

/// The shared memory for all buffers and rings.
int64_t room_of(func::FuncOp kernel) {
  return Options::of(kernel).shared_bytes - (has_wgmma(kernel) ? reserved_bytes : scratch_reserve);
}

/// Whether a kernel has large products, on a target that has TMA and only `mma.sync` for them.
bool feeds_mma_sync_by_tma(func::FuncOp kernel) {
  const InstructionSet& instructions = instructions_of(kernel);
  auto find_large = [](MmaOp mma) {
    return tile::shape_of(mma).end()[-2] > wgmma_rows / 2 ? WalkResult::interrupt() : WalkResult::advance();
  };
  return instructions.has_tma && !instructions.has_warpgroup_mma() && kernel.walk(find_large).wasInterrupted();
}

/// Without `setmaxnreg`, a producer's warp has as many registers as any. Two warps of consumers on each scheduler,
/// which hide each other's latencies, must do with what that leaves. They cannot if they also compute operands.
bool has_registers_for_producer(func::FuncOp kernel) {
  const int64_t warps = cta_of(kernel).warps, ctas = llvm::divideCeilSigned(2 * sm_schedulers, warps);
  DenseMap<Block*, int64_t> accumulators;
  const WalkResult walk = kernel.walk([&](MmaOp mma) {
    int64_t& words = accumulators[mma->getBlock()];
    if (!mma.getAcc().getDefiningOp<MmaWaitOp>()) words += count(mma.getAccLayout().getValue().registers);
    const bool fits = !tile::is_tile(mma.getLhs()) && words + working_registers <= registers_for(ctas, warps + 1);
    return fits ? WalkResult::advance() : WalkResult::interrupt();
  });
  return warps >= sm_schedulers && !walk.wasInterrupted();
}

class Producer {
 public:
  explicit Producer(func::FuncOp kernel) : kernel_(kernel), options_(Options::of(kernel)), slice_(kernel) {
    kernel.walk([&](LocalAllocOp alloc) { other_bytes_ += slot_bytes(alloc.getType()); });
  }

  /// Gives the shared memory that its rings need.
  int64_t run() {
    SmallVector<Operation*> loads;
    kernel_.walk([&](Operation* op) {
      if (isa<tile::LoadOp, tile::GatherOp>(op)) loads.push_back(op);
    });
    SmallVector<AsyncLoad> all = candidates(loads, indices_);
    for (AsyncLoad& load : all) consider(load);
    for (const AsyncLoad& load : all) consider_peeled(load);
    if (has_wgmma(kernel_) ? taken_.empty() : llvm::none_of(taken_, std::mem_fn(&AsyncLoad::by_tma))) return 0;

    ProducerRings rings;
    DenseMap<Operation*, const AsyncLoad*> by_load;
    for (const AsyncLoad& load : taken_) by_load[load.load] = &load;
    for (Operation* load : loads) {
      if (!by_load.contains(load)) continue;
      remark(load, outcome(*by_load[load], "by a producer that runs ahead"));
      rings.add(*by_load[load]);
    }
    const int64_t bytes = rings.bytes(stages());
    rings.specialize_warps(kernel_, slice_, threads());
    erase_unused(kernel_);
    return bytes;
  }

 private:
  int64_t stages() const { return options_.stages > 0 ? options_.stages : 2; }

  void consider(AsyncLoad& load) {
    const bool streams = is_in_innermost_loop(load.load);
    if (slice_.contains(load.load) || (!streams && load.in_place.empty())) return;
    load.by_tma = !misses(load.load, "TMA", obstacle_to_tma(load, indices_));
    if (!load.by_tma && (!streams || obstacle_in_fill(load.load))) return;
    if (!load.by_tma && misses(load.load, "cp.async", obstacle_to_cp_async(load.load, indices_)) &&
        !crowds_consumers(load) && !may_turn_out_aligned(load))
      return;
    take(load);
  }

  /// An operand outside the loops that is like one inside, as in a peeled iteration, can use that one's ring.
  void consider_peeled(const AsyncLoad& load) {
    auto is_alike = [&](const AsyncLoad& other) {
      return !other.by_tma && other.buffer == load.buffer && accessed_root(other.load) == accessed_root(load.load);
    };
    if (!load.by_tma && !load.in_place.empty() && !is_in_innermost_loop(load.load) && !slice_.contains(load.load) &&
        !obstacle_in_fill(load.load) && llvm::any_of(taken_, is_alike))
      take(load);
  }

  void take(const AsyncLoad& load) {
    const StringRef path = load.by_tma ? "TMA" : "producer";
    if (!fits(load)) return void(misses(load.load, path, no_room));
    if (misses(load.load, path, slice_.add(load.load))) return;
    rings_.add(load);
    other_bytes_ -= replaced_bytes(load);
    taken_.push_back(load);
  }

  /// Whether an operand that comes element by element would not fit beside the accumulators. The consumers load one
  /// that fits, since they can have more loads in flight than a producer.
  bool crowds_consumers(const AsyncLoad& load) {
    constexpr int64_t registers = 160;
    int64_t elements = 2 * load.tile().getNumElements();  // The other operand may be as badly aligned.
    load.load->getParentOfType<scf::ForOp>().walk([&](MmaOp mma) { elements += mma.getType().getNumElements(); });
    return !load.in_place.empty() && elements >= registers * cta_of(kernel_).threads();
  }

  /// Then `speculate-tma` will give it to TMA.
  bool may_turn_out_aligned(const AsyncLoad& load) {
    auto box = dyn_cast<tile::LoadOp>(load.load);
    return box && suits_tma_if_aligned(Box(box, indices_), box.getFill(), load.tile(), load.buffer);
  }

  /// A ring holds its memory from start to end, so rings can need more than the buffers that they replace. A box for an
  /// MMA gains even from one slot, and a small one takes little from the others.
  bool fits(const AsyncLoad& load) {
    ProducerRings rings = rings_;
    rings.add(load);
    const bool is_small = slot_bytes(load.buffer) == buffer_alignment;
    // Stages of `mma.sync` that fit only loop by loop are left to the loops' own threads.
    const bool is_operand = load.by_tma && !load.in_place.empty() && (options_.stages == 0 || has_wgmma(kernel_));
    const bool needs_one = is_operand || (is_small && options_.stages == 0);
    const int64_t others = std::min(other_bytes_ - replaced_bytes(load), peak_bytes_);
    return rings.bytes(needs_one ? 1 : stages()) + others <= room_;
  }

  /// TMA needs one thread, but a warp for the ends of a slice of the contiguous axis.
  int64_t threads() {
    DenseMap<Operation*, int64_t> copied;
    int64_t threads = 1;
    for (const AsyncLoad& load : taken_) {
      if (!load.by_tma) {
        const int64_t bytes = copied[load.load->getParentOfType<scf::ForOp>()] +=
            load.tile().getNumElements() / load.runs.vector * vector_bytes;
        threads = std::max(threads, bytes > bytes_of_one_warp ? warpgroup_threads : warp_lanes);
      } else if (Box(load.load, indices_).window.kept(load.runs.inner).narrowed) {
        threads = std::max(threads, warp_lanes);
      }
    }
    return slice_.has_tiles() ? std::max(threads, warp_lanes) : threads;
  }

  func::FuncOp kernel_;
  const Options options_;
  const int64_t room_ = room_of(kernel_);
  IndexAnalysis indices_;
  BackwardSlice slice_;
  ProducerRings rings_;
  SmallVector<AsyncLoad> taken_;
  const int64_t peak_bytes_ = allocate_buffers(kernel_);
  int64_t other_bytes_ = 0;
};

/// The copies that one loop's own threads make.
class Loop {
 public:
  /// `room` is the shared memory for all buffers.
  Loop(scf::ForOp loop, int64_t room, int64_t peak_bytes)
      : loop_(loop),
        kernel_(loop->getParentOfType<func::FuncOp>()),
        options_(Options::of(kernel_)),
        room_(room),
        other_bytes_(peak_bytes) {
    if (!has_products(loop)) return;
    allocate_buffers(kernel_,
                     [&](Operation* op, SharedRange, int64_t top) { outer_bytes_ = op == loop ? top : outer_bytes_; });
  }

  /// Gives whether it made any.
  bool run() {
    BackwardSlice trial(loop_);
    for (AsyncLoad& load : candidates(loads_in(loop_), indices_)) consider(load, trial);
    if (!copies_.empty() && is_modest() && !has_room()) {
      // An iteration that still waits for one load gains nothing from the others' running ahead.
      for (ArrayRef<AsyncLoad> same : copies_)
        misses(same[0].load, "cp.async", Obstacle{"its stages would keep other programs off the SM", "ask for stages"});
      return false;
    }
    while (!copies_.empty() && !has_room()) drop_largest();
    if (copies_.empty()) return false;

    const int64_t count = stages();
    BackwardSlice slice(loop_);
    for (ArrayRef<AsyncLoad> same : copies_) {
      misses(same[0].load, "cp.async", slice.add(same[0].load));
      for (const AsyncLoad& load : same) remark(load.load, outcome(load, "in " + Twine(count) + " stages"));
    }
    std::ranges::reverse(copies_);
    pipeline_loop(loop_, slice, copies_, count);
    return true;
  }

 private:
  void consider(AsyncLoad& load, BackwardSlice& trial) {
    if (trial.contains(load.load) || (load.in_place.empty() && !is_in_innermost_loop(load.load))) return;
    if (load.in_place.empty() && is_invariant(load.load, loop_)) return hoist(load);
    load.by_tma = may_use_tma_ && !load.in_place.empty() && load.buffer.bytes() >= least_own_tma_bytes &&
                  !misses(load.load, "TMA", obstacle_to_own_tma(load));
    if (!load.by_tma && misses(load.load, "cp.async", obstacle_to_cp_async(load.load, indices_))) return;
    auto is_shared = [&](ArrayRef<AsyncLoad> same) {
      return same[0].load->getBlock() == load.load->getBlock() && same[0].buffer == load.buffer &&
             is_same_box(same[0].load, load.load);
    };
    if (auto* same = llvm::find_if(copies_, is_shared); same != copies_.end()) {
      same->insert(load.load->isBeforeInBlock(same->front().load) ? same->begin() : same->end(), load);
    } else if (!misses(load.load, "cp.async", trial.add(load.load))) {
      copies_.push_back({load});
    }
  }

  /// TMA is another proxy than the threads, and would not see what they wrote before the loop.
  MaybeObstacle obstacle_to_own_tma(const AsyncLoad& load) {
    if (MaybeObstacle obstacle = obstacle_to_tma(load, indices_)) return obstacle;
    return Accesses(kernel_).obstacle_to_early_read(load.load);
  }

  /// With stages that the user asked for, a box that every iteration reads again waits in shared memory.
  void hoist(const AsyncLoad& load) {
    const bool is_plain_box = isa<tile::LoadOp>(load.load) && load.runs.inner == load.tile().getRank() - 1;
    if (options_.stages == 0 || has_products(kernel_) || !is_plain_box ||
        Accesses(loop_).obstacle_to_early_read(load.load))
      return;
    remark(load.load, "once, into shared memory, and on to registers in each iteration");
    OpBuilder builder(loop_);
    auto* same = llvm::find_if(
        hoisted_, [&](LocalAllocOp alloc) { return is_same_box(alloc.getSource().getDefiningOp(), load.load); });
    if (same == hoisted_.end()) {
      Value tile = builder.clone(*load.load)->getResult(0);
      same = &hoisted_.emplace_back(LocalAllocOp::create(builder, tile.getLoc(), load.buffer, tile));
    }
    load.read_from(*same);
  }

  bool is_modest() const { return options_.stages == 0 && !has_products(loop_); }

  /// Without stages that the user asked for: as many as leave room for other programs on the SM. One with products and
  /// enough warps to fill it alone may take it all.
  int64_t stages() const {
    if (options_.stages > 0) return options_.stages;
    if (is_modest()) {
      const int64_t deep = fitting(other_bytes_ + cta_of(kernel_).warps * free_bytes_of_a_warp, most_small_stages);
      return std::max(deep, fitting(room_ * cta_of(kernel_).threads() / streaming_threads));
    }
    const int64_t alone = fitting(room_), paired = fitting(options_.shared_bytes / 2);
    return std::min(alone, paired >= 2 || options_.warps <= sm_schedulers ? std::max<int64_t>(paired, 2) : alone);
  }

  int64_t fitting(int64_t bytes, int64_t most = most_stages) const {
    int64_t stage_bytes = 0, padding = 0, replaced = 0, own = 0;
    loop_->walk([&](LocalAllocOp alloc) { own += slot_bytes(alloc.getType()); });
    for (ArrayRef<AsyncLoad> same : copies_) {
      stage_bytes += own_slot_bytes(same);
      padding += own_slot_bytes(same) % buffer_alignment == 0 ? 0 : buffer_alignment;
      for (const AsyncLoad& load : same) replaced += replaced_bytes(load);
    }
    // The buffers that rings replace need not all have been there at the peak.
    const int64_t others = std::max(other_bytes_ - replaced, std::min(outer_bytes_ + own - replaced, other_bytes_));
    return std::min((std::min(bytes, room_ - padding) - others) / stage_bytes, most);
  }

  /// Stages that the user asked for are kept for these, and are an error if they do not fit.
  bool is_promised(ArrayRef<AsyncLoad> same) const {
    return options_.stages > 0 && isa<tile::LoadOp>(same[0].load) && !has_wgmma(kernel_) &&
           !warp_specialize_of(kernel_) && (!same[0].in_place.empty() || !has_products(kernel_));
  }

  bool has_room() const {
    if (options_.stages == 0) return stages() >= 2;
    return fitting(room_, options_.stages) == options_.stages ||
           llvm::all_of(copies_, [&](ArrayRef<AsyncLoad> same) { return is_promised(same); });
  }

  void drop_largest() {
    auto* dropped = std::ranges::max_element(copies_, {}, [&](ArrayRef<AsyncLoad> same) {
      return std::tuple(!is_promised(same), same[0].in_place.empty(), slot_bytes(same[0].buffer));
    });
    for (const AsyncLoad& load : *dropped) misses(load.load, "cp.async", no_room);
    copies_.erase(dropped);
  }

  scf::ForOp loop_;
  func::FuncOp kernel_;
  const Options options_;
  const int64_t room_, other_bytes_;
  int64_t outer_bytes_ = 0;  ///< Of the buffers that last through the loop.
  const bool may_use_tma_ =
      feeds_mma_sync_by_tma(kernel_) && options_.stages <= most_own_tma_stages && !warp_specialize_of(kernel_);
  IndexAnalysis indices_;
  SmallVector<SmallVector<AsyncLoad, 1>> copies_;
  SmallVector<LocalAllocOp> hoisted_;
};

}  // namespace

LogicalResult prefetch_to_registers(func::FuncOp kernel) {
  if (failed(require_layouts(kernel))) return failure();
  if (Options::of(kernel).stages != 1)
    simt::prefetch_to_registers(kernel, RegisterBudget(kernel).consumer - working_registers);
  return success();
}

LogicalResult pipeline_loads(func::FuncOp kernel) {
  if (failed(require_no_layouts(kernel))) return failure();
  const Options options = Options::of(kernel);
  const InstructionSet& instructions = instructions_of(kernel);
  int64_t room = room_of(kernel);
  const bool has_producer = has_wgmma(kernel) || (feeds_mma_sync_by_tma(kernel) && has_registers_for_producer(kernel));
  if (has_producer && options.warps <= most_consumer_warps) room -= Producer(kernel).run();
  if (!instructions.has_cp_async || options.stages == 1) return success();

  // An inner loop's waits would also wait for the copies of an outer one.
  SmallVector<scf::ForOp> loops = loops_to_pipeline(kernel);
  llvm::erase_if(loops, is_in_producer);
  DenseSet<Operation*> outer;
  const int64_t peak_bytes = allocate_buffers(kernel);
  for (scf::ForOp loop : loops) {
    Operation* parent = loop->getParentOp();
    if (outer.contains(loop) || !Loop(loop, room, peak_bytes).run()) continue;
    for (; parent; parent = parent->getParentOp()) outer.insert(parent);
  }
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia
