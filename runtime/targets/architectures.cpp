// The limits are those of the CUDA programming guide's table of compute capabilities.
#include "targets/architectures.h"

#include <algorithm>
#include <cstdlib>

namespace inlay::runtime::cuda {
namespace {

struct Architecture {
  int capability;
  int64_t shared_kibibytes;   // Of one program.
  int sm_warps, sm_programs;  // The most that an SM holds at once.
  int typical_sms;
};

constexpr Architecture architectures[] = {{70, 96, 64, 32, 80},    {72, 96, 64, 32, 8},    {75, 64, 32, 16, 40},
                                          {80, 163, 64, 32, 108},  {86, 99, 48, 16, 72},   {87, 163, 48, 16, 16},
                                          {89, 99, 48, 24, 142},   {90, 227, 64, 32, 132}, {100, 227, 64, 32, 148},
                                          {103, 227, 64, 32, 148}, {110, 227, 48, 24, 20}, {120, 99, 48, 24, 170},
                                          {121, 99, 48, 24, 48}};

// The last that is no newer.
const Architecture& architecture_of(const Target& target) {
  const auto* next = std::ranges::upper_bound(architectures, capability_of(target), {}, &Architecture::capability);
  return next == architectures ? *next : next[-1];
}

int64_t round_up(int64_t number, int64_t unit) { return (number + unit - 1) / unit * unit; }

}  // namespace

Target target_of(int capability, int64_t shared_bytes) {
  const bool is_hopper = capability == 90;
  Target target = {.name = "sm_" + std::to_string(capability) + (is_hopper ? "a" : ""),
                   .lanes = 32,
                   .shared_bytes = shared_bytes,
                   .max_threads = 1024,
                   .thread_registers = 255,
                   .has_tensor_maps = is_hopper,
                   .has_warpgroup_mma = is_hopper};
  const std::pair<int, DType> first_with[] = {{70, f16}, {75, i8}, {75, u8}, {80, bf16}, {89, f8e4m3}, {89, f8e5m2}};
  for (const auto& [first, dtype] : first_with) {
    if (capability >= first) target.matrix_dtypes.push_back(dtype);
  }
  return target;
}

std::vector<Target> known_targets() {
  std::vector<Target> targets;
  for (const Architecture& architecture : architectures) {
    const Target target = target_of(architecture.capability, architecture.shared_kibibytes << 10);
    if (target.has_tensor_maps) {  // Hopper without the instructions that only it has.
      targets.push_back(target);
      targets.back().name.pop_back();
      targets.back().has_tensor_maps = targets.back().has_warpgroup_mma = false;
    }
    targets.push_back(target);
  }
  return targets;
}

int capability_of(const Target& target) {
  return target.name.starts_with("sm_") ? static_cast<int>(std::strtol(&target.name[3], nullptr, 10)) : 0;
}

int typical_sms(const Target& target) { return architecture_of(target).typical_sms; }

// As cuda_occupancy.h has it: each quarter of an SM deals out its registers to whole warps, and from Ampere on the
// driver keeps a kibibyte of shared memory for each program.
void find_occupancy(CoreUse& use, const Target& target, int64_t threads, int64_t shared_bytes) {
  constexpr int64_t quarters = 4, quarter_registers = 16 << 10, register_unit = 256;
  const Architecture& sm = architecture_of(target);
  const int64_t warps = round_up(threads, target.lanes) / target.lanes;
  const int64_t warp_registers = round_up(int64_t{std::max(use.registers, 1)} * target.lanes, register_unit);
  const int64_t kept = sm.capability >= 80 ? 1024 : 0, shared = round_up(shared_bytes + kept, kept ? 128 : 256);
  const std::pair<int64_t, const char*> limits[] = {
      {sm.sm_warps / warps, "threads"},
      {sm.sm_programs, "programs"},
      {quarter_registers / warp_registers * quarters / warps, "registers"},
      {((sm.shared_kibibytes << 10) + kept) / std::max<int64_t>(shared, 1), "shared memory"}};
  const auto [programs, limit] = *std::ranges::min_element(limits, {}, [](const auto& each) { return each.first; });
  use.programs = static_cast<int>(programs);
  use.limit = limit;
  use.occupancy = static_cast<double>(programs * warps) / sm.sm_warps;
}

}  // namespace inlay::runtime::cuda
