// Lets a product leave by TMA. For a store, that spares a conversion to another layout and its barriers; for an
// `atomic_add` of a box whose result is unused, an instruction for every element.
//
// Each warp sends its own part through shared memory of its own, and goes on without waiting. So the only other
// accesses to its origin may be reads that come before it. If a store repeats and an element may come from another warp
// the next time, all warps first see the last one land.
#include "nvidia/passes/passes.h"
#include "passes/passes.h"
#include "simt/analysis/buffers.h"
#include "simt/analysis/hazards.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

/// For all warps together; a wider tile leaves in parts, unless memory is left over.
constexpr int64_t most_staging_bytes = 32 * 1024;

class Rewriter {
 public:
  explicit Rewriter(func::FuncOp kernel) : kernel_(kernel), accesses_(kernel), warps_(cta_of(kernel).warps) {}

  void rewrite(tile::StoreOp store) {
    auto convert = store.getValue().getDefiningOp<ConvertOp>();
    const int64_t element_bytes = tile::element_bytes(store.getValue().getType());
    if (element_bytes != 2 && element_bytes != 4) return;
    const bool may_overlap = store->getParentOfType<LoopLikeOpInterface>() && !Hazards().is_on_grid(store);
    TmaStoreOp bulk = replace(store, store.getOffsets(), convert ? convert.getSource() : store.getValue());
    if (!bulk || !may_overlap) return;
    OpBuilder builder(bulk);
    TmaStoreWaitOp::create(builder, bulk.getLoc());
    BarrierOp::create(builder, bulk.getLoc());
  }

  void rewrite(tile::AtomicOp atomic) {
    if (atomic.getKind() != tile::AtomicKind::add || !atomic.use_empty() || !getElementTypeOrSelf(atomic).isF32() ||
        !matchPattern(atomic.getMask(), m_One()) || atomic.getIndices().size() != 2 ||
        tile::shape_of(atomic).size() != 2) {
      return;
    }
    OpBuilder builder(atomic);
    SmallVector<Value> offsets;
    for (auto [axis, index] : llvm::enumerate(atomic.getIndices())) {
      const std::optional<Affine> affine = indices_.affine({builder, atomic.getLoc()}, index);
      if (!affine || affine->steps[axis] != 1 || affine->steps[1 - axis] != 0) return;
      offsets.push_back(affine->base);
    }
    replace(atomic, offsets, atomic.getValue());
  }

 private:
  /// Only a kernel with wgmma or tcgen05 has kept room for it. In any other, a store must leave the rings their stages,
  /// unless it comes after them and takes over their memory.
  int64_t staging_bytes(Operation* access) {
    constexpr int64_t usual_stages = 3;
    WarpSpecializeOp split = warp_specialize_of(kernel_);
    if (has_wgmma(kernel_) || has_issuer(split)) return most_staging_bytes;
    const Options options = Options::of(kernel_);
    Block& consumers = split.getConsumers().front();
    auto is_over = [&](Operation* user) {
      Operation* step = consumers.findAncestorOpInBlock(*user);
      return !step || step->isBeforeInBlock(consumers.findAncestorOpInBlock(*access));
    };
    int64_t ring_bytes = 0;
    bool comes_last = true;
    for (RingOp ring : kernel_.getOps<RingOp>()) {
      const int64_t waits = llvm::count_if(ring->getUsers(), llvm::IsaPred<ConsumerWaitOp>);
      ring_bytes += std::max(options.stages, usual_stages) * waits * static_cast<int64_t>(ring.getSlotBytes());
      comes_last &= llvm::all_of(ring->getUsers(), is_over);
    }
    const int64_t room = options.shared_bytes - scratch_reserve - allocate_buffers(kernel_);
    return std::clamp<int64_t>(room - (comes_last ? 0 : ring_bytes), 0, most_staging_bytes);
  }

  TmaStoreOp replace(Operation* access, ValueRange offsets, Value tile) {
    const std::optional<WarpPanels> parts = WarpPanels::of(tile);
    if (!parts) return nullptr;
    if (!accesses_.is_last(access)) {
      misses(
          access, "TMA",
          Obstacle{
              "the kernel has another write of this tensor, a later read or one in a loop, or an atomic that releases",
              "give each access a parameter of its own"});
      return nullptr;
    }
    const Panels& panels = parts->panels;
    const int64_t panel_bytes = llvm::alignTo(panels.bytes, buffer_alignment);
    const int64_t at_once = std::min(panels.count, staging_bytes(access) / (warps_ * panel_bytes));
    OpBuilder builder(access);
    auto bulk = TmaStoreOp::create(builder, access->getLoc(), access->getOperand(0), offsets, tile,
                                   isa<tile::AtomicOp>(access));
    SharedRange{0, warps_ * at_once * panel_bytes}.give_to(bulk);
    const Box box(bulk, indices_);
    MaybeObstacle obstacle = at_once > 0 ? obstacle_to_tensor_map(box) : lack_of_room();
    if (!obstacle && box.contiguous != 1U) obstacle = {"its last axis is not the contiguous one", "swap the operands"};
    const bool suits = !misses(access, "TMA", obstacle);
    if (suits) remark(access, "TMA, from shared memory, each warp by itself");
    (suits ? access : bulk)->erase();
    return suits ? bulk : nullptr;
  }

  func::FuncOp kernel_;
  const Accesses accesses_;
  IndexAnalysis indices_;
  int64_t warps_;
};

}  // namespace

LogicalResult use_tma_stores(func::FuncOp kernel) {
  if (failed(require_layouts(kernel))) return failure();
  if (!has_wgmma(kernel) && !warp_specialize_of(kernel)) return success();
  Rewriter rewriter(kernel);
  kernel.walk([&](Operation* op) {
    TypeSwitch<Operation*>(op).Case<tile::StoreOp, tile::AtomicOp>([&](auto access) { rewriter.rewrite(access); });
  });
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia
