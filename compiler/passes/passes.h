// The passes over tile IR that know nothing of threads. Each is described at the head of its file.
#pragma once

#include "support/compilation.h"

namespace inlay {

LogicalResult simplify(func::FuncOp kernel);
LogicalResult differentiate(func::FuncOp kernel);
LogicalResult resolve_views(func::FuncOp kernel);
LogicalResult guard_masks(func::FuncOp kernel);
LogicalResult check_integers(func::FuncOp kernel);
LogicalResult check_nan(func::FuncOp kernel);

void erase_unused(func::FuncOp kernel);

/// Merges equal operations, and erases those that nothing uses.
void clean_up(func::FuncOp kernel);

}  // namespace inlay
