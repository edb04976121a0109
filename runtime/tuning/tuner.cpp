// Finds a tuner's winner: in memory, else on disk, else by a search.
#include <inlay/error.h>
#include <inlay/timing.h>
#include <inlay/tuner.h>
#include <pthread.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <map>
#include <shared_mutex>

#include "cache/disk_cache.h"
#include "launch/dry_run.h"
#include "launch/specializations.h"
#include "support/fields.h"
#include "support/jobs.h"
#include "support/system.h"

namespace inlay::runtime {

class Winners {
 public:
  using Key = std::pair<const Driver*, std::vector<int64_t>>;

  Winners(std::string name, size_t candidates) : name(std::move(name)), candidates(candidates) {}

  std::optional<size_t> find(const Key& key) {
    const ForkGuard guard;
    const std::shared_lock lock(mutex_);
    const auto found = known_.find(key);
    return found == known_.end() ? std::nullopt : std::optional(found->second);
  }

  size_t keep(const Key& key, size_t winner) {
    const ForkGuard guard;
    const std::lock_guard lock(mutex_);
    return known_[key] = winner;
  }

  const std::string name;
  const size_t candidates;

 private:
  std::shared_mutex mutex_;
  std::map<Key, size_t> known_;
};

namespace {

/// All candidates are timed briefly. Those that come near the best are then timed for longer.
constexpr double brief_seconds = 0.01, final_seconds = 0.03, near_the_best = 1.1;
constexpr size_t most_finalists = 3;

/// Allows one search at a time, for quiet timings. A candidate may use a tuner itself. A forked child gets a new one,
/// as the parent's may be held by a thread that the child does not have.
std::recursive_mutex* searching = [] {
  ::pthread_atfork(nullptr, nullptr, [] { searching = new std::recursive_mutex; });
  return new std::recursive_mutex;
}();

class Search {
 public:
  Search(const Winners& winners, const Stream& stream, const std::function<void(size_t)>& launch)
      : winners_(winners), stream_(stream), launch_(launch), progress_("tuning " + winners.name) {}

  /// Gives a digest of the candidates' code.
  std::string dry_run() {
    std::string code;
    for (size_t number = 0; number < winners_.candidates; ++number) {
      Candidate candidate = {number};
      if (survives([&] { candidate.kernels = dry_run_.run([&] { launch_(number); }); }))
        candidates_.push_back(candidate);
      for (const DryRun::Launched& kernel : candidate.kernels) code += kernel->code_key;
      code += "\n";
    }
    return digest(code);
  }

  bool loads(size_t number) {
    const auto candidate = std::ranges::find(candidates_, number, &Candidate::number);
    return candidate != candidates_.end() && survives([&] { candidate->load(); });
  }

  size_t first_that_loads() {
    for (const Candidate& candidate : candidates_) {
      if (loads(candidate.number)) return candidate.number;
    }
    give_up();
  }

  /// For a device that only collects kernels, and whose times mean nothing.
  size_t load_all() {
    for (const Candidate& candidate : candidates_) loads(candidate.number);
    return first_that_loads();
  }

  size_t run() {
    const Jobs compiling(candidates_.size(), [&](size_t i) { candidates_[i].load(); });
    std::vector<Candidate> compiled;
    for (size_t i = 0; const std::exception_ptr& error : compiling.wait(&progress_)) {
      if (!error || survives([&] { std::rethrow_exception(error); })) compiled.push_back(candidates_[i]);
      ++i;
    }
    candidates_ = std::move(compiled);
    time_all(brief_seconds);
    const double cut = near_the_best * candidates_[0].seconds;
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.seconds > cut; });
    candidates_.resize(std::min(candidates_.size(), most_finalists));
    if (candidates_.size() > 1) time_all(final_seconds);
    return candidates_[0].number;
  }

  void undo() const { dry_run_.undo(); }

 private:
  struct Candidate {
    void load() const {
      for (const DryRun::Launched& kernel : kernels) kernel->load();
    }

    size_t number = 0;
    std::vector<DryRun::Launched> kernels = {};
    double seconds = 0;
  };

