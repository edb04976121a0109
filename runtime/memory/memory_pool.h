// Stream-ordered allocation, for any device.
//
// Asking a GPU's driver for memory is slow, and giving it back waits for the device. So the memory of a dropped
// tensor is kept, with the queues that have used it. One of those may have it again at once, as its new work runs
// behind the old; for every other user, a fence must have passed. Nothing waits, and nothing is put in a captured
// graph: unlike the driver's own pool, this one gives graphs ordinary memory, which outlives each replay.
#pragma once

#include <inlay/device.h>

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "driver.h"
#include "support/fork.h"

namespace inlay::runtime {

struct Block {
  void* address = nullptr;
  size_t bytes = 0;
  Memory memory = Memory::device;
  std::vector<std::weak_ptr<Queue>> users;      ///< Queues that may hold work on it. One that is gone holds none.
  std::vector<std::shared_ptr<Marker>> fences;  ///< Stand for former users, once the block is idle.
  std::shared_ptr<const void> owner;            ///< Of foreign memory.
};

class MemoryPool {
 public:
  explicit MemoryPool(Driver& driver) : driver_(driver) {}

  Driver& driver() const { return driver_; }

  /// A block whose only user, if any, is `queue`. Throws if the device is out of memory.
  Block take(size_t bytes, Queue& queue, Memory memory = Memory::device);

  /// Calls no GPU driver, so it may be called from a driver's callback.
  void give_back(Block block) noexcept;

  /// Frees idle blocks, waiting for their users, until at most `kept_bytes` are left.
  void trim(size_t kept_bytes);

  /// Drops the owners of the foreign blocks that no work uses any more.
  void return_foreign();

  /// Waits for the device, and drops the owners of the foreign blocks that its work was using.
  void synchronize_device();

  /// Starts the peak afresh.
  MemoryUse take_use();

 private:
  std::optional<Block> take_idle(size_t bytes, Queue& queue, Memory memory);
  Block take_new(size_t bytes, Queue& queue, Memory memory);

  Driver& driver_;
  Mutex mutex_;
  std::multimap<size_t, Block> idle_;  // By size, then by age.
  size_t idle_bytes_ = 0;
  std::list<Block> foreign_;
  MemoryUse use_;
};

}  // namespace inlay::runtime
