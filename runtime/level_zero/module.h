// A kernel that is loaded on a Level Zero device. Once it can be launched, the runtime never unloads it.
#pragma once

#include <mutex>

#include "level_zero/hardware.h"

namespace inlay::runtime::level_zero {

class KernelModule final : public Module {
 public:
  /// Has the driver compile SPIR-V. A failure carries its log.
  static std::unique_ptr<KernelModule> build(Driver& driver, const Hardware& hardware, const std::string& spirv,
                                             const Plan& plan);

  KernelModule(Driver& driver, const Hardware& hardware, ze_module_format_t format, const std::string& code,
               const std::string& flags, const Plan& plan);

  void launch(Queue& queue, const uint64_t* slots) override;
  std::string native_binary() const;

 private:
  ze_kernel_properties_t properties() const;
  void submit(Queue& queue, const uint64_t* arguments, const ze_group_count_t& groups);

  Driver& driver_;
  const Hardware& hardware_;
  size_t slots_;  ///< With the grid's. If the kernel has fewer arguments, it reads them from memory.
  Owned<ze_module_handle_t, &Api::destroy_module> module_;
  Owned<ze_kernel_handle_t, &Api::destroy_kernel> kernel_;

  std::mutex mutex_;  ///< Arguments are state of the kernel, from when they are set until the launch is appended.
  std::vector<uint64_t> arguments_;  ///< What the kernel holds.
  bool launched_ = false;
};

/// What SPIR-V is built with, and what is added for a kernel that spills.
inline constexpr const char* build_flags =
    "-ze-opt-greater-than-4GB-buffer-required -ze-fp32-correctly-rounded-divide-sqrt";
inline constexpr const char* large_register_file = " -ze-opt-large-register-file";

}  // namespace inlay::runtime::level_zero
