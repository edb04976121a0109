#include "nvidia/operands.h"

#include "simt/buffers.h"

namespace inlay::nvidia {

using namespace simt;

Operand Operand::behind(Value tile) {
  auto permute = tile.getDefiningOp<tile::PermuteOp>();
  return permute ? Operand{permute.getSource(), true} : Operand{tile};
}

Operand Stager::stage(Value tile, Extents room, int depth) {
  auto [matrix, transposed] = Operand::behind(tile);
  Type element = getElementTypeOrSelf(tile);
  auto load = matrix.getDefiningOp<tile::LoadOp>();
  int inner = (load && Box(load, indices).contiguous == 0U) == transposed;
  if (tile::element_bytes(element) != 2 || room[inner] * 2 % depth_bytes != 0) inner = depth;

  if ((inner == 0) != transposed) {
    Value& turned = turned_[matrix];
    if (!turned) {
      ArrayRef<int64_t> shape = tile::shape_of(matrix);
      OpBuilder builder(element.getContext());
      builder.setInsertionPointAfterValue(matrix);
      turned = tile::PermuteOp::create(builder, matrix.getLoc(), RankedTensorType::get({shape[1], shape[0]}, element),
                                       matrix, {1, 0});
    }
    matrix = turned;
  }
  return {staged(matrix, BufferType::get(element.getContext(), room[1 - inner], room[inner], element)), inner == 0};
}

tile::LoadOp load_behind(StageOp stage, IndexAnalysis& indices) {
  const auto [matrix, turned] = Operand::behind(stage.getSource());
  auto load = matrix.getDefiningOp<tile::LoadOp>();
  if (!load || !load->hasOneUse() || !stage.getSource().hasOneUse()) return nullptr;
  return Box(load, indices).contiguous == (turned ? 0U : 1U) ? load : nullptr;
}

bool fills_zero(tile::LoadOp load) {
  return matchPattern(load.getFill(), m_PosZeroFloat()) || matchPattern(load.getFill(), m_Zero());
}

bool moves_in_chunks(tile::LoadOp load, const Box& box) {
  auto starts_anywhere = [&](const Window::Axis& axis) {
    return axis.kept == box.contiguous && axis.narrowed && box.unbroken < box.aligned;
  };
  return fills_zero(load) && box.aligned * tile::element_bytes(load.getType()) == vector_bytes &&
         llvm::none_of(box.window.axes, starts_anywhere);
}

}  // namespace inlay::nvidia
