// The runtime's side of the compiler library, which lies beside libinlay and is opened when first needed.
#pragma once

#include <inlay/compiler.h>
#include <inlay/inspect.h>

#include <memory>
#include <string>

namespace inlay::runtime {

struct Compiled {
  std::string error;  ///< Names the kernel and the user's line.
  std::string image, plan;
  std::vector<Stage> stages;
};

Compiled compile(const TracedKernel& kernel, const Target& target, bool keep_stages = false);

/// A hash of all that the compiler is told: the trace, the target, the options and the launch interface's version.
std::string kernel_key(const TracedKernel& kernel, const Target& target);

/// Tells one build of the compiler, and of what it reads for `target`, from another. Opens nothing.
std::string compiler_identity(const Target& target);

/// A CPU image, linked into this process.
class LinkedObject {
 public:
  LinkedObject(const std::string& image, const std::string& entry);
  InlayCpuEntry entry() const { return entry_; }

 private:
  std::unique_ptr<InlayObject, void (*)(InlayObject*)> object_;
  InlayCpuEntry entry_;
};

}  // namespace inlay::runtime
