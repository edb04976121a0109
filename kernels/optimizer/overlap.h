// Whether tensors share memory.
#pragma once

#include <inlay/tensor.h>

#include <optional>
#include <utility>
#include <vector>

namespace inlay::ops {

/// The indices, in order, of two tensors that share a byte; the same twice if two elements of one tensor do. Tensors
/// that interleave, as the column blocks of one matrix do, share none. Elements are at least 2 bytes wide.
std::optional<std::pair<size_t, size_t>> find_overlap(const std::vector<Tensor>& tensors);

}  // namespace inlay::ops
