// Makes a dry run of some work, and loads its kernels in the background.
#include <inlay/warming.h>
#include <unistd.h>

#include <cstdlib>

#include "launch/dry_run.h"
#include "launch/specializations.h"
#include "support/jobs.h"

namespace inlay {

using namespace runtime;

namespace {

/// The jobs that are going on. They must have ended before an exit takes the drivers down.
class Unfinished {
 public:
  static Unfinished& instance() {
    static auto* all = new Unfinished;
    return *all;
  }

  void add(Jobs& jobs) {
    const std::lock_guard lock(mutex_);
    // Handlers run in reverse, so a new one comes before those of every driver that is open by now.
    if (jobs_.empty()) std::atexit([] { instance().stop(); });
    jobs_.insert(&jobs);
  }

  void remove(Jobs& jobs) {
    const std::lock_guard lock(mutex_);
    jobs_.erase(&jobs);
  }

 private:
  void stop() {
    const std::lock_guard lock(mutex_);
    if (::getpid() != process_) return;  // A forked child has none of the threads.
    for (Jobs* jobs : jobs_) jobs->stop();
  }

  const pid_t process_ = ::getpid();
  std::mutex mutex_;
  std::set<Jobs*> jobs_;
};

}  // namespace

struct Warming::State {
  explicit State(std::vector<DryRun::Launched> launched)
      : kernels(std::move(launched)), jobs(kernels.size(), [this](size_t i) { kernels[i]->load(); }) {
    Unfinished::instance().add(jobs);
  }
  ~State() { Unfinished::instance().remove(jobs); }

  const std::vector<DryRun::Launched> kernels;
  Jobs jobs;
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

bool Warming::done() const { return !state_ || state_->jobs.done(); }

void Warming::wait() const {
  if (state_) state_->jobs.finish();
}

}  // namespace inlay
