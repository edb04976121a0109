// Loops and branches, as blocks and phis. Narrow neighbours cross them packed into one register.
#include "simt/analysis/registers.h"
#include "simt/lowering/threads.h"

namespace inlay::simt {
namespace {

using Phis = SmallVector<llvm::Value*, 1>;

/// Phis at the start of `block` that take `values` from `from`.
Phis make_phis(llvm::BasicBlock* block, const Registers& values, llvm::BasicBlock* from) {
  return llvm::map_to_vector<1>(values, [&](llvm::Value* value) -> llvm::Value* {
    auto* phi = llvm::PHINode::Create(value->getType(), 2, "", block);
    phi->addIncoming(value, from);
    return phi;
  });
}

void extend_phis(const Phis& phis, const Registers& values, llvm::BasicBlock* from) {
  for (auto [phi, value] : llvm::zip_equal(phis, values)) cast<llvm::PHINode>(phi)->addIncoming(value, from);
}

}  // namespace

llvm::BasicBlock* Threads::new_block(StringRef name) {
  return llvm::BasicBlock::Create(builder.getContext(), name, builder.GetInsertBlock()->getParent());
}

llvm::Value* Threads::both(llvm::Value* a, llvm::Value* b) {
  if (isa<llvm::ConstantInt>(b)) std::swap(a, b);
  if (auto* known = dyn_cast<llvm::ConstantInt>(a)) return known->isOne() ? b : a;
  return builder.CreateAnd(a, b);
}

Registers Threads::branch(llvm::Value* condition, Body then, Body otherwise) {
  if (auto* known = dyn_cast<llvm::ConstantInt>(condition)) return known->isOne() ? then() : otherwise();
  llvm::BasicBlock *first = new_block("then"), *second = new_block("else"), *join = new_block("join");
  builder.CreateCondBr(condition, first, second);

  builder.SetInsertPoint(first);
  const Registers taken = then();
  Phis results = make_phis(join, taken, builder.GetInsertBlock());
  builder.CreateBr(join);

  builder.SetInsertPoint(second);
  const Registers not_taken = otherwise();
  extend_phis(results, not_taken, builder.GetInsertBlock());
  builder.CreateBr(join);

  join->moveAfter(builder.GetInsertBlock());
  builder.SetInsertPoint(join);
  return results;
}

void Threads::when(llvm::Value* condition, function_ref<void()> then) {
  auto body = [&] {
    then();
    return Registers();
  };
  branch(condition, body, [] { return Registers(); });
}

Registers Threads::loop(llvm::Value* begin, llvm::Value* end, llvm::Value* step, const Registers& start,
                        function_ref<Registers(llvm::Value*, const Registers&)> body) {
  llvm::BasicBlock *before = builder.GetInsertBlock(), *head = new_block("loop"), *after = new_block("done");
  builder.CreateCondBr(builder.CreateICmpSLT(begin, end), head, after);
  const Phis index = make_phis(head, {begin}, before), carried = make_phis(head, start, before);

  builder.SetInsertPoint(head);
  const Registers next = body(index[0], carried);
  llvm::BasicBlock* last = builder.GetInsertBlock();
  extend_phis(index, {builder.CreateAdd(index[0], step)}, last);
  extend_phis(carried, next, last);
  builder.CreateCondBr(builder.CreateICmpUGT(builder.CreateSub(end, index[0]), step), head, after);

  Phis results = make_phis(after, start, before);
  extend_phis(results, next, last);
  after->moveAfter(last);
  builder.SetInsertPoint(after);
  return results;
}

Registers Threads::carry(ValueRange values) {
  Registers carried;
  for (Value value : values) {
    const Registers registers = get(value);
    const size_t size = packed_elements(value);
    for (size_t r = 0; r < registers.size(); r += size)
      carried.push_back(size > 1 ? pack(ArrayRef(registers).slice(r, size)) : registers[r]);
  }
  return carried;
}

void Threads::receive(ValueRange values, ArrayRef<llvm::Value*> carried) {
  for (Value value : values) {
    Registers registers;
    while (std::ssize(registers) < count(layout(value).registers)) {
      llvm::Value* next = carried.consume_front();
      registers.append(packed_elements(value) > 1 ? unpack(next, value.getType()) : Registers{next});
    }
    set(value, registers);
  }
}

void Threads::emit_for(scf::ForOp op) {
  auto body = [&](llvm::Value* index, const Registers& carried) {
    set(op.getInductionVar(), {index});
    receive(op.getRegionIterArgs(), carried);
    emit(*op.getBody());
    return carry(op.getYieldedValues());
  };
  receive(op.getResults(), loop(scalar(op.getLowerBound()), scalar(op.getUpperBound()), scalar(op.getStep()),
                                carry(op.getInits()), body));
}

void Threads::emit_if(scf::IfOp op) {
  auto run = [&](Block* block) {
    if (!block) return Registers();
    emit(*block);
    return carry(block->getTerminator()->getOperands());
  };
  receive(op.getResults(),
          branch(scalar(op.getCondition()), [&] { return run(op.thenBlock()); }, [&] { return run(op.elseBlock()); }));
}

void Threads::emit_while(scf::WhileOp op) {
  llvm::BasicBlock *test = new_block("while"), *body = new_block("do"), *after = new_block("done");
  const Registers start = carry(op.getInits());
  const Phis carried = make_phis(test, start, builder.GetInsertBlock());
  builder.CreateBr(test);

  builder.SetInsertPoint(test);
  receive(op.getBeforeArguments(), carried);
  emit(*op.getBeforeBody());
  const Registers passed = carry(op.getConditionOp().getArgs());
  builder.CreateCondBr(scalar(op.getConditionOp().getCondition()), body, after);

  builder.SetInsertPoint(body);
  receive(op.getAfterArguments(), passed);
  emit(*op.getAfterBody());
  const Registers next = carry(op.getYieldOp().getOperands());
  extend_phis(carried, next, builder.GetInsertBlock());
  builder.CreateBr(test);

  after->moveAfter(builder.GetInsertBlock());
  builder.SetInsertPoint(after);
  receive(op.getResults(), passed);
}

}  // namespace inlay::simt
