#include "simt/buffers.h"

#include "driver/compilation.h"

namespace inlay::simt {
namespace {

struct Placer {
  void place(Block& block) {
    for (Operation& op : block) {
      SharedRange range;
      if (isa<StageOp, ReserveOp>(op)) {
        range.bytes = slot_bytes(cast<BufferType>(op.getResult(0).getType()));
        if (auto reserve = dyn_cast<ReserveOp>(op)) range.bytes *= reserve.getSlots();
        for (const auto& [offset, other] : live) {
          if (range.overlaps(other.range)) range.offset = other.range.end();
        }
        live[range.offset] = {range, last_use(op.getResult(0))};
        peak = std::max(peak, range.end());
      }
      if (visit) visit(&op, range, live.empty() ? 0 : live.rbegin()->second.range.end());
      for (Region& region : op.getRegions()) {
        for (Block& inner : region) place(inner);
      }
      std::erase_if(live, [&](const auto& buffer) { return buffer.second.last == &op; });
    }
  }

  struct Live {
    SharedRange range;
    Operation* last;
  };

  function_ref<void(Operation*, SharedRange, int64_t)> visit;
  std::map<int64_t, Live> live;
  int64_t peak = 0;
};

}  // namespace

int64_t place_buffers(func::FuncOp kernel, function_ref<void(Operation*, SharedRange, int64_t)> visit) {
  Placer placer{visit};
  placer.place(kernel.front());
  return placer.peak;
}

Value staged(Value tile, BufferType type) {
  for (Operation* user : tile.getUsers()) {
    if (isa<StageOp>(user) && user->getResult(0).getType() == type) return user->getResult(0);
  }
  OpBuilder builder(tile.getContext());
  builder.setInsertionPointAfterValue(tile);
  return StageOp::create(builder, tile.getLoc(), type, tile);
}

Operation* holder_of(Value operand) {
  if (auto slot = operand.getDefiningOp<SlotOp>()) return slot.getSlots().getDefiningOp();
  return isa_and_present<StageOp, ReserveOp>(operand.getDefiningOp()) ? operand.getDefiningOp() : nullptr;
}

bool replace_if_room(tile::DotOp dot, MmaOp mma, StringRef instruction, int64_t reserved) {
  auto kernel = dot->getParentOfType<func::FuncOp>();
  OpBuilder builder(dot);
  auto await = AwaitOp::create(builder, dot.getLoc(), dot.getType(), mma, 0);
  if (place_buffers(kernel) <= Options::of(kernel).shared_bytes - reserved) {
    remark(dot,
           instruction + (tile::is_tile(mma.getLhs()) ? ", of registers by shared memory" : ", from shared memory"));
    dot.replaceAllUsesWith(await.getResult());
    dot.erase();
    return true;
  }
  const llvm::SmallPtrSet<Operation*, 2> sources{mma.getLhs().getDefiningOp(), mma.getRhs().getDefiningOp()};
  await.erase();
  mma.erase();
  for (Operation* source : sources) {
    if (isa_and_present<StageOp>(source) && source->use_empty()) source->erase();
  }
  return false;
}

}  // namespace inlay::simt
