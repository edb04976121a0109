// Finds an idle block that is safe to use again, or gets a new one.
#include "memory/memory_pool.h"

#include <inlay/error.h>

#include <new>
#include <string>
#include <utility>

namespace inlay::runtime {
namespace {

size_t rounded_up(size_t bytes) {
  constexpr size_t granule = 512;
  return (bytes + granule - 1) / granule * granule;
}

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

bool is_unused(Block& block, const Queue* except) {
  if (!fence_users(block, except)) return false;
  std::erase_if(block.fences, [](const std::shared_ptr<Marker>& fence) { return fence->done(); });
  return block.fences.empty();
}

// The host may touch its memory at once, and is in no queue's order.
bool is_ready_for(Block& block, const Queue& queue) {
  return is_unused(block, block.memory == Memory::device ? &queue : nullptr);
}

}  // namespace

Block MemoryPool::take(size_t bytes, Queue& queue, Memory memory) {
  return_foreign();
  std::optional<Block> block = driver_.facts.is_host ? std::nullopt : take_idle(rounded_up(bytes), queue, memory);
  if (!block) block = take_new(bytes, queue, memory);
  const std::lock_guard lock(mutex_);
  if (memory == Memory::device) use_.held += static_cast<int64_t>(block->bytes);
  use_.peak = std::max(use_.peak, use_.held);
  return std::move(*block);
}

std::optional<Block> MemoryPool::take_idle(size_t bytes, Queue& queue, Memory memory) {
  std::unique_lock lock(mutex_);
  for (auto at = idle_.lower_bound(bytes); at != idle_.end() && at->first <= bytes + bytes / 4; ++at) {
    if (at->second.memory != memory || !is_ready_for(at->second, queue)) continue;
    idle_bytes_ -= at->first;
    return std::move(idle_.extract(at).mapped());
  }
  // Others may share the device, so idle memory is held to a quarter of it.
  const size_t limit = driver_.facts.memory_bytes / 4;
  const bool over_limit = idle_bytes_ > limit;
  lock.unlock();
  if (over_limit && !queue.capturing()) trim(limit / 2);
  return std::nullopt;
}

Block MemoryPool::take_new(size_t bytes, Queue& queue, Memory memory) {
  void* address = driver_.allocate(rounded_up(bytes), memory);
  if (!address && !queue.capturing()) {
    trim(0);
    address = driver_.allocate(rounded_up(bytes), memory);
  }
  if (address) return {.address = address, .bytes = rounded_up(bytes), .memory = memory};
  throw Error(driver_.facts.name + " is out of " + (memory == Memory::pinned ? "pinned " : "") +
              "memory: " + std::to_string(bytes) + " bytes are needed");
}

MemoryUse MemoryPool::take_use() {
  const std::lock_guard lock(mutex_);
  return {use_.held, std::exchange(use_.peak, use_.held)};
}

void MemoryPool::give_back(Block block) noexcept {
  const size_t bytes = block.bytes;
  std::unique_lock lock(mutex_);
  if (block.memory == Memory::device) use_.held -= static_cast<int64_t>(bytes);
  if (driver_.facts.is_host) {
    lock.unlock();
    if (block.memory != Memory::foreign) driver_.free(block.address, block.memory);
    return;
  }
  try {
    if (block.memory == Memory::foreign) return foreign_.push_back(std::move(block));
    idle_.emplace(bytes, std::move(block));
  } catch (const std::bad_alloc&) {
    return;  // The block is lost, which is all that can safely happen to it.
  }
  idle_bytes_ += bytes;
}

void MemoryPool::return_foreign() {
  std::list<Block> leaving;  // An owner may drop other tensors, so it goes after the lock.
  const std::lock_guard lock(mutex_);
  for (auto next = foreign_.begin(); next != foreign_.end();) {
    if (const auto at = next++; is_unused(*at, nullptr)) leaving.splice(leaving.end(), foreign_, at);
  }
}

void MemoryPool::synchronize_device() {
  return_foreign();  // Takes the fences, which the wait then passes.
  driver_.synchronize();
  return_foreign();
}

void MemoryPool::trim(size_t kept_bytes) {
  return_foreign();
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
    driver_.free(block.address, block.memory);
  }
}

}  // namespace inlay::runtime
