#include "simt/passes/layout_choice.h"

#include <deque>

#include "analysis/aliasing.h"
#include "simt/analysis/registers.h"

namespace inlay::simt {
namespace {

/// A tile that takes a longer chain of operations is kept instead of recomputed.
constexpr int max_cheap_depth = 24;

/// What memory moves at the least. A load may use half of it, since the cache keeps the rest for the next.
constexpr int64_t sector_bytes = 32;

bool is_recomputable(Operation* op) {
  if (auto reshape = dyn_cast<tile::ReshapeOp>(op)) {
    return same_but_for_units(tile::shape_of(reshape.getSource()), tile::shape_of(reshape));
  }
  return isa<arith::ConstantOp, tile::SplatOp, tile::RampOp, tile::BroadcastOp, tile::PermuteOp>(op) ||
         (op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1);
}

int64_t elements(Value tile) { return llvm::product_of(tile::shape_of(tile)); }

/// For a matrix that goes from one buffer to another with its axes exchanged. Neighbouring lanes read neighbouring
/// elements of a row, and each writes a vector down its column, so that neither side meets a bank twice.
std::optional<Layout> transposing(LocalAllocOp alloc, Cta cta) {
  Value source = alloc.getSource();
  auto permute = source.getDefiningOp<tile::PermuteOp>();
  auto load = (permute ? permute.getSource() : source).getDefiningOp<LocalLoadOp>();
  const Extents shape = tile::shape_of(source);
  const int64_t vector = vector_bytes / tile::element_bytes(source.getType());
  if (!load || shape.size() != 2 || load.getInner() != (permute ? 1 : 0) || shape[1] % vector != 0) return std::nullopt;
  Layout layout = Layout::coalesced({shape[0], shape[1] / vector}, 0, 1, cta);
  for (Digit& digit : llvm::concat<Digit>(layout.registers, layout.lanes, layout.warps))
    digit.step *= digit.axis == 1 ? vector : 1;
  layout.registers.insert(layout.registers.begin(), Digit{vector, 1, 1});
  return layout.merged();
}

/// For a scan across the way of memory, where any order of the digits is as good for the accesses. A thread's elements
/// become neighbours, so that only their total has to cross threads.
Layout with_registers_lowest(Layout layout, int axis) {
  if (layout.lanes.empty() || layout.lanes[0].axis == axis) return layout;
  int64_t step = 1;
  for (Digit& digit : llvm::concat<Digit>(layout.registers, layout.lanes, layout.warps)) {
    if (digit.axis == axis) digit.step = std::exchange(step, step * digit.size);
  }
  return layout.merged();
}

/// For a tile that no access has a wish for, such as the differences of all pairs of points. If there are results
/// enough for all threads, each reduces its own, and reads few operands for them.
std::optional<Layout> reducing_in_registers(tile::ReduceOp reduce, Cta cta) {
  const Extents shape = tile::shape_of(reduce.getResult(0));
  const Coordinates squeezed = llvm::map_to_vector<4>(long_axes(shape), [&](int axis) { return shape[axis]; });
  if (llvm::product_of(shape) % cta.threads() != 0) return std::nullopt;
  Layout layout = squeezed.size() > 1 ? Layout::blocked(squeezed, cta) : Layout::coalesced(squeezed, 0, 1, cta);
  layout = *layout.reshaped(squeezed, shape);
  const int axis = reduce.getAxis();
  layout.registers.insert(layout.registers.begin(), {tile::shape_of(reduce.getOperand(0))[axis], axis, 1});
  return layout.merged();
}

/// Like the coalesced layout `usual`, for a tile whose equal parts, such as RoPE's halves, each thread holds alike.
std::optional<Layout> with_parts_in_registers(tile::SliceOp slice, const Layout& usual, Cta cta) {
  if (usual.lanes.empty() || usual.lanes[0].axis == Digit::replica) return std::nullopt;
  const int inner =
      usual.registers.empty() || usual.registers[0].step > 1 ? usual.lanes[0].axis : usual.registers[0].axis;
  const Layout part = Layout::coalesced(tile::shape_of(slice), inner, usual.vector(inner), cta);
  const bool is_as_good = 2 * part.vector(inner) >= usual.vector(inner) && !part.has_replicas() &&
                          part.run(inner) >= std::min(usual.run(inner), sector_bytes / 2);
  return is_as_good ? source_layout(slice.getSourceMutable(), part) : std::nullopt;
}

}  // namespace

LayoutChoice::LayoutChoice(Region& region, Cta cta) : cta_(cta) {
  SmallVector<Operation*> ops;
  region.walk([&](Operation* op) { ops.push_back(op); });
  for (Operation* op : ops) classify(op);

  for (Operation* op : ops) {
    if (auto mma = dyn_cast<MmaOp>(op)) choose(mma, mma.getAccLayout().getValue());
    if (auto load = dyn_cast<TmemLoadOp>(op)) choose(load, load.getLayout().getValue());
  }
  for (Operation* op : ops) {
    if (isa<tile::DotOp>(op)) choose(op->getResult(0), Layout::blocked(tile::shape_of(op->getResult(0)), cta_));
    if (auto mma = dyn_cast<MmaOp>(op); mma && mma.getLhsLayout()) choose(mma.getLhs(), mma.getLhsLayout()->getValue());
    if (auto store = dyn_cast<TmemStoreOp>(op)) choose(store.getSource(), store.getLayout().getValue());
  }

  struct Wish {
    Value tile;
    Layout layout;
    int64_t vector;  ///< Of an access; 0 for a reduction, and -1 for a tile that only needs some layout.
  };
  SmallVector<Wish, 0> wishes;
  for (Operation* op : ops) {
    if (isa<tile::LoadOp, tile::StoreOp>(op)) {
      Value tile = isa<tile::LoadOp>(op) ? op->getResult(0) : op->getOperands().back();
      const Box box(op, indices_);
      wishes.push_back({tile, coalesced(box, cast<RankedTensorType>(tile.getType())), box.aligned});
    }
    if (auto alloc = dyn_cast<LocalAllocOp>(op)) {
      if (const std::optional<Layout> layout = transposing(alloc, cta_)) choose(alloc.getSource(), *layout);
    }
    if (auto load = dyn_cast<LocalLoadOp>(op)) {
      const int64_t vector = load.getVector();
      wishes.push_back({load, Layout::coalesced(tile::shape_of(load), load.getInner(), vector, cta_), vector});
    }
    if (isa<tile::GatherOp, tile::ScatterOp, tile::AtomicOp, AsyncGatherOp>(op)) {
      const Contiguity runs(op, indices_);
      if (Value tile = kept_among(op); tile && runs.width > 1)
        wishes.push_back({tile, coalesced(runs, tile, op), runs.width});
    }
    if (auto reduce = dyn_cast<tile::ReduceOp>(op)) {
      if (const std::optional<Layout> layout = reducing_in_registers(reduce, cta_))
        wishes.push_back({reduce.getOperand(0), *layout, 0});
    }
    for (Value result : llvm::make_filter_range(op->getResults(), tile::is_tile))
      wishes.push_back({result, of(result), -1});
  }
  std::multimap<std::pair<int64_t, int64_t>, const Wish*, std::greater<>> ranked;
  for (const Wish& wish : wishes) ranked.emplace(std::pair(elements(wish.tile), wish.vector), &wish);
  DenseMap<Value, int> scanned_axes;
  for (auto scan : llvm::map_range(ops, llvm::DynCastTo<tile::ScanOp>)) {
    if (scan) scanned_axes[classes_.getLeaderValue(scan.getResult(0))] = static_cast<int>(scan.getAxis());
  }
  auto grant_wishes = [&] {
    for (const Wish* wish : llvm::make_second_range(ranked)) {
      const auto scanned =
          scanned_axes.find(is_cheap(wish->tile) ? Value() : classes_.getOrInsertLeaderValue(wish->tile));
      choose(wish->tile,
             scanned == scanned_axes.end() ? wish->layout : with_registers_lowest(wish->layout, scanned->second));
    }
  };
  DenseMap<Value, Layout> of_products = chosen_;
  grant_wishes();

  // Where that lets a slice part the threads, a layout that is as good for memory and does not goes first.
  SmallVector<std::pair<Value, Layout>, 0> better;
  for (auto slice : llvm::map_range(ops, llvm::DynCastTo<tile::SliceOp>)) {
    if (!slice || is_cheap(slice.getSource()) || result_layout(slice, of(slice.getSource()))) continue;
    if (const std::optional<Layout> layout = with_parts_in_registers(slice, of(slice.getSource()), cta_))
      better.emplace_back(slice.getSource(), *layout);
  }
  if (better.empty()) return;
  chosen_ = std::move(of_products);
  for (const auto& [tile, layout] : better) choose(tile, layout);
  grant_wishes();
}

void LayoutChoice::classify(Operation* op) {
  if (is_recomputable(op) && tile::is_tile(op->getResult(0))) {
    int depth = 0;
    for (Value operand : llvm::make_filter_range(op->getOperands(), tile::is_tile)) {
      depth = std::max(depth, cheap_depth_.lookup_or(operand, max_cheap_depth) + 1);
    }
    if (depth < max_cheap_depth) {
      cheap_depth_[op->getResult(0)] = depth;
      return;
    }
  }
  auto columns = [&](std::initializer_list<ValueRange> rows) {
    for (size_t i = 0; i < rows.begin()->size(); ++i) {
      unite(llvm::map_to_vector(rows, [&](ValueRange row) { return row[i]; }));
    }
  };
  for (Value result : op->getResults()) unite(result);
  if (has_one_layout(op) || isa<MmaWaitOp>(op)) {
    unite(llvm::to_vector(llvm::concat<Value>(op->getOperands(), op->getResults())));
  } else if (isa<tile::DotOp, MmaOp, TmemLoadOp>(op)) {
    unite({op->getOperand(2), op->getResult(0)});
  } else if (auto lookup = dyn_cast<tile::LookupOp>(op)) {
    unite({lookup.getIndices(), lookup});
  } else if (isa<tile::ReduceOp>(op)) {
    unite(op->getOperands());
    unite(op->getResults());
  } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
    columns({loop.getResults(), loop.getInits(), loop.getRegionIterArgs(), loop.getYieldedValues()});
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    columns({loop.getInits(), loop.getBeforeArguments(), loop.getYieldOp().getOperands()});
    columns({loop.getResults(), loop.getAfterArguments(), loop.getConditionOp().getArgs()});
  } else if (auto branch = dyn_cast<scf::IfOp>(op); branch && op->getNumResults() > 0) {
    columns({branch.getResults(), branch.thenYield().getOperands(), branch.elseYield().getOperands()});
  }
}

