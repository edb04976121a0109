// Optimizers' rules from their names and those of their fields.
#pragma once

#include <inlay/c.h>
#include <inlay/ops/optimizer.h>

namespace inlay::bindings {

/// The rule and the extras, without parameters. An extra that no setting names is that of `extras`.
ops::Group group_of(const InlayGroup& given, const ops::Extras& extras = {});

}  // namespace inlay::bindings
