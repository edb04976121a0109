// One GPU in one context, and the limits that it reports.
#pragma once

#include <array>

#include "driver.h"
#include "level_zero/api.h"

namespace inlay::runtime::level_zero {

struct Hardware {
  /// Throws, saying why, if kernels cannot run on the device. Makes a context if given none.
  static Hardware query(ze_driver_handle_t driver, ze_device_handle_t device, ze_context_handle_t context);

  ze_driver_handle_t driver;
  ze_device_handle_t device;
  ze_context_handle_t context;

  Driver::Facts facts;   ///< All but the name.
  std::string identity;  ///< The device and the driver's version, which a native binary is good for.
  std::vector<uint32_t> compute_groups;
  std::array<uint32_t, 3> max_grid;
  uint64_t max_allocation_bytes;
  bool can_exceed_allocation_limit;
  bool has_large_register_file;
  double seconds_per_tick;
  uint64_t timestamp_mask;
};

/// The GPUs of a driver.
std::vector<ze_device_handle_t> gpus_of(ze_driver_handle_t driver);

}  // namespace inlay::runtime::level_zero
