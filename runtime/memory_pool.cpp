// Finds an idle block that is safe to use again, or gets a new one.
#include "memory_pool.h"

#include <inlay/error.h>

#include <new>
#include <string>

#include "driver.h"

namespace inlay::runtime {
namespace {

constexpr size_t granule = 512;

// Replaces the block's users, all but `except`, by fences. False if one of them cannot give a fence now.
bool fence_users(Block& block, const Queue* except) {
  bool all = true;
  std::erase_if(block.users, [&](const std::weak_ptr<Queue>& weak) {
    const std::shared_ptr<Queue> user = weak.lock();
    if (!user) return true;
    if (user.get() == except) return false;
    std::shared_ptr<Marker> fence = user->fence();
    if (fence) block.fences.push_back(fence);
    all &= fence != nullptr;
    return fence != nullptr;
  });
  return all;
}

bool is_ready_for(Block& block, const Queue& queue) {
  if (!fence_users(block, &queue)) return false;
  std::erase_if(block.fences, [](const std::shared_ptr<Marker>& fence) { return fence->done(); });
  return block.fences.empty();
}

}  // namespace

Block MemoryPool::take(size_t bytes, Queue& queue, Memory memory) {
  const size_t rounded = (bytes + granule - 1) / granule * granule;
  if (!driver_.facts.is_host) {
    std::unique_lock lock(mutex_);
    for (auto at = idle_.lower_bound(rounded); at != idle_.end() && at->first <= rounded + rounded / 4; ++at) {
      if (at->second.memory != memory || !is_ready_for(at->second, queue)) continue;
      idle_bytes_ -= at->first;
      return std::move(idle_.extract(at).mapped());
    }
    // Others may share the device, so idle memory is held to a quarter of it.
    const size_t limit = driver_.facts.memory_bytes / 4;
    const bool over_limit = idle_bytes_ > limit;
    lock.unlock();
    if (over_limit && !queue.capturing()) trim(limit / 2);
  }

  void* address = driver_.allocate(rounded, memory);
  if (!address && !queue.capturing()) {
    trim(0);
    address = driver_.allocate(rounded, memory);
  }
  if (!address) throw Error(driver_.facts.name + " is out of memory: " + std::to_string(bytes) + " bytes are needed");
  return {.address = address, .bytes = rounded, .memory = memory};
}

void MemoryPool::give_back(Block block) noexcept {
  if (driver_.facts.is_host) return driver_.free(block.address);
  const size_t bytes = block.bytes;
  const std::lock_guard lock(mutex_);
  try {
    idle_.emplace(bytes, std::move(block));
  } catch (const std::bad_alloc&) {
    return;  // The block is lost, which is all that can safely happen to it.
  }
  idle_bytes_ += bytes;
}

void MemoryPool::trim(size_t kept_bytes) {
  std::vector<Block> leaving;
  {
    const std::lock_guard lock(mutex_);
    for (auto at = idle_.end(); at != idle_.begin() && idle_bytes_ > kept_bytes;) {
      if (!fence_users((--at)->second, nullptr)) continue;
      idle_bytes_ -= at->first;
      leaving.push_back(std::move(at->second));
      at = idle_.erase(at);
    }
  }
  for (const Block& block : leaving) {
    for (const std::shared_ptr<Marker>& fence : block.fences) fence->synchronize();
    driver_.free(block.address);
  }
}

}  // namespace inlay::runtime