void LayoutChoice::unite(ValueRange values) {
  Value first;
  for (Value value : values) {
    if (!tile::is_tile(value) || is_cheap(value)) continue;
    if (!first) first = value;
    classes_.unionSets(first, value);
  }
}

bool LayoutChoice::repeats_work(Value tile, const Layout& layout) {
  constexpr int64_t functions_for_a_conversion = 12;
  const int64_t saved = count(layout.registers) - llvm::divideCeilSigned(elements(tile), cta_.threads());
  if (!layout.has_replicas() || saved <= 0 || chosen_.contains(classes_.getOrInsertLeaderValue(tile))) return false;
  int64_t functions = 0;
  for (Value member : classes_.members(tile)) {
    Operation* op = member.getDefiningOp();
    if (isa_and_present<tile::ReduceOp>(op)) return false;
    functions += op && is_function(op);
  }
  return functions * saved >= functions_for_a_conversion;
}

void LayoutChoice::choose(Value tile, const Layout& layout) {
  std::deque<std::pair<Value, std::optional<Layout>>> offers{{tile, layout}};
  for (; !offers.empty(); offers.pop_front()) {
    const auto& [offered_to, offer] = offers.front();
    if (!offer || is_cheap(offered_to) || (offered_to != tile && repeats_work(offered_to, *offer))) continue;
    if (!chosen_.try_emplace(classes_.getOrInsertLeaderValue(offered_to), *offer).second) continue;
    for (Value member : classes_.members(offered_to)) {
      if (Operation* source = member.getDefiningOp()) {
        for (OpOperand& operand : source->getOpOperands())
          offers.emplace_back(operand.get(), source_layout(operand, *offer));
      }
      for (Operation* user : member.getUsers()) {
        if (user->getNumResults() > 0) offers.emplace_back(user->getResult(0), result_layout(user, *offer));
      }
    }
  }
}

