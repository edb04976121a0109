// What the `inlay` command can do, once its arguments are parsed. Each function gives the exit status.
#pragma once

#include <inlay/error.h>

#include <string>
#include <vector>

#include "library_ops.h"

namespace inlay::tool {

/// A mistake on the command line, as opposed to a failure of the work. The exit status is 2, not 1.
class UsageError : public Error {
 public:
  using Error::Error;
};

int list_devices();

int list_cache();
int verify_cache();
int clear_cache();

/// One of `op`, `file` and `program` says what to dump.
struct DumpRequest {
  std::string target, stage, out;
  const LibraryOp* op = nullptr;
  std::string file;
  std::vector<std::string> program;
};

int dump(const DumpRequest& request);

}  // namespace inlay::tool
