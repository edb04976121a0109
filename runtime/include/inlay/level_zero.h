// Running kernels in a program that has its own Level Zero context and queues.
//
//     Device device = level_zero::borrow_device({driver, gpu, context});
//     Tensor x = Tensor::borrow(pointer, {n}, {1}, f32, device);
//     kernel({.grid = {n}, .stream = level_zero::borrow_queue(queue, ordinal, device)}, x);
//
// An immediate command list is borrowed with `Stream::borrow`. Work on a borrowed list or queue comes after all that
// was put there before, and before all that is put there later.
#pragma once

#include <inlay/device.h>
#include <inlay/stream.h>

#include <cstdint>

namespace inlay::level_zero {

/// A `ze_driver_handle_t`, a `ze_device_handle_t` and a `ze_context_handle_t`.
struct Handles {
  void* driver = nullptr;
  void* device = nullptr;
  void* context = nullptr;

  bool operator==(const Handles&) const = default;
};

/// A device's handles. Throws if it is no Level Zero device.
Handles handles_of(Device device);

/// Makes a device in the program's own context, which must live until the process ends.
/// The same handles give the same device.
Device borrow_device(const Handles& handles);

/// Wraps a `ze_command_queue_handle_t` of the device's context that was made for the compute queue group `ordinal`.
Stream borrow_queue(void* queue, uint32_t ordinal, Device device);

}  // namespace inlay::level_zero
