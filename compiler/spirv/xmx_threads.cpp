// Writes operands to shared memory, and multiplies them.
#include "spirv/builtins.h"
#include "spirv/xmx.h"

namespace inlay::spirv {

using namespace simt;

namespace {

/// Whether a thread's part of a coordinate and a register's never carry into the next multiple of `period` together.
bool adds_without_carry(const Layout& layout, int axis, int64_t period) {
  return llvm::all_of(llvm::concat<const Digit>(layout.registers, layout.lanes, layout.warps), [&](const Digit& digit) {
    return digit.axis != axis || digit.step % period == 0 || period % digit.step == 0;
  });
}

int64_t pitch_of(Value buffer) { return cast<BufferType>(buffer.getType()).getColumns(); }

}  // namespace

void XmxThreads::emit(Operation* op) {
  TypeSwitch<Operation*>(op)
      .Case([&](LocalAllocOp stage) { emit_local_alloc(stage); })
      .Case([&](MmaOp mma) { emit_mma(mma); })
      .Case([&](MmaWaitOp wait) { set(wait, get(wait.getSource())); })
      .Default([&](Operation*) { SpirvThreads::emit(op); });
}

AtomicSupport XmxThreads::atomic_support() {
  AtomicSupport support = SpirvThreads::atomic_support();
  support.float_adds = {Float32Type::get(kernel.getContext())};
  return support;
}

llvm::Value* XmxThreads::address(Value buffer, llvm::Value* row, llvm::Value* column) {
  auto constant = [&](int64_t value) { return builder.getInt32(value); };
  llvm::Value* group = builder.CreateMul(builder.CreateUDiv(row, constant(xmx_rows)), constant(pitch_of(buffer)));
  group =
      builder.CreateAdd(group, builder.CreateAdd(column, builder.CreateUDiv(column, constant(columns_between_gaps))));
  llvm::Value* element =
      builder.CreateAdd(builder.CreateMul(group, constant(xmx_rows)), builder.CreateURem(row, constant(xmx_rows)));
  return builder.CreateGEP(builder.getInt16Ty(), shared_at(SharedRange::of(buffer.getDefiningOp()).offset), element);
}

/// The address of an element that is further on by rows and columns which add without a carry.
llvm::Value* XmxThreads::moved(Value buffer, llvm::Value* address, int64_t rows, int64_t columns) {
  const int64_t elements = (rows / xmx_rows * pitch_of(buffer) + past_gaps(columns)) * xmx_rows + rows % xmx_rows;
  return builder.CreateConstGEP1_32(builder.getInt16Ty(), address, elements);
}

void XmxThreads::emit_local_alloc(LocalAllocOp stage) {
  const Layout& layout = layout_of(stage.getSource());
  ArrayRef<int64_t> shape = tile::shape_of(stage.getSource());
  const Registers elements = get(stage.getSource());
  const int64_t vector = std::gcd(layout.vector(0), xmx_rows);
  const bool separable = adds_without_carry(layout, 0, xmx_rows) && adds_without_carry(layout, 1, columns_between_gaps);

  llvm::Value *owner = is_owner(layout), *row = coordinate(layout, 0), *column = coordinate(layout, 1);
  llvm::Value* first = address(stage, row, column);
  for (size_t r = 0; r < elements.size(); r += vector) {
    const Coordinates at = coordinates(layout.registers, r, 2);
    llvm::Value* pointer = separable ? moved(stage, first, at[0], at[1])
                                     : address(stage, builder.CreateAdd(row, builder.getInt32(at[0])),
                                               builder.CreateAdd(column, builder.getInt32(at[1])));
    store_if(both(owner, holds_element(layout, shape, at)), pointer, pack(ArrayRef(elements).slice(r, vector)));
  }
}

/// 8 rows of this lane's column, as four words.
Registers XmxThreads::read(Value buffer, llvm::Value* address, int64_t rows, int64_t columns) {
  llvm::Type* words = llvm::FixedVectorType::get(builder.getInt32Ty(), xmx_rows / 2);
  llvm::Value* loaded =
      builder.CreateAlignedLoad(words, moved(buffer, address, rows, columns), llvm::Align(2 * xmx_rows));
  return unpack(loaded, IntegerType::get(kernel.getContext(), 32));
}

llvm::Value* XmxThreads::vector_of(ArrayRef<llvm::Value*> elements) {
  llvm::Value* vector = llvm::PoisonValue::get(llvm::FixedVectorType::get(elements[0]->getType(), elements.size()));
  for (auto [index, element] : llvm::enumerate(elements)) vector = builder.CreateInsertElement(vector, element, index);
  return vector;
}

void XmxThreads::emit_mma(MmaOp mma) {
  Value lhs = mma.getLhs(), rhs = mma.getRhs();
  const Layout& layout = layout_of(mma);
  const int64_t rows = count(layout.registers, 0), blocks = count(layout.registers, 1);
  const auto buffer = cast<BufferType>(rhs.getType());
  const int64_t k_extent = buffer.getRows();
  const StringRef name = buffer.getElementType().isF16() ? "intel_sub_group_f16_f16_matrix_mad_k16"
                                                         : "intel_sub_group_bf16_bf16_matrix_mad_k16";
  llvm::Type* halves = llvm::FixedVectorType::get(builder.getInt16Ty(), xmx_rows);

  // One step along K, from `k` on.
  auto step = [&](llvm::Value* k, Registers acc) {
    Registers left;
    for (int64_t row = 0; row < rows; row += xmx_rows) {
      if (tile::is_tile(lhs)) {
        const int64_t first = (row * k_extent + xmx_rows * cast<llvm::ConstantInt>(k)->getSExtValue()) / xmx_k;
        left.push_back(vector_of(ArrayRef(get(lhs)).slice(first, xmx_rows)));
      } else {
        llvm::Value* corner = address(lhs, coordinate(layout, 0), builder.CreateAdd(k, lane_index()));
        left.push_back(builder.CreateBitCast(vector_of(read(lhs, corner, row, 0)), halves));
      }
    }
    llvm::Value* corner = address(rhs, k, coordinate(layout, 1));
    for (int64_t block = 0; block < blocks; ++block) {
      Registers words = read(rhs, corner, 0, block * xmx_columns);
      words.append(read(rhs, corner, xmx_rows, block * xmx_columns));
      llvm::Value* b = vector_of(words);
      for (auto [index, a] : llvm::enumerate(left)) {
        MutableArrayRef<llvm::Value*> part = MutableArrayRef(acc).slice((index * blocks + block) * xmx_rows, xmx_rows);
        llvm::Value* c = vector_of(part);
        llvm::copy(unpack(call_in_place(builder, name, c->getType(), {a, b, c}), mma.getType()), part.begin());
      }
    }
    return acc;
  };

  // Registers cannot be indexed, so only a product of two buffers is a loop.
  Registers acc = get(mma.getAcc());
  if (!tile::is_tile(lhs))
    return set(mma, loop(builder.getInt32(0), builder.getInt32(k_extent), builder.getInt32(xmx_k), acc, step));
  for (int64_t k = 0; k < k_extent; k += xmx_k) acc = step(builder.getInt32(k), acc);
  set(mma, acc);
}

}  // namespace inlay::spirv
