// Errors that name their kernel: "file:12: in kernel 'name': what".
#pragma once

#include <inlay/error.h>

#include <string>

namespace inlay::runtime {

/// A fault at a line of a kernel whose name is not known here.
struct LocatedError : Error {
  LocatedError(const std::string& file, int64_t line, const std::string& problem)
      : Error(problem), prefix(file.empty() ? "" : file + ":" + std::to_string(line) + ": ") {}

  std::string prefix;
};

[[noreturn]] inline void fail_in_kernel(const std::string& name, const Error& error) {
  const auto* located = dynamic_cast<const LocatedError*>(&error);
  throw Error((located ? located->prefix : "") + "in kernel '" + name + "': " + error.what());
}

}  // namespace inlay::runtime
