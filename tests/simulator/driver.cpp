// The driver's entry points for the device and its primary context.
#include "driver.h"

#include <cstdio>

using namespace simulator;

namespace {

struct Refusal {
  Result result;
};

/// The only context is the Driver itself.
thread_local void* current_context = nullptr;

Result on_device(int device, const std::function<void(Driver&)>& body) {
  return call(Needs::initialization, [&](Driver& d) {
    require(device == 0, invalid_device);
    body(d);
  });
}

}  // namespace

namespace simulator {

// Never destroyed, since a program's own destructors may still call the driver.
Driver& driver() {
  static Driver& driver = *new Driver;
  return driver;
}

void require(bool condition, Result result) {
  if (!condition) throw Refusal{result};
}

Result call(Needs needs, const std::function<void(Driver&)>& body) try {
  Driver& d = driver();
  const std::lock_guard lock(d.mutex);
  require(d.initialized, not_initialized);
  require(needs != Needs::context || current_context, invalid_context);
  body(d);
  return success;
} catch (const Refusal& refusal) {
  return refusal.result;
}

}  // namespace simulator

DRIVER_API cuInit(unsigned flags) {
  const std::lock_guard lock(driver().mutex);
  driver().initialized |= flags == 0;
  return flags == 0 ? success : invalid_value;
}

DRIVER_API cuDriverGetVersion(int* version) {
  *version = 13000;
  return success;
}

DRIVER_API cuGetErrorName(Result error, const char** name) {
  static const auto& names =
      *new std::map<Result, const char*>{{success, "CUDA_SUCCESS"},
                                         {invalid_value, "CUDA_ERROR_INVALID_VALUE"},
                                         {out_of_memory, "CUDA_ERROR_OUT_OF_MEMORY"},
                                         {not_initialized, "CUDA_ERROR_NOT_INITIALIZED"},
                                         {invalid_device, "CUDA_ERROR_INVALID_DEVICE"},
                                         {invalid_context, "CUDA_ERROR_INVALID_CONTEXT"},
                                         {invalid_ptx, "CUDA_ERROR_INVALID_PTX"},
                                         {invalid_handle, "CUDA_ERROR_INVALID_HANDLE"},
                                         {illegal_state, "CUDA_ERROR_ILLEGAL_STATE"},
                                         {not_found, "CUDA_ERROR_NOT_FOUND"},
                                         {launch_failed, "CUDA_ERROR_LAUNCH_FAILED"},
                                         {captured_event, "CUDA_ERROR_CAPTURED_EVENT"},
                                         {capture_unsupported, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"}};
  *name = names.contains(error) ? names.at(error) : nullptr;
  return *name ? success : invalid_value;
}

DRIVER_API cuGetErrorString(Result error, const char** text) { return cuGetErrorName(error, text); }

DRIVER_API cuDeviceGetCount(int* count) {
  return on_device(0, [&](Driver&) { *count = 1; });
}
DRIVER_API cuDeviceGet(int* device, int ordinal) {
  return on_device(ordinal, [&](Driver&) { *device = ordinal; });
}

DRIVER_API cuDeviceGetName(char* name, int size, int device) {
  return on_device(device, [&](Driver&) { std::snprintf(name, size, "Simulated Hopper"); });
}

DRIVER_API cuDeviceGetAttribute(int* value, int attribute, int device) {
  static const auto& attributes = *new std::map<int, uint32_t>{
      {1, limit::threads},        // MAX_THREADS_PER_BLOCK
      {5, limit::grid_x},         // MAX_GRID_DIM_X
      {6, limit::grid_yz},        // MAX_GRID_DIM_Y
      {7, limit::grid_yz},        // MAX_GRID_DIM_Z
      {8, 48 * 1024},             // MAX_SHARED_MEMORY_PER_BLOCK
      {10, warp_size},            // WARP_SIZE
      {16, 3},                    // MULTIPROCESSOR_COUNT
      {75, 9},                    // COMPUTE_CAPABILITY_MAJOR
      {76, 0},                    // COMPUTE_CAPABILITY_MINOR
      {97, limit::shared_bytes},  // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
      {115, 1},                   // MEMORY_POOLS_SUPPORTED
  };
  return on_device(device, [&](Driver&) {
    require(attributes.contains(attribute));
    *value = int(attributes.at(attribute));
  });
}

DRIVER_API cuDevicePrimaryCtxRetain(void** context, int device) {
  return on_device(device, [&](Driver& d) { *context = &d; });
}

DRIVER_API cuCtxGetCurrent(void** context) {
  return call(Needs::initialization, [&](Driver&) { *context = current_context; });
}

DRIVER_API cuCtxSetCurrent(void* context) {
  return call(Needs::initialization, [&](Driver& d) {
    require(!context || context == &d, invalid_context);
    current_context = context;
  });
}

DRIVER_API cuDeviceTotalMem_v2(size_t* bytes, int device) {
  return on_device(device, [&](Driver&) { *bytes = limit::memory_bytes; });
}
