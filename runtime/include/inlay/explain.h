// Why a kernel is as fast as it is: what the compiler made of each line, and what the result takes of the hardware.
#pragma once

#include <inlay/inspect.h>

#include <optional>
#include <string>
#include <vector>

namespace inlay {

/// A decision of one of the compiler's passes.
struct Remark {
  std::string file;
  int64_t line = 0;
  std::string subject;  ///< "load of w"
  std::string text;     ///< "no TMA, since the stride of w is not a multiple of 16 bytes"
  bool missed = false;  ///< Whether it tells of a fast path that was not taken.
  std::string remedy;   ///< "pad its rows to a multiple of 8 elements", or empty.

  auto operator<=>(const Remark&) const = default;
};

/// What a kernel takes of an SM, according to `ptxas`.
struct CoreUse {
  int registers = 0;        ///< Of one thread.
  int64_t spill_bytes = 0;  ///< The bytes that one thread spills to local memory.
  int programs = 0;         ///< How many programs run on an SM at once.
  std::string limit;        ///< What limits that: "registers", "shared memory", "threads" or "programs".
  double occupancy = 0;     ///< Their warps, as a share of the most that an SM can hold.
};

/// What `explain` finds out about a kernel.
struct Explanation {
  std::vector<Remark> remarks;  ///< By file and line.
  int64_t threads = 0;          ///< Of one program.
  int64_t shared_bytes = 0;     ///< Likewise; on the CPU, the scratch memory that holds its tiles.
  std::optional<CoreUse> core;  ///< For NVIDIA's GPUs, if `ptxas` knows the target.
  std::string error;            ///< Why the kernel does not compile, or empty.
};

/// Compiles a kernel, and reports what the compiler made of each line and which fast paths it could not take.
///
///     for (const Remark& remark : explain(matmul.trace(target, {}, a, b, c), target).remarks)
///       if (remark.missed) std::cout << remark.line << ": " << remark.text << "\n";
Explanation explain(const TracedKernel& kernel, const Target& target);

}  // namespace inlay
