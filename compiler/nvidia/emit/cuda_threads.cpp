#include "nvidia/emit/cuda_threads.h"

#include <llvm/IR/IntrinsicsNVPTX.h>

#include "analysis/contiguity.h"
#include "nvidia/emit/matrix_descriptor.h"
#include "nvidia/math/usual_ranges.h"
#include "nvidia/passes/passes.h"
#include "simt/analysis/buffers.h"
#include "simt/analysis/clusters.h"
#include "simt/analysis/scratch.h"

namespace inlay::nvidia {
namespace {

using namespace simt;
namespace intrinsic = llvm::Intrinsic;

/// Like "global.v4.b32".
std::string access_form(llvm::Value* pointer, llvm::Type* packed) {
  auto* vector = dyn_cast<llvm::FixedVectorType>(packed);
  return llvm::formatv("{0}{1}.b{2}",
                       pointer->getType()->getPointerAddressSpace() == shared_address_space ? "shared" : "global",
                       vector ? ".v" + std::to_string(vector->getNumElements()) : "", packed->getScalarSizeInBits());
}

bool is_exact_f32(Operation* op) { return getElementTypeOrSelf(op->getResult(0)).isF32() && !is_approximate(op); }

/// Whether a thread has several 64-bit integers to divide by what is not a constant.
bool divides_indices(Threads& threads, Operation* op) {
  const Registers divisors = threads.get(op->getOperand(1));
  return divisors.size() > 1 && divisors[0]->getType()->isIntegerTy(64) && !isa<llvm::Constant>(divisors[0]);
}

/// Where the results are known to go up evenly in runs, only the first of each run is divided.
void emit_division_of_indices(Threads& threads, Operation* op) {
  Value result = op->getResult(0);
  const int axis = layout_of(result).registers[0].axis;
  const int64_t vector = std::gcd(layout_of(result).vector(axis), vector_bytes);
  const std::optional<int64_t> step = step_in_runs(result, axis, vector, threads.indices);
  const int64_t run = step ? vector : 1;
  Registers a, b, all;
  for (auto [r, dividend, divisor] : llvm::enumerate(threads.get(op->getOperand(0)), threads.get(op->getOperand(1)))) {
    if (r % run != 0) continue;
    a.push_back(dividend);
    b.push_back(divisor);
  }
  auto general = [&](size_t i) { return threads.arithmetic.emit(op, {a[i], b[i]})[0]; };
  for (llvm::Value* first :
       integer_quotients(threads.builder, a, b, isa<arith::RemSIOp, arith::RemUIOp>(op), general)) {
    for (int64_t i = 0; i < run; ++i)
      all.push_back(i == 0 || step == 0 ? first
                                        : threads.builder.CreateAdd(first, threads.builder.getInt64(i * *step)));
  }
  threads.set(result, all);
}

}  // namespace

CudaThreads::CudaThreads(func::FuncOp kernel, CudaArithmetic& arithmetic, ArrayRef<llvm::Value*> maps)
    : Threads(kernel, arithmetic),
      cuda_arithmetic_(arithmetic),
      maps_(maps),
      has_wgmma_(has_wgmma(kernel)),
      cluster_(cluster_of(kernel)),
      warp_(builder.CreateUDiv(thread_index(), builder.getInt32(warp_lanes))) {
  if (!has_wgmma_ && !has_issuer(warp_specialize_of(kernel))) return;
  descriptor_start_ = Descriptor::address_field(builder, common_address(0));
  // The shuffle shows ptxas that the index is the same in all lanes, so that descriptors stay in uniform registers.
  warp_ = builder.CreateIntrinsic(intrinsic::nvvm_shfl_sync_idx_i32, {builder.getInt32(~0U), warp_, builder.getInt32(0),
                                                                      builder.getInt32(warp_lanes - 1)});
}

llvm::Value* CudaThreads::thread_index() { return builder.CreateIntrinsic(intrinsic::nvvm_read_ptx_sreg_tid_x, {}); }
llvm::Value* CudaThreads::lane_index() { return builder.CreateURem(thread_index(), builder.getInt32(warp_lanes)); }

llvm::Value* CudaThreads::group_index(unsigned axis) {
  constexpr intrinsic::ID ids[] = {intrinsic::nvvm_read_ptx_sreg_ctaid_x, intrinsic::nvvm_read_ptx_sreg_ctaid_y,
                                   intrinsic::nvvm_read_ptx_sreg_ctaid_z};
  return builder.CreateIntrinsic(ids[axis], {});
}

llvm::Value* CudaThreads::group_count(unsigned axis) {
  constexpr intrinsic::ID ids[] = {intrinsic::nvvm_read_ptx_sreg_nctaid_x, intrinsic::nvvm_read_ptx_sreg_nctaid_y,
                                   intrinsic::nvvm_read_ptx_sreg_nctaid_z};
  return builder.CreateIntrinsic(ids[axis], {});
}

llvm::Value* CudaThreads::shuffle_xor(llvm::Value* word, int64_t mask) {
  return builder.CreateIntrinsic(
      intrinsic::nvvm_shfl_sync_bfly_i32,
      {builder.getInt32(~0U), word, builder.getInt32(mask), builder.getInt32(warp_lanes - 1)});
}

void CudaThreads::barrier() {
  if (is_in_issuer_) return sync_warp();
  const int64_t first = producer_threads_ > 0 ? producer_barrier : first_consumers_barrier;
  ptx("bar.sync $0, " + Twine(cta.threads()) + ";", builder.CreateAdd(group_, builder.getInt32(first)));
}

// No kernel lets the next one start before its own programs end: those that came early would crowd onto the first free
// SMs, which costs more than the launch.
void CudaThreads::wait_for_prior_grids() { ptx("griddepcontrol.wait;"); }

// A kernel without effects waits too, or it would end before the grids that the next one takes to be over. A user's
// function may read memory unseen.
void CudaThreads::wait_before_first_effect() {
  auto first = llvm::find_if(kernel.front(), [](Operation& op) { return !isMemoryEffectFree(&op); });
  if (first == kernel.front().end() || contains<tile::CallOp>()) return wait_for_prior_grids();
  first_effect_ = &*first;
}

llvm::Constant* CudaThreads::shared_start() {
  llvm::Module& module = *builder.GetInsertBlock()->getModule();
  auto* type = llvm::ArrayType::get(builder.getInt8Ty(), 0);
  return module.getOrInsertGlobal("inlay$shared", type, [&] {
    auto* memory =
        new llvm::GlobalVariable(module, type, false, llvm::GlobalValue::ExternalLinkage, nullptr, "inlay$shared",
                                 nullptr, llvm::GlobalValue::NotThreadLocal, shared_address_space);
    memory->setAlignment(llvm::Align(buffer_alignment));
    return memory;
  });
}

llvm::Value* CudaThreads::shared_memory() {
  if (isa<llvm::Constant>(group_)) return shared_start();
  return builder.CreateInBoundsPtrAdd(shared_start(),
                                      times(group_, SharedRange::of(warp_specialize_of(kernel)).offset));
}

llvm::Value* CudaThreads::common_address(int64_t offset) {
  return builder.CreateAdd(builder.CreatePtrToInt(shared_start(), builder.getInt32Ty()), builder.getInt32(offset));
}

llvm::Value* CudaThreads::shared_address(int64_t offset) {
  return builder.CreateAdd(builder.CreatePtrToInt(shared_memory(), builder.getInt32Ty()), builder.getInt32(offset));
}

void CudaThreads::emit(Operation* op) {
  if (op == first_effect_) wait_for_prior_grids();
  if (op == first_in_cluster_) wait_for_cluster();
  TypeSwitch<Operation*>(op)
      .Case([&](LocalAllocOp alloc) { emit_local_alloc(alloc); })
      .Case([&](LocalLoadOp load) { emit_local_load(load); })
      .Case([&](MmaOp mma) { mma.getWarpgroup() ? emit_wgmma(mma) : emit_mma_sync(mma); })
      .Case([&](MmaWaitOp wait) { emit_mma_wait(wait); })
      .Case([&](IssueMmaOp mma) { emit_issue_mma(mma); })
      .Case([&](TmemLoadOp load) { emit_tmem_load(load); })
      .Case([&](TmemStoreOp store) { emit_tmem_store(store); })
      .Case([&](LocalStoreOp store) {
        write_tile(get(store.getSource()), store.getSource().getType(), scalar(store.getBuffer()),
                   Panels(store.getBuffer().getType()));
      })
      .Case([&](ProducerCommitOp commit) { emit_producer_commit(commit); })
      .Case([&](PingPongWaitOp) { ping_pong_wait(); })
      .Case([&](PingPongArriveOp) { ping_pong_arrive(); })
      .Case([&](LaunchedCtasOp ctas) {
        set(ctas.getIndex(), {builder.CreateZExt(group_index(0), builder.getInt64Ty())});
        set(ctas.getCount(), {builder.CreateZExt(group_count(0), builder.getInt64Ty())});
      })
      .Case([&](MainloopBeginOp) { begin_mainloop(); })
      .Case([&](MainloopEndOp) { end_mainloop(); })
      .Case([&](ConsumerGroupOp group) { set(group, {builder.CreateZExt(group_, builder.getInt64Ty())}); })
      .Case([&](BarrierOp all) {
        if (!all.getCluster()) return barrier();
        ptx("barrier.cluster.arrive.aligned;");
        wait_for_cluster();
      })
      .Case([&](tile::ReduceOp reduce) { has_mailbox(op) ? emit_cluster_reduce(reduce) : Threads::emit(op); })
      .Case([](GlobalBufferOp) { /* Its prefetch looks through it. */ })
      .Case([&](PrefetchOp prefetch) { emit_prefetch(prefetch.getBuffer().getDefiningOp<GlobalBufferOp>()); })
      .Case([&](RingOp ring) { emit_ring(ring); })
      .Case([&](WarpSpecializeOp split) { emit_warp_specialize(split); })
      .Case([&](AcquireOp acquire) { emit_acquire(acquire); })
      .Case([&](AsyncCopyOp copy) { copy.getTma() ? emit_tma_load(copy) : emit_cp_async(copy); })
      .Case([&](AsyncGatherOp gather) { emit_cp_async(gather); })
      .Case([&](CommitOp commit) { emit_commit(commit); })
      .Case([&](AsyncWaitOp wait) { emit_async_wait(wait); })
      .Case([&](ConsumerWaitOp wait) { emit_consumer_wait(wait); })
      .Case([&](ConsumerReleaseOp release) { emit_consumer_release(release); })
      .Case([&](TmaStoreOp store) { emit_tma_store(store); })
      .Case([&](TmaStoreWaitOp) { ptx("cp.async.bulk.wait_group 0;"); })
      .Case([&](tile::CallOp call) { emit_call(call); })
      .Case([&](tile::LookupOp lookup) {
        op->hasAttr(by_shuffles_attribute) ? emit_shuffles(lookup) : Threads::emit(op);
      })
      .Case([&](arith::DivFOp divide) {
        const Registers a = get(divide.getLhs()), b = get(divide.getRhs());
        if (!is_exact_f32(op) || b.size() == 1) return Threads::emit(op);
        if (are_shared(b)) return set(divide, quotients(builder, a, b));
        matchPattern(divide.getLhs(), m_OneFloat()) ? set(divide, reciprocals(builder, b)) : Threads::emit(op);
      })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(
          [&](auto) { divides_indices(*this, op) ? emit_division_of_indices(*this, op) : Threads::emit(op); })
      .Case<math::SinOp, math::CosOp>([&](auto sine) {
        if (!is_exact_f32(op) || get(sine.getOperand()).size() == 1) return Threads::emit(op);
        set(sine, sines(builder, instructions_, op->getName().stripDialect(), get(sine.getOperand())));
      })
      .Case<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::SIToFPOp, arith::UIToFPOp>([&](auto) {
        if (!emit_packed(op)) Threads::emit(op);
      })
      .Default([&](Operation*) { Threads::emit(op); });
  if (op->hasAttr(ends_block_attribute)) end_block(group_count(0));
  if (op->hasAttr(ends_batch_attribute))
    ptx("{ .reg .pred never; setp.eq.s32 never, $0, -1; @never trap; }", group_count(0));
  if (op->getNextNode() == kernel.front().getTerminator() && !isa<WarpSpecializeOp>(op)) finish_tma_stores();
}

void CudaThreads::emit_call(tile::CallOp call) {
  const auto entry = callees.try_emplace(call.getSource(), call.getCallee()).first;
  const size_t number = entry - callees.begin();
  const auto types = llvm::map_to_vector(call.getOperandTypes(), [&](Type type) { return arithmetic.type_of(type); });
  const llvm::FunctionCallee callee = builder.GetInsertBlock()->getModule()->getOrInsertFunction(
      "inlay_call_" + std::to_string(number),
      llvm::FunctionType::get(arithmetic.type_of(call.getType()), types, false));
  const auto arguments = llvm::map_to_vector(call.getArguments(), [&](Value argument) { return get(argument); });
  Registers results;
  for (int64_t r = 0; r < count(layout(call).registers); ++r) {
    auto own = [&](const Registers& all) { return all[r % all.size()]; };
    results.push_back(builder.CreateCall(callee, llvm::map_to_vector(arguments, own)));
  }
  set(call, results);
}

void CudaThreads::emit_shuffles(tile::LookupOp lookup) {
  const RankedTensorType table = lookup.getSource().getType();
  llvm::Value* own = pack(get(lookup.getSource()));
  llvm::Value* word = builder.CreateZExt(own, builder.getInt32Ty());
  Registers results;
  for (llvm::Value* index : get(lookup.getIndices())) {
    llvm::Value* found = builder.CreateIntrinsic(
        intrinsic::nvvm_shfl_sync_idx_i32,
        {builder.getInt32(~0U), word, builder.CreateTrunc(index, word->getType()), builder.getInt32(warp_lanes - 1)});
    llvm::Value* is_inside = builder.CreateICmpULT(index, builder.getInt64(table.getNumElements()));
    found = builder.CreateSelect(is_inside, found, builder.getInt32(0));
    results.append(unpack(builder.CreateTrunc(found, own->getType()), table.getElementType()));
  }
  set(lookup, results);
}

Registers CudaThreads::words_of(ArrayRef<llvm::Value*> elements) {
  const size_t per_word = 8 * word_bytes / elements[0]->getType()->getPrimitiveSizeInBits();
  Registers words;
  for (; !elements.empty(); elements = elements.drop_front(per_word))
    words.push_back(pack(elements.take_front(per_word)));
  return words;
}

AtomicSupport CudaThreads::atomic_support() {
  Builder types(kernel);
  SmallVector<Type> float_adds{types.getF16Type(), types.getF32Type(), types.getF64Type()};
  if (instructions_.has_vector_atomics) float_adds.push_back(types.getBF16Type());
  return {builder.getContext().getOrInsertSyncScopeID("device"), true, float_adds};
}

/// PTX has no registers of 8 bits.
Registers CudaThreads::registers_of(llvm::Value* packed) {
  if (packed->getType()->isVectorTy()) return unpack(packed, IntegerType::get(kernel.getContext(), 32));
  return {packed->getType()->isIntegerTy(8) ? builder.CreateZExt(packed, builder.getInt16Ty()) : packed};
}

// A branch would keep a thread's loads from being in flight together, so these are predicated instead.
llvm::Value* CudaThreads::load_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* otherwise) {
  if (isa<llvm::Constant>(condition)) return Threads::load_if(condition, pointer, otherwise);
  Registers words = registers_of(otherwise);
  const size_t size = words.size();
  words = ptx(llvm::formatv("@${0} ld.{1} {2}, [${3}];", size, access_form(pointer, otherwise->getType()),
                            size > 1 ? operand_list(0, size) : "$0", size + 1),
              {condition, pointer}, words);
  return size > 1 ? pack(words) : builder.CreateTrunc(words[0], otherwise->getType());
}

