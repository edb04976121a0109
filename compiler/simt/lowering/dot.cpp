// A `tile.dot` without matrix instructions.
//
// Both operands go to shared memory. A rolled loop then runs along K, and in each iteration a thread reads
// the few elements of a column of one and a row of the other that its own block of the result needs.
#include <mlir/Dialect/Utils/IndexingUtils.h>

#include "analysis/box.h"
#include "simt/lowering/shared.h"

namespace inlay::simt {
namespace {

Registers widened(Threads& threads, tile::DotOp dot, Value operand) {
  llvm::Type* sum = threads.arithmetic.type_of(dot.getType());
  auto from = dyn_cast<FloatType>(getElementTypeOrSelf(operand));
  return llvm::map_to_vector<1>(threads.get(operand), [&](llvm::Value* element) {
    if (!from) return threads.builder.CreateIntCast(element, sum, !dot.getIsUnsigned());
    return threads.arithmetic.convert(element, from, cast<FloatType>(getElementTypeOrSelf(dot)));
  });
}

/// Reads one operand's factor for each register of the result, from the slab at `slab`.
Registers factors(Threads& threads, tile::DotOp dot, const CellMap& operand, int common_axis, llvm::Value* slab,
                  int64_t cells) {
  llvm::IRBuilderBase& builder = threads.builder;
  const Layout& layout = layout_of(dot);
  llvm::Type* type = threads.arithmetic.type_of(dot.getType());
  Coordinates strides = operand.strides;
  strides[common_axis] = 0;
  int64_t furthest = operand.first;
  for (auto [axis, stride] : llvm::enumerate(strides)) furthest += (layout.cover(axis) - 1) * stride;
  const int inner = layout.registers.empty() ? 0 : layout.registers[0].axis;
  const int64_t vector =
      strides[inner] == 1 ? std::gcd(layout.vector(inner), vector_bytes / tile::element_bytes(dot.getType())) : 1;

  llvm::Value* own = threads.offset(layout, strides);
  std::map<int64_t, llvm::Value*> read;
  Registers result;
  for (int64_t r = 0; r < count(layout.registers); ++r) {
    const int64_t cell = operand.first + linearize(coordinates(layout.registers, r, strides.size()), strides);
    if (!read.contains(cell)) {
      llvm::Value* index = builder.CreateAdd(own, builder.getInt32(cell));
      // Padding slots may read anything, but not outside the slab.
      if (furthest >= cells)
        index = builder.CreateBinaryIntrinsic(llvm::Intrinsic::umin, index, builder.getInt32(cells - vector));
      llvm::Value* zeros = threads.pack(Registers(vector, llvm::Constant::getNullValue(type)));
      llvm::Value* loaded = threads.load_if(builder.getTrue(), builder.CreateGEP(type, slab, index), zeros);
      for (auto [i, element] : llvm::enumerate(threads.unpack(loaded, dot.getType()))) read[cell + i] = element;
    }
    result.push_back(read[cell]);
  }
  return result;
}

}  // namespace

void emit_dot(Threads& threads, tile::DotOp dot) {
  llvm::IRBuilderBase& builder = threads.builder;
  remark(dot, "multiply-adds, with both operands in shared memory");
  const Slabs slabs(dot);
  const SharedRange scratch = SharedRange::of(dot);
  const int64_t room = scratch.bytes / (slabs.cells * slabs.cell_bytes);
  const int rank = dot.getType().getRank();
  const Registers lhs = widened(threads, dot, dot.getLhs()), rhs = widened(threads, dot, dot.getRhs());

  auto accumulate = [&](llvm::Value* step, Registers acc) {
    llvm::Type* type = acc[0]->getType();
    llvm::Value* slab = builder.CreateGEP(type, threads.shared_at(scratch.offset),
                                          builder.CreateMul(step, builder.getInt32(slabs.cells)));
    const Registers left = factors(threads, dot, slabs.lhs, rank - 1, slab, slabs.cells);
    const Registers right = factors(threads, dot, slabs.rhs, rank - 2, slab, slabs.cells);
    for (auto [sum, a, b] : llvm::zip(acc, left, right)) {
      sum = type->isIntegerTy() ? builder.CreateAdd(builder.CreateMul(a, b), sum) : builder.CreateFMA(a, b, sum);
    }
    return acc;
  };

  Registers acc = threads.get(dot.getAcc());
  for (int64_t begin = 0; begin < slabs.depth; begin += room) {
    const int64_t steps = std::min(room, slabs.depth - begin);
    const Piece piece{scratch.offset, begin * slabs.cells, (begin + steps) * slabs.cells};
    if (begin > 0) threads.barrier();
    write_piece(threads, slabs.lhs, piece, getElementTypeOrSelf(dot), lhs);
    write_piece(threads, slabs.rhs, piece, getElementTypeOrSelf(dot), rhs);
    threads.barrier();
    acc = threads.loop(builder.getInt32(0), builder.getInt32(steps), builder.getInt32(1), acc, accumulate);
  }
  threads.set(dot, acc);
}

}  // namespace inlay::simt
