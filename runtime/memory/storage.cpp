// What happens when a queue touches some storage for the first time.
#include "memory/storage.h"

#include <algorithm>

namespace inlay::runtime {

Storage::Storage(size_t bytes, Queue& origin, Memory memory)
    : pool_(*origin.driver.pool), origin_(origin.id), block_(pool_.take(bytes, origin, memory)) {
  if (!block_.users.empty()) known_users_[origin_ % known_users_.size()] = origin_;
}

std::shared_ptr<Marker> Storage::origin_fence(const Queue& queue) {
  if (queue.id == origin_) return nullptr;
  for (const std::weak_ptr<Queue>& weak : block_.users) {
    if (const std::shared_ptr<Queue> user = weak.lock(); user && user->id == origin_) return user->fence();
  }
  return nullptr;
}

void Storage::add_user(Queue& queue) {
  const std::lock_guard lock(mutex_);
  std::erase_if(block_.users, [](const std::weak_ptr<Queue>& user) { return user.expired(); });
  if (std::ranges::none_of(block_.users,
                           [&](const std::weak_ptr<Queue>& user) { return user.lock().get() == &queue; })) {
    if (const std::shared_ptr<Marker> fence = origin_fence(queue)) queue.wait(fence);
    block_.users.push_back(queue.weak_from_this());
  }
  known_users_[queue.id % known_users_.size()].store(queue.id, std::memory_order_release);
}

// A graph cannot wait for work outside it, so the host does. Nor is the queue a user: the graph may run anywhere.
void Access::add_to_graph(const std::shared_ptr<Storage>& storage) {
  std::unique_lock lock(storage->mutex_);
  const std::shared_ptr<Marker> fence = storage->origin_fence(queue_);
  lock.unlock();
  if (fence) fence->synchronize();
  queue_.retain(storage);
}

}  // namespace inlay::runtime
