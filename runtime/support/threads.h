// The state of a thread that the runtime depends on: who it is, its signals, and its floating-point mode.
#pragma once

#include <cfenv>
#include <cstdint>
#include <functional>
#include <memory>
#include <thread>

namespace inlay::runtime {

/// Holds a number that is not 0 and that no other thread ever has. Weak pointers to it expire when the thread ends.
using ThreadToken = std::shared_ptr<const uint64_t>;
const ThreadToken& this_thread_token();

/// Starts a thread that leaves the process's signals to the program's own threads.
std::thread start_thread(std::function<void()> work);

/// While it lives, the thread rounds to nearest, keeps subnormals and traps on nothing, whatever the program has set.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    ::fegetmode(&before_);
    ::fesetmode(FE_DFL_MODE);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { ::fesetmode(&before_); }

 private:
  femode_t before_;
};

}  // namespace inlay::runtime
