#include "nvidia/passes/obstacles.h"

#include "analysis/parameters.h"
#include "nvidia/passes/operands.h"
#include "simt/analysis/mma_shapes.h"

namespace inlay::nvidia {

MaybeObstacle obstacle_to_tensor_cores(tile::DotOp dot) {
  Type element = getElementTypeOrSelf(dot.getLhs());
  if (element.isF32() && !dot.getTf32()) {
    return Obstacle{"they would round f32 operands", "convert those to f16 or bf16, or pass Precision::tf32"};
  }
  auto kernel = dot->getParentOfType<func::FuncOp>();
  if (mma_k(instructions_of(kernel), element) == 0 || tile::element_bytes(dot.getType()) != word_bytes) {
    return Obstacle{llvm::formatv("those of {0} do not accumulate {1} in {2}", Options::of(kernel).target,
                                  element_name(element), element_name(dot.getType())),
                    "use f16 operands and an f32 accumulator"};
  }
  return simt::obstacle_in_shape(dot, mma_k_bytes / tile::element_bytes(element));
}

MaybeObstacle obstacle_to_wgmma(tile::DotOp dot) {
  if (MaybeObstacle obstacle = obstacle_to_tensor_cores(dot)) return obstacle;
  const int64_t columns = tile::shape_of(dot)[1],
                step = wgmma_column_step * (getElementTypeOrSelf(dot).isF32() ? 1 : 2);
  if (columns % step == 0) return std::nullopt;
  return Obstacle{llvm::formatv("its {0} columns are not a multiple of {1}", columns, step), "widen the right operand"};
}

MaybeObstacle obstacle_to_tensor_map(const Box& box) {
  tile::ViewOp root = box.window.root;
  if (is_parameter(root) && root.getMappable() && box.contiguous && box.window.axes.size() <= TensorMap::max_rank)
    return std::nullopt;
  if (MaybeObstacle obstacle = box.misalignment()) return obstacle;
  if (!is_parameter(root)) {
    return Obstacle{"the view is made from a pointer, or carried by a loop or a branch",
                    "pass the tensor as a parameter, and slice that"};
  }
  return Obstacle{name_of(root) + " does not fit a tensor map",
                  "give it at most 5 axes, extents from 1 to 2^31 - 2^21, and positive strides of whole 16 bytes"};
}

MaybeObstacle obstacle_in_fill(tile::LoadOp load) {
  if (matchPattern(load.getFill(), m_PosZeroFloat()) || matchPattern(load.getFill(), m_Zero())) return std::nullopt;
  return Obstacle{"its fill is not 0", "fill with 0, and mask what is computed from it"};
}

MaybeObstacle obstacle_to_chunks(tile::LoadOp load, const Box& box) {
  if (MaybeObstacle obstacle = box.misalignment()) return obstacle;
  auto starts_anywhere = [&](const Window::Axis& axis) {
    return axis.kept == box.contiguous && axis.narrowed && box.unbroken < box.aligned;
  };
  if (llvm::none_of(box.window.axes, starts_anywhere)) return obstacle_in_fill(load);
  return Obstacle{"a slice of the contiguous axis may end within 16 bytes", "slice the tensor before the launch"};
}

MaybeObstacle obstacle_to_tma(tile::LoadOp load, IndexAnalysis& indices) {
  const Box box(load, indices);
  if (MaybeObstacle obstacle = obstacle_to_tensor_map(box)) return obstacle;
  if (MaybeObstacle obstacle = obstacle_to_chunks(load, box)) return obstacle;
  // A ragged map follows a slice of the rows, and none one of the columns.
  ArrayRef<int64_t> shape = tile::shape_of(load);
  auto is_lost = [&](const Window::Axis& axis) {
    return axis.narrowed && (axis.kept == box.contiguous || shape.size() == 1);
  };
  if (llvm::any_of(box.window.axes, is_lost))
    return Obstacle{"the view is sliced along its contiguous axis", "slice the tensor before the launch"};
  const int64_t rows = shape[shape.size() == 1 ? 0 : 1 - *box.contiguous];
  if (rows <= TensorMap::max_box_extent) return std::nullopt;
  return Obstacle{llvm::formatv("the box has {0} rows, and TMA moves {1}", rows, TensorMap::max_box_extent),
                  "load it in parts"};
}

MaybeObstacle obstacle_to_staging(tile::LoadOp load, simt::LocalAllocOp stage, IndexAnalysis& indices) {
  const auto [matrix, transposed] = Operand::behind(stage.getSource());
  if (matrix != load) {
    return Obstacle{"the tile is changed on its way to dot",
                    "give it to dot as it is loaded, and scale the result or convert the tensor instead"};
  }
  if (!load->hasOneUse() || !stage.getSource().hasOneUse())
    return Obstacle{"the tile is not only an operand of dot", "load it a second time for its other use"};
  const Box box(load, indices);
  if (box.contiguous == (transposed ? 0U : 1U)) return std::nullopt;
  if (!box.contiguous) return box.misalignment();
  return Obstacle{"the tensor cores cannot transpose this operand", "store it with K contiguous"};
}

}  // namespace inlay::nvidia