void CudaThreads::store_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* value) {
  if (isa<llvm::Constant>(condition)) return Threads::store_if(condition, pointer, value);
  Registers operands{condition, pointer};
  operands.append(registers_of(value));
  const std::string words = operands.size() > 3 ? operand_list(2, operands.size() - 2) : "$2";
  ptx("@$0 st." + access_form(pointer, value->getType()) + " [$1], " + words + ";", operands);
}

void CudaThreads::add_vector_if(llvm::Value* condition, llvm::Value* pointer, ArrayRef<llvm::Value*> values,
                                Type element) {
  const bool in_pairs = !element.isF32() && values.size() > 1;
  Registers operands{condition, pointer};
  operands.append(in_pairs ? words_of(values) : Registers(values));
  const size_t size = operands.size() - 2;
  ptx(llvm::formatv("@$0 red.relaxed.gpu.global.add{0}{1}.{2}{3} [$1], {4};", element.isF32() ? "" : ".noftz",
                    size > 1 ? ".v" + std::to_string(size) : "", element_name(element), in_pairs ? "x2" : "",
                    size > 1 ? operand_list(2, size) : "$2"),
      operands);
}

bool CudaThreads::converts_in_pairs(Operation* conversion) {
  Type from = getElementTypeOrSelf(conversion->getOperand(0)), to = getElementTypeOrSelf(conversion->getResult(0));
  if (isa<IntegerType>(from)) return from.isInteger(8) && tile::element_bytes(to) == 2;
  const bool has_instruction =
      instructions_.has_f8_conversions && (is_f8(from) || is_f8(to)) && !from.isF64() && !to.isF64();
  return has_instruction || Threads::converts_in_pairs(conversion);
}

