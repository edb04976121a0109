// Sections share a lock, which a fork takes for itself.
#include "support/fork.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace inlay::runtime {
namespace {

pthread_rwlock_t sections = PTHREAD_RWLOCK_INITIALIZER;
std::atomic<int> waiting_forks = 0;
thread_local int depth = 0;

// A kernel's lambda that forks is in a section itself, and cannot wait for the threads that may be waiting for it.
void before_fork() {
  if (depth > 0) return;
  ++waiting_forks;
  ::pthread_rwlock_wrlock(&sections);
  --waiting_forks;
  depth = -1;
}

void in_parent() {
  if (depth > 0) return;
  depth = 0;
  ::pthread_rwlock_unlock(&sections);
}

void in_child() {
  waiting_forks = 0;
  ::pthread_rwlock_init(&sections, nullptr);
  if (depth < 0) depth = 0;
  if (depth > 0) ::pthread_rwlock_rdlock(&sections);
}

[[gnu::constructor]] void register_handlers() { ::pthread_atfork(before_fork, in_parent, in_child); }

}  // namespace

// A depth of -1 is that of a thread in the middle of its own fork, where other libraries' handlers may call inlay.
void ForkGuard::enter() {
  if (depth < 0) return;
  if (++depth > 1) return;
  // New sections give way to a fork, but not for ever: a thread that is in one may be waiting for this thread.
  constexpr int most_milliseconds = 1000;
  for (int waited = 0; waiting_forks.load(std::memory_order_relaxed) > 0 && waited < most_milliseconds; ++waited)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  ::pthread_rwlock_rdlock(&sections);
}

void ForkGuard::leave() {
  if (depth <= 0) return;
  if (--depth == 0) ::pthread_rwlock_unlock(&sections);
}

}  // namespace inlay::runtime
