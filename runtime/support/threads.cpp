#include "support/threads.h"

#include <pthread.h>

#include <atomic>
#include <csignal>

namespace inlay::runtime {
namespace {

// A `thread_local` would be destroyed before the globals' destructors run, and those may still launch kernels.
pthread_key_t token_key;
std::atomic<uint64_t> last_token = 0;

[[gnu::constructor]] void make_token_key() {
  ::pthread_key_create(&token_key, [](void* token) { delete static_cast<ThreadToken*>(token); });
}

}  // namespace

const ThreadToken& this_thread_token() {
  auto* token = static_cast<ThreadToken*>(::pthread_getspecific(token_key));
  if (!token) {
    token = new ThreadToken(std::make_shared<uint64_t>(++last_token));
    ::pthread_setspecific(token_key, token);
  }
  return *token;
}

// A new thread inherits its mask. The signals of its own faults must still reach a crash handler.
std::thread start_thread(std::function<void()> work) {
  sigset_t blocked;
  ::sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) ::sigdelset(&blocked, fault);
  struct Mask {
    sigset_t before;
    ~Mask() { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } mask;
  ::pthread_sigmask(SIG_BLOCK, &blocked, &mask.before);
  return std::thread(std::move(work));
}

}  // namespace inlay::runtime
