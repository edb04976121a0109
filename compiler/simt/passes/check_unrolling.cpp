// Refuses a kernel whose threads have too large a share of its tiles.
//
// Every operation will be unrolled over that share. Past these limits, that would take minutes to compile, and run from
// spilled registers. Runs as soon as the warps are chosen.
#include "simt/passes/passes.h"

namespace inlay::simt {
namespace {

// For one thread: the elements of a tile, those of a product's tiles together, and the operations on elements.
constexpr int64_t max_share = 4096, max_product_share = 2048, max_unrolled = 1'000'000;

/// About how many plain operations take as long to compile as one element of `op`.
int64_t weight_of(Operation* op) {
  constexpr int64_t library_function = 16, table_bytes_per_operation = 1024;
  if (isa<arith::ConstantOp, tile::SplatOp, tile::BroadcastOp>(op)) return 0;
  if (isa<tile::LookupOp, tile::HistogramOp>(op)) {
    // A table goes through shared memory in pieces, and each index is tried on each piece.
    auto table = cast<ShapedType>(isa<tile::LookupOp>(op) ? op->getOperand(0).getType() : op->getResult(0).getType());
    return llvm::divideCeil(table.getNumElements() * tile::element_bytes(table), table_bytes_per_operation);
  }
  return isa<math::MathDialect>(op->getDialect()) && !isa<math::FmaOp, math::AbsFOp, math::AbsIOp>(op)
             ? library_function
             : 1;
}

}  // namespace

LogicalResult check_unrolling(func::FuncOp kernel) {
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
    // A combiner is repeated for each element that it takes in.
    Operation* parent = op->getParentOp();
    const bool combines = isa<tile::TileDialect>(parent->getDialect());
    unrolled += weight_of(op) * (combines ? share_of(parent->getOperand(0)) : largest);
    return WalkResult::advance();
  });
  if (walk.wasInterrupted()) return failure();
  if (unrolled <= max_unrolled) return success();
  return kernel.emitError() << "each thread would run about " << unrolled << " unrolled operations, and may run "
                            << max_unrolled << ": " << advice << ", or loop over range() instead of in C++";
}

}  // namespace inlay::simt
