// Lets a loop fetch the operands of its products some iterations ahead, with the same threads that multiply them.
//
//   for (j ...) { b = stage(load k[j]); mma(a, b) }
//
// becomes, with three stages,
//
//   slots = reserve 3
//   for (the first two iterations) { copy k[j] to slots[turn]; async_wait 1 }
//   for (j ...) { barrier; copy k[j + 2 steps] to the last iteration's slot; mma(a, slots[turn % 3]); async_wait 1 }
//
// The one barrier says both that this iteration's slot is full, and that the last iteration's is free. Where there is
// no `cp.async`, or it would not give what the load promises, the next iteration's tile waits in registers instead.
#include "nvidia/passes/operands.h"
#include "nvidia/passes/passes.h"
#include "simt/analysis/buffers.h"
#include "simt/pipeline/pipeliner.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

constexpr int64_t most_stages = 4;

/// What a thread may hold of the next iteration's tiles.
constexpr int64_t most_waiting_words = 48;

class Prefetcher {
 public:
  explicit Prefetcher(func::FuncOp kernel) : kernel_(kernel), options_(Options::of(kernel)), accesses_(kernel) {}

  void prefetch(scf::ForOp loop, ArrayRef<LocalAllocOp> stages) {
    IndexAnalysis indices;
    if (!indices.facts(loop.getStep()).within(tile::max_extent)) return;
    BackwardSlice slice(loop, accesses_);
    llvm::MapVector<Operation*, LocalAllocOp> copied;
    SmallVector<tile::LoadOp> others;
    for (LocalAllocOp stage : stages) {
      tile::LoadOp load = load_behind(stage);
      if (!load || misses(load, "prefetching", obstacle_to_staging(load, stage, indices))) continue;
      const Box box(load, indices);
      auto find_obstacle = [&] {
        const MaybeObstacle obstacle = obstacle_to_chunks(load, box);
        return obstacle ? obstacle : slice.add(load);
      };
      if (instructions_of(kernel_).has_cp_async && !misses(load, "cp.async", find_obstacle())) {
        copied[load] = stage;
      } else if (load->getParentOp() == loop && box.aligned * tile::element_bytes(load.getType()) >= word_bytes) {
        others.push_back(load);
      }
    }
    if (const int64_t slots = copied.empty() ? 1 : choose_slots(copied); slots > 1) {
      loop = copy_ahead(loop, slice, copied, slots);
    } else {
      for (auto [load, stage] : copied) misses(load, "cp.async", lack_of_room());
    }
    int64_t words = 0;
    for (tile::LoadOp load : others) {
      words += load.getType().getNumElements() * tile::element_bytes(load.getType()) / word_bytes;
      if (words <= most_waiting_words * cta_of(kernel_).threads()) loop = load_ahead(loop, load);
    }
  }

 private:
  /// As many as leave room for a second program on the SM. One with enough warps to fill it alone may take it all.
  int64_t choose_slots(const llvm::MapVector<Operation*, LocalAllocOp>& copied) {
    if (options_.stages > 0) return options_.stages;
    int64_t stage_bytes = 0;
    for (auto [load, stage] : copied) stage_bytes += slot_bytes(stage.getType());
    const int64_t others = allocate_buffers(kernel_) - stage_bytes;
    auto fitting = [&](int64_t bytes) { return std::min((bytes - others) / stage_bytes, most_stages); };
    const int64_t alone = fitting(options_.shared_bytes - scratch_reserve), paired = fitting(options_.shared_bytes / 2);
    return std::min(alone, paired >= 2 || options_.warps <= sm_schedulers ? std::max<int64_t>(paired, 2) : alone);
  }

  static scf::ForOp copy_ahead(scf::ForOp loop, const BackwardSlice& slice,
                               const llvm::MapVector<Operation*, LocalAllocOp>& copied, int64_t slots) {
    OpBuilder builder(loop);
    DenseMap<Operation*, Value> reserves;
    for (auto [load, stage] : copied)
      reserves[load] = AllocSlotsOp::create(builder, load->getLoc(), stage.getType(), slots);
    auto slot_of = [&](OpBuilder& here, Operation* load, Value slot) -> Value {
      return SlotOp::create(here, load->getLoc(), reserves[load].getType(), reserves[load], slot);
    };
    auto start = [&](OpBuilder& here, tile::LoadOp load, tile::LoadOp twin, Value slot) {
      AsyncCopyOp::create(here, load.getLoc(), twin.getView(), twin.getOffsets(), slot_of(here, load, slot),
                          tile::shape_of(load));
    };
    Value full = Pipeliner(loop, slice).copy_ahead(slots, start);
    builder.setInsertionPointAfterValue(full);
    BarrierOp::create(builder, full.getLoc());
    for (auto [load, stage] : copied) {
      remark(load, "cp.async, into shared memory, in " + Twine(slots) + " stages");
      builder.setInsertionPoint(stage);
      stage.replaceAllUsesWith(slot_of(builder, load, full));
      stage.erase();
    }
    return cast<scf::ForOp>(full.getParentBlock()->getParentOp());
  }

  scf::ForOp load_ahead(scf::ForOp loop, tile::LoadOp load) {
    BackwardSlice slice(loop, accesses_);
    if (misses(load, "prefetching", slice.add(load))) return loop;
    remark(load, "an iteration ahead, into registers");
    Pipeliner pipeliner(loop, slice);
    OpBuilder builder(loop);
    const Scalars scalars{builder, load.getLoc()};
    auto load_iteration = [&](Value index, int64_t lead, ValueRange state) {
      SmallVector<Value> made;
      auto issue = [&](OpBuilder&, tile::LoadOp, tile::LoadOp twin) { made.push_back(twin); };
      return llvm::to_vector(pipeliner.run(builder, index, scalars.constant(lead), state, issue, made));
    };

    SmallVector<Value> state = pipeliner.first_state();
    state.push_back(arith::ConstantOp::create(builder, scalars.at, builder.getZeroAttr(load.getType())));
    return pipeliner.carry(load_iteration(loop.getLowerBound(), 0, state), [&](ValueRange carried) {
      Operation* user = *load->user_begin();
      builder.setInsertionPointAfter(isa<LocalAllocOp>(user) ? user : *user->user_begin());
      load.replaceAllUsesWith(carried.back());
      return load_iteration(loop.getInductionVar(), 1, carried);
    });
  }

  func::FuncOp kernel_;
  const Options options_;
  const Accesses accesses_;
};

}  // namespace

LogicalResult prefetch(func::FuncOp kernel) {
  if (failed(require_no_layouts(kernel))) return failure();
  if (Options::of(kernel).stages == 1) return success();
  llvm::MapVector<scf::ForOp, SmallVector<LocalAllocOp>> loops;
  kernel.walk([&](LocalAllocOp stage) {
    if (auto loop = stage->getParentOfType<scf::ForOp>()) loops[loop].push_back(stage);
  });
  // An inner loop's waits would also wait for the copies of an outer one.
  DenseSet<Operation*> outer;
  for (auto& [loop, stages] : loops) {
    for (Operation* op = loop->getParentOp(); op && outer.insert(op).second;) op = op->getParentOp();
  }
  Prefetcher prefetcher(kernel);
  for (auto& [loop, stages] : loops) {
    if (!outer.contains(loop)) prefetcher.prefetch(loop, stages);
  }
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia
