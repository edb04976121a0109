// Compiled kernels on disk, one file for each. docs/runtime.md describes the format.
//
// A cache that cannot be used is never an error: it costs one warning, and then compilations.
#pragma once

#include <optional>
#include <string>

namespace inlay::runtime {

struct CachedKernel {
  std::string name, target, plan, binary;
};

/// `key` is a digest. A damaged entry is not found.
std::optional<CachedKernel> find_on_disk(const std::string& key);

/// Readers see the old entry or the new one, whole, even if this process is killed.
void store_on_disk(const std::string& key, const CachedKernel& kernel);

}  // namespace inlay::runtime
