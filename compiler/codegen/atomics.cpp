#include "codegen/atomics.h"

#include <llvm/Transforms/Utils/LowerAtomic.h>

namespace inlay {
namespace {

using Kind = tile::AtomicKind;
using Ordering = llvm::AtomicOrdering;
using Modify = llvm::AtomicRMWInst;

Ordering ordering_of(tile::MemoryOrder order) {
  switch (order) {
    case tile::MemoryOrder::relaxed: return Ordering::Monotonic;
    case tile::MemoryOrder::acquire: return Ordering::Acquire;
    case tile::MemoryOrder::release: return Ordering::Release;
    case tile::MemoryOrder::acq_rel: return Ordering::AcquireRelease;
  }
  llvm_unreachable("not an order");
}

Modify::BinOp operation_of(Kind kind, Type element) {
  bool is_float = isa<FloatType>(element);
  switch (kind) {
    case Kind::add: return is_float ? Modify::FAdd : element.isInteger(1) ? Modify::Or : Modify::Add;
    case Kind::max: return is_float ? Modify::FMaximum : Modify::Max;
    case Kind::min: return is_float ? Modify::FMinimum : Modify::Min;
    case Kind::umax: return Modify::UMax;
    case Kind::umin: return Modify::UMin;
    case Kind::bit_and: return Modify::And;
    case Kind::bit_or: return Modify::Or;
    case Kind::bit_xor: return Modify::Xor;
    default: return Modify::Xchg;
  }
}

/// One update, carried out on the element's bits.
class AtomicEmitter {
 public:
  AtomicEmitter(Arithmetic& arithmetic, const AtomicSupport& support, const AtomicUpdate& update)
      : arithmetic_(arithmetic),
        builder_(arithmetic.builder),
        support_(support),
        update_(update),
        ordering_(ordering_of(update.order)),
        operation_(operation_of(update.kind, update.element)),
        bits_(builder_.getIntNTy(8 * tile::element_bytes(update.element))),
        word_(bits_),
        address_(update.pointer) {}

  llvm::Value* emit() {
    llvm::Value* old = builder_.CreateBitCast(emit_on_bits(), arithmetic_.memory_type_of(update_.element));
    return arithmetic_.from_memory(old, update_.element);
  }

 private:
  llvm::Value* emit_on_bits() {
    bool is_float = Modify::isFPOperation(operation_);
    if (operation_ == Modify::FAdd && llvm::is_contained(support_.float_adds, update_.element)) {
      const llvm::fltSemantics& semantics = cast<FloatType>(update_.element).getFloatSemantics();
      return modify(
          builder_.CreateBitCast(update_.value, llvm::Type::getFloatingPointTy(builder_.getContext(), semantics)));
    }
    if (support_.whole_words && bits_->getBitWidth() < 32) find_word();

    if (update_.kind == Kind::load) {
      if (llvm::isReleaseOrStronger(ordering_)) builder_.CreateFence(Ordering::Release, support_.scope);
      return field_of(load(llvm::isAcquireOrStronger(ordering_) ? Ordering::Acquire : Ordering::Monotonic));
    }
    if (shift_ || is_float) return retry_until_swapped();
    if (update_.kind != Kind::compare_swap) return modify(bits_of(update_.value));
    return compare_and_swap(bits_of(update_.expected), bits_of(update_.value));
  }

  void find_word() {
    word_ = builder_.getInt32Ty();
    llvm::Value* byte = builder_.CreateAnd(builder_.CreatePtrToInt(address_, builder_.getInt64Ty()), 3);
    address_ = builder_.CreatePtrAdd(address_, builder_.CreateNeg(byte));
    shift_ = builder_.CreateShl(builder_.CreateTrunc(byte, word_), 3);
  }

