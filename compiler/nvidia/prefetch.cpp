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
//
// The scalars that the loads depend on run ahead in a copy of their own. Nothing is read for a turn that never comes.
#include "nvidia/operands.h"
#include "nvidia/passes.h"
#include "nvidia/skeleton.h"
#include "simt/buffers.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

constexpr int64_t most_stages = 4;

/// What a thread may hold of the next turn's tiles.
constexpr int64_t most_waiting_words = 48;

/// A copy of a loop's skeleton, and what it carries from one turn to the next.
class Scout {
 public:
  Scout(scf::ForOp loop, const Skeleton& skeleton, IndexAnalysis& indices) : loop_(loop), skeleton_(skeleton) {
    for (Value carried : skeleton.kept(loop, loop.getRegionIterArgs()))
      multiples_.push_back(isa<IntegerType>(carried.getType()) ? indices.facts(carried).multiple : 1);
  }

  SmallVector<Value> first_state() { return skeleton_.kept(loop_, loop_.getInits()); }

  /// Runs the turn that comes `lead` after the one at `index`, if there is one, and gives the next state. Past the
  /// skeleton's own values, the state has one for each that `issue` adds to `made`.
  ValueRange run(OpBuilder& builder, Value index, Value lead, ValueRange state, Skeleton::Issue issue,
                 const SmallVector<Value>& made = {}) {
    const Scalars scalars{builder, loop_.getLoc()};
    Value distance = scalars.multiply(lead, loop_.getStep()), end = loop_.getUpperBound();
    Value is_near =
        arith::CmpIOp::create(builder, scalars.at, arith::CmpIPredicate::ult, distance, scalars.subtract(end, index));
    auto turn = [&](OpBuilder& inner, Location at) {
      IRMapping copies;
      copies.map(loop_.getInductionVar(), Scalars{inner, at}.add(index, distance));
      for (auto [carried, own, multiple] :
           llvm::zip(skeleton_.kept(loop_, loop_.getRegionIterArgs()), state, multiples_))
        copies.map(carried, multiple > 1 ? tile::AssumeOp::create(inner, at, own.getType(), own, multiple) : own);
      skeleton_.copy(*loop_.getBody(), inner, copies, issue);
      SmallVector<Value> next = copies_of(skeleton_.kept(loop_, loop_.getYieldedValues()), copies);
      next.append(made);
      scf::YieldOp::create(inner, at, next);
    };
    auto rest = [&](OpBuilder& inner, Location at) { scf::YieldOp::create(inner, at, state); };
    return scf::IfOp::create(builder, scalars.at, scalars.both(scalars.less(index, end), is_near), turn, rest)
        .getResults();
  }

  /// Makes the loop carry more values. `next` builds theirs for the following turn.
  scf::ForOp carry(ValueRange first, function_ref<SmallVector<Value>(ValueRange carried)> next) {
    SmallVector<Value> added;
    for (Value value : first) added.push_back(loop_.getBody()->addArgument(value.getType(), value.getLoc()));
    const SmallVector<Value> yielded = next(added);
    Operation* yield = loop_.getBody()->getTerminator();
    yield->insertOperands(yield->getNumOperands(), yielded);

    OpBuilder builder(loop_);
    auto longer =
        scf::ForOp::create(builder, loop_.getLoc(), loop_.getLowerBound(), loop_.getUpperBound(), loop_.getStep(),
                           llvm::to_vector(llvm::concat<Value>(ValueRange(loop_.getInits()), first)));
    longer.getRegion().takeBody(loop_.getRegion());
    loop_.replaceAllUsesWith(longer.getResults().drop_back(first.size()));
    loop_.erase();
    return longer;
  }

 private:
  scf::ForOp loop_;
  const Skeleton& skeleton_;
  SmallVector<int64_t> multiples_;
};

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
      tile::LoadOp load = load_behind(stage, indices);
      if (!load) continue;
      const Box box(load, indices);
      if (generation_of(options_.target) >= ampere && moves_in_chunks(load, box) && skeleton.add(load)) {
        copied[load] = stage;
      } else if (load->getParentOp() == loop && box.aligned * tile::element_bytes(load.getType()) >= word_bytes) {
        others.push_back(load);
      }
    }
    if (const int64_t slots = copied.empty() ? 1 : choose_slots(copied); slots > 1) {
      loop = copy_ahead(loop, skeleton, copied, slots);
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
    IndexAnalysis indices;
    Scout scout(loop, skeleton, indices);
    OpBuilder builder(loop);
    const Scalars scalars{builder, loop.getLoc()};
    DenseMap<Operation*, Value> reserves;
    for (auto [load, stage] : copied)
      reserves[load] = ReserveOp::create(builder, load->getLoc(), stage.getType(), slots);
    auto slot_of = [&](OpBuilder& here, Operation* load, Value slot) -> Value {
      return SlotOp::create(here, load->getLoc(), reserves[load].getType(), reserves[load], slot);
    };
    auto copy_turn = [&](OpBuilder& here, Value index, Value lead, ValueRange state, Value slot) {
      return scout.run(here, index, lead, state, [&](OpBuilder& inner, tile::LoadOp load, tile::LoadOp twin) {
        CopyOp::create(inner, load.getLoc(), twin.getView(), twin.getOffsets(), slot_of(inner, load, slot),
                       tile::shape_of(load));
      });
    };

    Value zero = scalars.constant(0), one = scalars.constant(1), last = scalars.constant(slots - 1);
    auto first_turns = [&](OpBuilder& inner, Location at, Value turn, ValueRange state) {
      const ValueRange next = copy_turn(inner, loop.getLowerBound(), turn, state, turn);
      AwaitCopiesOp::create(inner, at, slots - 2);
      scf::YieldOp::create(inner, at, next);
    };
    SmallVector<Value> first{last};
    llvm::append_range(
        first, scf::ForOp::create(builder, scalars.at, zero, last, one, scout.first_state(), first_turns).getResults());

    return scout.carry(first, [&](ValueRange carried) {
      builder.setInsertionPointToStart(loop.getBody());
      Value freed = carried[0];
      Value slot = scalars.select(scalars.less(freed, last), scalars.add(freed, one), zero);
      BarrierOp::create(builder, scalars.at);
      SmallVector<Value> next{slot};
      llvm::append_range(next, copy_turn(builder, loop.getInductionVar(), last, carried.drop_front(), freed));
      for (auto [load, stage] : copied) {
        builder.setInsertionPoint(stage);
        stage.replaceAllUsesWith(slot_of(builder, load, slot));
        stage.erase();
      }
      builder.setInsertionPoint(loop.getBody()->getTerminator());
      AwaitCopiesOp::create(builder, scalars.at, slots - 2);
      return next;
    });
  }

  scf::ForOp load_ahead(scf::ForOp loop, tile::LoadOp load) {
    Skeleton skeleton(loop, accesses_);
    if (!skeleton.add(load)) return loop;
    IndexAnalysis indices;
    Scout scout(loop, skeleton, indices);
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
  for (auto [loop, stages] : loops) {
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
