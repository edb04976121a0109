// Makes a dry run of some work, and loads its kernels in the background.
#include <inlay/warming.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "launch/dry_run.h"
#include "launch/specializations.h"
#include "support/fork.h"
#include "support/jobs.h"

namespace inlay {

using namespace runtime;

namespace {

/// The jobs that are going on. They must have ended before an exit takes the drivers down.
class Unfinished {
 public:
  static Unfinished& instance() {
    const ForkGuard guard;
    static auto* all = new Unfinished;
    return *all;
  }

  void add(Jobs& jobs) {
    const std::lock_guard lock(mutex_);
    // Handlers run in reverse, so a new one comes before those of every driver that is open by now.
    if (jobs_.empty()) std::atexit([] { instance().stop(); });
    jobs_[&jobs] = ::getpid();
  }

  void remove(Jobs& jobs) {
    const std::lock_guard lock(mutex_);
    jobs_.erase(&jobs);
  }

 private:
  void stop() {
    const std::lock_guard lock(mutex_);
    for (const auto& [jobs, process] : jobs_) {
      if (process == ::getpid()) jobs->stop();  // A forked child has none of its parent's threads.
    }
  }

  Mutex mutex_;
  std::map<Jobs*, pid_t> jobs_;
};

}  // namespace

class Warming::State {
 public:
  explicit State(std::vector<DryRun::Launched> kernels) : kernels_(std::move(kernels)) { start(); }
  ~State() { leave(); }

  /// A forked child has none of the threads, so it starts its own.
  const Jobs& jobs() {
    const std::lock_guard lock(mutex_);
    if (process_ != ::getpid()) {
      leave();
      start();
    }
    return *jobs_;
  }

 private:
  void start() {
    jobs_ = std::make_unique<Jobs>(kernels_.size(), [this](size_t i) { kernels_[i]->load(); });
    process_ = ::getpid();
    Unfinished::instance().add(*jobs_);
  }

  void leave() {
    if (!jobs_) return;
    Unfinished::instance().remove(*jobs_);
    if (process_ != ::getpid()) std::ignore = jobs_.release();  // Destroying them would wait for those threads.
  }

  const std::vector<DryRun::Launched> kernels_;
  Mutex mutex_;
  std::unique_ptr<Jobs> jobs_;
  pid_t process_ = 0;
};

Warming::Warming(const std::function<void()>& work) {
  DryRun dry_run(/*will_perform=*/false);
  std::vector<DryRun::Launched> launched;
  try {
    launched = dry_run.run(work);
  } catch (...) {
    dry_run.undo();
    throw;
  }
  dry_run.undo();
  state_ = std::make_unique<State>(std::move(launched));
}

Warming::Warming(Warming&&) noexcept = default;
Warming& Warming::operator=(Warming&&) noexcept = default;
Warming::~Warming() = default;

bool Warming::done() const { return !state_ || state_->jobs().done(); }

void Warming::wait() const {
  if (state_) state_->jobs().finish();
}

}  // namespace inlay
