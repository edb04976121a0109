// Moves the loads that only feed products to a producer, which runs ahead of the rest and fills rings by TMA.
//
//   for (j ...)                      producer:  for (j ...) fill ring, k[j]
//     b = stage(load k[j])    ==>
//     mma(a, b)                      consumers: for (j ...) { b = take ring; mma(a, b); release ring }
//
// The producer is a copy of the scalars and the control flow that those loads depend on. A load stays where it is if
// that would take a tile, or memory that the kernel writes.
//
// A short row that an innermost such loop loads comes the same way, and is then read into registers.
//
// Buffers of one size share a ring if no two are held at once. So a slot is released before the next of its ring is
// taken, and since both sides keep the program's order, neither can wait for the other for ever.
#include "nvidia/passes/operands.h"
#include "nvidia/passes/passes.h"
#include "passes/passes.h"
#include "simt/analysis/buffers.h"
#include "simt/pipeline/backward_slice.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

constexpr int64_t most_consumer_warpgroups = 4;

/// A buffer that the producer fills.
struct TmaLoad {
  tile::LoadOp load;
  BufferType buffer;
  LocalAllocOp stage;  ///< Null for a row.
  Value ring;
};

/// Whether `inner` is taken while `outer` is held.
bool is_taken_during(LocalAllocOp inner, LocalAllocOp outer) {
  Operation* beside = outer->getBlock()->findAncestorOpInBlock(*inner);
  return beside && outer->isBeforeInBlock(beside) && !last_use(outer)->isBeforeInBlock(beside);
}

/// Makes the rings before the kernel's first operation, and gives the bytes of one slot of each.
int64_t make_rings(func::FuncOp kernel, MutableArrayRef<TmaLoad> tma_loads) {
  OpBuilder builder(kernel.getBody());
  llvm::MapVector<Value, SmallVector<LocalAllocOp>> rings;
  int64_t total = 0;
  for (TmaLoad& tma_load : tma_loads) {
    const uint64_t bytes = slot_bytes(tma_load.buffer);
    auto collides = [&](LocalAllocOp other) {
      return tma_load.stage && other ? is_taken_during(tma_load.stage, other) : tma_load.stage != other;
    };
    for (auto& [ring, stages] : rings) {
      if (ring.getDefiningOp<RingOp>().getSlotBytes() == bytes && llvm::none_of(stages, collides)) tma_load.ring = ring;
    }
    if (!tma_load.ring) {
      tma_load.ring = RingOp::create(builder, tma_load.load.getLoc(), builder.getType<RingType>(), 1, bytes);
      total += bytes + slot_barrier_bytes;
    }
    rings[tma_load.ring].push_back(tma_load.stage);
  }
  return total;
}

void build_producer(WarpSpecializeOp split, const BackwardSlice& slice, ArrayRef<TmaLoad> tma_loads) {
  DenseMap<Operation*, TmaLoad> by_load;
  for (const TmaLoad& tma_load : tma_loads) by_load[tma_load.load] = tma_load;
  auto fill = [&](OpBuilder& builder, tile::LoadOp load, tile::LoadOp twin) {
    TmaLoad& tma_load = by_load[load];
    TmaLoadOp::create(builder, load.getLoc(), twin.getView(), twin.getOffsets(), tma_load.ring, tma_load.buffer);
  };
  OpBuilder builder(split.getProducer());
  IRMapping copies;
  slice.copy(split.getConsumers().front(), builder, copies, fill);
}

void take_and_release(TmaLoad tma_load) {
  Operation* replaced = tma_load.stage ? tma_load.stage : tma_load.load.getOperation();
  OpBuilder builder(replaced);
  Location at = tma_load.load.getLoc();
  remark(tma_load.load, "TMA, into shared memory, by a producer that runs ahead");
  Value taken = ConsumerWaitOp::create(builder, at, tma_load.buffer, tma_load.ring);
  if (tma_load.stage) {
    builder.setInsertionPointAfter(last_use(tma_load.stage));
  } else {
    // The later the release, the later each element of the row may be read.
    taken = LocalLoadOp::create(builder, at, tma_load.load.getType(), taken);
    Operation* last = replaced;
    auto computes = [](Operation* op) { return op && op->getNextNode() && isMemoryEffectFree(op); };
    while (computes(last->getNextNode())) last = last->getNextNode();
    builder.setInsertionPointAfter(last);
  }
  ConsumerReleaseOp::create(builder, at, tma_load.ring);
  replaced->replaceAllUsesWith(ValueRange(taken));
  replaced->erase();
}

/// Adds the rows that are loaded beside the tma_loads, in loops that have no other inside.
void add_rows(SmallVector<TmaLoad>& tma_loads, BackwardSlice& slice, IndexAnalysis& indices) {
  llvm::SetVector<scf::ForOp> loops;
  for (const TmaLoad& tma_load : tma_loads) {
    if (auto loop = dyn_cast<scf::ForOp>(tma_load.load->getParentOp())) loops.insert(loop);
  }
  for (scf::ForOp loop : loops) {
    if (loop.getBody()->walk([](LoopLikeOpInterface) { return WalkResult::interrupt(); }).wasInterrupted()) continue;
    for (tile::LoadOp load : llvm::to_vector(loop.getOps<tile::LoadOp>())) {
      const auto row =
          BufferType::get(loop.getContext(), 1, load.getType().getNumElements(), load.getType().getElementType());
      if (load.getType().getRank() == 1 && row.bytes() % vector_bytes == 0 && !obstacle_to_tma(load, indices) &&
          !slice.add(load))
        tma_loads.push_back({load, row});
    }
  }
}

}  // namespace

LogicalResult specialize_warps(func::FuncOp kernel) {
  const Accesses accesses(kernel);
  IndexAnalysis indices;
  BackwardSlice slice(kernel, accesses);
  SmallVector<TmaLoad> tma_loads;
  int64_t other_bytes = 0;
  kernel.walk([&](LocalAllocOp stage) {
    tile::LoadOp load = load_behind(stage);
    auto find_obstacle = [&]() -> MaybeObstacle {
      if (cta_of(kernel).warps > most_consumer_warpgroups * warpgroup_warps)
        return Obstacle{"over 16 warps leave no registers for a producer", "use fewer"};
      if (MaybeObstacle obstacle = obstacle_to_staging(load, stage, indices)) return obstacle;
      if (MaybeObstacle obstacle = obstacle_to_tma(load, indices)) return obstacle;
      return slice.add(load);
    };
    if (load && !misses(load, "TMA", find_obstacle())) {
      tma_loads.push_back({load, stage.getType(), stage});
    } else {
      other_bytes += slot_bytes(stage.getType());
    }
  });
  add_rows(tma_loads, slice, indices);

  // A ring holds its memory from start to end, so rings can need more than the buffers that they replace.
  Block& body = kernel.front();
  Operation* first = &body.front();
  const int64_t ring_bytes = make_rings(kernel, tma_loads);
  const int64_t staged_bytes = std::min(other_bytes, allocate_buffers(kernel));
  if (tma_loads.empty() || ring_bytes + staged_bytes > Options::of(kernel).shared_bytes - reserved_bytes) {
    for (const TmaLoad& tma_load : tma_loads) misses(tma_load.load, "TMA", lack_of_room());
    while (&body.front() != first) body.front().erase();
    erase_unused(kernel);
    return success();
  }

  OpBuilder builder(body.getTerminator());
  auto split = WarpSpecializeOp::create(builder, kernel.getLoc());
  split.getProducer().emplaceBlock();
  Block& consumers = split.getConsumers().emplaceBlock();
  consumers.getOperations().splice(consumers.end(), body.getOperations(), first->getIterator(), split->getIterator());
  build_producer(split, slice, tma_loads);
  for (const TmaLoad& tma_load : tma_loads) take_and_release(tma_load);
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia
