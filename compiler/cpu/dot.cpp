// `dot`. The operands are stored in the accumulator's type, and the result is computed in blocks whose sums fill half
// of the vector registers: each step along the inner axis loads one strip of the right operand and uses it for every
// row of the block.
#include "cpu/program.h"

namespace inlay::cpu {
namespace {

constexpr int64_t block_rows = 4;

}  // namespace

Buffer Program::widened(Value operand, tile::DotOp op) {
  Type from = getElementTypeOrSelf(operand);
  Type to = op.getType().getElementType();
  Buffer buffer = scratch_.allocate(tile::with_element(operand.getType(), to));
  builder_.sweep(tile::shape_of(operand), strip_lanes, [&](Strip& strip) {
    llvm::Value* elements = evaluate(operand, strip);
    if (isa<FloatType>(to))
      elements = arithmetic_.convert(elements, cast<FloatType>(from), cast<FloatType>(to));
    else
      elements = builder_.CreateIntCast(elements, shaped_like(elements, arithmetic_.type_of(to)), !op.getIsUnsigned());
    write(buffer, strip, elements);
  });
  return buffer;
}

/// Adds the product to `rows` strips of `sums`, from `corner` down.
void Program::multiply_block(const Buffer& lhs, const Buffer& rhs, const Buffer& sums, const Strip& corner,
                             unsigned rows) {
  unsigned row_axis = corner.axis - 1;
  auto strip_at = [&](llvm::Value* row, llvm::Value* column, unsigned lanes) {
    Strip strip{.position = corner.position, .axis = corner.axis, .lanes = lanes};
    strip.position[row_axis] = row;
    strip.position[corner.axis] = column;
    return strip;
  };
  llvm::Value* column = corner.position[corner.axis];
  Values row_indices, initial;
  for (unsigned row = 0; row < rows; ++row) {
    row_indices.push_back(builder_.plus(corner.position[row_axis], row));
    initial.push_back(read(sums, strip_at(row_indices.back(), column, corner.lanes)));
  }

  llvm::Value* depth = builder_.getInt64(lhs.type.getShape().back());
  Values totals = builder_.count(builder_.getInt64(0), depth, 1, initial, [&](llvm::Value* k, Values block) {
    llvm::Value* b = read(rhs, strip_at(k, column, corner.lanes));
    for (auto [row, sum] : llvm::zip_equal(row_indices, block)) {
      llvm::Value* a = builder_.spread(read(lhs, strip_at(row, k, 1)), corner.lanes);
      if (a->getType()->isIntOrIntVectorTy())
        sum = builder_.CreateAdd(builder_.CreateMul(a, b), sum);
      else
        sum = builder_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {a->getType()}, {a, b, sum});
    }
    return block;
  });
  for (auto [row, total] : llvm::zip_equal(row_indices, totals))
    write(sums, strip_at(row, column, corner.lanes), total);
}

void Program::emit(tile::DotOp op) {
  Buffer lhs = widened(op.getLhs(), op);
  Buffer rhs = widened(op.getRhs(), op);
  Buffer sums = buffers_.at(op);
  assign(sums, op.getAcc());

  ArrayRef<int64_t> shape = op.getType().getShape();
  unsigned column_axis = shape.size() - 1;
  int64_t block_columns = registers_.count / 2 / block_rows * registers_.bytes / tile::element_bytes(op.getType());
  remark(op, "multiply-adds, in blocks of " + Twine(block_rows) + " x " + Twine(block_columns) + " sums in registers");
  builder_.sweep(shape.drop_back(2), 1, [&](Strip& batch) {
    builder_.pieces(shape[column_axis], block_columns, [&](llvm::Value* column, unsigned columns) {
      builder_.pieces(shape[column_axis - 1], block_rows, [&](llvm::Value* row, unsigned rows) {
        Strip corner{.position = batch.position, .axis = column_axis, .lanes = columns};
        corner.position.append({row, column});
        multiply_block(lhs, rhs, sums, corner, rows);
      });
    });
  });
  scratch_.release(lhs);
  scratch_.release(rhs);
}

}  // namespace inlay::cpu
