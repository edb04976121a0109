// Reads the compiler's table of architectures.
#include "targets/architectures.h"

#include <inlay/architectures.h>

#include <algorithm>

namespace inlay::runtime::cuda {
namespace {

using compiler::Architecture;

// A GPU that is too old for any is still listed as a device.
const Architecture& architecture_of(std::string_view name) {
  const Architecture* found = compiler::find_architecture(name);
  return found ? *found : compiler::architectures[0];
}

Target target_named(std::string name, int64_t shared_bytes) {
  const compiler::InstructionSet& instructions = architecture_of(name).instructions;
  Target target = {.name = std::move(name),
                   .lanes = 32,
                   .shared_bytes = shared_bytes,
                   .max_threads = 1024,
                   .thread_registers = 255,
                   .has_tensor_maps = instructions.has_tma,
                   .has_warpgroup_mma = instructions.has_warpgroup_mma(),
                   .has_tensor_memory = instructions.has_tcgen05,
                   .has_clusters = instructions.has_clusters};
  const compiler::MmaShapes& k = instructions.mma_k;
  const std::pair<int, DType> operands[] = {{k.f16, f16},   {k.i8, i8},     {k.i8, u8},
                                            {k.bf16, bf16}, {k.f8, f8e4m3}, {k.f8, f8e5m2}};
  for (const auto& [widest, dtype] : operands) {
    if (widest > 0) target.matrix_dtypes.push_back(dtype);
  }
  return target;
}

int64_t round_up(int64_t number, int64_t unit) { return (number + unit - 1) / unit * unit; }

}  // namespace

Target target_of(int capability, int64_t shared_bytes) {
  const std::string portable = "sm_" + std::to_string(capability), specific = portable + "a";
  const Architecture& found = architecture_of(specific);
  return target_named(found.name == specific && !found.is_opt_in ? specific : portable, shared_bytes);
}

bool runs_ptx_of(int capability, const Target& target) {
  if (capability_of(target) == 0) return false;
  const std::string_view ptx_target = architecture_of(target.name).ptx_target;
  const int least = compiler::capability_of(ptx_target);
  return ptx_target.ends_with('a') ? capability == least : capability >= least;
}

std::vector<Target> known_targets() {
  std::vector<Target> targets;
  for (const Architecture& architecture : compiler::architectures)
    targets.push_back(target_named(std::string(architecture.name), architecture.shared_kibibytes << 10));
  return targets;
}

int capability_of(const Target& target) { return compiler::capability_of(target.name); }
int typical_sms(const Target& target) { return architecture_of(target.name).typical_sms; }

// As cuda_occupancy.h has it: each quarter of an SM deals out its registers to whole warps, and from Ampere on the
// driver keeps a kibibyte of shared memory for each program.
void find_occupancy(CoreUse& use, const Target& target, int64_t threads, int64_t shared_bytes) {
  constexpr int64_t quarters = 4, quarter_registers = 16 << 10, register_unit = 256;
  const Architecture& sm = architecture_of(target.name);
  const int64_t warps = round_up(threads, target.lanes) / target.lanes;
  const int64_t warp_registers = round_up(int64_t{std::max(use.registers, 1)} * target.lanes, register_unit);
  const int64_t kept = capability_of(target) >= 80 ? 1024 : 0, shared = round_up(shared_bytes + kept, kept ? 128 : 256);
  const std::pair<int64_t, const char*> limits[] = {
      {sm.sm_warps / warps, "threads"},
      {sm.sm_ctas, "programs"},
      {quarter_registers / warp_registers * quarters / warps, "registers"},
      {((sm.shared_kibibytes << 10) + kept) / std::max<int64_t>(shared, 1), "shared memory"}};
  const auto [programs, limit] = *std::ranges::min_element(limits, {}, [](const auto& each) { return each.first; });
  use.programs = static_cast<int>(programs);
  use.limit = limit;
  use.occupancy = static_cast<double>(programs * warps) / sm.sm_warps;
}

}  // namespace inlay::runtime::cuda
