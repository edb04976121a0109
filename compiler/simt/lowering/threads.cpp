// The operations that stay inside one thread, and that thread's place in a layout.
#include "simt/lowering/threads.h"

#include <mlir/Dialect/Utils/IndexingUtils.h>

#include "codegen/source_lines.h"
#include "simt/passes/passes.h"

namespace inlay::simt {
namespace {

constexpr unsigned word_bits = 32;

llvm::Value* make_vector(llvm::IRBuilderBase& builder, ArrayRef<llvm::Value*> elements) {
  llvm::Value* vector = llvm::PoisonValue::get(llvm::FixedVectorType::get(elements[0]->getType(), elements.size()));
  for (auto [index, element] : llvm::enumerate(elements)) vector = builder.CreateInsertElement(vector, element, index);
  return vector;
}

Registers elements_of(llvm::IRBuilderBase& builder, llvm::Value* vector) {
  return llvm::map_to_vector<1>(llvm::seq<uint64_t>(cast<llvm::FixedVectorType>(vector->getType())->getNumElements()),
                                [&](uint64_t index) { return builder.CreateExtractElement(vector, index); });
}

}  // namespace

Threads::Threads(func::FuncOp kernel, Arithmetic& arithmetic)
    : kernel(kernel), cta(cta_of(kernel)), arithmetic(arithmetic), builder(arithmetic.builder) {}

LogicalResult Threads::emit_kernel(ArrayRef<llvm::Value*> slots) {
  for (auto [argument, slot] : llvm::zip(kernel.getArguments(), slots)) {
    llvm::Value* bits = builder.CreateTrunc(slot, builder.getIntNTy(argument.getType().getIntOrFloatBitWidth()));
    set(argument, {builder.CreateBitCast(bits, arithmetic.type_of(argument.getType()))});
  }
  for (llvm::Value* size : slots.take_back(3)) grid_.push_back(builder.CreateTrunc(size, builder.getInt32Ty()));
  emit(kernel.front());
  return failure(failed_ || arithmetic.failed());
}

void Threads::emit(Block& block) {
  for (Operation& op : block) {
    if (failed_ || op.hasTrait<OpTrait::IsTerminator>()) continue;
    const AtLine line(builder, op.getLoc());
    emit(&op);
  }
}

void Threads::emit(Operation* op) {
  auto set_index = [&](llvm::Value* index) {
    set(op->getResult(0), {builder.CreateZExt(index, builder.getInt64Ty())});
  };
  TypeSwitch<Operation*>(op)
      .Case<tile::ViewOp, tile::SelectOp, tile::NarrowOp>([](auto) { /* Each access looks through these. */ })
      .Case([&](tile::ProgramIdOp id) { set_index(program_id(id.getAxis())); })
      .Case([&](tile::NumProgramsOp size) { set_index(grid_[size.getAxis()]); })
      .Case([&](tile::SplatOp splat) {
        set(splat, Registers(count(layout_of(splat).registers), scalar(splat.getSource())));
      })
      .Case([&](tile::RampOp ramp) { emit_ramp(ramp); })
      .Case([&](tile::ItemOp item) { set(item, get(item.getSource())); })
      .Case<tile::BroadcastOp, tile::PermuteOp, tile::ReshapeOp, tile::SliceOp, tile::ConcatOp, ConvertOp>(
          [&](auto) { emit_rearrangement(*this, op); })
      .Case([&](tile::ReduceOp reduce) { emit_reduce(*this, reduce); })
      .Case([&](PartialSumOp sum) { emit_partial_sum(*this, sum); })
      .Case([&](tile::DotOp dot) { emit_dot(*this, dot); })
      .Case([&](tile::LoadOp load) { emit_load(*this, load); })
      .Case([&](tile::StoreOp store) { emit_store(*this, store); })
      .Case([&](tile::GatherOp gather) { emit_gather(*this, gather); })
      .Case([&](tile::ScatterOp scatter) { emit_scatter(*this, scatter); })
      .Case([&](tile::AtomicOp atomic) { emit_atomics(*this, atomic); })
      .Case([&](tile::LookupOp lookup) { emit_lookup(*this, lookup); })
      .Case([&](tile::HistogramOp histogram) { emit_histogram(*this, histogram); })
      .Case([&](tile::ScanOp scan) { emit_scan(*this, scan); })
      .Case([&](BarrierOp) { barrier(); })
      .Case([&](scf::ForOp loop) { emit_for(loop); })
      .Case([&](scf::IfOp branch) { emit_if(branch); })
      .Case([&](scf::WhileOp loop) { emit_while(loop); })
      .Default([&](Operation*) { emit_elementwise(op); });
}

void Threads::fail(Operation* op, const Twine& why) {
  if (!std::exchange(failed_, true)) op->emitError(why);
}

Registers Threads::get(Value value) {
  // Analyses build scalars just before the operation that asked, where the walk has already been.
  if (!values_.contains(value) && !failed_) emit(value.getDefiningOp());
  if (!failed_) return values_.lookup(value);
  return Registers(count(layout(value).registers), llvm::PoisonValue::get(arithmetic.type_of(value.getType())));
}

void Threads::emit_elementwise(Operation* op) {
  if (!isa<arith::ConstantOp>(op) && !op->hasTrait<OpTrait::Elementwise>()) {
    return fail(op, "this target has no lowering of " + op->getName().getStringRef());
  }
  const auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) { return get(operand); });
  const int64_t registers = count(layout(op->getResult(0)).registers);
  SmallVector<Registers, 2> results(op->getNumResults());

  // Narrow floats share a register, and are best converted two at a time.
  const bool in_pairs = isa<arith::TruncFOp, arith::ExtFOp, arith::SIToFPOp, arith::UIToFPOp>(op) &&
                        registers % 2 == 0 && converts_in_pairs(op);
  for (int64_t r = 0; in_pairs && r < registers; r += 2) {
    llvm::Value* pair = make_vector(builder, ArrayRef(operands[0]).slice(r, 2));
    results[0].append(elements_of(builder, arithmetic.emit(op, pair)[0]));
  }
  for (int64_t r = 0; !in_pairs && r < registers; ++r) {
    const auto elements = llvm::map_to_vector(operands, [&](const Registers& all) { return all[r % all.size()]; });
    for (auto [result, element] : llvm::zip(results, arithmetic.emit(op, elements))) result.push_back(element);
  }
  for (auto [result, elements] : llvm::zip(op->getResults(), results)) set(result, elements);
}

