// What keeps a product off the tensor cores, and a load from TMA and `cp.async`. Each gives nothing if the path is
// open.
#pragma once

#include "analysis/remarks.h"
#include "nvidia/arch/hopper.h"
#include "simt/pipeline/async_load.h"

namespace inlay::nvidia {

MaybeObstacle obstacle_to_tensor_cores(tile::DotOp dot);

/// `shape` is that of the product, or of its transposition if the operands are to be swapped.
MaybeObstacle obstacle_to_wgmma(tile::DotOp dot, simt::Extents shape);

/// To a tensor map that describes the box's root, with the box's `contiguous` axis innermost.
MaybeObstacle obstacle_to_tensor_map(const Box& box);

/// To each transport's giving just what a load promises.
MaybeObstacle obstacle_to_tma(const simt::AsyncLoad& load, IndexAnalysis& indices);
MaybeObstacle obstacle_to_cp_async(Operation* load, IndexAnalysis& indices);

/// To TMA, in the shape of a box alone.
MaybeObstacle obstacle_in_shape(RankedTensorType tile, unsigned inner, simt::BufferType buffer);

/// Whether a box is worth asking at run time if its offset lets TMA copy it.
bool suits_tma_if_aligned(const Box& box, Value fill, RankedTensorType tile, simt::BufferType buffer);

/// To any copy into shared memory.
MaybeObstacle obstacle_in_fill(Operation* load);

}  // namespace inlay::nvidia
