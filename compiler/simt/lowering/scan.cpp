// Scans, one digit of the layout at a time, from the one with the shortest step.
//
// A digit cuts the axis into blocks. Each block is scanned by itself: in registers, or across lanes by shuffles. The
// blocks' totals are a smaller tile, whose scan says what comes before each block. Once warps are in the way, each of
// them gets all the totals through shared memory. Padding slots lie after every element, and so reach none.
#include "simt/lowering/combiner.h"

namespace inlay::simt {
namespace {

using Partials = SmallVector<Partial>;

class Scanner {
 public:
  Scanner(Threads& threads, tile::ScanOp scan)
      : threads_(threads), builder_(threads.builder), scan_(scan), axis_(scan.getAxis()), combine_(threads, scan) {}

  void run() { combine_.set_results(scan(combine_.sources(), layout_of(scan_.getOperand(0)), /*inclusive=*/true)); }

 private:
  /// The results have flags: the first of an exclusive scan holds nothing.
  Partials scan(const Partials& values, const Layout& layout, bool inclusive) {
    if (const Digit* digit = lowest(layout.registers, axis_)) return in_registers(values, layout, digit, inclusive);
    const Digit* digit = lowest(layout.lanes, axis_);
    Partials results = digit                     ? across_lanes(values, layout, digit)
                       : layout.cover(axis_) > 1 ? across_warps(values, layout)
                                                 : Partials(values.size(), flagged(values[0], builder_.getFalse()));
    for (size_t r = 0; inclusive && r < results.size(); ++r) results[r] = combine_(results[r], flagged(values[r]));
    return results;
  }

  Partials in_registers(Partials running, const Layout& layout, const Digit* digit, bool inclusive) {
    const int64_t below = count(Digits(layout.registers.begin(), digit)), size = digit->size;
    Partials totals, results;
    for (int64_t r = 0; r < std::ssize(running); ++r) {
      if (r / below % size > 0) running[r] = combine_(running[r - below], running[r]);
      if (r / below % size == size - 1) totals.push_back(running[r]);
    }
    const Partials before = scan(totals, layout.blocks(axis_), false);
    for (int64_t r = 0; r < std::ssize(running); ++r) {
      const Partial& block = before[r % below + r / (below * size) * below];
      const bool is_first = !inclusive && r / below % size == 0;
      results.push_back(is_first ? block : combine_(block, flagged(running[inclusive ? r : r - below])));
    }
    return results;
  }

  /// At each step, a lane learns the total of the other half of its group. The upper half comes after the lower.
  Partials across_lanes(Partials totals, const Layout& layout, const Digit* digit) {
    const int64_t below = count(Digits(layout.lanes.begin(), digit));
    Partials within(totals.size(), flagged(totals[0], builder_.getFalse()));
    for (int64_t mask = below; mask < below * digit->size; mask *= 2) {
      llvm::Value* is_upper = builder_.CreateIsNotNull(builder_.CreateAnd(threads_.lane_index(), mask));
      for (auto [total, prefix] : llvm::zip(totals, within)) {
        const Partial other = combine_.shuffled(total, mask), earlier = select(is_upper, other, total);
        prefix = combine_(flagged(other, is_upper), prefix);
        total = combine_(earlier, select(is_upper, total, other));
      }
    }
    for (auto [prefix, block] : llvm::zip(within, scan(totals, layout.blocks(axis_), false)))
      prefix = combine_(block, prefix);
    return within;
  }

  Partials across_warps(const Partials& totals, const Layout& layout) {
    const Exchange exchange = *exchange_of(scan_, threads_.cta);
    const Layout& gathered = exchange.reader.layout;
    const Partials all = scan(combine_.exchanged(exchange, totals), gathered, false);

    // The warps' digits have become the first of the registers'.
    const int64_t warps = count(layout.warps, axis_);
    const size_t rank = exchange.reader.shape.size();
    llvm::Value* own = threads_.coordinate({.warps = layout.warps}, axis_);
    Partials results;
    for (auto [r, prefix] : llvm::enumerate(all)) {
      if (r % warps == 0) results.push_back(prefix);
      llvm::Value* place = builder_.getInt32(coordinates(gathered.registers, r % warps, rank)[axis_]);
      results.back() = select(builder_.CreateICmpEQ(own, place), prefix, results.back());
    }
    return results;
  }

  Partial flagged(Partial partial, llvm::Value* flag = nullptr) const {
    partial.push_back(flag ? flag : builder_.getTrue());
    return partial;
  }

  Partial select(llvm::Value* condition, Partial chosen, const Partial& otherwise) const {
    for (auto [part, other] : llvm::zip(chosen, otherwise)) part = builder_.CreateSelect(condition, part, other);
    return chosen;
  }

  Threads& threads_;
  llvm::IRBuilderBase& builder_;
  tile::ScanOp scan_;
  const int axis_;
  const Combiner combine_;
};

}  // namespace

void emit_scan(Threads& threads, tile::ScanOp scan) {
  remark(scan, combining_text(layout_of(scan.getOperand(0)), scan.getAxis()));
  Scanner(threads, scan).run();
}

}  // namespace inlay::simt
