#include "simt/analysis/registers.h"

#include <mlir/Analysis/Liveness.h>

namespace inlay::simt {
namespace {

bool is_streamed(Operation* op) {
  return op->hasTrait<OpTrait::Elementwise>() ||
         isa<arith::ConstantOp, tile::SplatOp, tile::RampOp, tile::BroadcastOp, tile::ReshapeOp, tile::PermuteOp,
             tile::SliceOp, tile::ConcatOp>(op);
}

class Pressure {
 public:
  explicit Pressure(Operation* top) : liveness_(top) {}

  int64_t of(Block& block) {
    // How the number of live words changes at each operation.
    DenseMap<Operation*, int64_t> dying;
    const LivenessBlockInfo* info = liveness_.getLiveness(&block);
    int64_t live = 0, most = 0;
    auto begin = [&](Value value, Operation* start) {
      live += weight(value);
      dying[info->getEndOperation(value, start)] += weight(value);
    };
    for (Value argument : block.getArguments()) begin(argument, &block.front());
    for (Operation& op : block) {
      if (!is_streamed(&op)) most = std::max(most, live);
      for (Region& region : op.getRegions()) {
        const int64_t through = live - (isa<LoopLikeOpInterface>(op) ? handed_over(&op, *info) : 0);
        for (Block& inner : region) most = std::max(most, inner.empty() ? 0 : through + of(inner));
      }
      for (Value result : op.getResults()) begin(result, &op);
      live -= dying.lookup(&op);
    }
    return most;
  }

 private:
  /// What a loop takes as its first values and nothing needs afterwards.
  int64_t handed_over(Operation* loop, const LivenessBlockInfo& info) {
    int64_t words = 0;
    for (Value start : llvm::SmallDenseSet<Value>(llvm::from_range, loop->getOperands())) {
      if (start.getParentBlock() == loop->getBlock() && info.getEndOperation(start, loop) == loop)
        words += weight(start);
    }
    return words;
  }

  /// A tile that is only computed from others takes no more than they do, unless it is wider.
  int64_t weight(Value value) {
    if (!tile::is_tile(value)) return 0;
    if (auto known = weights_.find(value); known != weights_.end()) return known->second;
    int64_t words = words_of(value);
    if (Operation* op = value.getDefiningOp(); op && is_streamed(op)) {
      const int64_t sources = llvm::sum_of(llvm::map_range(op->getOperands(), [&](Value x) { return weight(x); }));
      const bool is_index = getElementTypeOrSelf(value).isInteger(64) || getElementTypeOrSelf(value).isInteger(1);
      if (sources == 0 || is_index || isa<tile::BroadcastOp>(op)) words = std::min(words, sources);
    }
    return weights_[value] = words;
  }

  Liveness liveness_;
  DenseMap<Value, int64_t> weights_;
};

}  // namespace

int64_t words_of(Value value) {
  const int64_t elements = tile::is_tile(value) ? count(layout_of(value).registers) : 1;
  return llvm::divideCeilSigned(elements * tile::element_bytes(value.getType()), 4);
}

int64_t packed_elements(Value value) {
  if (!tile::is_tile(value) || getElementTypeOrSelf(value).isInteger(1)) return 1;
  const Digits& registers = layout_of(value).registers;
  const int64_t neighbours = registers.empty() ? 1 : layout_of(value).vector(registers[0].axis);
  return std::gcd(neighbours, std::max<int64_t>(4 / tile::element_bytes(value.getType()), 1));
}

int64_t register_pressure(Block& block) { return block.empty() ? 0 : Pressure(block.getParentOp()).of(block); }

}  // namespace inlay::simt
