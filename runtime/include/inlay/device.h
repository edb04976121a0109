// Where tensors live and kernels run.
#pragma once

#include <inlay/target.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace inlay {

namespace runtime {
class Driver;
}

/// The bytes of a device's own memory that tensors have, which leaves out pinned and managed ones.
struct MemoryUse {
  int64_t held = 0;
  int64_t peak = 0;  ///< Since it was last asked for.
};

/// A handle, as cheap as a pointer and valid until the process ends. A back end's driver is not touched until one of
/// its devices is asked for.
///
///     Tensor x = Tensor::zeros({4, 4}, f32, Device::parse("cuda:1"));
class Device {
 public:
  /// `INLAY_DEVICE` if that is set, else the first GPU, else the CPU.
  static Device best();

  /// "cpu", "cuda", "cuda:1" or "level_zero:0". Throws, saying why, if there is no such device.
  static Device parse(std::string_view name);
  static Device cpu();

  /// Every device that is present, GPUs first.
  static std::vector<Device> all();

  const std::string& name() const;   ///< As `parse` takes it: "cuda:0".
  const std::string& model() const;  ///< As its maker calls it: "NVIDIA H100 80GB HBM3".
  const Target& target() const;
  int cores() const;  ///< Multiprocessors, Xe cores or CPU threads.

  /// Whether this is the CPU, whose memory the host may read. Its `target` may differ, while kernels are dumped.
  bool is_cpu() const;

  /// Waits for the work of every stream.
  void synchronize() const;

  /// Gives the memory of dropped tensors, which is otherwise kept for new ones, back to the driver.
  void release_memory() const;

  MemoryUse memory_use() const;

  bool operator==(const Device&) const = default;

  explicit Device(runtime::Driver& driver) : driver_(&driver) {}
  runtime::Driver& driver() const { return *driver_; }

 private:
  runtime::Driver* driver_;
};

/// A kind of device, and what this machine has of it.
struct Backend {
  std::string name;
  std::vector<Device> devices;
  std::string problem;  ///< Why there are no devices.

  static std::vector<Backend> all();
};

}  // namespace inlay
