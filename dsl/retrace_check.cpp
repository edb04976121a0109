#include "retrace_check.h"

#include <algorithm>
#include <unordered_map>

namespace inlay::detail {
namespace {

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

  std::unordered_map<int, int> numbers;
  auto renumber = [&](int id) { return numbers.try_emplace(id, numbers.size()).first->second; };
  for (Line& line : lines) line.text = recorder().with_names(line.text, renumber);
  return lines;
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
  const bool is_located = ours != second.end() && ours->at.file != nullptr;
  fail("this loop changes C++ state, which does not repeat at run time: traced again, ",
       is_located ? text("line ", ours->at.line, " does something else") : "it uses other tiles",
       "; keep that state in a Tile, and assign to tiles one by one");
}

}  // namespace inlay::detail
