// An optimizer's state, the checks of what it is given, and the tables that it keeps on the device.
#include <inlay/ops/optimizer.h>

#include <algorithm>
#include <mutex>
#include <numeric>
#include <string>
#include <utility>

#include "arguments.h"
#include "optimizer/multi_tensor.h"

namespace inlay::ops {
namespace {

constexpr std::string_view op_name = "Optimizer";

std::string numbered(const char* what, size_t index) { return what + (" " + std::to_string(index)); }

void check_rule(const Rule& rule) {
  const Arguments arguments(op_name);
  if (rule.update == nullptr) arguments.refuse("the rule has no update function");
  arguments.in_range("the rule's number of moments", rule.moments, 0);
}

/// Strided tensors may interleave without sharing an element, so of those only the first element is compared.
void check_disjoint(const std::vector<Tensor>& parameters) {
  auto start = [&](size_t index) { return reinterpret_cast<uintptr_t>(parameters[index].data()); };
  std::vector<size_t> order(parameters.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return std::pair(start(index), index); });
  uintptr_t end = 0;
  size_t previous = 0;
  for (size_t index : order) {
    const Tensor& tensor = parameters[index];
    if (tensor.elements() == 0) continue;
    if (start(index) < end)
      Arguments(op_name).refuse(numbered("parameter", previous) + " and " + numbered("parameter", index) + " overlap");
    end = start(index) + (tensor.is_contiguous() ? tensor.elements() : 1) * size_of(tensor.dtype());
    previous = index;
  }
}

}  // namespace

struct Optimizer::State {
  /// A table is never changed once it is on the device, since a captured graph may go on using it.
  struct Uploaded {
    std::vector<int64_t> host;
    Tensor device;
  };

  const Tracked& tracked_at(size_t index) const {
    Arguments(op_name).in_range("the parameter's index", index, 0, tracked.size());
    return tracked[index];
  }

  Tensor on_device(const BatchKind& kind, const std::vector<int64_t>& table, const Stream& stream) {
    Uploaded& last = tables[kind];
    if (last.host == table) return last.device;
    const Device device = counts.device();
    Tensor uploaded = Tensor::from(table, {table.size()}, device, stream);
    // A captured upload happens only when its graph runs, so other steps cannot count on it.
    if (!stream.capturing()) last = {table, uploaded};
    return uploaded;
  }

  std::vector<Tracked> tracked;
  Tensor moments, counts;
  std::mutex mutex;  // Guards the rest.
  Rule rule;
  std::map<BatchKind, Uploaded> tables;
};

Optimizer::Optimizer(const std::vector<Tensor>& parameters, const Rule& rule) : state_(std::make_unique<State>()) {
  Arguments arguments(op_name);
  if (parameters.empty()) arguments.refuse("there are no parameters");
  check_rule(rule);
  int64_t moments = 0, counts = 0;
  for (const Tensor& parameter : parameters) {
    const std::string name = numbered("parameter", state_->tracked.size());
    arguments.floats(name, parameter);
    arguments.writable(name, parameter);
    state_->tracked.push_back({parameter, moments, counts});
    moments += cdiv(parameter.elements(), moment_alignment) * moment_alignment;
    counts += pieces_of(parameter.elements());
  }
  check_disjoint(parameters);
  state_->rule = rule;
  state_->moments = Tensor::zeros({rule.moments, moments}, f32, parameters[0].device());
  state_->counts = Tensor::zeros({counts}, i64, parameters[0].device());
}

Optimizer::Optimizer(Optimizer&&) noexcept = default;
Optimizer& Optimizer::operator=(Optimizer&&) noexcept = default;
Optimizer::~Optimizer() = default;

void Optimizer::step(const std::vector<std::optional<Tensor>>& gradients, const StepOptions& options) {
  State& state = *state_;
  Arguments arguments("Optimizer::step");
  if (gradients.size() != state.tracked.size()) {
    arguments.refuse(std::to_string(gradients.size()) + " gradients for " + std::to_string(state.tracked.size()) +
                     " parameters");
  }
  arguments.floats("the state", state.moments);
  Batches batches;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i]) continue;
    arguments.floats(numbered("gradient", i), *gradients[i], state.tracked[i].parameter.shape());
    add_to_batches(batches, state.tracked[i], *gradients[i]);
  }

  auto declare_uses = [&] {
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i]) continue;
      gradients[i]->keep_alive(options.stream);
      state.tracked[i].parameter.keep_alive(options.stream);
    }
  };
  const std::scoped_lock lock(state.mutex);
  declare_uses();  // So that the stream waits for what made these tensors,
  for (const auto& [kind, batch] : batches) {
    const Tensor table = state.on_device(kind, batch.table, options.stream);
    launch_batch(kind, batch, table, state.rule, state.moments, state.counts, options.stream);
  }
  declare_uses();  // and so that their memory waits for the stream.
}

void Optimizer::step(const std::vector<Tensor>& gradients, const StepOptions& options) {
  step(std::vector<std::optional<Tensor>>(gradients.begin(), gradients.end()), options);
}

void Optimizer::step(std::initializer_list<std::optional<Tensor>> gradients, const StepOptions& options) {
  step(std::vector(gradients), options);
}

void Optimizer::set_rule(const Rule& rule) {
  check_rule(rule);
  const std::scoped_lock lock(state_->mutex);
  if (rule.moments != state_->rule.moments) {
    Arguments(op_name).refuse("the new rule has " + std::to_string(rule.moments) + " moments, and the state has " +
                              std::to_string(state_->rule.moments));
  }
  state_->rule = rule;
}

Tensor Optimizer::moment(size_t parameter, int which) const {
  const auto& [tensor, first, first_count] = state_->tracked_at(parameter);
  Arguments(op_name).in_range("the moment's index", which, 0, state_->moments.shape()[0]);
  return state_->moments.select(0, which).slice(0, first, first + tensor.elements()).reshape(tensor.shape());
}

int64_t Optimizer::steps(size_t parameter) const {
  return state_->counts.select(0, state_->tracked_at(parameter).first_count).to_vector<int64_t>()[0];
}

}  // namespace inlay::ops
