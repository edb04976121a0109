#include "retrace_check.h"

#include <inlay/error.h>

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

namespace inlay {
namespace detail {
namespace {

constexpr const char* remedy = "; keep that state in a Tile, and assign to tiles one by one";

Block renumbered(Block lines, const Recorder& trace) {
  std::unordered_map<int, int> numbers;
  auto renumber = [&](int id) { return numbers.try_emplace(id, numbers.size()).first->second; };
  for (Line& line : lines) trace.write_with_names(line.text, std::exchange(line.text, {}), renumber);
  return lines;
}

/// The first line of a finished trace that another does not have. The header is left out, as it lists unused arguments.
std::optional<Location> first_difference(const Recorder& ours, const Recorder& theirs) {
  auto body = [](const Recorder& trace) { return renumbered({trace.block.begin() + 1, trace.block.end()}, trace); };
  const Block a = body(ours), b = body(theirs);
  const auto [in_a, in_b] = std::ranges::mismatch(a, b, {}, &Line::text, &Line::text);
  if (in_a == a.end() && in_b == b.end()) return std::nullopt;
  return in_a == a.end() ? ours.at : in_a->at;
}

/// What the regions do, with values numbered as they appear, so that equal traces give equal lines.
Block summarize(std::initializer_list<const Region*> regions, const Values& results) {
  Block lines;
  for (const Region* region : regions) {
    lines.insert(lines.end(), region->lines().begin(), region->lines().end());
    for (const Capture& capture : region->captures()) {
      std::string use = text(reinterpret_cast<uintptr_t>(capture.variable));
      for (const Value& value : {capture.inside, capture.after}) {
        if (value.id >= 0) write(use, " ", value);
      }
      lines.push_back({use, {}});
    }
  }
  lines.push_back({text(results), {}});
  return renumbered(std::move(lines), recorder());
}

}  // namespace

bool RetraceCheck::again(std::initializer_list<const Region*> regions, const Values& results) {
  Recorder& trace = recorder();
  if (!in_second_) {
    if (!trace.retraces_loops) return false;
    first_ = summarize(regions, results);
    trace.rewind(start_);
    trace.retraces_loops = false;  // Inner loops have been seen to, and would double the time at each depth.
    return in_second_ = true;
  }

  trace.retraces_loops = true;
  const Block second = summarize(regions, results);
  const auto [ours, theirs] = std::ranges::mismatch(second, first_, {}, &Line::text, &Line::text);
  if (ours == second.end() && theirs == first_.end()) return false;
  trace.has_failed_retrace = true;
  const bool is_located = ours != second.end() && ours->at.file != nullptr;
  fail("this loop changes C++ state, which does not repeat at run time: traced again, ",
       is_located ? text("line ", ours->at.line, " does something else") : "it uses other tiles", remedy);
}

}  // namespace detail

using namespace detail;

void Trace::go_round_loops_twice() { recorder_->retraces_loops = true; }

void Trace::check_loops(const std::function<void(Trace&)>& record) const {
  auto difference_in = [&](Trace& other) {
    record(other);
    other.finish();
    return first_difference(*recorder_, *other.recorder_);
  };
  std::string symptom;
  Location at = recorder_->at;
  {
    Trace twice(recorder_->kernel, {});
    twice.go_round_loops_twice();
    try {
      const std::optional<Location> difference = difference_in(twice);
      if (!difference) return;
      at = *difference;
      symptom = "this line does something else";
    } catch (const std::exception& error) {
      if (twice.recorder_->has_failed_retrace) throw;
      symptom = text("the kernel fails (", error.what(), ")");
    }
  }
  // The loops are not to blame if the lambda does something else at each call anyway.
  if (Trace plain(recorder_->kernel, {}); difference_in(plain)) return;
  throw Error(
      text(prefix(at), "in kernel '", recorder_->kernel,
           "': a traced loop changes C++ state, which does not repeat at run time: if its body is traced again, ",
           symptom, remedy));
}

}  // namespace inlay
