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
#include "analysis/aliasing.h"
#include "nvidia/passes.h"
#include "passes/passes.h"
#include "simt/buffers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

constexpr int64_t most_consumer_groups = 4;

/// The values, and the loops and branches, that the producer must repeat.
class Skeleton {
 public:
  explicit Skeleton(const Accesses& accesses) : accesses_(&accesses) {}

  /// Adds what a load needs; false if the producer cannot have all of it.
  bool add(tile::LoadOp load) {
    need_place(load);
    llvm::append_range(work_, load->getOperands());
    while (!work_.empty()) {
      Value value = work_.pop_back_val();
      if (values_.insert(value).second && !need_sources(value)) return false;
    }
    return !refused_;
  }

  bool has(Value value) const { return values_.contains(value); }
  bool has(Operation* op) const { return ops_.contains(op); }

 private:
  void need_place(Operation* op) {
    for (; !isa<func::FuncOp>(op) && ops_.insert(op).second; op = op->getParentOp()) {
      if (auto loop = dyn_cast<scf::ForOp>(op))
        work_.append({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
      if (auto branch = dyn_cast<scf::IfOp>(op)) work_.push_back(branch.getCondition());
      refused_ |= isa<scf::WhileOp>(op);
    }
  }

  bool need_sources(Value value) {
    if (tile::is_tile(value)) return false;
    auto argument = dyn_cast<BlockArgument>(value);
    Operation* op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
    need_place(op);
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      if (value == loop.getInductionVar()) return true;
      const unsigned index = argument ? argument.getArgNumber() - 1 : cast<OpResult>(value).getResultNumber();
      work_.append({loop.getInits()[index], loop.getRegionIterArg(index), loop.getYieldedValues()[index],
                    loop.getResult(index)});
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      const unsigned index = cast<OpResult>(value).getResultNumber();
      work_.append({branch.thenYield().getOperand(index), branch.elseYield().getOperand(index)});
    } else if (!argument) {
      if (!isMemoryEffectFree(op) && !is_steady_read(op)) return false;
      llvm::append_range(work_, op->getOperands());
    }
    return true;
  }

  bool is_steady_read(Operation* op) const {
    return isa<tile::GatherOp>(op) && accesses_->is_constant(accessed_root(op));
  }

  const Accesses* accesses_;
  DenseSet<Value> values_;
  DenseSet<Operation*> ops_;
  SmallVector<Value> work_;
  bool refused_ = false;
};

/// A buffer that the producer fills.
struct Delivery {
  tile::LoadOp load;
  StageOp stage;
  Value ring;
};

class Producer {
 public:
  Producer(const Skeleton& skeleton, ArrayRef<Delivery> deliveries) : skeleton_(skeleton) {
    for (const Delivery& delivery : deliveries) deliveries_[delivery.load] = delivery;
  }

  void copy(Block& block, OpBuilder builder) {
    for (Operation& op : block) {
      if (!skeleton_.has(&op)) continue;
      if (auto found = deliveries_.find(&op); found != deliveries_.end()) {
        auto [load, stage, ring] = found->second;
        FillOp::create(builder, op.getLoc(), copies_.lookup(load.getView()), copied(load.getOffsets()), ring,
                       stage.getType());
      } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
        copy(loop, builder);
      } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
        copy(branch, builder);
      } else {
        builder.clone(op, copies_);
      }
    }
  }

 private:
  void copy(scf::ForOp loop, OpBuilder& builder) {
    const auto bounds = copied({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
    auto body = [&](OpBuilder& inner, Location, Value index, ValueRange carried) {
      copies_.map(loop.getInductionVar(), index);
      copies_.map(kept(loop, loop.getRegionIterArgs()), carried);
      copy_region(loop, *loop.getBody(), inner);
    };
    auto twin = scf::ForOp::create(builder, loop.getLoc(), bounds[0], bounds[1], bounds[2],
                                   copied(kept(loop, loop.getInits())), body);
    copies_.map(kept(loop, loop.getResults()), twin.getResults());
  }

  void copy(scf::IfOp branch, OpBuilder& builder) {
    const SmallVector<Value> results = kept(branch, branch.getResults());
    auto twin =
        scf::IfOp::create(builder, branch.getLoc(), ValueRange(results).getTypes(), copied(branch.getCondition())[0],
                          /*addThenBlock=*/true, /*addElseBlock=*/branch.elseBlock() != nullptr);
    for (auto [region, twin_region] : llvm::zip(branch.getRegions(), twin.getRegions())) {
      if (!region->empty()) copy_region(branch, region->front(), OpBuilder(twin_region));
    }
    copies_.map(results, twin.getResults());
  }

  void copy_region(Operation* owner, Block& block, OpBuilder builder) {
    copy(block, builder);
    scf::YieldOp::create(builder, owner->getLoc(), copied(kept(owner, block.getTerminator()->getOperands())));
  }

  /// Of values that correspond to an operation's results, those whose results the producer needs.
  SmallVector<Value> kept(Operation* owner, ValueRange values) const {
    SmallVector<Value> some;
    for (auto [result, value] : llvm::zip(owner->getResults(), values)) {
      if (skeleton_.has(result)) some.push_back(value);
    }
    return some;
  }

  SmallVector<Value> copied(ValueRange values) const {
    return llvm::map_to_vector(values, [&](Value value) { return copies_.lookupOrDefault(value); });
  }

  const Skeleton& skeleton_;
  DenseMap<Operation*, Delivery> deliveries_;
  IRMapping copies_;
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
    const uint64_t bytes = llvm::alignTo(delivery.stage.getType().bytes(), buffer_alignment);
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

void take_and_release(Delivery delivery) {
  OpBuilder builder(delivery.stage);
  Value buffer = TakeOp::create(builder, delivery.load.getLoc(), delivery.stage.getType(), delivery.ring);
  builder.setInsertionPointAfter(last_use(delivery.stage));
  ReleaseOp::create(builder, delivery.load.getLoc(), delivery.ring);
  delivery.stage.replaceAllUsesWith(buffer);
  delivery.stage.erase();
}

/// The load that a buffer holds, if nothing else uses it and its contiguous axis becomes the buffer's rows.
tile::LoadOp load_behind(StageOp stage, IndexAnalysis& indices) {
  Value tile = stage.getSource();
  auto turn = tile.getDefiningOp<tile::PermuteOp>();
  auto load = (turn ? turn.getSource() : tile).getDefiningOp<tile::LoadOp>();
  if (!load || !load->hasOneUse() || !tile.hasOneUse() || !is_copyable(load, indices)) return nullptr;
  return Box(load, indices).contiguous == (turn ? 0U : 1U) ? load : nullptr;
}

}  // namespace

LogicalResult split_producer(func::FuncOp kernel) {
  if (crew_of(kernel).warps > most_consumer_groups * group_warps) return success();
  const Accesses accesses(kernel);
  IndexAnalysis indices;
  Skeleton skeleton(accesses);
  SmallVector<Delivery> deliveries;
  size_t stages = 0;
  kernel.walk([&](StageOp stage) {
    ++stages;
    tile::LoadOp load = load_behind(stage, indices);
    Skeleton larger = skeleton;
    if (!load || !accesses.is_read_only(accessed_root(load)) || !larger.add(load)) return;
    skeleton = std::move(larger);
    deliveries.push_back({load, stage, nullptr});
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
  Producer(skeleton, deliveries).copy(consumers, OpBuilder(split.getProducer()));
  for (const Delivery& delivery : deliveries) take_and_release(delivery);
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia
