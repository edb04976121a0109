// The layouts in which shape operations need no shared memory.
#pragma once

#include "dialect/simt.h"

namespace inlay::simt {

/// The layout of an operand from which no element leaves its warp to give `result`, if there is one.
std::optional<Layout> source_layout(OpOperand& operand, const Layout& result);

/// The other way round. A reduction has one too.
std::optional<Layout> result_layout(Operation* op, const Layout& source);

/// Whether a reshape, a slice or a concatenation has been given such layouts.
bool stays_in_warps(Operation* op);

}  // namespace inlay::simt
