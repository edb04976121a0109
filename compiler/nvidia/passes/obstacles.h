// What keeps a product off the tensor cores, and a box from TMA and `cp.async`. Each gives nothing if the path is open.
#pragma once

#include "analysis/remarks.h"
#include "nvidia/arch/hopper.h"

namespace inlay::nvidia {

MaybeObstacle obstacle_to_tensor_cores(tile::DotOp dot);
MaybeObstacle obstacle_to_wgmma(tile::DotOp dot);

/// To a tensor map that describes the box's root, with the box's `contiguous` axis innermost.
MaybeObstacle obstacle_to_tensor_map(const Box& box);

/// To any copy that passes no register, which can only fill with 0.
MaybeObstacle obstacle_in_fill(tile::LoadOp load);

/// To such a copy in chunks of 16 bytes.
MaybeObstacle obstacle_to_chunks(tile::LoadOp load, const Box& box);

/// To TMA's giving just what a load of a matrix, or of a row, promises.
MaybeObstacle obstacle_to_tma(tile::LoadOp load, IndexAnalysis& indices);

/// To copying a load straight into the buffer that it is staged in.
MaybeObstacle obstacle_to_staging(tile::LoadOp load, simt::LocalAllocOp stage, IndexAnalysis& indices);

}  // namespace inlay::nvidia
