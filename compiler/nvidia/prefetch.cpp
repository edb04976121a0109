// Lets a loop fetch the operands of its products some turns ahead, with the same threads that multiply them.
//
//   for (j ...) { b = stage(load k[j]); mma(a, b) }
//
// becomes, with three stages,
//
//   slots = reserve 3
//   for (the first two turns) { copy k[j] to slots[turn]; await_copies 1 }
//   for (j ...) { barrier; copy k[j + 2 steps] to the last turn's slot; mma(a, slots[turn % 3]); await_copies 1 }
//
// The one barrier says both that this turn's slot is full, and that the last turn's is free. Where there is no
// `cp.async`, or it would not give what the load promises, the next turn's tile waits in registers instead.
#include "nvidia/operands.h"
#include "nvidia/passes.h"
#include "nvidia/scout.h"
#include "simt/buffers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

constexpr int64_t most_stages = 4;

/// What a thread may hold of the next turn's tiles.
constexpr int64_t most_waiting_words = 48;

class Prefetcher {
 public:
  explicit Prefetcher(func::FuncOp kernel) : kernel_(kernel), options_(Options::of(kernel)), accesses_(kernel) {}

  void prefetch(scf::ForOp loop, ArrayRef<StageOp> stages) {
    IndexAnalysis indices;
    if (!indices.facts(loop.getStep()).within(tile::max_extent)) return;
    Skeleton skeleton(loop, accesses_);
    llvm::MapVector<Operation*, StageOp> copied;
    SmallVector<tile::LoadOp> others;
    for (StageOp stage : stages) {
      tile::LoadOp load = load_behind(stage);
      if (!load || misses(load, "prefetching", obstacle_to_staging(load, stage, indices))) continue;
      const Box box(load, indices);
      auto find_obstacle = [&] {
        const MaybeObstacle obstacle = obstacle_to_chunks(load, box);
        return obstacle ? obstacle : skeleton.add(load);
      };
      if (generation_of(options_.target) >= ampere && !misses(load, "cp.async", find_obstacle())) {
        copied[load] = stage;
      } else if (load->getParentOp() == loop && box.aligned * tile::element_bytes(load.getType()) >= word_bytes) {
        others.push_back(load);
      }
    }
    if (const int64_t slots = copied.empty() ? 1 : choose_slots(copied); slots > 1) {
      loop = copy_ahead(loop, skeleton, copied, slots);
    } else {
      for (auto [load, stage] : copied) misses(load, "cp.async", lack_of_room());
    }
    int64_t words = 0;
    for (tile::LoadOp load : others) {
      words += load.getType().getNumElements() * tile::element_bytes(load.getType()) / word_bytes;
      if (words <= most_waiting_words * crew_of(kernel_).threads()) loop = load_ahead(loop, load);
    }
  }

 private:
  /// As many as leave room for a second program on the core. One with enough warps to fill it alone may take it all.
  int64_t choose_slots(const llvm::MapVector<Operation*, StageOp>& copied) {
    if (options_.stages > 0) return options_.stages;
    int64_t stage_bytes = 0;
    for (auto [load, stage] : copied) stage_bytes += slot_bytes(stage.getType());
    const int64_t others = place_buffers(kernel_) - stage_bytes;
    auto fitting = [&](int64_t bytes) { return std::min((bytes - others) / stage_bytes, most_stages); };
    const int64_t alone = fitting(options_.shared_bytes - scratch_reserve), paired = fitting(options_.shared_bytes / 2);
    return std::min(alone, paired >= 2 || options_.warps <= core_schedulers ? std::max<int64_t>(paired, 2) : alone);
  }

  static scf::ForOp copy_ahead(scf::ForOp loop, const Skeleton& skeleton,
                               const llvm::MapVector<Operation*, StageOp>& copied, int64_t slots) {
    OpBuilder builder(loop);
    DenseMap<Operation*, Value> reserves;
    for (auto [load, stage] : copied)
      reserves[load] = ReserveOp::create(builder, load->getLoc(), stage.getType(), slots);
    auto slot_of = [&](OpBuilder& here, Operation* load, Value slot) -> Value {
      return SlotOp::create(here, load->getLoc(), reserves[load].getType(), reserves[load], slot);
    };
    auto start = [&](OpBuilder& here, tile::LoadOp load, tile::LoadOp twin, Value slot) {
      CopyOp::create(here, load.getLoc(), twin.getView(), twin.getOffsets(), slot_of(here, load, slot),
                     tile::shape_of(load));
    };
    Value full = Scout(loop, skeleton).copy_ahead(slots, start);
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
    Skeleton skeleton(loop, accesses_);
    if (misses(load, "prefetching", skeleton.add(load))) return loop;
    remark(load, "a turn ahead, into registers");
    Scout scout(loop, skeleton);
    OpBuilder builder(loop);
    const Scalars scalars{builder, load.getLoc()};
    auto load_turn = [&](Value index, int64_t lead, ValueRange state) {
      SmallVector<Value> made;
      auto issue = [&](OpBuilder&, tile::LoadOp, tile::LoadOp twin) { made.push_back(twin); };
      return llvm::to_vector(scout.run(builder, index, scalars.constant(lead), state, issue, made));
    };

    SmallVector<Value> state = scout.first_state();
    state.push_back(arith::ConstantOp::create(builder, scalars.at, builder.getZeroAttr(load.getType())));
    return scout.carry(load_turn(loop.getLowerBound(), 0, state), [&](ValueRange carried) {
      Operation* user = *load->user_begin();
      builder.setInsertionPointAfter(isa<StageOp>(user) ? user : *user->user_begin());
      load.replaceAllUsesWith(carried.back());
      return load_turn(loop.getInductionVar(), 1, carried);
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
  llvm::MapVector<scf::ForOp, SmallVector<StageOp>> loops;
  kernel.walk([&](StageOp stage) {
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
