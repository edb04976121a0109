// Long jobs, such as compilations, on a thread for each core.
#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace inlay::runtime {

/// A line on standard error, if that is a terminal and the work has taken a second. It is wiped at the end.
class Progress {
 public:
  explicit Progress(std::string title) : title_(std::move(title)) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// "inlay: TITLE: compiled 3 of 16"
  void show(const char* verb, size_t done, size_t total);

 private:
  std::string title_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  bool is_shown_ = false;
};

class Jobs {
 public:
  /// Starts `job(0)` to `job(count - 1)`.
  Jobs(size_t count, std::function<void(size_t)> job);

  ~Jobs() { stop(); }

  /// Waits for those that have begun, and drops the others.
  void stop();

  bool done() const;

  /// Gives what each threw, or null.
  const std::vector<std::exception_ptr>& wait(Progress* progress = nullptr) const;

  /// Waits, and throws the first of those.
  void finish(Progress* progress = nullptr) const;

 private:
  void work();

  std::function<void(size_t)> job_;
  std::vector<std::exception_ptr> errors_;
  mutable std::mutex mutex_;
  mutable std::condition_variable advanced_;
  size_t begun_ = 0, ended_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace inlay::runtime
