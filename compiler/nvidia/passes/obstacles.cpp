#include "nvidia/passes/obstacles.h"

#include "analysis/parameters.h"
#include "nvidia/arch/blackwell.h"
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
  ArrayRef<int64_t> shape = tile::shape_of(dot);
  if (shape.size() == 3 && (shape[1] % warp_rows != 0 || shape[2] % warp_rows != 0))
    return Obstacle{"the rows or columns of a batch's matrices are not a multiple of 16",
                    "load larger boxes: what lies outside the tensor is 0"};
  return simt::obstacle_in_shape(dot, mma_k_bytes / tile::element_bytes(element));
}

MaybeObstacle obstacle_to_wgmma(tile::DotOp dot, simt::Extents shape) {
  if (MaybeObstacle obstacle = obstacle_to_tensor_cores(dot)) return obstacle;
  if (shape.size() != 2) return Obstacle{"it is a batch of products", "give each program one large matrix"};
  auto kernel = dot->getParentOfType<func::FuncOp>();
  if (Options::of(kernel).warps % warpgroup_warps != 0)
    return Obstacle{"the warps are not a multiple of 4", "ask for 4 or 8, or for none"};
  const int64_t step = instructions_of(kernel).has_tcgen05
                           ? tcgen05_column_step
                           : wgmma_column_step * (getElementTypeOrSelf(dot).isF32() ? 1 : 2);
  if (shape[1] % step == 0) return std::nullopt;
  return Obstacle{llvm::formatv("its {0} columns are not a multiple of {1}", shape[1], step),
                  "widen the right operand"};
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

/// To TMA, in all but the box's offset.
static MaybeObstacle obstacle_beside_offset(const Box& box, Value fill, RankedTensorType tile,
                                            simt::BufferType buffer) {
  if (MaybeObstacle obstacle = obstacle_to_tensor_map(box)) return obstacle;
  if (!tile::is_zero(fill)) return Obstacle{"its fill is not 0", "fill with 0, and mask what is computed from it"};
  if (tile.getRank() != 2 && llvm::any_of(box.window.axes, [](const Window::Axis& axis) { return axis.narrowed; }))
    return Obstacle{"the view is sliced, and the box's rank is not 2", "slice the tensor before the launch"};
  return obstacle_in_shape(tile, *box.contiguous, buffer);
}

MaybeObstacle obstacle_to_tma(const simt::AsyncLoad& load, IndexAnalysis& indices) {
  auto boxed = dyn_cast<tile::LoadOp>(load.load);
  if (!boxed) return Obstacle{"it is by index", "if the elements are a box of a tensor, load them as one"};
  const Box box(boxed, indices);
  if (MaybeObstacle obstacle = obstacle_beside_offset(box, boxed.getFill(), load.tile(), load.buffer)) return obstacle;
  if (MaybeObstacle obstacle = box.misalignment()) return obstacle;
  if (box.unbroken_at_start == box.aligned) return std::nullopt;
  return Obstacle{"a slice of the contiguous axis may begin within 16 bytes",
                  "say where it begins with assume_multiple"};
}

bool suits_tma_if_aligned(const Box& box, Value fill, RankedTensorType tile, simt::BufferType buffer) {
  // A small box is usually a vector, which starts anywhere.
  constexpr int64_t least_bytes = 2 * 1024;
  return buffer.bytes() >= least_bytes && !obstacle_beside_offset(box, fill, tile, buffer);
}

MaybeObstacle obstacle_in_shape(RankedTensorType tile, unsigned inner, simt::BufferType buffer) {
  const Panels panels(buffer);
  const int64_t element_bytes = tile::element_bytes(tile);
  if (tile.getDimSize(inner) * element_bytes % vector_bytes != 0)
    return Obstacle{"the box's rows are not whole multiples of 16 bytes", "load a wider box"};
  simt::Coordinates moved(tile.getShape());
  moved[inner] = panels.width / element_bytes;
  const int64_t longest = *llvm::max_element(moved);
  if (longest <= TensorMap::max_box_extent) return std::nullopt;
  return Obstacle{llvm::formatv("the box has an extent of {0}, and TMA moves {1}", longest, TensorMap::max_box_extent),
                  "load it in parts"};
}

MaybeObstacle obstacle_in_fill(Operation* load) {
  auto gather = dyn_cast<tile::GatherOp>(load);
  if (!gather || isa_and_present<arith::ConstantOp, tile::SplatOp>(gather.getFill().getDefiningOp()))
    return std::nullopt;
  return Obstacle{"its fill is a tile", "fill with a number, and choose with where() afterwards"};
}

MaybeObstacle obstacle_to_cp_async(Operation* load, IndexAnalysis& indices) {
  if (MaybeObstacle obstacle = obstacle_in_fill(load)) return obstacle;
  const simt::MemoryRuns runs(load, indices);
  const int64_t element_bytes = tile::element_bytes(load->getResult(0).getType());
  if (runs.vector * element_bytes >= word_bytes) return std::nullopt;
  if (tile::shape_of(load->getResult(0))[runs.inner] * element_bytes < word_bytes)
    return Obstacle{"its rows are shorter than 4 bytes", "load the columns of several iterations at once"};
  if (MaybeObstacle obstacle = isa<tile::GatherOp>(load) ? std::nullopt : Box(load, indices).misalignment())
    return obstacle;
  return Obstacle{"its elements are not known to lie in aligned runs of 4 bytes",
                  "if they do, say so with assume_multiple"};
}

}  // namespace inlay::nvidia
