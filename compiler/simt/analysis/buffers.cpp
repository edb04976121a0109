#include "simt/analysis/buffers.h"

#include "support/compilation.h"

namespace inlay::simt {
namespace {

struct BufferAllocator {
  void place(Block& block) {
    for (Operation& op : block) {
      SharedRange range;
      if (auto alloc = dyn_cast<LocalAllocOp>(op)) range.bytes = slot_bytes(alloc.getType());
      if (auto ring = dyn_cast<RingOp>(op); ring && !ring.getMbarriers())
        range.bytes = llvm::alignTo(ring.getSlots() * ring.getSlotBytes(), buffer_alignment);
      if (range.bytes > 0) {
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

int64_t allocate_buffers(func::FuncOp kernel, function_ref<void(Operation*, SharedRange, int64_t)> visit) {
  BufferAllocator allocator{visit};
  allocator.place(kernel.front());
  return allocator.peak;
}

Value staged(Value tile, BufferType type) {
  for (Operation* user : tile.getUsers()) {
    if (isa<LocalAllocOp>(user) && user->getResult(0).getType() == type) return user->getResult(0);
  }
  OpBuilder builder(tile.getContext());
  builder.setInsertionPointAfterValue(tile);
  return LocalAllocOp::create(builder, tile.getLoc(), type, tile);
}

Operation* holder_of(Value operand) {
  if (RingOp ring = ring_of(operand)) return ring.getMbarriers() ? nullptr : ring;
  return operand.getDefiningOp<LocalAllocOp>();
}

bool replace_if_room(tile::DotOp dot, MmaOp mma, StringRef instruction, int64_t reserved) {
  auto kernel = dot->getParentOfType<func::FuncOp>();
  OpBuilder builder(dot);
  auto wait = MmaWaitOp::create(builder, dot.getLoc(), dot.getType(), mma, 0);
  if (allocate_buffers(kernel) <= Options::of(kernel).shared_bytes - reserved) {
    auto place_of = [](Value operand) -> StringRef {
      return tile::is_tile(operand)                    ? "registers"
             : operand.getDefiningOp<GlobalBufferOp>() ? "global memory"
                                                       : "shared memory";
    };
    const StringRef left = place_of(mma.getLhs()), right = place_of(mma.getRhs());
    remark(dot, instruction + (left == right ? ", from " : ", of " + left.str() + " by ") + right);
    dot.replaceAllUsesWith(wait.getResult());
    dot.erase();
    return true;
  }
  const llvm::SmallPtrSet<Operation*, 2> sources{mma.getLhs().getDefiningOp(), mma.getRhs().getDefiningOp()};
  wait.erase();
  mma.erase();
  for (Operation* source : sources) {
    if (isa_and_present<LocalAllocOp>(source) && source->use_empty()) source->erase();
  }
  return false;
}

}  // namespace inlay::simt