void Threads::emit_ramp(tile::RampOp ramp) {
  const Layout& layout = layout_of(ramp);
  llvm::Value* start = scalar(ramp.getBase());
  auto constant = [&](int64_t value) { return builder.CreateTrunc(builder.getInt64(value), start->getType()); };
  // Saying that nothing wraps lets LLVM move each register's constant to the other side of a comparison.
  const Facts range = indices.facts(ramp);
  const bool exact = range.within(llvm::maxIntN(start->getType()->getIntegerBitWidth())) &&
                     llvm::all_of(llvm::enumerate(tile::shape_of(ramp)),
                                  [&](auto extent) { return layout.cover(extent.index()) == extent.value(); });
  for (auto [axis, step] : llvm::enumerate(ramp.getSteps())) {
    llvm::Value* index = builder.CreateZExtOrTrunc(coordinate(layout, axis), start->getType());
    start = builder.CreateAdd(start, builder.CreateMul(index, constant(step)));
  }
  Registers elements;
  for (int64_t r = 0; r < count(layout.registers); ++r) {
    const int64_t step = linearize(coordinates(layout.registers, r, ramp.getSteps().size()), ramp.getSteps());
    elements.push_back(builder.CreateAdd(start, constant(step), "", /*HasNUW=*/false, /*HasNSW=*/exact));
  }
  set(ramp, elements);
}

bool Threads::converts_in_pairs(Operation* conversion) {
  const auto [narrow, wide] = std::minmax({tile::element_bytes(conversion->getOperand(0).getType()),
                                           tile::element_bytes(conversion->getResult(0).getType())});
  return isa<arith::TruncFOp, arith::ExtFOp>(conversion) && narrow == 2 && wide == 4;
}

llvm::Value* Threads::program_id(unsigned axis) {
  auto unflattened = [&]() -> Registers {
    llvm::Value* id = group_index(0);
    for (unsigned inner = 0; inner < axis; ++inner) id = builder.CreateUDiv(id, grid_[inner]);
    return {builder.CreateURem(id, grid_[axis])};
  };
  return branch(
      builder.CreateICmpEQ(group_count(0), grid_[0]), [&]() -> Registers { return {group_index(axis)}; },
      unflattened)[0];
}

llvm::Value* Threads::weigh_digits(const Layout& layout, function_ref<int64_t(const Digit&)> weight) {
  llvm::Value* sum = builder.getInt32(0);
  for (const Digits* digits : {&layout.lanes, &layout.warps}) {
    int64_t below = 1;
    for (const Digit& digit : *digits) {
      if (weight(digit) != 0) {
        llvm::Value* number = digits == &layout.lanes ? lane_index() : warp_index();
        llvm::Value* value =
            builder.CreateURem(builder.CreateUDiv(number, builder.getInt32(below)), builder.getInt32(digit.size));
        sum = builder.CreateAdd(builder.CreateMul(value, llvm::ConstantInt::getSigned(sum->getType(), weight(digit))),
                                sum);
      }
      below *= digit.size;
    }
  }
  return sum;
}

