// How a compiled kernel is launched. inlay/compiler.h says what the fields mean.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace inlay::runtime {

struct TensorMap {
  static constexpr int max_rank = 5;

  int64_t address = 0;
  std::vector<int64_t> extents, strides, box;
  int64_t element_bytes = 0, swizzle_bytes = 0;
  bool adds_floats = false;
};

/// How much of checked mode a kernel is compiled with.
enum class Checks { none, faults, faults_and_nan };

struct CheckSite {
  std::string kind, file;
  int64_t line = 0;
  std::string text;
  std::vector<int64_t> shape;
  int64_t bytes = 0, slot = -1, rank = 0;
};

struct Plan {
  std::string entry;
  int64_t slots = 0;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
  int64_t scratch_bytes = 0;
  bool starts_early = false;
  bool is_unordered = false;
  std::vector<TensorMap> tensor_maps;
  std::vector<CheckSite> checks;

  /// Throws if the text is no plan, or names a slot that the kernel does not have.
  static Plan parse(std::string_view json);
};

}  // namespace inlay::runtime
