// How `attention_decode` divides its keys.
#pragma once

#include <inlay/tensor.h>

namespace inlay::ops::attending {

/// As many programs for the keys of one sequence as fill the device of `q`.
int64_t splits_for(const Tensor& q, int64_t key_heads, int64_t keys);

}  // namespace inlay::ops::attending
