// The library's ops, as the command line names them.
#pragma once

#include <inlay/device.h>

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace inlay::tool {

struct LibraryOp {
  struct Option {
    std::string name, help;
    std::variant<bool, int64_t, std::string> value;  ///< The default, until the command line is parsed.
  };

  std::string name, help;
  std::vector<Option> options;

  /// Calls the op as its options say, on tensors whose contents mean nothing.
  void (*call)(const LibraryOp& op, Device device);
};

std::vector<LibraryOp> library_ops();

}  // namespace inlay::tool
