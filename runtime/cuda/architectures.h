// What each generation of NVIDIA's GPUs offers.
#pragma once

#include <inlay/target.h>

#include <vector>

namespace inlay::runtime::cuda {

/// The target of a GPU whose compute capability is `capability`, such as 86 for 8.6.
Target target_of(int capability, int64_t shared_bytes);

std::vector<Target> known_targets();

}  // namespace inlay::runtime::cuda
