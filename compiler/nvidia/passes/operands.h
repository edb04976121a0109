// Puts the operands of products in shared memory.
#pragma once

#include "nvidia/arch/fragments.h"

namespace inlay::nvidia {

/// A matrix, or the transposition of one.
struct Operand {
  /// Looks through a transposition.
  static Operand behind(Value tile);

  Value matrix;
  bool transposed = false;
};

class OperandBuffers {
 public:
  /// A buffer with `room` for an operand, whose axis `k_axis` is K. Its rows run the way that the tile
  /// lies in memory, if the tensor cores can read it so: they transpose only 16-bit elements, 16 at a time.
  Operand stage(Value tile, simt::Extents room, int k_axis);

  IndexAnalysis indices;

 private:
  DenseMap<Value, Value> transposed_;
};

/// The load that a buffer holds, as it is or after elementwise steps on it alone. Null if there is none.
tile::LoadOp load_behind(simt::LocalAllocOp stage);

}  // namespace inlay::nvidia
