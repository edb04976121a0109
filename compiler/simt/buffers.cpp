#include "simt/buffers.h"

namespace inlay::simt {
namespace {

struct Placer {
  void place(Block& block) {
    for (Operation& op : block) {
      SharedRange range;
      if (auto stage = dyn_cast<StageOp>(op)) {
        range.bytes = llvm::alignTo(stage.getType().bytes(), buffer_alignment);
        for (const auto& [offset, other] : live) {
          if (range.overlaps(other.range)) range.offset = other.range.end();
        }
        live[range.offset] = {range, last_use(stage)};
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

}  // namespace inlay::simt
