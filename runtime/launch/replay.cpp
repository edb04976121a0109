#include "launch/replay.h"

#include <algorithm>

#include "launch/parameter_names.h"
#include "targets/view_kind.h"

namespace inlay::runtime {

class Replay {
 public:
  void describe(const std::string& text) {
    std::string& all = arguments.back();
    all += (all.empty() ? "" : " and ") + text;
  }

  Trace& trace;
  Signature rest;
  std::span<const ViewKind> substitutes = {};

  std::vector<std::string> arguments = {};  // In words, for each parameter.
  std::vector<ViewKind> tensors = {};
  std::vector<size_t> owners = {};  // The parameter that each tensor belongs to.
};

namespace {

// "w", or "argument 2" without the source; "w[0]" where a parameter has several.
std::vector<std::string> tensor_names(const KernelName& kernel, size_t parameters, const std::vector<size_t>& owners) {
  const std::vector<std::string> declared = parameter_names(kernel.name, kernel.at, parameters);
  std::vector<std::string> names;
  for (auto owner = owners.begin(); owner != owners.end(); ++owner) {
    const auto siblings = std::ranges::equal_range(owners, *owner);
    names.push_back(declared[*owner].empty() ? "argument " + std::to_string(*owner + 1) : declared[*owner]);
    if (siblings.size() > 1) names.back() += "[" + std::to_string(owner - siblings.begin()) + "]";
  }
  return names;
}

std::string in_words(const std::vector<std::string>& arguments, const Launch& launch) {
  std::string text = "(";
  for (size_t i = 0; i < arguments.size(); ++i)
    text += (i > 0 ? "; " : "") + (arguments[i].empty() ? "_" : arguments[i]);
  text += ")";
  if (launch.warps > 0) text += ", " + std::to_string(launch.warps) + " warps";
  if (launch.stages > 0) text += ", " + std::to_string(launch.stages) + " stages";
  return text;
}

}  // namespace

Replay& next_parameter(Replay& replay) {
  replay.arguments.emplace_back();
  return replay;
}

uint64_t make_word(Replay& replay) {
  const uint64_t word = replay.rest.front();
  replay.rest = replay.rest.subspan(1);
  return word;
}

View make_view(Replay& replay) {
  ViewKind kind = from_word(make_word(replay));
  if (!replay.substitutes.empty()) kind = replay.substitutes[replay.tensors.size()];
  replay.tensors.push_back(kind);
  replay.owners.push_back(replay.arguments.size() - 1);
  replay.describe(describe(kind));
  return replay.trace.view_parameter(kind);
}

Tile make_tile(Replay& replay) {
  const auto dtype = DType(make_word(replay));
  replay.describe("any " + to_string(dtype));
  return replay.trace.scalar_parameter(dtype, dtype == f64);
}

void describe_constant(Replay& replay, const std::string& text) { replay.describe(text); }

Replayed replay(const KernelName& kernel, const Invocation& invocation, Signature signature, const Launch& launch,
                std::span<const ViewKind> kinds) {
  const auto trace = std::make_shared<Trace>(kernel.name, kernel.at);
  Replay replay = {*trace, signature, kinds};
  invocation.trace(replay);
  auto located = [trace, kernel, parameters = replay.arguments.size(), owners = std::move(replay.owners)] {
    return trace->with_locations(tensor_names(kernel, parameters, owners));
  };
  return {{kernel.name, trace->finish(), launch.warps, launch.stages, std::move(located), std::move(replay.tensors),
           in_words(replay.arguments, launch)},
          trace};
}

void check_loops(const KernelName& kernel, const Invocation& invocation, Signature signature) {
  Trace trace(kernel.name, kernel.at);
  trace.go_round_loops_twice();
  Replay replay = {trace, signature};
  invocation.trace(replay);
}

}  // namespace inlay::runtime
