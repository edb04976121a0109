// Gives the `stages` that the user asks for to a kernel without products: its innermost loops load some iterations
// ahead.
//
//   for (i ...) { v = load x[i]; ... }
//
// becomes, with three stages,
//
//   slots = reserve 3
//   for (the first two iterations) { stash x[i] in slots[turn]; async_wait 1 }
//   for (i ...) { stash x[i + 2 steps] in the last iteration's slot; v = unstash slots[turn % 3]; ...; async_wait 1 }
//
// Runs once layouts are assigned. Each thread copies just the elements that it will hold, so no barrier is needed, and
// what is on its way takes no registers. Loads of the same box share one copy, and a box that is the same in every
// turn is copied once.
#include "dialect/scalars.h"
#include "nvidia/passes/operands.h"
#include "nvidia/passes/passes.h"
#include "simt/lowering/box_addresses.h"
#include "simt/pipeline/pipeliner.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

/// A row for each vector of each thread; null if `cp.async` cannot give what the load promises.
BufferType buffer_for(tile::LoadOp load, IndexAnalysis& indices, const Cta& cta) {
  const int64_t vector = whole_vector(Box(load, indices), load.getType());
  if (misses(load, "cp.async", obstacle_in_fill(load))) return nullptr;
  if (vector * tile::element_bytes(load.getType()) < word_bytes) {
    misses(load, "cp.async", Obstacle{"its threads hold no aligned runs of 4 bytes", "pad the tensor's rows"});
    return nullptr;
  }
  return BufferType::get(load.getContext(), count(layout_of(load).registers) / vector * cta.threads(), vector,
                         load.getType().getElementType());
}

bool is_steady(tile::LoadOp load, scf::ForOp loop) {
  return load->getParentOp() == loop &&
         llvm::all_of(load->getOperands(), [&](Value operand) { return loop.isDefinedOutsideOfLoop(operand); });
}

/// Each load, with those that repeat it.
SmallVector<SmallVector<tile::LoadOp>> loads_by_box(scf::ForOp loop) {
  SmallVector<SmallVector<tile::LoadOp>> groups;
  std::map<SmallVector<const void*>, size_t> group_at;
  loop.walk([&](tile::LoadOp load) {
    SmallVector<const void*> key{load->getBlock(), load.getType().getAsOpaquePointer()};
    for (Value operand : load->getOperands()) key.push_back(operand.getAsOpaquePointer());
    const auto [group, is_new] = group_at.try_emplace(key, groups.size());
    (is_new ? groups.emplace_back() : groups[group->second]).push_back(load);
  });
  return groups;
}

void stream(scf::ForOp loop, const Accesses& accesses, const Cta& cta, int64_t slots) {
  IndexAnalysis indices;
  if (!indices.facts(loop.getStep()).within(tile::max_extent)) return;
  const auto groups = loads_by_box(loop);
  BackwardSlice slice(loop, accesses);
  OpBuilder builder(loop);
  DenseMap<Operation*, AllocSlotsOp> reserves;
  SmallVector<tile::LoadOp> steady;
  for (tile::LoadOp load : llvm::map_range(groups, [](const auto& group) { return group.front(); })) {
    const BufferType buffer = buffer_for(load, indices, cta);
    const bool stays = is_steady(load, loop);
    if (!buffer) continue;
    if (misses(load, "cp.async", stays ? accesses.obstacle_to_early_reads(accessed_root(load)) : slice.add(load)))
      continue;
    remark(load, "cp.async, through shared memory, " + (stays ? "once" : "in " + std::to_string(slots) + " stages"));
    reserves[load] = AllocSlotsOp::create(builder, load.getLoc(), buffer, stays ? 1 : slots);
    if (stays) steady.push_back(load);
  }
  if (reserves.empty()) return;

  // These join the first iteration's copies.
  auto stash_steady = [&](OpBuilder& inner, Location at) {
    for (tile::LoadOp load : steady)
      ThreadAsyncCopyOp::create(inner, load.getLoc(), load.getView(), load.getOffsets(), reserves[load],
                                load.getType());
    scf::YieldOp::create(inner, at);
  };
  const Scalars scalars{builder, loop.getLoc()};
  scf::IfOp::create(builder, scalars.at, scalars.less(loop.getLowerBound(), loop.getUpperBound()), stash_steady);

  auto slot_of = [](OpBuilder& here, Value reserve, Value slot) -> Value {
    return SlotOp::create(here, reserve.getLoc(), reserve.getType(), reserve, slot);
  };
  auto start = [&](OpBuilder& here, tile::LoadOp load, tile::LoadOp twin, Value slot) {
    ThreadAsyncCopyOp::create(here, load.getLoc(), twin.getView(), twin.getOffsets(),
                              slot_of(here, reserves[load], slot), load.getType());
  };
  Value full = Pipeliner(loop, slice).copy_ahead(slots, start);
  for (ArrayRef<tile::LoadOp> group : groups) {
    AllocSlotsOp reserve = reserves.lookup(group.front());
    if (!reserve) continue;
    for (tile::LoadOp load : group) {
      builder.setInsertionPoint(load);
      Value slot = reserve.getSlots() == 1 ? reserve : slot_of(builder, reserve, full);
      load.replaceAllUsesWith(
          ThreadLocalLoadOp::create(builder, load.getLoc(), load.getType(), load.getView(), load.getOffsets(), slot)
              .getResult());
      load.erase();
    }
  }
}

}  // namespace

LogicalResult stream_loads(func::FuncOp kernel) {
  if (failed(require_layouts(kernel))) return failure();
  const Options options = Options::of(kernel);
  if (options.stages < 2 || !instructions_of(kernel).has_cp_async) return success();
  auto find_product = [](Operation* op) {
    return isa<MmaOp, tile::DotOp>(op) ? WalkResult::interrupt() : WalkResult::advance();
  };
  if (kernel.walk(find_product).wasInterrupted()) return success();

  SmallVector<scf::ForOp> innermost;
  DenseSet<Operation*> outer;
  kernel.walk([&](LoopLikeOpInterface loop) {
    outer.insert(loop->getParentOfType<LoopLikeOpInterface>());
    if (isa<scf::ForOp>(loop) && !outer.contains(loop)) innermost.push_back(cast<scf::ForOp>(loop));
  });
  const Accesses accesses(kernel);
  for (scf::ForOp loop : innermost) stream(loop, accesses, cta_of(kernel), options.stages);
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia
