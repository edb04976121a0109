// Making an optimizer, changing its rules, and looking at its state.
#include <algorithm>
#include <numeric>
#include <set>

#include "arguments.h"
#include "optimizer/norms.h"
#include "optimizer/overlap.h"
#include "optimizer/passes.h"
#include "optimizer/state.h"

namespace inlay::ops {
namespace {

constexpr std::string_view op_name = "Optimizer";

void check_rule(const Rule& rule) {
  const Arguments arguments(op_name);
  if (rule.update == nullptr) arguments.refuse("the rule has no update function");
  arguments.in_range("lr", rule.lr, 0);
  std::set<std::string> names = {"step", "gradient_norms"};
  for (const Rule::Moment& moment : rule.moments) {
    if (!names.insert(moment.name).second) arguments.refuse("the name '" + moment.name + "' of a moment is taken");
  }
}

void check_parameters(const std::vector<Tensor>& parameters) {
  Arguments arguments(op_name);
  if (parameters.empty()) arguments.refuse("there are no parameters");
  for (size_t i = 0; i < parameters.size(); ++i) {
    arguments.floats(numbered("parameter", i), parameters[i]);
    arguments.writable(numbered("parameter", i), parameters[i]);
  }
  if (const auto overlap = find_overlap(parameters)) {
    const auto [first, second] = *overlap;
    arguments.refuse(numbered("parameter", first) +
                     (first == second ? " overlaps itself" : " and " + numbered("parameter", second) + " overlap"));
  }
}

std::string names_of_moments(const Rule& rule) {
  std::string names;
  for (const Rule::Moment& moment : rule.moments) names += (names.empty() ? "" : ", ") + moment.name;
  return "[" + names + "]";
}

void make_room_for_norms(Optimizer::State& state, const std::vector<int>& calls) {
  const int norms = std::max(std::reduce(calls.begin(), calls.end()), 1);
  if (state.norms.defined() && state.norms.shape()[0] >= norms) return;
  state.partials = Tensor::empty({norms, state.counts.elements()}, f32, state.device());
  state.norms = Tensor::empty({norms, state.entries.size()}, f32, state.device());
}

Tensor make_moments(const Group& group, int64_t elements, Device device) {
  const auto& wanted = group.rule.moments;
  Tensor moments = (group.extras.paged ? Tensor::managed : Tensor::empty)({wanted.size(), elements}, f32, device, {});
  for (size_t i = 0; i < wanted.size(); ++i) moments.select(0, static_cast<int64_t>(i)).fill(wanted[i].initial);
  return moments;
}

const ParameterEntry& entry_at(const Optimizer::State& state, size_t index) {
  Arguments(op_name).in_range("the parameter's index", index, 0, state.entries.size());
  return state.entries[index];
}

}  // namespace

Optimizer::Optimizer(const std::vector<Tensor>& parameters, const Rule& rule, const Extras& extras)
    : Optimizer({Group{parameters, rule, extras}}) {}

Optimizer::Optimizer(const std::vector<Group>& groups) : state_(std::make_unique<State>()) {
  std::vector<Tensor> parameters;
  for (const Group& group : groups) {
    check_rule(group.rule);
    Arguments(op_name).in_range("max_unorm", group.extras.max_unorm, 0);
    Arguments(op_name).in_range("percentile_clipping", group.extras.percentile_clipping, 0, history_length + 1);
    parameters.insert(parameters.end(), group.parameters.begin(), group.parameters.end());
  }
  check_parameters(parameters);

  State& state = *state_;
  const Device device = parameters[0].device();
  int64_t pieces = 0;
  for (const Group& group : groups) {
    int64_t elements = 0;
    for (const Tensor& parameter : group.parameters) {
      state.entries.push_back({parameter, std::ssize(state.entries), pieces, state.groups.size(), elements});
      elements += cdiv(parameter.elements(), moment_alignment) * moment_alignment;
      pieces += pieces_of(parameter.elements());
    }
    state.groups.push_back(
        {group.rule, group.extras, trace_rule(group.rule, group.extras), make_moments(group, elements, device)});
    if (group.extras.percentile_clipping < history_length && !state.history)
      state.history = Tensor::zeros({parameters.size(), history_length}, f32, device);
  }
  state.counts = Tensor::zeros({pieces}, i64, device);
  state.clip_scales = Tensor::empty({parameters.size()}, f32, device);
  state.total_norm = Tensor::empty({1}, f32, device);
  for (const GroupState& group : state.groups) make_room_for_norms(state, group.norm_calls);
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::set_rule(const Rule& rule, size_t group) {
  const Arguments arguments(op_name);
  const std::scoped_lock lock(state_->mutex);
  arguments.in_range("the group's index", group, 0, state_->groups.size());
  check_rule(rule);
  GroupState& old = state_->groups[group];
  if (!std::ranges::equal(rule.moments, old.rule.moments, {}, &Rule::Moment::name, &Rule::Moment::name)) {
    arguments.refuse("the new rule has the moments " + names_of_moments(rule) + ", and the state has " +
                     names_of_moments(old.rule));
  }
  if (rule.update != old.rule.update || rule.numbers.size() != old.rule.numbers.size()) {
    std::vector<int> calls = trace_rule(rule, old.extras);
    make_room_for_norms(*state_, calls);
    old.norm_calls = std::move(calls);
  }
  old.rule = rule;
}

Tensor Optimizer::moment(size_t parameter, int which) const {
  const ParameterEntry& entry = entry_at(*state_, parameter);
  Arguments(op_name).in_range("the moment's index", which, 0, state_->groups[entry.group].moments.shape()[0]);
  return state_->moment(entry, which);
}

int64_t Optimizer::steps(size_t parameter) const {
  return state_->counts.select(0, entry_at(*state_, parameter).first_piece).to_vector<int64_t>()[0];
}

void Optimizer::set_steps(size_t parameter, int64_t steps, const Stream& stream) {
  const ParameterEntry& entry = entry_at(*state_, parameter);
  Arguments(op_name).in_range("steps", steps, 0);
  state_->counts.slice(0, entry.first_piece, entry.first_piece + pieces_of(entry.parameter.elements()))
      .fill(steps, stream);
}

}  // namespace inlay::ops