  llvm::Value* retry_until_swapped() {
    llvm::Value* first = load(Ordering::Monotonic);
    llvm::BasicBlock* before = builder_.GetInsertBlock();
    auto* done = llvm::BasicBlock::Create(builder_.getContext(), "swapped", before->getParent(), before->getNextNode());
    auto* retry = llvm::BasicBlock::Create(builder_.getContext(), "retry", before->getParent(), done);
    builder_.CreateBr(retry);

    builder_.SetInsertPoint(retry);
    llvm::PHINode* seen = builder_.CreatePHI(word_, 2);
    llvm::Value* old = field_of(seen);
    llvm::Value* found = compare_and_swap(seen, with_field(seen, updated(old)));
    seen->addIncoming(first, before);
    seen->addIncoming(found, retry);
    builder_.CreateCondBr(builder_.CreateICmpEQ(found, seen), done, retry);
    builder_.SetInsertPoint(done);
    return old;
  }

  llvm::Value* updated(llvm::Value* old) {
    if (update_.kind == Kind::compare_swap)
      return builder_.CreateSelect(builder_.CreateICmpEQ(old, bits_of(update_.expected)), bits_of(update_.value), old);
    if (!Modify::isFPOperation(operation_))
      return llvm::buildAtomicRMWValue(operation_, builder_, old, bits_of(update_.value));

    auto element = cast<FloatType>(update_.element);
    FloatType wide = is_narrow_float(element) ? Float32Type::get(element.getContext()) : element;
    llvm::Value* a = arithmetic_.convert(builder_.CreateBitCast(old, update_.value->getType()), element, wide);
    llvm::Value* b = arithmetic_.convert(update_.value, element, wide);
    return bits_of(arithmetic_.convert(llvm::buildAtomicRMWValue(operation_, builder_, a, b), wide, element));
  }

  llvm::Value* bits_of(llvm::Value* value) { return builder_.CreateBitCast(arithmetic_.to_memory(value), bits_); }

  llvm::Value* field_of(llvm::Value* word) {
    return shift_ ? builder_.CreateTrunc(builder_.CreateLShr(word, shift_), bits_) : word;
  }

  llvm::Value* with_field(llvm::Value* word, llvm::Value* field) {
    if (!shift_) return field;
    llvm::Value* change = builder_.CreateZExt(builder_.CreateXor(field_of(word), field), word_);
    return builder_.CreateXor(word, builder_.CreateShl(change, shift_));
  }

  llvm::Align alignment() const { return llvm::Align(word_->getBitWidth() / 8); }

  llvm::Value* load(Ordering ordering) {
    llvm::LoadInst* word = builder_.CreateAlignedLoad(word_, address_, alignment());
    word->setAtomic(ordering, support_.scope);
    return word;
  }

  llvm::Value* modify(llvm::Value* operand) {
    return builder_.CreateAtomicRMW(operation_, address_, operand, alignment(), ordering_, support_.scope);
  }

  llvm::Value* compare_and_swap(llvm::Value* expected, llvm::Value* desired) {
    Ordering on_failure = llvm::AtomicCmpXchgInst::getStrongestFailureOrdering(ordering_);
    return builder_.CreateExtractValue(
        builder_.CreateAtomicCmpXchg(address_, expected, desired, alignment(), ordering_, on_failure, support_.scope),
        0);
  }

  Arithmetic& arithmetic_;
  llvm::IRBuilderBase& builder_;
  const AtomicSupport& support_;
  const AtomicUpdate& update_;
  Ordering ordering_;
  Modify::BinOp operation_;
  llvm::IntegerType* bits_;
  llvm::IntegerType* word_;  ///< What the instructions work on, at `address_`.
  llvm::Value* address_;
  llvm::Value* shift_ = nullptr;  ///< Where the element lies in the word; null if it fills it.
};

}  // namespace

llvm::Value* emit_atomic(Arithmetic& arithmetic, const AtomicSupport& support, const AtomicUpdate& update) {
  return AtomicEmitter(arithmetic, support, update).emit();
}

}  // namespace inlay
