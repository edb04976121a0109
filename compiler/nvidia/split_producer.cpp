// Moves the loads that only feed products to a producer, which runs ahead of the rest and fills rings by TMA.
//
//   for (j ...)                      producer:  for (j ...) fill ring, k[j]
//     b = stage(load k[j])    ==>
//     mma(a, b)                      consumers: for (j ...) { b = take ring; mma(a, b); release ring }
//
// The producer is a copy of the scalars and the control flow that those loads depend on. A load stays where it is if
// that would take a tile, or memory that the kernel writes.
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
  StageOp stage;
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
    const uint64_t bytes = slot_bytes(delivery.stage.getType());
    auto collides = [&](StageOp other) { return is_taken_during(delivery.stage, other); };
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
    FillOp::create(builder, load.getLoc(), twin.getView(), twin.getOffsets(), delivery.ring, delivery.stage.getType());
  };
  OpBuilder builder(split.getProducer());
  IRMapping copies;
  skeleton.copy(split.getConsumers().front(), builder, copies, fill);
}

void take_and_release(Delivery delivery) {
  OpBuilder builder(delivery.stage);
  Value buffer = TakeOp::create(builder, delivery.load.getLoc(), delivery.stage.getType(), delivery.ring);
  builder.setInsertionPointAfter(last_use(delivery.stage));
  ReleaseOp::create(builder, delivery.load.getLoc(), delivery.ring);
  delivery.stage.replaceAllUsesWith(buffer);
  delivery.stage.erase();
}

}  // namespace

LogicalResult split_producer(func::FuncOp kernel) {
  if (crew_of(kernel).warps > most_consumer_groups * group_warps) return success();
  const Accesses accesses(kernel);
  IndexAnalysis indices;
  Skeleton skeleton(kernel, accesses);
  SmallVector<Delivery> deliveries;
  size_t stages = 0;
  kernel.walk([&](StageOp stage) {
    ++stages;
    tile::LoadOp load = load_behind(stage, indices);
    if (load && is_copyable(load, indices) && skeleton.add(load)) deliveries.push_back({load, stage, nullptr});
  });

  // A ring holds its memory from start to end, so rings can need more than the buffers that they replace.
  Block& body = kernel.front();
  Operation* first = &body.front();
  const int64_t ring_bytes = make_rings(kernel, deliveries);
  const int64_t staged_bytes = stages == deliveries.size() ? 0 : place_buffers(kernel);
  if (deliveries.empty() || ring_bytes + staged_bytes > Options::of(kernel).shared_bytes - reserved_bytes) {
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
