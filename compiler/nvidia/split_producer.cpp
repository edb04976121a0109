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
#include "nvidia/operands.h"
#include "nvidia/passes.h"
#include "nvidia/skeleton.h"
#include "passes/passes.h"
#include "simt/buffers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

constexpr int64_t most_consumer_groups = 4;

/// A buffer that the producer fills.
struct Delivery {
  tile::LoadOp load;
  BufferType buffer;
  StageOp stage;  ///< Null for a row.
  Value ring;
};

/// Whether `inner` is taken while `outer` is held.
bool is_taken_during(StageOp inner, StageOp outer) {
  Operation* beside = outer->getBlock()->findAncestorOpInBlock(*inner);
  return beside && outer->isBeforeInBlock(beside) && !last_use(outer)->isBeforeInBlock(beside);
}

/// Makes the rings before the kernel's first operation, and gives the bytes of one slot of each.
int64_t make_rings(func::FuncOp kernel, MutableArrayRef<Delivery> deliveries) {
  OpBuilder builder(kernel.getBody());
  llvm::MapVector<Value, SmallVector<StageOp>> rings;
  int64_t total = 0;
  for (Delivery& delivery : deliveries) {
    const uint64_t bytes = slot_bytes(delivery.buffer);
    auto collides = [&](StageOp other) {
      return delivery.stage && other ? is_taken_during(delivery.stage, other) : delivery.stage != other;
    };
    for (auto& [ring, stages] : rings) {
      if (ring.getDefiningOp<RingOp>().getSlotBytes() == bytes && llvm::none_of(stages, collides)) delivery.ring = ring;
    }
    if (!delivery.ring) {
      delivery.ring = RingOp::create(builder, delivery.load.getLoc(), builder.getType<RingType>(), 1, bytes);
      total += bytes + slot_barrier_bytes;
    }
    rings[delivery.ring].push_back(delivery.stage);
  }
  return total;
}

void build_producer(SplitOp split, const Skeleton& skeleton, ArrayRef<Delivery> deliveries) {
  DenseMap<Operation*, Delivery> by_load;
  for (const Delivery& delivery : deliveries) by_load[delivery.load] = delivery;
  auto fill = [&](OpBuilder& builder, tile::LoadOp load, tile::LoadOp twin) {
    Delivery& delivery = by_load[load];
    FillOp::create(builder, load.getLoc(), twin.getView(), twin.getOffsets(), delivery.ring, delivery.buffer);
  };
  OpBuilder builder(split.getProducer());
  IRMapping copies;
  skeleton.copy(split.getConsumers().front(), builder, copies, fill);
}

void take_and_release(Delivery delivery) {
  Operation* replaced = delivery.stage ? delivery.stage : delivery.load.getOperation();
  OpBuilder builder(replaced);
  Location at = delivery.load.getLoc();
  remark(delivery.load, "TMA, into shared memory, by a producer that runs ahead");
  Value taken = TakeOp::create(builder, at, delivery.buffer, delivery.ring);
  if (delivery.stage) {
    builder.setInsertionPointAfter(last_use(delivery.stage));
  } else {
    // The later the release, the later each element of the row may be read.
    taken = FetchOp::create(builder, at, delivery.load.getType(), taken);
    Operation* last = replaced;
    auto computes = [](Operation* op) { return op && op->getNextNode() && isMemoryEffectFree(op); };
    while (computes(last->getNextNode())) last = last->getNextNode();
    builder.setInsertionPointAfter(last);
  }
  ReleaseOp::create(builder, at, delivery.ring);
  replaced->replaceAllUsesWith(ValueRange(taken));
  replaced->erase();
}

/// Adds the rows that are loaded beside the deliveries, in loops that have no other inside.
void add_rows(SmallVector<Delivery>& deliveries, Skeleton& skeleton, IndexAnalysis& indices) {
  llvm::SetVector<scf::ForOp> loops;
  for (const Delivery& delivery : deliveries) {
    if (auto loop = dyn_cast<scf::ForOp>(delivery.load->getParentOp())) loops.insert(loop);
  }
  for (scf::ForOp loop : loops) {
    if (loop.getBody()->walk([](LoopLikeOpInterface) { return WalkResult::interrupt(); }).wasInterrupted()) continue;
    for (tile::LoadOp load : llvm::to_vector(loop.getOps<tile::LoadOp>())) {
      const auto row =
          BufferType::get(loop.getContext(), 1, load.getType().getNumElements(), load.getType().getElementType());
      if (load.getType().getRank() == 1 && row.bytes() % vector_bytes == 0 && !obstacle_to_tma(load, indices) &&
          !skeleton.add(load))
        deliveries.push_back({load, row});
    }
  }
}

}  // namespace

LogicalResult split_producer(func::FuncOp kernel) {
  const Accesses accesses(kernel);
  IndexAnalysis indices;
  Skeleton skeleton(kernel, accesses);
  SmallVector<Delivery> deliveries;
  int64_t undelivered_bytes = 0;
  kernel.walk([&](StageOp stage) {
    tile::LoadOp load = load_behind(stage);
    auto find_obstacle = [&]() -> MaybeObstacle {
      if (crew_of(kernel).warps > most_consumer_groups * group_warps)
        return Obstacle{"over 16 warps leave no registers for a producer", "use fewer"};
      if (MaybeObstacle obstacle = obstacle_to_staging(load, stage, indices)) return obstacle;
      if (MaybeObstacle obstacle = obstacle_to_tma(load, indices)) return obstacle;
      return skeleton.add(load);
    };
    if (load && !misses(load, "TMA", find_obstacle())) {
      deliveries.push_back({load, stage.getType(), stage});
    } else {
      undelivered_bytes += slot_bytes(stage.getType());
    }
  });
  add_rows(deliveries, skeleton, indices);

  // A ring holds its memory from start to end, so rings can need more than the buffers that they replace.
  Block& body = kernel.front();
  Operation* first = &body.front();
  const int64_t ring_bytes = make_rings(kernel, deliveries);
  const int64_t staged_bytes = std::min(undelivered_bytes, place_buffers(kernel));
  if (deliveries.empty() || ring_bytes + staged_bytes > Options::of(kernel).shared_bytes - reserved_bytes) {
    for (const Delivery& delivery : deliveries) misses(delivery.load, "TMA", lack_of_room());
    while (&body.front() != first) body.front().erase();
    erase_unused(kernel);
    return success();
  }

  OpBuilder builder(body.getTerminator());
  auto split = SplitOp::create(builder, kernel.getLoc());
  split.getProducer().emplaceBlock();
  Block& consumers = split.getConsumers().emplaceBlock();
  consumers.getOperations().splice(consumers.end(), body.getOperations(), first->getIterator(), split->getIterator());
  build_producer(split, skeleton, deliveries);
  for (const Delivery& delivery : deliveries) take_and_release(delivery);
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia
