#include "cpu/loops.h"

namespace inlay::cpu {

unsigned inner_axis(ArrayRef<int64_t> shape) {
  unsigned axis = shape.empty() ? 0 : shape.size() - 1;
  while (axis > 0 && shape[axis] == 1) --axis;
  return axis;
}

llvm::BasicBlock* LoopBuilder::new_block(StringRef name) {
  return llvm::BasicBlock::Create(getContext(), name, GetInsertBlock()->getParent(), GetInsertBlock()->getNextNode());
}

Values LoopBuilder::branch(llvm::Value* condition, function_ref<Values()> if_true, function_ref<Values()> if_false) {
  llvm::BasicBlock* join = new_block("join");
  llvm::BasicBlock* false_block = new_block("else");
  llvm::BasicBlock* true_block = new_block("then");
  CreateCondBr(condition, true_block, false_block);
  auto side = [&](llvm::BasicBlock* block, function_ref<Values()> body) {
    SetInsertPoint(block);
    Values values = body();
    return std::pair(values, CreateBr(join)->getParent());
  };
  auto [true_values, true_end] = side(true_block, if_true);
  auto [false_values, false_end] = side(false_block, if_false);

  SetInsertPoint(join);
  Values joined;
  for (auto [a, b] : llvm::zip_equal(true_values, false_values)) {
    llvm::PHINode* phi = CreatePHI(a->getType(), 2);
    phi->addIncoming(a, true_end);
    phi->addIncoming(b, false_end);
    joined.push_back(phi);
  }
  return joined;
}

void LoopBuilder::when(llvm::Value* condition, function_ref<void()> if_true, function_ref<void()> if_false) {
  auto run = [](function_ref<void()> side) {
    if (side) side();
    return Values();
  };
  branch(condition, [&] { return run(if_true); }, [&] { return run(if_false); });
}

Values LoopBuilder::repeat(Values carried, function_ref<llvm::Value*(Values&)> body) {
  llvm::BasicBlock* done = new_block("done");
  llvm::BasicBlock* loop = new_block("loop");
  llvm::BasicBlock* before = CreateBr(loop)->getParent();
  SetInsertPoint(loop);
  SmallVector<llvm::PHINode*> phis;
  for (llvm::Value*& value : carried) {
    phis.push_back(CreatePHI(value->getType(), 2));
    phis.back()->addIncoming(value, before);
    value = phis.back();
  }
  llvm::Value* again = body(carried);
  llvm::BasicBlock* latch = CreateCondBr(again, loop, done)->getParent();
  for (auto [phi, value] : llvm::zip_equal(phis, carried)) phi->addIncoming(value, latch);
  SetInsertPoint(done);
  return carried;
}

Values LoopBuilder::count(llvm::Value* begin, llvm::Value* end, int64_t step, Values carried,
                          function_ref<Values(llvm::Value*, Values)> body) {
  auto* first = dyn_cast<llvm::ConstantInt>(begin);
  auto* limit = dyn_cast<llvm::ConstantInt>(end);
  if (first && limit && first->getSExtValue() + step >= limit->getSExtValue()) return body(begin, carried);

  carried.push_back(begin);
  carried = repeat(carried, [&](Values& state) {
    llvm::Value* index = state.pop_back_val();
    state = body(index, state);
    state.push_back(plus(index, step));
    return CreateICmpSLT(state.back(), end);
  });
  carried.pop_back();
  return carried;
}

void LoopBuilder::count(llvm::Value* begin, llvm::Value* end, int64_t step, function_ref<void(llvm::Value*)> body) {
  count(begin, end, step, {}, [&](llvm::Value* index, Values none) {
    body(index);
    return none;
  });
}

void LoopBuilder::pieces(int64_t extent, int64_t size, function_ref<void(llvm::Value*, unsigned)> body) {
  int64_t whole = extent - extent % size;
  if (whole > 0) count(getInt64(0), getInt64(whole), size, [&](llvm::Value* begin) { body(begin, size); });
  if (whole < extent) body(getInt64(whole), extent - whole);
}

void LoopBuilder::sweep(ArrayRef<int64_t> shape, unsigned lanes, function_ref<void(Strip&)> body) {
  unsigned inner = inner_axis(shape);
  Values position(shape.size(), getInt64(0));
  std::function<void(unsigned)> nest = [&](unsigned axis) {
    pieces(shape.empty() ? 1 : shape[axis], axis == inner ? lanes : 1, [&](llvm::Value* begin, unsigned size) {
      if (!shape.empty()) position[axis] = begin;
      if (axis < inner) return nest(axis + 1);
      Strip strip{.position = position, .axis = inner, .lanes = size};
      body(strip);
    });
  };
  nest(0);
}

llvm::Value* LoopBuilder::spread(llvm::Value* scalar, unsigned lanes) {
  return lanes == 1 ? scalar : CreateVectorSplat(lanes, scalar);
}

llvm::Type* LoopBuilder::vector_of(llvm::Type* element, unsigned lanes) {
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

llvm::Value* LoopBuilder::plus(llvm::Value* index, int64_t offset) {
  return offset == 0 ? index : CreateNSWAdd(index, getInt64(offset));
}

llvm::Value* LoopBuilder::times(llvm::Value* index, int64_t factor) {
  return factor == 1 ? index : CreateNSWMul(index, getInt64(factor));
}

}  // namespace inlay::cpu
