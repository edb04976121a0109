// What NVIDIA's GPUs supply to the thread-level lowering, with a source file for each family of instructions. A buffer
// is held as its 32-bit address.
#pragma once

#include "nvidia/emit/cuda_arithmetic.h"
#include "nvidia/emit/swizzled_address.h"
#include "nvidia/emit/tensor_maps.h"

namespace inlay::nvidia {

inline constexpr unsigned shared_address_space = 3;

class CudaThreads final : public simt::Threads {
 public:
  /// `maps` are the kernel's parameters for the tensor maps that `plan_tensor_maps` gave.
  CudaThreads(func::FuncOp kernel, CudaArithmetic& arithmetic, ArrayRef<llvm::Value*> maps);

  llvm::Value* lane_index() override;
  llvm::Value* warp_index() override { return warp_; }
  llvm::Value* group_index(unsigned axis) override;
  llvm::Value* group_count(unsigned axis) override;
  llvm::Value* shuffle_xor(llvm::Value* word, int64_t mask) override;
  void barrier() override;
  llvm::Value* shared_memory() override;
  AtomicSupport atomic_support() override;
  llvm::Value* load_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* otherwise) override;
  llvm::Value* opaque(llvm::Value* value) override { return ptx("", {}, {value})[0]; }
  void store_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* value) override;
  void add_vector_if(llvm::Value* condition, llvm::Value* pointer, ArrayRef<llvm::Value*> values,
                     Type element) override;
  bool converts_in_pairs(Operation* conversion) override;

  using Threads::emit;
  void emit(Operation* op) override;

  /// With programmatic dependent launch, a kernel starts before the one ahead of it has ended. It touches no memory
  /// before this.
  void wait_for_prior_grids();

  /// Puts that wait before the kernel's first operation with an effect, so that the arithmetic before runs meanwhile.
  void wait_before_first_effect();

  /// The start of shared memory, as the field of a matrix descriptor.
  llvm::Value* shared_start_for_descriptors() const { return descriptor_start_; }

  /// Sets up what the CTAs of a split program need to reach one another.
  void open_mailboxes();

  /// Sets up the mbarriers of the rings that a loop's own threads fill by TMA.
  void open_own_rings();

  /// The sources of the CUDA C++ functions that were called, with their names.
  llvm::MapVector<StringRef, StringRef> callees;

 private:
  //===--- cuda_threads.cpp ---===//

  /// Inline PTX that stays where it is. Its results start as `updated`, whose values they replace, and then come its
  /// `inputs`; `$0` is the first of all these. `fresh` results have no value before.
  simt::Registers ptx(const Twine& text, ArrayRef<llvm::Value*> inputs = {}, ArrayRef<llvm::Value*> updated = {},
                      bool fresh = false);

  /// "{$first, ..., $last}".
  static std::string operand_list(size_t first, size_t size);

  llvm::Value* thread_index();
  llvm::Value* is_first_lane() { return builder.CreateIsNull(lane_index()); }

  /// In the memory of this group of consumers, and in that which all groups share.
  llvm::Value* shared_address(int64_t offset);
  llvm::Value* common_address(int64_t offset);
  llvm::Constant* shared_start();

  llvm::Value* shared_pointer(llvm::Value* address) {
    return builder.CreateIntToPtr(address, builder.getPtrTy(shared_address_space));
  }
  llvm::Value* times(llvm::Value* index, int64_t factor) { return builder.CreateMul(index, builder.getInt32(factor)); }
  void sync_warp() { ptx("bar.warp.sync 0xffffffff;"); }

  /// Between the threads' accesses to shared memory and those of TMA and wgmma.
  void fence_proxies() { ptx("fence.proxy.async.shared::cta;"); }

  /// Neighbouring elements, in as many words as they fill.
  simt::Registers words_of(ArrayRef<llvm::Value*> elements);
  simt::Registers registers_of(llvm::Value* packed);

  void emit_call(tile::CallOp call);
  void emit_shuffles(tile::LookupOp lookup);

  /// Gives whether it was arithmetic on 16-bit floats that could be done in pairs.
  bool emit_packed(Operation* op);

  template <class Op>
  bool contains() {
    return kernel.walk([](Op) { return WalkResult::interrupt(); }).wasInterrupted();
  }

  //===--- buffers.cpp: `ldmatrix`, `stmatrix`, and plain accesses to buffers ---===//

  class BufferAddress;

  void emit_local_alloc(simt::LocalAllocOp alloc);
  void emit_local_load(simt::LocalLoadOp load);
  void write_tile(ArrayRef<llvm::Value*> elements, RankedTensorType tile, llvm::Value* buffer, const Panels& panels);

  //===--- mma_sync.cpp ---===//

  class Fragments;

  void emit_mma_sync(simt::MmaOp mma);
  void multiply(simt::MmaOp mma, ArrayRef<llvm::Value*> a, ArrayRef<llvm::Value*> b, MutableArrayRef<llvm::Value*> acc);
  void instruction(simt::MmaOp mma, const Twine& form, ArrayRef<llvm::Value*> a, ArrayRef<llvm::Value*> b,
                   MutableArrayRef<llvm::Value*> acc);

  //===--- wgmma.cpp ---===//

  void emit_wgmma(simt::MmaOp mma);
  /// Keeps `ptxas` from moving instructions across this place. It drops a second end that tests the same number.
  void end_block(llvm::Value* natural_number);
  void emit_mma_wait(simt::MmaWaitOp wait);

  /// Warpgroups take turns at a row of named barriers, which starts with this one.
  void ping_pong_wait(int64_t first_barrier = first_ping_pong_barrier);
  void ping_pong_arrive(int64_t first_barrier = first_ping_pong_barrier);

  /// Among those of all groups.
  llvm::Value* warpgroup() {
    return builder.CreateAdd(builder.CreateUDiv(warp_index(), builder.getInt32(warpgroup_warps)), group_);
  }

  //===--- tcgen05.cpp: the issuer ---===//

  /// The first comes before the CTA's first barrier and the second after it. Consumers end with the third.
  void allocate_tensor_memory(simt::WarpSpecializeOp split);
  void find_tensor_memory();
  void leave_tensor_memory();

  void emit_issuer(simt::WarpSpecializeOp split);
  void emit_issue_mma(simt::IssueMmaOp mma);
  void arrive_after_mmas(llvm::Value* mbarrier);
  llvm::Value* is_issuer(simt::WarpSpecializeOp split);
  llvm::Value* issuer_bytes(int64_t offset);

  /// These tie what a thread does with tensor memory to its next barrier, and to its last.
  void fence_before_sync() { ptx("tcgen05.fence::before_thread_sync;"); }
  void fence_after_sync() { ptx("tcgen05.fence::after_thread_sync;"); }

  //===--- tensor_memory.cpp ---===//

  void emit_tmem_load(simt::TmemLoadOp load);
  void emit_tmem_store(simt::TmemStoreOp store);
  void store_scales(simt::TmemStoreOp store);
  void emit_producer_commit(simt::ProducerCommitOp commit);
  llvm::Value* warps_part_of(Value slot, const simt::Layout& layout);

  //===--- cp_async.cpp ---===//

  void emit_cp_async(simt::AsyncCopyOp copy);
  void emit_cp_async(simt::AsyncGatherOp gather);
  void emit_async_wait(simt::AsyncWaitOp wait);

  /// Brings a box only as far as the L2.
  void emit_prefetch(simt::GlobalBufferOp buffer);

  /// Copies `size` bytes where `acts` holds. Only the first `given` come from memory, and the rest are zeros.
  void cp_async(llvm::Value* acts, llvm::Value* to, llvm::Value* from, int64_t size, llvm::Value* given);

  /// A store to shared memory that waits for its load.
  struct LateStore {
    llvm::Value *acts, *to, *value;
  };
  SmallVector<LateStore> late_stores_;
  void store_late();

  /// Copies a vector if it is inside, and otherwise writes `fill` to each of its elements. One that is too narrow for
  /// `cp.async` passes through a register, and is complete after `store_late`.
  void copy_or_fill(llvm::Value* acts, llvm::Value* to, llvm::Value* from, llvm::Value* is_inside, int64_t width,
                    Value fill);

  //===--- tma_loads.cpp, tma_stores.cpp ---===//

  void emit_tma_load(simt::AsyncCopyOp load);
  void emit_tma_store(simt::TmaStoreOp store);
  void finish_tma_stores();

  //===--- rings.cpp: the slots of rings, and their mbarriers ---===//

  /// The next slot of a ring, and the parity of its phase. It lives in memory until LLVM promotes it.
  struct Cursor {
    llvm::Value* slot;
    llvm::Value* phase;
  };

  struct Ring {
    simt::RingOp op;
    bool is_filled_by_tma, is_read_by_threads, is_read_by_wgmma;
    Cursor to_fill, to_read, to_release;
    llvm::Value *free_slot = nullptr, *full_slot = nullptr;  ///< Without mbarriers: those of this iteration.
    llvm::Value* is_multicast = nullptr;                     ///< Null if it never is.
  };

  /// What the rings of one stage have taken in one block.
  struct TakenSlots {
    SmallVector<llvm::Value*> slots;
    DenseMap<Value, size_t> counts;
  };

  /// The rings that share this one's mbarriers, itself included.
  SmallVector<Ring> stage_of(simt::RingOp ring);
  /// Whether any of them is. Null if none ever is.
  llvm::Value* is_multicast(ArrayRef<Ring> stage);
  llvm::Value* take_slot(Operation* op, simt::RingOp ring, const Cursor& cursor,
                         function_ref<void(llvm::Value* slot, llvm::Value* phase)> await);
  void emit_ring(simt::RingOp ring);
  void move_rings_on(ValueRange rings);
  void initialize_mbarriers(simt::RingOp ring, int64_t producer_warps);
  void await_free_slots(simt::RingOp ring);
  void emit_acquire(simt::AcquireOp acquire);
  void emit_commit(simt::CommitOp commit);
  void emit_consumer_wait(simt::ConsumerWaitOp wait);
  void emit_consumer_release(simt::ConsumerReleaseOp release);
  llvm::Value* full_mbarrier_of(Value slot) { return mbarrier_of(simt::ring_of(slot), acquired_slots_[slot], true); }
  Cursor new_cursor();
  std::pair<llvm::Value*, llvm::Value*> advance(const Cursor& cursor, int64_t slots);
  llvm::Value* address_of(simt::RingOp ring, llvm::Value* slot);
  llvm::Value* mbarrier_of(simt::RingOp ring, llvm::Value* slot, bool full);
  void wait(llvm::Value* mbarrier, llvm::Value* parity, StringRef order = "");

  //===--- warp_specialization.cpp ---===//

  void emit_warp_specialize(simt::WarpSpecializeOp split);
  void emit_producer(simt::WarpSpecializeOp split);
  void emit_consumers(simt::WarpSpecializeOp split);
  void begin_mainloop();
  void end_mainloop();
  llvm::Value* handover_of(size_t ring, llvm::Value* group);

  /// Whether this is the thread that issues TMA.
  llvm::Value* is_leader();

  /// One lane of a warp whose lanes all ask, and always the same. `ptxas` knows that such a lane is alone, while under
  /// any other condition it wraps each TMA instruction in a loop over the lanes.
  llvm::Value* is_elected();

  //===--- clusters.cpp ---===//

  llvm::Value* cluster_rank();

  /// The address by which this CTA reaches shared memory of the one with that rank.
  llvm::Value* in_cta(llvm::Value* rank, llvm::Value* address);

  /// After `wait_for_cluster`, other CTAs may use the mbarriers that were initialized before this.
  void publish_mbarriers();
  void wait_for_cluster() { ptx("barrier.cluster.wait.aligned;"); }
  void emit_cluster_reduce(tile::ReduceOp reduce);

  const InstructionSet& instructions_ = instructions_of(kernel);
  CudaArithmetic& cuda_arithmetic_;
  SmallVector<llvm::Value*> maps_;
  bool has_wgmma_;
  const int64_t cluster_;
  llvm::Value* warp_;
  llvm::Value* group_ = builder.getInt32(0);  ///< Of consumers.
  llvm::Value* next_warpgroup_ = nullptr;     ///< In the order of a ping-pong.
  llvm::Value* descriptor_start_ = nullptr;
  int64_t producer_threads_ = 0;  ///< While the producer is emitted.
  bool is_in_issuer_ = false;
  llvm::Value* tensor_memory_ = nullptr;
  DenseMap<Value, Ring> rings_;
  DenseMap<Value, llvm::Value*> acquired_slots_;
  DenseMap<Value, llvm::Value*>
      own_phases_;  ///< In memory: a bit for each slot, which lasts from one loop to the next.
  DenseMap<std::pair<Block*, llvm::Value*>, TakenSlots> taken_slots_;  ///< By block and cursor.
  DenseMap<Operation*, Cursor> mailbox_halves_;
  Operation* first_in_cluster_ = nullptr;  ///< Of the kernel's block: the first that needs the other CTAs.
  Operation* first_effect_ = nullptr;      ///< Likewise: the first that must wait for the grids before.
  int64_t chained_mmas_ = 0;
};

/// The addresses in a buffer of a thread's elements of a tile.
class CudaThreads::BufferAddress {
 public:
  /// Only the lanes and warps of `layout` matter.
  BufferAddress(CudaThreads& threads, llvm::Value* buffer, const Panels& panels, RankedTensorType tile, int inner,
                const simt::Layout& layout);

  /// Of the element that is at `position` from the thread's first.
  llvm::Value* operator()(simt::Extents position) const;

 private:
  llvm::IRBuilderBase& builder_;
  int inner_;
  int64_t element_bytes_;
  bool adds_without_carry_;  ///< Whether a thread's column and a register's share no bit.
  simt::Coordinates row_strides_;
  SwizzledAddress first_;
};

}  // namespace inlay::nvidia
