// Tells `exit` from `dlclose`, which both run the destructors of globals.
//
// Exit handlers run in the reverse of the order in which they were registered. One that is registered when an object is
// first used therefore runs before that object's destructor. It belongs to no library, so `dlclose` does not run it.
#include <cxxabi.h>
#include <inlay/exit_safe.h>

#include "support/loaded_objects.h"

namespace inlay::runtime {
namespace {

std::atomic<bool> is_exiting = false;
thread_local bool is_cancelling = false;

void note_exit(void*) {
  if (!is_cancelling) is_exiting = true;
}

}  // namespace

void ExitSafe::watch_for_exit() const {
  if (!is_used_.exchange(true) && object_at(this)) abi::__cxa_atexit(note_exit, nullptr, const_cast<ExitSafe*>(this));
}

ExitSafe::~ExitSafe() {
  if (const std::optional<LoadedObject> home = object_at(this)) {
    const std::optional<LoadedObject> library = object_at(&is_exiting);
    // libinlay is never unloaded, so its own globals end only at exit, whether they have been used or not.
    if (is_exiting || (library && library->base == home->base)) return;
    is_cancelling = true;
    abi::__cxa_finalize(this);  // Runs the handler, which is the only way to remove it.
    is_cancelling = false;
  }
  object_.~shared_ptr();
}

}  // namespace inlay::runtime
