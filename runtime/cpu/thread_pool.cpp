// Helpers start when first wanted, sleep when launches pause, and end with the process.
#include "cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "support/threads.h"

namespace inlay::runtime {
namespace {

/// Waking a thread takes as long as a short launch, so one that has to wait stays awake for a moment.
template <class Condition>
void wait(std::unique_lock<std::mutex>& lock, std::condition_variable& changed, Condition holds) {
  using Clock = std::chrono::steady_clock;
  lock.unlock();
  for (const auto end = Clock::now() + std::chrono::microseconds(200); !holds() && Clock::now() < end;)
    std::this_thread::yield();
  lock.lock();
  changed.wait(lock, holds);
}

class ThreadPool {
 public:
  void run(SharedWork& work, int helpers) {
    Job job = {work, helpers};
    std::unique_lock lock(mutex_);
    start_threads(helpers);
    open_jobs_.push_back(&job);
    has_open_jobs_ = true;
    lock.unlock();
    job_opened_.notify_all();

    work.join(0);

    lock.lock();
    close(job);
    wait(lock, helper_left_, [&] { return job.helping == 0; });
  }

 private:
  struct Job {
    SharedWork& work;
    int wanted;
    std::atomic<int> helping = 0;
  };

  void close(Job& job) {
    std::erase(open_jobs_, &job);
    has_open_jobs_ = !open_jobs_.empty();
  }

  void start_threads(int count) {
    try {
      for (; threads_ < count; ++threads_) start_thread([this, number = threads_ + 1] { help(number); }).detach();
    } catch (const std::system_error&) {
      return;  // Those there are will do; the caller alone can.
    }
  }

  void help(int thread) {
    std::unique_lock lock(mutex_);
    while (true) {
      wait(lock, job_opened_, [&] { return has_open_jobs_.load(); });
      Job& job = *open_jobs_.front();
      ++job.helping;
      if (--job.wanted == 0) close(job);
      lock.unlock();
      job.work.join(thread);
      lock.lock();
      close(job);
      if (--job.helping == 0) helper_left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_opened_, helper_left_;
  std::vector<Job*> open_jobs_;
  std::atomic<bool> has_open_jobs_ = false;
  int threads_ = 0;
};

// A forked child has none of the threads, and perhaps a mutex that one of them held. It starts over with a new pool.
ThreadPool* pool = [] {
  ::pthread_atfork(nullptr, nullptr, [] { pool = new ThreadPool; });
  return new ThreadPool;
}();

}  // namespace

void run_shared(SharedWork& work, int helpers) {
  if (helpers == 0) return work.join(0);
  pool->run(work, helpers);
}

}  // namespace inlay::runtime
