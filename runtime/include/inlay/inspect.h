// Looking at kernels without the device that they are meant for.
#pragma once

#include <inlay/device.h>
#include <inlay/target.h>
#include <inlay/trace.h>

#include <functional>
#include <string>
#include <vector>

namespace inlay {

/// One specialization of a kernel, as the compiler gets it.
struct TracedKernel {
  std::string name;
  std::string ir;  ///< Tile IR without locations, which identifies the code.
  int warps = 0, stages = 0;

  /// Gives the IR with the user's lines, for messages. Printing it is a third of a trace's time, which a kernel that
  /// is cached can do without. Where this is unset, `ir` serves.
  std::function<std::string()> located_ir = {};

  std::vector<ViewKind> tensors = {};  ///< What it assumes of its tensors.
  std::string arguments = {};          ///< That and its constants, in words.

  /// Whether the code tells profilers the user's lines, and its stages have origins.
  bool keeps_lines = false;

  /// "NAME-KEY": a file name that is safe whatever the name, and differs wherever the compiled code does.
  std::string label(const Target& target) const;
};

/// The kernels that `work` launches on the device it is given, which reports `target` and runs nothing. It
/// also reports `cores`, by which some ops choose their tiles; 0 is as many as a typical device has.
///
///     auto kernels = trace_kernels(Target::parse("sm_90a"), [](Device device) {
///       Tensor x = Tensor::empty({4096, 768}, bf16, device);
///       softmax({.grid = {4096}}, x, x, 768);
///     });
std::vector<TracedKernel> trace_kernels(const Target& target, const std::function<void(Device)>& work, int cores = 0);

struct ProgramTrace {
  std::vector<TracedKernel> kernels;
  int status = 0;  ///< The program's exit status, or 128 plus the signal that ended it.
};

/// The kernels that a program launches when it runs on a CPU device that reports `target`. What it prints goes to
/// standard error.
ProgramTrace trace_program(const Target& target, const std::vector<std::string>& command, int cores = 0);

/// A step on a kernel's way, named like a file: "01-traced.mlir", ..., "kernel.ptx".
struct Stage {
  /// From line `first` of the contents on, which counts from 0, they come from this line of the user's. Line 0 is none.
  struct Origin {
    int64_t first = 0;
    std::string file;
    int64_t line = 0;
  };

  std::string file;
  std::string contents;
  std::vector<Origin> origins = {};
};

struct Stages {
  std::vector<Stage> stages;  ///< As far as the compiler came.
  std::string error;          ///< Why it stopped, or empty.
};

/// Compiles without the cache, and keeps every stage.
///
///     Stages stages = compile_stages(scale.trace(target, {}, x, 0.5f, 1024), target);
Stages compile_stages(const TracedKernel& kernel, const Target& target);

/// "kernel.sass", the machine code of a stage of PTX. Throws if `ptxas` or `nvdisasm` is missing or fails.
Stage disassemble(const Stage& ptx, const Target& target);

/// The paths of the CUDA toolkit's files that are in use. One that was not found is empty.
struct CudaToolkit {
  std::string ptxas;      ///< Without it, the driver compiles PTX, more slowly.
  std::string libdevice;  ///< Without it, kernels with functions like `exp` do not compile for NVIDIA's GPUs.
  std::string nvrtc;      ///< Without it, nor do those that call a `CudaFunction`.
  std::string nvdisasm;   ///< Without it, there is no SASS to look at.

  static CudaToolkit find();
};

/// Assembles PTX as a launch would, and gives what `ptxas -v` says of it: registers, spills and warnings. Throws if
/// there is no `ptxas`, or it refuses the code.
std::string assembler_report(const std::string& ptx, const Target& target);

}  // namespace inlay
