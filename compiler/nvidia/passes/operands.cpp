#include "nvidia/passes/operands.h"

#include "simt/analysis/buffers.h"

namespace inlay::nvidia {

using namespace simt;

Operand Operand::behind(Value tile) {
  auto permute = tile.getDefiningOp<tile::PermuteOp>();
  return permute ? Operand{permute.getSource(), true} : Operand{tile};
}

Operand OperandBuffers::stage(Value tile, Extents room, int k_axis) {
  auto [matrix, transposed] = Operand::behind(tile);
  Type element = getElementTypeOrSelf(tile);
  auto load = matrix.getDefiningOp<tile::LoadOp>();
  int inner = (load && Box(load, indices).contiguous == 0U) == transposed;
  if (tile::element_bytes(element) != 2 || room[inner] * 2 % mma_k_bytes != 0) inner = k_axis;

  if ((inner == 0) != transposed) {
    Value& transposed = transposed_[matrix];
    if (!transposed) {
      ArrayRef<int64_t> shape = tile::shape_of(matrix);
      OpBuilder builder(element.getContext());
      builder.setInsertionPointAfterValue(matrix);
      transposed = tile::PermuteOp::create(builder, matrix.getLoc(),
                                           RankedTensorType::get({shape[1], shape[0]}, element), matrix, {1, 0});
    }
    matrix = transposed;
  }
  return {staged(matrix, BufferType::get(element.getContext(), room[1 - inner], room[inner], element)), inner == 0};
}

tile::LoadOp load_behind(LocalAllocOp stage) {
  constexpr int most_steps = 4;
  auto varies = [](Value value) {
    return tile::is_tile(value) && !isa_and_present<arith::ConstantOp, tile::SplatOp>(value.getDefiningOp());
  };
  Operation* op = Operand::behind(stage.getSource()).matrix.getDefiningOp();
  for (int step = 0; step < most_steps && op && op->hasTrait<OpTrait::Elementwise>(); ++step) {
    const SmallVector<Value> sources = llvm::filter_to_vector(ValueRange(op->getOperands()), varies);
    op = sources.size() == 1 ? sources[0].getDefiningOp() : nullptr;
  }
  return dyn_cast_if_present<tile::LoadOp>(op);
}

}  // namespace inlay::nvidia
