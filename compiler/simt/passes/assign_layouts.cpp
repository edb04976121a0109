// Gives every tile the layout that `LayoutChoice` picked, and converts wherever an operation needs another.
//
// Afterwards, the tiles of an elementwise or indexed operation have one layout, and a broadcast or a permutation
// moves nothing between threads.
#include "passes/passes.h"
#include "simt/passes/layout_choice.h"
#include "simt/passes/passes.h"

namespace inlay::simt {
namespace {

bool is_slow(Operation* op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op) &&
         !matchPattern(op->getOperand(1), m_Constant());
}

class Assigner {
 public:
  Assigner(Region& region, Cta cta) : region_(region), cta_(cta), choice_(region, cta) {}

  /// Decides everything before it changes anything, since the choice is made for the kernel as it stands.
  void run() {
    SmallVector<Operation*> ops;
    region_.walk<WalkOrder::PreOrder>([&](Operation* op) { ops.push_back(op); });
    for (Operation* op : ops) {
      if (op->getNumResults() != 1 || !choice_.is_cheap(op->getResult(0))) decide(op);
    }
    for (const auto& [tile, layout] : made_) Value(tile).setType(with_layout(tile.getType(), layout));
    for (const auto& [operand, layout] : needed_) operand->set(supply(operand->get(), layout, operand->getOwner()));
  }

 private:
  void decide(Operation* op) {
    for (Region& region : op->getRegions()) {
      for (Value argument : region.getArguments()) make(argument);
    }
    if (auto load = dyn_cast<tile::LoadOp>(op)) return make(load, choice_.for_access(load, load));
    if (auto store = dyn_cast<tile::StoreOp>(op)) {
      // Columns that a reduction has dealt out to the threads are stored from there.
      if (auto reduce = store.getValue().getDefiningOp<tile::ReduceOp>()) {
        const Layout reduced = reducing_layout(reduce).collapsed(reduce.getAxis());
        if (reduced != choice_.of(store.getValue())) return need(store.getValueMutable(), reduced);
      }
      return need(store.getValueMutable(), choice_.for_access(store, store.getValue()));
    }
    if (auto copy = dyn_cast<AsyncCopyOp>(op); copy && !copy.getTma()) {
      const std::optional<Layout> reader = reader_layout(copy);
      return copy.setTile(with_layout(copy.getTile(), choice_.for_copy(copy, reader ? &*reader : nullptr)));
    }
    if (auto reduce = dyn_cast<tile::ReduceOp>(op)) {
      const Layout layout = reducing_layout(reduce);
      for (Value result : op->getResults()) make(result, layout.collapsed(reduce.getAxis()));
      return need_all(op, layout);
    }
    if (auto mma = dyn_cast<MmaOp>(op)) {
      if (mma.getLhsLayout()) need(mma.getLhsMutable(), mma.getLhsLayout()->getValue());
      need(mma.getAccMutable(), mma.getAccLayout().getValue());
      return make(mma, mma.getAccLayout().getValue());
    }
    if (auto store = dyn_cast<TmemStoreOp>(op)) return need_all(op, store.getLayout().getValue());
    if (auto load = dyn_cast<TmemLoadOp>(op)) {
      need_all(op, load.getLayout().getValue());
      return make(load, load.getLayout().getValue());
    }
    if (auto wait = dyn_cast<MmaWaitOp>(op)) {
      // Nothing may stand between a product and its wait.
      return make(wait, wait.getSource().getDefiningOp<MmaOp>().getAccLayout().getValue());
    }
    if (has_one_layout(op) && llvm::any_of(op->getOperands(), tile::is_tile)) {
      const Layout layout = choice_.for_all_tiles(op);
      for (Value result : llvm::make_filter_range(op->getResults(), tile::is_tile)) make(result, layout);
      return need_all(op, layout);
    }
    for (Value result : op->getResults()) make(result);
    for (OpOperand& operand : op->getOpOperands()) {
      if (tile::is_tile(operand.get())) need(operand, wanted_by(operand));
    }
  }

  /// The layout in which the threads that make a copy read it again, if they do.
  std::optional<Layout> reader_layout(AsyncCopyOp copy) {
    RingOp ring = ring_of(copy.getBuffer());
    const SmallVector<Operation*> readers = readers_of(ring);
    if (ring.getMbarriers() || readers.empty() || !isa<LocalLoadOp>(readers[0])) return std::nullopt;
    return choice_.of(readers[0]->getResult(0));
  }

  /// What an operand of a shape operation, a product or control flow should be in.
  Layout wanted_by(OpOperand& operand) {
    Operation* op = operand.getOwner();
    if (op->getNumResults() == 1 && tile::is_tile(op->getResult(0))) {
      if (std::optional<Layout> still = source_layout(operand, choice_.of(op->getResult(0)))) return *still;
    }
    Value successor = successor_of(operand);
    return choice_.of(successor ? successor : operand.get());
  }

  /// The value that an operand lives on as.
  static Value successor_of(OpOperand& operand) {
    Operation *op = operand.getOwner(), *parent = op->getParentOp();
    const unsigned index = operand.getOperandNumber();
    if ((isa<tile::DotOp>(op) && index == 2) || (isa<tile::LookupOp>(op) && index == 1)) return op->getResult(0);
    if (auto loop = dyn_cast<LoopLikeOpInterface>(op)) return loop.getTiedLoopRegionIterArg(&operand);
    if (isa<scf::ConditionOp>(op)) return parent->getResult(index - 1);
    if (!isa<scf::YieldOp>(op)) return nullptr;
    if (auto loop = dyn_cast<scf::WhileOp>(parent)) return loop.getBeforeArguments()[index];
    return parent->getResult(index);
  }

