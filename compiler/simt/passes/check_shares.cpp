// Refuses a kernel whose threads have too large a share of its tiles.
//
// Every operation will be unrolled over that share. Past these limits, that would take minutes to compile, and run from
// spilled registers. Runs as soon as the warps are chosen.
#include "simt/passes/passes.h"

namespace inlay::simt {
namespace {

// For one thread: the elements of a tile, those of a product's tiles together, and the operations on elements.
constexpr int64_t max_share = 4096, max_product_share = 2048, max_unrolled = 1'000'000;

}  // namespace

LogicalResult check_shares(func::FuncOp kernel) {
  const Options options = Options::of(kernel);
  const bool has_most_warps = (options.warps + 1) * options.lanes > options.max_threads;
  const std::string advice = has_most_warps ? "use smaller tiles" : "use smaller tiles or more warps";
  auto share_of = [&](Value value) {
    return llvm::divideCeilSigned(llvm::product_of(tile::shape_of(value)), options.warps * options.lanes);
  };
  auto refuse = [&](Operation* op, StringRef what, int64_t need, int64_t limit) -> WalkResult {
    return op->emitError() << "with " << options.warps << (options.warps == 1 ? " warp" : " warps")
                           << ", a thread would hold " << need << " elements of " << what << ", and may hold " << limit
                           << ": " << advice;
  };

  int64_t unrolled = 0;
  const WalkResult walk = kernel.walk([&](Operation* op) {
    int64_t largest = 1, together = 0;
    for (Value value : llvm::make_filter_range(op->getOperands(), tile::is_tile)) {
      largest = std::max(largest, share_of(value));
      together += share_of(value);
    }
    for (Value value : llvm::make_filter_range(op->getResults(), tile::is_tile))
      largest = std::max(largest, share_of(value));
    if (largest > max_share) return refuse(op, "this tile", largest, max_share);
    if (isa<tile::DotOp, MmaOp>(op) && together > max_product_share)
      return refuse(op, "this product's tiles", together, max_product_share);
    if (isa<arith::ConstantOp, tile::SplatOp, tile::BroadcastOp>(op)) return WalkResult::advance();
    // A combiner is repeated for each element that it takes in.
    Operation* parent = op->getParentOp();
    const bool combines = isa<tile::TileDialect>(parent->getDialect());
    unrolled += combines ? share_of(parent->getOperand(0)) : largest;
    return WalkResult::advance();
  });
  if (walk.wasInterrupted()) return failure();
  if (unrolled <= max_unrolled) return success();
  return kernel.emitError() << "each thread would run " << unrolled << " unrolled operations, and may run "
                            << max_unrolled << ": " << advice << ", or loop over range() instead of in C++";
}

}  // namespace inlay::simt
