// The limits are those of the CUDA programming guide's table of compute capabilities.
#include "cuda/architectures.h"

namespace inlay::runtime::cuda {

Target target_of(int capability, int64_t shared_bytes) {
  const bool is_hopper = capability == 90;
  Target target = {.name = "sm_" + std::to_string(capability) + (is_hopper ? "a" : ""),
                   .lanes = 32,
                   .shared_bytes = shared_bytes,
                   .max_threads = 1024,
                   .thread_registers = 255,
                   .has_tensor_maps = is_hopper};
  const std::pair<int, DType> first_with[] = {{70, f16}, {75, i8}, {75, u8}, {80, bf16}, {89, f8e4m3}, {89, f8e5m2}};
  for (const auto& [first, dtype] : first_with) {
    if (capability >= first) target.matrix_dtypes.push_back(dtype);
  }
  return target;
}

std::vector<Target> known_targets() {
  const std::pair<int, int64_t> shared_kibibytes[] = {{70, 96},   {72, 96},  {75, 64},  {80, 163},  {86, 99},
                                                      {87, 163},  {89, 99},  {90, 227}, {100, 227}, {103, 227},
                                                      {110, 227}, {120, 99}, {121, 99}};
  std::vector<Target> targets;
  for (const auto& [capability, kibibytes] : shared_kibibytes) {
    const Target target = target_of(capability, kibibytes << 10);
    if (target.has_tensor_maps) {  // Hopper without the instructions that only it has.
      targets.push_back(target);
      targets.back().name.pop_back();
      targets.back().has_tensor_maps = false;
    }
    targets.push_back(target);
  }
  return targets;
}

}  // namespace inlay::runtime::cuda
