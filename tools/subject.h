// Whose kernels a command is about.
#pragma once

#include <inlay/inspect.h>

#include <string>
#include <vector>

#include "library_ops.h"

namespace inlay::tool {

struct Subject {
  std::vector<LibraryOp> ops;
  std::string file;
  std::vector<std::string> program;
  int cores = 0;
};

/// Prints what goes wrong, and lets the work go on.
class Problems {
 public:
  void report(const std::string& problem);
  int status() const { return any_ ? 1 : 0; }

 private:
  bool any_ = false;
};

Target parse_target(const std::string& name);

std::vector<TracedKernel> collect(const Subject& subject, const Target& target, Problems& problems);

/// The compiler does not know the name of a `.mlir` file, so its messages and origins lack it.
std::string with_file_name(std::string text, const Subject& subject);

}  // namespace inlay::tool