  bool survives(const std::function<void()>& step) {
    try {
      step();
      return true;
    } catch (const Error& error) {
      if (first_error_.empty()) first_error_ = error.what();
      return false;
    }
  }

  [[noreturn]] void give_up() const {
    throw Error("tuning '" + winners_.name + "': no candidate works; the first failure: " + first_error_);
  }

  /// Leaves those that ran, the fastest first.
  void time_all(double seconds) {
    const TimingOptions options = {.stream = stream_, .seconds = seconds, .least_runs = 3, .prepare = [&] { undo(); }};
    std::vector<Candidate> timed;
    for (Candidate& candidate : candidates_) {
      progress_.show("timed", &candidate - candidates_.data(), candidates_.size());
      auto time = [&] { candidate.seconds = measure([&] { launch_(candidate.number); }, options).median; };
      if (survives(time)) timed.push_back(candidate);
    }
    if (timed.empty()) give_up();
    std::ranges::sort(timed, {}, &Candidate::seconds);
    candidates_ = std::move(timed);
  }

  const Winners& winners_;
  const Stream& stream_;
  const std::function<void(size_t)>& launch_;
  Progress progress_;
  DryRun dry_run_{/*will_perform=*/true};
  std::vector<Candidate> candidates_;
  std::string first_error_;
};

std::optional<size_t> winner_on_disk(const std::string& disk_key) {
  const std::optional<CachedKernel> entry = find_on_disk(disk_key);
  size_t winner = 0;
  if (!entry) return std::nullopt;
  const char* text = entry->binary.data();
  return std::from_chars(text, text + entry->binary.size(), winner).ec == std::errc() ? std::optional(winner)
                                                                                      : std::nullopt;
}

size_t decide(Winners& winners, Search& search, const Stream& stream, const Winners::Key& key) {
  const Driver::Facts& facts = key.first->facts;
  std::string parts;
  for (int64_t part : key.second) parts += (parts.empty() ? "" : ", ") + std::to_string(part);
  const std::string model = facts.model + " with " + std::to_string(facts.cores);
  const std::string disk_key = digest(join_fields({"winner", winners.name, parts, model, search.dry_run()}));
  if (facts.stands_in) return winners.keep(key, search.load_all());
  if (const std::optional<size_t> known = winner_on_disk(disk_key); known && search.loads(*known))
    return winners.keep(key, *known);
  if (stream.capturing()) return search.first_that_loads();

  // Processes that started together would disturb each other's timings.
  const DiskLock lock(disk_key);
  if (const std::optional<size_t> known = winner_on_disk(disk_key); known && search.loads(*known))
    return winners.keep(key, *known);
  const size_t winner = search.run();
  const std::string title = winners.name + " for {" + parts + "}";
  store_on_disk(disk_key, {"the winner of " + title, facts.target.name, "", std::to_string(winner)});
  if (is_switched_on("INLAY_LOG"))
    std::fprintf(stderr, "inlay: tuned %s: candidate %zu of 0 to %zu\n", printable(title).c_str(), winner,
                 winners.candidates - 1);
  return winners.keep(key, winner);
}

}  // namespace

std::shared_ptr<Winners> make_winners(std::string name, size_t candidates) {
  return std::make_shared<Winners>(std::move(name), candidates);
}

size_t find_winner(Winners& winners, const Stream& stream, TuningKey parts, const std::function<void(size_t)>& launch) {
  Winners::Key key = {&stream.device().driver(), {}};
  for (KeyPart part : parts) key.second.push_back(part.word);
  if (const std::optional<size_t> known = winners.find(key)) return *known;
  if (winners.candidates == 0) throw Error("tuning '" + winners.name + "': there are no candidates");

  const std::lock_guard lock(*searching);
  if (const std::optional<size_t> known = winners.find(key)) return *known;
  size_t winner = 0;
  DryRun::outside([&] {
    Search search(winners, stream, launch);
    try {
      winner = decide(winners, search, stream, key);
    } catch (...) {
      search.undo();
      throw;
    }
    search.undo();
  });
  return winner;
}

}  // namespace inlay::runtime
