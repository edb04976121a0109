// Optimizers' rules from their names and those of their fields.
#pragma once

#include <inlay/c.h>
#include <inlay/ops/optimizer.h>

namespace inlay::bindings {

/// The rule and the extras, without parameters.
ops::Group group_of(const InlayGroup& given);

}  // namespace inlay::bindings
