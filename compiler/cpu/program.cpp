// Blocks and control flow. Scalars cross the edges of regions as LLVM values, and tiles in buffers.
#include "cpu/program.h"

#include "codegen/source_lines.h"

namespace inlay::cpu {
namespace {

DenseMap<Operation*, Window> describe_views(func::FuncOp kernel) {
  DenseMap<Operation*, Window> windows;
  kernel.walk([&](Operation* op) {
    if (!isa<tile::LoadOp, tile::StoreOp, tile::GatherOp, tile::ScatterOp, tile::AtomicOp>(op)) return;
    OpBuilder builder(op);
    if (root_of(op->getOperand(0))) windows[op] = window_of(builder, op->getLoc(), op->getOperand(0));
  });
  return windows;
}

/// About what the back end makes of a short copy.
constexpr size_t memcpy_instructions = 32;

bool is_view(Type type) { return isa<tile::ViewType>(type); }

}  // namespace

Program::Program(func::FuncOp kernel, LoopBuilder& builder, VectorRegisters registers, llvm::Value* slots,
                 llvm::Value* scratch)
    : kernel_(kernel),
      builder_(builder),
      arithmetic_(builder),
      registers_(registers),
      windows_(describe_views(kernel)),
      fusion_(kernel),
      scratch_base_(scratch) {
  auto slot = [&](unsigned index, Type type) {
    return load(builder.CreateConstGEP1_64(builder.getInt64Ty(), slots, index), type, 1);
  };
  for (BlockArgument argument : kernel.getArguments())
    scalars_[argument] = slot(argument.getArgNumber(), argument.getType());
  for (unsigned axis = 0; axis < 3; ++axis)
    grid_.push_back(slot(kernel.getNumArguments() + axis, IntegerType::get(kernel.getContext(), 64)));
}

void Program::emit(llvm::Value* number) {
  llvm::Value* row = builder_.CreateUDiv(number, grid_[0]);
  program_id_ = {builder_.CreateURem(number, grid_[0]), builder_.CreateURem(row, grid_[1]),
                 builder_.CreateUDiv(row, grid_[1])};
  emit(kernel_.front(), [](ValueRange) {});
}

void Program::emit(Block& block, function_ref<void(ValueRange)> yield) {
  Parts::Cutter cutter(parts_, builder_);
  for (auto at = block.begin(); at != block.end(); ++at) {
    Operation& op = *at;
    if (const auto nest = fused_nest_from(&op)) {
      emit(*nest);
      cutter.may_cut();
      at = nest->steps.back()->getIterator();
      continue;
    }
    if (&op == &block.back()) {
      yield(op.getOperands());
    } else if (!fusion_.is_fused(&op)) {
      emit(&op);
      cutter.may_cut();
    }
    for (Value dead : fusion_.dead_after(&op)) scratch_.release(buffers_.at(dead));
  }
}

void Program::emit(Operation* op) {
  const AtLine line(builder_, op->getLoc());
  for (Value result : op->getResults())
    if (tile::is_tile(result)) buffers_[result] = scratch_.allocate(result.getType());

  if (isa<tile::ViewOp, tile::SelectOp, tile::NarrowOp>(op)) return;
  bool touches_view = llvm::any_of(op->getOperandTypes(), is_view) || llvm::any_of(op->getResultTypes(), is_view);
  if (touches_view && !windows_.contains(op)) return refuse(op);

  TypeSwitch<Operation*>(op)
      .Case<scf::ForOp, scf::WhileOp, scf::IfOp, tile::LoadOp, tile::StoreOp, tile::GatherOp, tile::ScatterOp,
            tile::AtomicOp, tile::ConcatOp, tile::LookupOp, tile::ReduceOp, tile::ScanOp, tile::HistogramOp,
            tile::DotOp, tile::ReportOp>([&](auto known) { emit(known); })
      .Case([&](tile::ProgramIdOp id) { scalars_[id] = program_id_[id.getAxis()]; })
      .Case([&](tile::NumProgramsOp size) { scalars_[size] = grid_[size.getAxis()]; })
      .Case([&](tile::ItemOp item) {
        builder_.sweep(tile::shape_of(item.getSource()), 1,
                       [&](Strip& strip) { define(item, strip, evaluate(item.getSource(), strip)); });
      })
      .Default([&](Operation*) { op->getNumResults() && !op->getNumRegions() ? emit_elements(op) : refuse(op); });
}

void Program::refuse(Operation* op) {
  if (!std::exchange(failed_, true)) op->emitError() << "the CPU back end cannot run this '" << op->getName() << "'";
  for (Value result : op->getResults())
    if (!tile::is_tile(result)) scalars_[result] = llvm::Constant::getNullValue(arithmetic_.type_of(result.getType()));
}

/// Writes the tiles among `values` to the buffers of `targets`, and gives the scalars.
Values Program::pass(ValueRange values, ValueRange targets) {
  Values scalars;
  Parts::Cutter cutter(parts_, builder_);
  for (auto [value, target] : llvm::zip_equal(values, targets)) {
    cutter.may_cut();
    if (tile::is_tile(value))
      assign(buffers_.at(target), value);
    else
      scalars.push_back(scalars_.at(value));
  }
  return scalars;
}

/// Like `pass`, for values that may be made of the targets' old contents, as when two carried tiles are swapped.
Values Program::carry(ValueRange values, ValueRange arguments) {
  Values scalars;
  SmallVector<std::pair<Buffer, Buffer>> copies;
  SmallVector<Buffer> temporaries;
  Parts::Cutter cutter(parts_, builder_);
  for (auto [value, argument] : llvm::zip_equal(values, arguments)) {
    cutter.may_cut();
    if (!tile::is_tile(value)) {
      scalars.push_back(scalars_.at(value));
    } else if (isa<OpResult>(value) && buffers_.contains(value)) {
      copies.emplace_back(buffers_.at(argument), buffers_.at(value));
    } else {
      temporaries.push_back(scratch_.allocate(value.getType()));
      assign(temporaries.back(), value);
      copies.emplace_back(buffers_.at(argument), temporaries.back());
    }
  }
  llvm::Align alignment(Scratch::alignment);
  for (auto [to, from] : copies) {
    builder_.CreateMemCpy(address_of(to, {}), alignment, address_of(from, {}), alignment, to.bytes());
    cutter.may_cut(memcpy_instructions);
  }
  for (const Buffer& temporary : temporaries) scratch_.release(temporary);
  return scalars;
}

void Program::bind(ValueRange names, ArrayRef<llvm::Value*> scalars) {
  for (Value name : names)
    if (!tile::is_tile(name)) scalars_[name] = scalars.consume_front();
}

void Program::share_buffers(ValueRange names, ValueRange owners) {
  for (auto [name, owner] : llvm::zip_equal(names, owners))
    if (tile::is_tile(name)) buffers_.insert({name, buffers_.lookup(owner)});
}

void Program::emit(scf::ForOp op) {
  llvm::Value* lower = scalars_.at(op.getLowerBound());
  llvm::Value* upper = scalars_.at(op.getUpperBound());
  llvm::Value* step = scalars_.at(op.getStep());
  share_buffers(op.getRegionIterArgs(), op.getResults());
  Values initial = pass(op.getInitArgs(), op.getResults());

  auto iterate = [&](Values& state) {
    llvm::Value* index = scalars_[op.getInductionVar()] = state.pop_back_val();
    bind(op.getRegionIterArgs(), state);
    emit(*op.getBody(), [&](ValueRange yielded) { state = carry(yielded, op.getRegionIterArgs()); });
    state.push_back(builder_.CreateAdd(index, step));
    // The next index may overflow, but the distance that is left cannot.
    return builder_.CreateICmpUGT(builder_.CreateSub(upper, index), step);
  };
  auto loop = [&] {
    Values state = initial;
    state.push_back(lower);
    state = builder_.repeat(state, iterate);
    state.pop_back();
    return state;
  };
  llvm::Value* runs = op.getUnsignedCmp() ? builder_.CreateICmpULT(lower, upper) : builder_.CreateICmpSLT(lower, upper);
  bind(op.getResults(), builder_.branch(runs, loop, [&] { return initial; }));
}

void Program::emit(scf::WhileOp op) {
  // Neither region sees the other's arguments, so neither overwrites what it reads.
  auto tested = llvm::filter_to_vector(ValueRange(op.getBeforeArguments()), tile::is_tile);
  for (Value argument : tested) buffers_[argument] = scratch_.allocate(argument.getType());
  share_buffers(op.getAfterArguments(), op.getResults());

  Values results;
  builder_.repeat(pass(op.getInits(), op.getBeforeArguments()), [&](Values& state) {
    bind(op.getBeforeArguments(), state);
    emit(*op.getBeforeBody(), [&](ValueRange operands) { results = pass(operands.drop_front(), op.getResults()); });
    auto body = [&] {
      Values next;
      bind(op.getAfterArguments(), results);
      emit(*op.getAfterBody(), [&](ValueRange yielded) { next = pass(yielded, op.getBeforeArguments()); });
      return next;
    };
    llvm::Value* again = scalars_.at(op.getConditionOp().getCondition());
    state = builder_.branch(again, body, [&] { return state; });
    return again;
  });
  bind(op.getResults(), results);
  for (Value argument : tested) scratch_.release(buffers_.at(argument));
}

void Program::emit(scf::IfOp op) {
  auto side = [&](Region& region) {
    Values results;
    if (!region.empty()) emit(region.front(), [&](ValueRange yielded) { results = pass(yielded, op.getResults()); });
    return results;
  };
  bind(op.getResults(), builder_.branch(
                            scalars_.at(op.getCondition()), [&] { return side(op.getThenRegion()); },
                            [&] { return side(op.getElseRegion()); }));
}

}  // namespace inlay::cpu
