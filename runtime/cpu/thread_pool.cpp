// Helpers start when first wanted, sleep between launches, and end with the process.
#include "cpu/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace inlay::runtime {
namespace {

class ThreadPool {
 public:
  void run(SharedWork& work, int helpers) {
    Job job = {work, helpers};
    std::unique_lock lock(mutex_);
    start_threads(helpers);
    open_jobs_.push_back(&job);
    lock.unlock();
    job_opened_.notify_all();

    work.join();

    lock.lock();
    std::erase(open_jobs_, &job);
    helper_left_.wait(lock, [&] { return job.helping == 0; });
  }

 private:
  struct Job {
    SharedWork& work;
    int wanted;
    int helping = 0;
  };

  void start_threads(int count) {
    try {
      for (; threads_ < count; ++threads_) std::thread(&ThreadPool::help, this).detach();
    } catch (const std::system_error&) {
      return;  // Those there are will do; the caller alone can.
    }
  }

  void help() {
    std::unique_lock lock(mutex_);
    while (true) {
      job_opened_.wait(lock, [&] { return !open_jobs_.empty(); });
      Job& job = *open_jobs_.front();
      ++job.helping;
      if (--job.wanted == 0) std::erase(open_jobs_, &job);
      lock.unlock();
      job.work.join();
      lock.lock();
      std::erase(open_jobs_, &job);
      if (--job.helping == 0) helper_left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable job_opened_, helper_left_;
  std::vector<Job*> open_jobs_;
  int threads_ = 0;
};

// A forked child has none of the threads, and perhaps a mutex that one of them held. It starts over with a new pool.
ThreadPool& pool() {
  static ThreadPool* current = [] {
    ::pthread_atfork(nullptr, nullptr, [] { current = new ThreadPool; });
    return new ThreadPool;
  }();
  return *current;
}

}  // namespace

void run_shared(SharedWork& work, int helpers) {
  if (helpers == 0) return work.join();
  pool().run(work, helpers);
}

}  // namespace inlay::runtime
