#include "support/jobs.h"

#include <unistd.h>

#include <cstdio>
#include <system_error>
#include <utility>

#include "support/processor.h"
#include "support/system.h"
#include "support/threads.h"

namespace inlay::runtime {

using namespace std::chrono_literals;

Progress::~Progress() {
  if (is_shown_) std::fputs("\r\033[K", stderr);
}

void Progress::show(const char* verb, size_t done, size_t total) {
  if (std::chrono::steady_clock::now() - start_ < 1s || !::isatty(STDERR_FILENO)) return;
  std::fprintf(stderr, "\rinlay: %s: %s %zu of %zu\033[K", printable(title_).c_str(), verb, done, total);
  is_shown_ = true;
}

Jobs::Jobs(size_t count, std::function<void(size_t)> job) : job_(std::move(job)), errors_(count) {
  try {
    while (threads_.size() < std::min<size_t>(count, usable_threads()))
      threads_.push_back(start_thread([this] { work(); }));
  } catch (const std::system_error&) {
    if (threads_.empty()) work();
  }
}

void Jobs::stop() {
  std::unique_lock lock(mutex_);
  ended_ += errors_.size() - std::exchange(begun_, errors_.size());
  std::vector<std::thread> threads = std::move(threads_);
  lock.unlock();
  advanced_.notify_all();
  for (std::thread& thread : threads) thread.join();
}

void Jobs::work() {
  std::unique_lock lock(mutex_);
  while (begun_ < errors_.size()) {
    const size_t number = begun_++;
    lock.unlock();
    try {
      job_(number);
    } catch (...) {
      errors_[number] = std::current_exception();
    }
    lock.lock();
    ++ended_;
    advanced_.notify_all();
  }
}

bool Jobs::done() const {
  const std::lock_guard lock(mutex_);
  return ended_ == errors_.size();
}

const std::vector<std::exception_ptr>& Jobs::wait(Progress* progress) const {
  std::unique_lock lock(mutex_);
  while (!advanced_.wait_for(lock, 100ms, [&] { return ended_ == errors_.size(); })) {
    if (progress) progress->show("compiled", ended_, errors_.size());
  }
  return errors_;
}

void Jobs::finish(Progress* progress) const {
  for (const std::exception_ptr& error : wait(progress)) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace inlay::runtime
