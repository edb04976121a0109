// Lowers a kernel whose tiles have layouts to the LLVM IR of one thread.
//
// A tile becomes the values in that thread's registers, and every tile operation is unrolled over them. A target
// derives from `Threads`, supplies the few instructions that differ between GPUs, and lowers its own operations.
#pragma once

#include "analysis/indices.h"
#include "analysis/remarks.h"
#include "codegen/atomics.h"
#include "dialect/simt.h"

namespace inlay::simt {

/// What one thread holds of a tile, in the layout's order; one value for a scalar.
using Registers = SmallVector<llvm::Value*, 1>;

class Threads {
 public:
  Threads(func::FuncOp kernel, Arithmetic& arithmetic);
  virtual ~Threads() = default;

  /// Emits the kernel where the builder stands, without a return. `slots` are its `i64` parameters, the grid's last.
  LogicalResult emit_kernel(ArrayRef<llvm::Value*> slots);

  //===--- What a target supplies. Indices are `i32`. ---===//

  virtual llvm::Value* lane_index() = 0;
  virtual llvm::Value* warp_index() = 0;

  /// The hardware's grid, which is the kernel's own or that one flattened into x.
  virtual llvm::Value* group_index(unsigned axis) = 0;
  virtual llvm::Value* group_count(unsigned axis) = 0;

  /// The `i32` of the lane whose index differs in the bits of `mask`.
  virtual llvm::Value* shuffle_xor(llvm::Value* word, int64_t mask) = 0;

  /// See `simt.barrier`.
  virtual void barrier() = 0;

  /// The start of shared memory. It is aligned to 16 bytes at least.
  virtual llvm::Value* shared_memory() = 0;

  virtual AtomicSupport atomic_support() = 0;

  /// Accesses that happen only if `condition` holds, by default behind a branch. What they move is an integer or a
  /// vector of `i32`, aligned to its size.
  virtual llvm::Value* load_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* otherwise);
  virtual void store_if(llvm::Value* condition, llvm::Value* pointer, llvm::Value* value);

  /// Adds neighbouring floats atomically, if `condition` holds. Only an atomic with `simt.atomic_bytes` asks for this.
  virtual void add_vector_if(llvm::Value*, llvm::Value*, ArrayRef<llvm::Value*>, Type) {
    llvm_unreachable("this target has no atomics on vectors");
  }

  /// Whether a conversion to floats is best done for two elements at once. By default, those between 16 and 32 bits
  /// are.
  virtual bool converts_in_pairs(Operation* conversion);

  /// A target takes the operations that are its own, like `simt.mma`, and passes on the others.
  virtual void emit(Operation* op);

  /// The same value, of which the optimizer knows nothing. So what is computed from it stays where it is.
  virtual llvm::Value* opaque(llvm::Value* value) { return value; }

  //===--- Values ---===//

  void emit(Block& block);
  Registers get(Value value);
  llvm::Value* scalar(Value value) { return get(value)[0]; }
  void set(Value value, Registers registers) { values_[value] = std::move(registers); }

  /// A scalar is held like a tile of one element.
  Layout layout(Value value) const { return tile::is_tile(value) ? layout_of(value) : Layout::replicated(cta); }

  /// Neighbouring elements as one integer or vector of `i32`, as they lie in memory, and back.
  llvm::Value* pack(ArrayRef<llvm::Value*> elements);
  Registers unpack(llvm::Value* packed, Type element);

  /// Of any scalar.
  llvm::Value* shuffle(llvm::Value* value, int64_t mask);

  //===--- Where this thread stands ---===//

  /// The sum of its coordinates in a layout, each times a stride, as an `i32`. Registers add constants to it.
  llvm::Value* offset(const Layout& layout, Extents strides);
  llvm::Value* coordinate(const Layout& layout, int axis);

  llvm::Value* is_owner(const Layout& layout);

  /// Whether the register at `position` holds an element, and is not padding; along `only`, or along all axes.
  llvm::Value* holds_element(const Layout& layout, Extents shape, Extents position, std::optional<int> only = {});

  llvm::Value* shared_at(int64_t offset);

  //===--- Control flow ---===//

  using Body = function_ref<Registers()>;

  /// Gives what the branch that was taken gives.
  Registers branch(llvm::Value* condition, Body then, Body otherwise);
  void when(llvm::Value* condition, function_ref<void()> then);

  /// Carries values through `for (i = begin; i < end; i += step)`, which never overflows.
  Registers loop(llvm::Value* begin, llvm::Value* end, llvm::Value* step, const Registers& start,
                 function_ref<Registers(llvm::Value* index, const Registers& carried)> body);

  /// `a && b`, which folds where either is constant.
  llvm::Value* both(llvm::Value* a, llvm::Value* b);

  void fail(Operation* op, const Twine& why);

  func::FuncOp kernel;
  Cta cta;  ///< The threads that hold the tiles of the code that is being emitted.
  Arithmetic& arithmetic;
  llvm::IRBuilderBase& builder;
  IndexAnalysis indices;

 private:
  void emit_elementwise(Operation* op);
  void emit_ramp(tile::RampOp ramp);
  llvm::Value* program_id(unsigned axis);
  llvm::Value* weigh_digits(const Layout& layout, function_ref<int64_t(const Digit&)> weight);

  void emit_for(scf::ForOp op);
  void emit_if(scf::IfOp op);
  void emit_while(scf::WhileOp op);
  Registers carry(ValueRange values);
  void receive(ValueRange values, ArrayRef<llvm::Value*> carried);
  llvm::BasicBlock* new_block(StringRef name);

  DenseMap<Value, Registers> values_;
  SmallVector<llvm::Value*, 3> grid_;
  bool failed_ = false;
};

// The operations that need more than a thread's own registers.
void emit_load(Threads& threads, tile::LoadOp load);
void emit_store(Threads& threads, tile::StoreOp store);
void emit_gather(Threads& threads, tile::GatherOp gather);
void emit_scatter(Threads& threads, tile::ScatterOp scatter);
void emit_atomics(Threads& threads, tile::AtomicOp atomic);
void emit_lookup(Threads& threads, tile::LookupOp lookup);
void emit_histogram(Threads& threads, tile::HistogramOp histogram);
void emit_scan(Threads& threads, tile::ScanOp scan);
void emit_rearrangement(Threads& threads, Operation* op);
void emit_reduce(Threads& threads, tile::ReduceOp reduce);
void emit_partial_sum(Threads& threads, PartialSumOp sum);
void emit_dot(Threads& threads, tile::DotOp dot);

}  // namespace inlay::simt
