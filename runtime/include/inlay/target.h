// What kernels are compiled for.
#pragma once

#include <inlay/dtype.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace inlay {

/// What a kind of device offers, for ops to choose their tiles by. Two devices with equal targets run the same code.
///
///     int rows = device.target().shared_bytes >= 128 * 1024 ? 128 : 64;
struct Target {
  std::string name;
  int lanes = 1;                          ///< Threads in a warp or sub-group.
  int64_t shared_bytes = 0;               ///< The most shared memory of one program; on a CPU, its share of the cache.
  int max_threads = 1;                    ///< The most threads of one program.
  int thread_registers = 64;              ///< The 32-bit values that one thread can surely hold without spilling.
  std::vector<DType> matrix_dtypes = {};  ///< The inputs that the hardware's matrix instructions take.
  bool has_tensor_maps = false;           ///< Whether boxes can move by TMA.
  bool has_warpgroup_mma = false;         ///< Whether `dot` can use `wgmma` or `tcgen05`.
  bool has_tensor_memory = false;         ///< Whether it is `tcgen05`, whose accumulators are in tensor memory.
  bool has_clusters = false;              ///< Whether a launch's `cluster` has an effect.
  bool has_block_loads = false;           ///< Whether Intel's 2D block loads can bring a `dot` its operands.

  /// The target of a typical device of that name, which need not be present. For an unknown name, the error lists the
  /// known ones.
  static Target parse(std::string_view name);
  static std::vector<Target> all();

  bool is_cpu() const { return name == "cpu"; }
  bool has_matrix(DType dtype) const;
  bool operator==(const Target&) const = default;
};

}  // namespace inlay
