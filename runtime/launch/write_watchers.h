// The functions that `watch_writes` has this thread tell of each tensor that it writes.
#pragma once

#include <inlay/tensor.h>

namespace inlay::runtime {

bool has_write_watchers();
void tell_write_watchers(const Tensor& tensor);

}  // namespace inlay::runtime