llvm::Value* Threads::offset(const Layout& layout, Extents strides) {
  return weigh_digits(
      layout, [&](const Digit& digit) { return digit.axis == Digit::replica ? 0 : digit.step * strides[digit.axis]; });
}

llvm::Value* Threads::coordinate(const Layout& layout, int axis) {
  return weigh_digits(layout, [&](const Digit& digit) { return digit.axis == axis ? digit.step : 0; });
}

llvm::Value* Threads::is_owner(const Layout& layout) {
  return builder.CreateIsNull(weigh_digits(layout, [](const Digit& digit) { return digit.axis == Digit::replica; }));
}

llvm::Value* Threads::holds_element(const Layout& layout, Extents shape, Extents position, std::optional<int> only) {
  llvm::Value* holds = builder.getTrue();
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t room = shape[axis] - position[axis];
    if (only.value_or(axis) != axis || reach(layout.lanes, axis) + reach(layout.warps, axis) < room) continue;
    if (room <= 0) return builder.getFalse();
    holds = both(holds, builder.CreateICmpULT(coordinate(layout, axis), builder.getInt32(room)));
  }
  return holds;
}

llvm::Value* Threads::shared_at(int64_t offset) {
  return builder.CreateConstInBoundsGEP1_32(builder.getInt8Ty(), shared_memory(), offset);
}

llvm::Value* Threads::pack(ArrayRef<llvm::Value*> elements) {
  Registers parts = llvm::map_to_vector<1>(elements, [&](llvm::Value* each) { return arithmetic.to_memory(each); });
  const unsigned element_bits = parts[0]->getType()->getPrimitiveSizeInBits(), bits = element_bits * parts.size();
  if (parts.size() == 1) return builder.CreateBitCast(parts[0], builder.getIntNTy(bits));
  if (bits <= word_bits) return builder.CreateBitCast(make_vector(builder, parts), builder.getIntNTy(bits));
  // Going by words lets LLVM see that elements which came out of one word are going back into it.
  if (element_bits < word_bits) {
    parts.clear();
    for (size_t size = word_bits / element_bits; !elements.empty(); elements = elements.drop_front(size)) {
      parts.push_back(pack(elements.take_front(size)));
    }
  }
  auto* words = llvm::FixedVectorType::get(builder.getInt32Ty(), bits / word_bits);
  return builder.CreateBitCast(make_vector(builder, parts), words);
}

Registers Threads::unpack(llvm::Value* packed, Type element) {
  llvm::Type* type = arithmetic.memory_type_of(element);
  const unsigned size = packed->getType()->getPrimitiveSizeInBits() / type->getPrimitiveSizeInBits();
  if (size == 1) return {arithmetic.from_memory(builder.CreateBitCast(packed, type), element)};
  if (!packed->getType()->isVectorTy() || type->getPrimitiveSizeInBits() >= word_bits) {
    packed = builder.CreateBitCast(packed, llvm::FixedVectorType::get(type, size));
  }
  Registers elements;
  for (llvm::Value* part : elements_of(builder, packed)) elements.append(unpack(part, element));
  return elements;
}

llvm::Value* Threads::shuffle(llvm::Value* value, int64_t mask) {
  llvm::Type* bits = builder.getIntNTy(value->getType()->getPrimitiveSizeInBits());
  llvm::Value* own = builder.CreateBitCast(value, bits);
  auto word = [&](llvm::Value* part) {
    return builder.CreateZExtOrTrunc(shuffle_xor(builder.CreateZExtOrTrunc(part, builder.getInt32Ty()), mask), bits);
  };
  llvm::Value* other = word(own);
  if (bits->isIntegerTy(64)) other = builder.CreateOr(other, builder.CreateShl(word(builder.CreateLShr(own, 32)), 32));
  return builder.CreateBitCast(other, value->getType());
}

llvm::Value* Threads::load_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* otherwise) {
  const llvm::Align alignment(otherwise->getType()->getPrimitiveSizeInBits() / 8);
  auto load = [&]() -> Registers { return {builder.CreateAlignedLoad(otherwise->getType(), pointer, alignment)}; };
  return branch(condition, load, [&]() -> Registers { return {otherwise}; })[0];
}

void Threads::store_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* value) {
  const llvm::Align alignment(value->getType()->getPrimitiveSizeInBits() / 8);
  when(condition, [&] { builder.CreateAlignedStore(value, pointer, alignment); });
}

}  // namespace inlay::simt
