// Kernels that are compiled ahead of time, in one file. `inlay bundle` makes one.
#pragma once

#include <inlay/inspect.h>

#include <string>
#include <string_view>
#include <vector>

namespace inlay::bundle {

/// Makes launches look in this bundle before they compile, as they do in the bundles that `INLAY_BUNDLE` names.
/// Throws if the file is no bundle, or its index is damaged.
void load(const std::string& path);

/// The same for a bundle in memory. The bytes are copied, unless the same ones were loaded before.
void load_bytes(std::string_view bytes);

/// The kernels to compile for one target.
struct ForTarget {
  Target target;
  std::vector<TracedKernel> kernels;
};

/// Compiles the kernels in parallel, and gives the bytes of their bundle. Throws if one does not compile.
std::string make(const std::vector<ForTarget>& contents);

/// One kernel in a bundle.
struct Entry {
  std::string kernel, target;
  std::string arguments;    ///< What the kernel is specialized for, in words.
  bool has_binary = false;  ///< Whether there is a cubin beside the PTX.
  int64_t bytes = 0;
  std::string damage;  ///< Why the entry cannot be used, or empty.
};

/// Reads and checks every entry of a bundle.
std::vector<Entry> entries(const std::string& path);

}  // namespace inlay::bundle