std::string CudaThreads::operand_list(size_t first, size_t size) {
  std::string list = "$" + std::to_string(first);
  for (size_t i = 1; i < size; ++i) list += ", $" + std::to_string(first + i);
  return "{" + list + "}";
}

Registers CudaThreads::ptx(const Twine& text, ArrayRef<llvm::Value*> inputs, ArrayRef<llvm::Value*> updated,
                           bool fresh) {
  std::string constraints;
  for (llvm::Value* value : updated) constraints += {'=', constraint_of(value->getType()), ','};
  for (llvm::Value* value : inputs) constraints += {constraint_of(value->getType()), ','};
  Registers operands(inputs);
  for (size_t i = 0; !fresh && i < updated.size(); ++i) {
    constraints += std::to_string(i) + ",";
    operands.push_back(updated[i]);
  }
  auto types_of = [](ArrayRef<llvm::Value*> values) {
    return llvm::map_to_vector(values, [](llvm::Value* value) { return value->getType(); });
  };
  llvm::Type* result = updated.empty() ? builder.getVoidTy() : updated[0]->getType();
  if (updated.size() > 1) result = llvm::StructType::get(builder.getContext(), types_of(updated));
  auto* type = llvm::FunctionType::get(result, types_of(operands), false);
  llvm::CallInst* call =
      builder.CreateCall(llvm::InlineAsm::get(type, text.str(), constraints + "~{memory}", true), operands);
  call->setConvergent();
  call->setDoesNotThrow();

  if (updated.size() == 1) return {call};
  Registers results;
  for (unsigned i = 0; i < updated.size(); ++i) results.push_back(builder.CreateExtractValue(call, i));
  return results;
}

}  // namespace inlay::nvidia
