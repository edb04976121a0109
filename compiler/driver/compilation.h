// One run of the compiler: what it was asked for, and what it has made so far.
#pragma once

#include "prelude.h"

namespace inlay {

/// See inlay/compiler.h. All but the last two are kept on the kernel, so that a dumped stage describes itself.
struct Options {
  std::string target;
  int64_t lanes = 32;
  int64_t shared_bytes = 48 * 1024;
  int64_t max_threads = 1024;
  int64_t warps = 0;
  int64_t stages = 0;
  std::string libdevice;
  bool keep_stages = false;

  static Options of(func::FuncOp kernel);
  void attach_to(func::FuncOp kernel) const;
};

struct TensorMap {
  int64_t address;
  std::vector<int64_t> extents, strides, box;
  int64_t element_bytes, swizzle_bytes;
  bool adds_floats;
  bool operator==(const TensorMap&) const = default;
};

/// See inlay/compiler.h.
struct Plan {
  std::string entry;
  int64_t slots = 0;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
  int64_t scratch_bytes = 0;
  bool starts_early = false;
  std::vector<TensorMap> tensor_maps;
};

/// A pass over a kernel. It reports what it cannot do with `emitError`.
struct KernelPass {
  llvm::StringLiteral name;
  LogicalResult (*run)(func::FuncOp kernel);
};

class Compilation {
 public:
  Compilation(func::FuncOp kernel, Options options);

  /// Runs the passes in order. After each, the kernel is verified and becomes a stage of the pass's name.
  LogicalResult run(ArrayRef<KernelPass> passes);

  /// Keeps a numbered stage if stages were asked for. `file` is like "threads.ll".
  void add_stage(StringRef file, function_ref<void(llvm::raw_ostream&)> print);

  /// Keeps a last stage, like "kernel.ptx", which has no number.
  void add_final_stage(StringRef file, StringRef contents);

  func::FuncOp kernel;
  const Options options;
  Plan plan;  ///< `entry` and `slots` are set from the start.
  std::string image;
  std::vector<std::pair<std::string, std::string>> stages;
};

}  // namespace inlay
