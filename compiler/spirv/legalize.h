// Keeps from LLVM's SPIR-V back end all that it rejects or, worse, translates wrongly without a word.
//
//   integers of other widths than 8, 16, 32, 64; sums and orderings of `i1`     wrong values
//   an extension of a truncation, and the like                                  operands of the wrong width
//   `llvm.maximum`, `llvm.minimum`                                              NaN is dropped
//   atomic loads; the orders of atomics and fences                              plain loads; no memory is ordered
//   vectors of other lengths than 2, 3, 4, 8, 16, and of `i1`; `bfloat`         rejected
//
// What has a legal form is rewritten. Then every instruction and type is held against a list of those known to be
// right, so a lowering that starts to make something new gets an error, never a wrong kernel.
#pragma once

#include "codegen/machine.h"

namespace inlay::spirv {

/// Also runs the few optimizations that make nothing illegal. The driver's compiler does the rest.
LogicalResult legalize(MachineModule& unit, Location at);

}  // namespace inlay::spirv
