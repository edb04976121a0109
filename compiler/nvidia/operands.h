// Puts the operands of products in shared memory.
#pragma once

#include "nvidia/matrices.h"

namespace inlay::nvidia {

/// A matrix, or the transposition of one.
struct Operand {
  /// Looks through a transposition.
  static Operand behind(Value tile);

  Value matrix;
  bool transposed = false;
};

class Stager {
 public:
  /// A buffer with `room` for an operand, whose axis `depth` is the common one. Its rows run the way that the tile
  /// lies in memory, if the tensor cores can read it so: they transpose only 16-bit elements, 16 at a time.
  Operand stage(Value tile, simt::Extents room, int depth);

  IndexAnalysis indices;

 private:
  DenseMap<Value, Value> turned_;
};

/// The load that a buffer holds, if nothing else uses it and its contiguous axis becomes the buffer's rows.
tile::LoadOp load_behind(simt::StageOp stage, IndexAnalysis& indices);

bool fills_zero(tile::LoadOp load);

/// Whether a copy that passes no register gives what a load promises: its fill is 0, and its rows start 16-byte chunks.
bool moves_in_chunks(tile::LoadOp load, const Box& box);

}  // namespace inlay::nvidia
