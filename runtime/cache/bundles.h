// The bundles that this process has loaded.
#pragma once

#include <inlay/inspect.h>

#include "cache/bundle_file.h"

namespace inlay::runtime {

/// The entries that do what `kernel` does and that such a device can run, the best first. They last for ever.
std::vector<const BundledKernel*> bundled_for(const TracedKernel& kernel, const Target& device);

inline bool is_bundled(const TracedKernel& kernel, const Target& device) {
  return !bundled_for(kernel, device).empty();
}

/// Whether an entry for any target does what `kernel` does.
bool is_in_a_bundle(const TracedKernel& kernel);

/// What entries of the kernel's name assume of their tensors, where that is less than it does. The most comes first.
std::vector<std::vector<ViewKind>> weaker_bundled_kinds(const TracedKernel& kernel, const Target& device);

/// What a GPU should report, for ops to choose their tiles by. Without a compiler that is the best bundled target that
/// it can stand in for.
Target deployed_target(const Target& own);

}  // namespace inlay::runtime
