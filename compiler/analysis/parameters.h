// Which of the user's tensors a view belongs to.
#pragma once

#include "dialect/tile.h"

namespace inlay {

/// An entry of a kernel's `tile.tensors`.
struct TensorParameter {
  StringRef name;
  int64_t slot, rank;
};

/// On the view of a tile of pointers: the contiguous axis of the parameter that they come from, if that is mappable.
inline constexpr llvm::StringLiteral mappable_axis_attribute = "tile.mappable_axis";

/// Whether a root is one of the kernel's tensors as it was passed, and not made from a pointer or carried by a loop.
bool is_parameter(tile::ViewOp root);

/// The parameter that has the root's origin, if the kernel names one.
std::optional<TensorParameter> parameter_of(tile::ViewOp root);

/// For messages: "w", or else "the memory".
std::string name_of(tile::ViewOp root);

}  // namespace inlay
