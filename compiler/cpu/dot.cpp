// `dot`. The operands are stored in the accumulator's type, and the result is computed in blocks whose sums fill most
// of the vector registers: each step along the common axis loads one strip of the right operand and uses it for every
// row of the block.
#include "cpu/program.h"

namespace inlay::cpu {
namespace {

constexpr int64_t most_block_rows = 6;

/// Steps along the common axis in one turn of its loop.
constexpr int64_t unrolled_steps = 4;

/// Transposes a square of vectors. Each round exchanges the off-diagonal quarters of smaller squares.
void transpose(LoopBuilder& builder, MutableArrayRef<llvm::Value*> rows) {
  const int size = static_cast<int>(rows.size());
  for (int half = size / 2; half > 0; half /= 2) {
    SmallVector<int> upper, lower;
    for (int lane = 0; lane < size; ++lane) {
      upper.push_back(lane & half ? size + lane - half : lane);
      lower.push_back(lane & half ? size + lane : lane + half);
    }
    for (int row = 0; row < size; ++row) {
      if (row & half) continue;
      llvm::Value *a = rows[row], *b = rows[row + half];
      rows[row] = builder.CreateShuffleVector(a, b, upper);
      rows[row + half] = builder.CreateShuffleVector(a, b, lower);
    }
  }
}

}  // namespace

llvm::Value* Program::widen(Value operand, tile::DotOp op, Strip& strip) {
  llvm::Value* elements = evaluate(operand, strip);
  Type to = op.getType().getElementType();
  if (isa<FloatType>(to))
    return arithmetic_.convert(elements, cast<FloatType>(getElementTypeOrSelf(operand)), cast<FloatType>(to));
  return builder_.CreateIntCast(elements, shaped_like(elements, arithmetic_.type_of(to)), !op.getIsUnsigned());
}

/// A transposed operand is read down its columns, which are its source's rows, and turned in registers.
Buffer Program::widened(Value operand, tile::DotOp op) {
  Buffer buffer = scratch_.allocate(tile::with_element(operand.getType(), op.getType().getElementType()));
  ArrayRef<int64_t> shape = tile::shape_of(operand);
  const unsigned side = registers_.bytes / tile::element_bytes(op.getType());
  const bool is_turned = operand.getDefiningOp<tile::PermuteOp>() && !buffers_.contains(operand) && shape.size() == 2;
  if (!is_turned || shape[0] % side != 0 || shape[1] % side != 0) {
    builder_.sweep(shape, strip_lanes, [&](Strip& strip) { write(buffer, strip, widen(operand, op, strip)); });
    return buffer;
  }
  builder_.pieces(shape[1], side, [&](llvm::Value* column, unsigned) {
    builder_.pieces(shape[0], side, [&](llvm::Value* row, unsigned) {
      Values square;
      for (unsigned i = 0; i < side; ++i) {
        Strip down{.position = {row, builder_.plus(column, i)}, .axis = 0, .lanes = side};
        square.push_back(widen(operand, op, down));
      }
      transpose(builder_, square);
      for (auto [i, across] : llvm::enumerate(square))
        write(buffer, {.position = {builder_.plus(row, i), column}, .axis = 1, .lanes = side}, across);
    });
  });
  return buffer;
}

/// Gives `rows` strips of the result their values, from `corner` down.
void Program::multiply_block(tile::DotOp op, const Buffer& lhs, const Buffer& rhs, const Strip& corner, unsigned rows) {
  unsigned row_axis = corner.axis - 1;
  auto strip_at = [&](llvm::Value* row, llvm::Value* column, unsigned lanes) {
    Strip strip{.position = corner.position, .axis = corner.axis, .lanes = lanes};
    strip.position[row_axis] = row;
    strip.position[corner.axis] = column;
    return strip;
  };
  llvm::Value* column = corner.position[corner.axis];
  Values row_indices, sums;
  for (unsigned row = 0; row < rows; ++row) {
    row_indices.push_back(builder_.plus(corner.position[row_axis], row));
    Strip strip = strip_at(row_indices.back(), column, corner.lanes);
    sums.push_back(evaluate(op.getAcc(), strip));
  }

  const int64_t depth = lhs.type.getShape().back(), steps = std::gcd(depth, unrolled_steps);
  sums = builder_.count(builder_.getInt64(0), builder_.getInt64(depth), steps, sums,
                        [&](llvm::Value* first, Values block) {
                          for (int64_t step = 0; step < steps; ++step) {
                            llvm::Value* k = builder_.plus(first, step);
                            llvm::Value* b = read(rhs, strip_at(k, column, corner.lanes));
                            for (auto [row, sum] : llvm::zip_equal(row_indices, block)) {
                              llvm::Value* a = builder_.spread(read(lhs, strip_at(row, k, 1)), corner.lanes);
                              if (a->getType()->isIntOrIntVectorTy())
                                sum = builder_.CreateAdd(builder_.CreateMul(a, b), sum);
                              else
                                sum = builder_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {a->getType()}, {a, b, sum});
                            }
                          }
                          return block;
                        });
  for (auto [row, sum] : llvm::zip_equal(row_indices, sums)) define(op, strip_at(row, column, corner.lanes), sum);
}

void Program::emit(tile::DotOp op) {
  SmallVector<Buffer, 2> operands, copies;
  for (Value operand : {op.getLhs(), op.getRhs()}) {
    const bool is_ready = buffers_.contains(operand) && getElementTypeOrSelf(operand) == op.getType().getElementType();
    operands.push_back(is_ready ? buffers_.at(operand) : copies.emplace_back(widened(operand, op)));
  }

  // A quarter of the registers is left for the operands.
  ArrayRef<int64_t> shape = op.getType().getShape();
  const unsigned column_axis = shape.size() - 1;
  const int64_t block_rows = std::min(shape[column_axis - 1], most_block_rows);
  const int64_t vectors = llvm::bit_floor<uint64_t>(registers_.count * 3 / 4 / std::max<int64_t>(block_rows, 2));
  const int64_t block_columns = vectors * registers_.bytes / tile::element_bytes(op.getType());
  remark(op, "multiply-adds, in blocks of " + Twine(block_rows) + " x " + Twine(block_columns) + " sums in registers");
  builder_.sweep(shape.drop_back(2), 1, [&](Strip& batch) {
    builder_.pieces(shape[column_axis], block_columns, [&](llvm::Value* column, unsigned columns) {
      builder_.pieces(shape[column_axis - 1], block_rows, [&](llvm::Value* row, unsigned rows) {
        Strip corner{.position = batch.position, .axis = column_axis, .lanes = columns};
        corner.position.append({row, column});
        multiply_block(op, operands[0], operands[1], corner, rows);
      });
    });
  });
  for (const Buffer& copy : copies) scratch_.release(copy);
}

}  // namespace inlay::cpu