  /// Across warps, each thread reads every warp's share of all the results that it holds. Where those are many, as in
  /// the sums down a wide tile's columns, it is cheaper to deal whole columns out to the threads first. In a loop,
  /// `defer_sums` may do better still.
  Layout reducing_layout(tile::ReduceOp reduce) {
    const int axis = reduce.getAxis();
    Layout own = common_layout(reduce.getOperands());
    if (reduce->getParentOfType<LoopLikeOpInterface>()) return own;
    ArrayRef<int64_t> shape = tile::shape_of(reduce.getResult(0));
    Layout dealt = Layout::coalesced(shape, static_cast<int>(shape.size()) - 1, 1, cta_);
    dealt.registers.push_back({tile::shape_of(reduce.getOperand(0))[axis], axis, 1});
    const int64_t results = count(own.collapsed(axis).registers), accesses = simt::count(own.warps, axis) * results;
    return accesses > 2 * (count(own.registers) + count(dealt.registers) + results) ? dealt.merged() : own;
  }

  Layout common_layout(ValueRange values) {
    auto tiles = llvm::make_filter_range(values, tile::is_tile);
    auto kept = llvm::find_if(tiles, [&](Value tile) { return !choice_.is_cheap(tile); });
    return choice_.of(kept == tiles.end() ? *tiles.begin() : *kept);
  }

  void make(Value tile, const Layout& layout) { made_.emplace_back(tile, layout); }
  void make(Value value) {
    if (tile::is_tile(value)) make(value, choice_.of(value));
  }
  void need(OpOperand& operand, const Layout& layout) { needed_.emplace_back(&operand, layout); }
  void need_all(Operation* op, const Layout& layout) {
    for (OpOperand& operand : op->getOpOperands()) {
      if (tile::is_tile(operand.get())) need(operand, layout);
    }
  }

  /// `tile` in a layout. A conversion follows the definition, so that it stays out of loops; a recomputation
  /// precedes the user, so that it holds no registers before, unless it is as slow as a division.
  Value supply(Value tile, const Layout& layout, Operation* user) {
    const RankedTensorType type = with_layout(tile.getType(), layout);
    if (tile.getType() == type) return tile;
    const bool cheap = choice_.is_cheap(tile) || is_broadcast_index(tile);
    const bool sinks = cheap && !is_slow(tile.getDefiningOp());
    const std::tuple<Value, Type, Block*> key(tile, type, sinks ? user->getBlock() : nullptr);
    if (Value known = supplied_.lookup(key); known && (!sinks || known.getDefiningOp()->isBeforeInBlock(user))) {
      return known;
    }
    OpBuilder builder(user);
    if (!sinks) builder.setInsertionPointAfterValue(tile);
    Value result =
        cheap ? recompute(builder, tile.getDefiningOp(), type) : ConvertOp::create(builder, tile.getLoc(), type, tile);
    return supplied_[key] = result;
  }

  /// Whether indices or a mask come by a few steps from smaller tiles, which are cheaper to convert.
  bool is_broadcast_index(Value tile, int depth = 0) const {
    constexpr int max_depth = 4;
    Operation* op = tile.getDefiningOp();
    if (isa_and_present<tile::BroadcastOp>(op)) return true;
    auto is_known = [&](Value each) { return choice_.is_cheap(each) || is_broadcast_index(each, depth + 1); };
    return op && depth < max_depth && op->hasTrait<OpTrait::Elementwise>() && op->getNumResults() == 1 &&
           isa<IntegerType>(getElementTypeOrSelf(tile)) &&
           llvm::all_of(llvm::make_filter_range(op->getOperands(), tile::is_tile), is_known);
  }

  Value recompute(OpBuilder& builder, Operation* op, RankedTensorType type) {
    if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      return arith::ConstantOp::create(builder, op->getLoc(),
                                       cast<DenseElementsAttr>(constant.getValue()).reshape(type));
    }
    const Layout& layout = cast<LayoutAttr>(type.getEncoding()).getValue();
    const Layout operands = source_layout(op->getOpOperand(0), layout).value_or(layout);
    IRMapping mapping;
    for (Value operand : llvm::make_filter_range(op->getOperands(), tile::is_tile)) {
      mapping.map(operand, supply(operand, operands, &*builder.getInsertionPoint()));
    }
    Value copy = builder.clone(*op, mapping)->getResult(0);
    copy.setType(type);
    return copy;
  }

  Region& region_;
  Cta cta_;
  LayoutChoice choice_;
  std::vector<std::pair<Value, Layout>> made_;
  std::vector<std::pair<OpOperand*, Layout>> needed_;
  DenseMap<std::tuple<Value, Type, Block*>, Value> supplied_;
};

}  // namespace

LogicalResult assign_layouts(func::FuncOp kernel) {
  if (failed(require_no_layouts(kernel))) return failure();
  auto splits = kernel.getOps<WarpSpecializeOp>();
  if (splits.empty()) Assigner(kernel.getBody(), cta_of(kernel)).run();
  for (WarpSpecializeOp split : splits) {
    Assigner(split.getProducer(), producer_cta(split)).run();
    Assigner(split.getConsumers(), cta_of(kernel)).run();
    Assigner(split.getIssuer(), issuer_cta(kernel)).run();
  }
  clean_up(kernel);
  return success();
}

}  // namespace inlay::simt