Layout LayoutChoice::of(Value tile) const {
  if (classes_.contains(tile)) {
    if (auto chosen = chosen_.find(classes_.getLeaderValue(tile)); chosen != chosen_.end()) return chosen->second;
  }
  ArrayRef<int64_t> shape = tile::shape_of(tile);
  return Layout::coalesced(shape, static_cast<int>(shape.size()) - 1, 1, cta_);
}

Layout LayoutChoice::coalesced(const Box& box, RankedTensorType tile) const {
  ArrayRef<int64_t> shape = tile::shape_of(tile);
  return Layout::coalesced(shape, box.contiguous.value_or(shape.size() - 1), box.aligned, cta_);
}

Layout LayoutChoice::coalesced(const Contiguity& runs, Value tile, Operation* access) const {
  constexpr int64_t vectors_of_a_line = 8;
  Coordinates shape(tile::shape_of(tile));
  const int inner = static_cast<int>(runs.width > 1 ? runs.axis : shape.size() - 1);
  // Each row costs a copy's thread an index, its bounds and an address. So a thread takes few, and a line of each.
  const int64_t line = runs.width * vectors_of_a_line, rows = elements(tile) / shape[inner];
  if (!isa<AsyncGatherOp>(access) || runs.width == 1 || shape[inner] % line != 0 ||
      rows * vectors_of_a_line % cta_.threads() != 0)
    return Layout::coalesced(shape, inner, runs.width, cta_);
  const Digit lines{std::exchange(shape[inner], line) / line, inner, line};
  Layout layout = Layout::coalesced(shape, inner, runs.width, cta_);
  layout.registers.insert(layout.registers.begin() + 1, lines);
  return layout.merged();
}

Value LayoutChoice::kept_among(Operation* op) const {
  for (Value value : llvm::concat<Value>(op->getResults(), op->getOperands())) {
    if (tile::is_tile(value) && !is_cheap(value)) return value;
  }
  return nullptr;
}

Layout LayoutChoice::for_all_tiles(Operation* op) {
  Value kept = kept_among(op);
  const bool moves_vectors =
      isa<tile::GatherOp, tile::ScatterOp, AsyncGatherOp>(op) || op->hasAttr(atomic_bytes_attribute);
  if (kept && !moves_vectors) return of(kept);
  const Contiguity runs(op, indices_);
  Layout best = coalesced(runs, op->getOperands().back(), op);
  if (!kept) return best;
  const Layout own = of(kept);
  return runs.width == 1 || suits_memory(op, own, best, runs.axis) ? own : best;
}

bool LayoutChoice::suits_memory(Operation* access, const Layout& own, const Layout& best, int axis) const {
  if (count(best.registers) <= 2) return true;
  const int64_t element_bytes = tile::element_bytes(accessed_root(access).getType().getElementType());
  const int64_t enough = sector_bytes / (isa<tile::LoadOp, tile::GatherOp>(access) ? 2 : 1) / element_bytes;
  return own.run(axis) >= std::min(enough, best.run(axis));
}

Layout LayoutChoice::for_copy(AsyncCopyOp copy, const Layout* reader) {
  const int inner = copy.getInner();
  const Layout best = coalesced(Box(copy, indices_), copy.tile_type());
  const bool suits = reader && reader->vector(inner) >= best.vector(inner) &&
                     (count(reader->registers) <= count(best.registers) || reader->run(inner) >= best.run(inner));
  return suits ? *reader : best;
}

Layout LayoutChoice::for_access(Operation* access, Value tile) {
  const Box box(access, indices_);
  Layout best = coalesced(box, cast<RankedTensorType>(tile.getType()));
  if (is_cheap(tile)) return best;
  Layout own = of(tile);
  return !box.contiguous || suits_memory(access, own, best, *box.contiguous) ? own : best;
}

}  // namespace inlay::simt
