// Lets a product leave by TMA, which spares its conversion to another layout, and the barriers of that.
//
// Each warp sends its own rows through shared memory of its own, and goes on without waiting. So the store must be
// the only access to its origin, and if it repeats, each element must come from the same warp every time.
#include "nvidia/passes.h"
#include "passes/passes.h"
#include "simt/buffers.h"
#include "simt/hazards.h"

namespace inlay::nvidia {
namespace {

using namespace simt;

/// For all warps together; a wider tile leaves in turns.
constexpr int64_t most_staging_bytes = 32 * 1024;

/// Whether each warp holds blocks of 16 whole rows, as products leave them.
bool is_in_fragments(Value tile) {
  ArrayRef<int64_t> shape = tile::shape_of(tile);
  const Layout& layout = layout_of(tile);
  const int64_t rows = warp_rows * count(layout.warps);
  if (shape.size() != 2 || shape[0] % rows != 0 || shape[1] % warp_rows != 0) return false;
  Layout fragments = warp_fragment(shape[1]);
  fragments.registers.push_back({shape[0] / rows, 0, rows});
  fragments.warps = {{count(layout.warps), 0, warp_rows}};
  return layout == fragments.merged();
}

}  // namespace

LogicalResult use_bulk_stores(func::FuncOp kernel) {
  if (failed(require_layouts(kernel))) return failure();
  const Accesses accesses(kernel);
  const int64_t warps = crew_of(kernel).warps;
  Hazards hazards;
  IndexAnalysis indices;
  SmallVector<tile::StoreOp> stores;
  kernel.walk([&](tile::StoreOp store) {
    auto convert = store.getValue().getDefiningOp<ConvertOp>();
    if (!convert || tile::element_bytes(convert.getType()) != 2 || !is_in_fragments(convert.getSource())) return;
    const Box box(store, indices);
    const bool repeats = store->getParentOfType<LoopLikeOpInterface>() != nullptr;
    if (has_tensor_map(box) && box.contiguous == 1U && accesses.is_alone(store) &&
        (!repeats || hazards.is_on_grid(store))) {
      stores.push_back(store);
    }
  });

  for (tile::StoreOp store : stores) {
    Value tile = store.getValue().getDefiningOp<ConvertOp>().getSource();
    const Panels panels(warp_rows, 2 * tile::shape_of(tile)[1]);
    const int64_t panel_bytes = llvm::alignTo(panels.bytes, buffer_alignment);
    const int64_t at_once = std::min(panels.count, most_staging_bytes / (warps * panel_bytes));
    if (at_once == 0) continue;
    OpBuilder builder(store);
    auto bulk = BulkStoreOp::create(builder, store.getLoc(), store.getView(), store.getOffsets(), tile);
    SharedRange{0, warps * at_once * panel_bytes}.give_to(bulk);
    store.erase();
  }
  erase_unused(kernel);
  return success();
}

}  // namespace inlay::nvidia
