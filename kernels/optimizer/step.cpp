// The launches of a step: the gradients' norms and clipping, if those are asked for, and then each group's passes.
#include <algorithm>
#include <numeric>

#include "arguments.h"
#include "optimizer/norms.h"
#include "optimizer/passes.h"
#include "optimizer/state.h"

namespace inlay::ops {
namespace {

// Rules that only measure.
const Rule gradient_norm = {.update = [](Rule::Piece& piece, const Tiles&) { piece.norms({piece.gradient}); }};
const Rule infinities = {
    .update = [](Rule::Piece& piece, const Tiles&) { piece.norms({where(abs(piece.gradient) < inf, 0.0, 1.0)}); }};

/// The checked gradients of one call, as tables on the device.
class Step {
 public:
  Step(Optimizer::State& state, Arguments& arguments, const Gradients& gradients, const Stream& stream)
      : state_(state), stream_(stream), batches_(state.groups.size()), tensor_list_starts_(state.groups.size() + 1) {
    if (gradients.size() != state.entries.size()) {
      arguments.refuse(std::to_string(gradients.size()) + " gradients for " + std::to_string(state.entries.size()) +
                       " parameters");
    }
    for (const ParameterEntry& entry : state.entries) {
      const std::optional<Tensor>& gradient = gradients[entry.number];
      if (!gradient) continue;
      arguments.floats(numbered("gradient", entry.number), *gradient, entry.parameter.shape());
      add_to_batches(batches_[entry.group], entry, *gradient);
      add_to_tensor_list(tensor_list_rows_, entry);
      ++tensor_list_starts_[entry.group + 1];
      reached_.insert(reached_.end(), {entry.parameter, *gradient});
    }
    std::partial_sum(tensor_list_starts_.begin(), tensor_list_starts_.end(), tensor_list_starts_.begin());
    for (size_t group = 0; group < batches_.size(); ++group) {
      for (auto& [kind, batch] : batches_[group])
        batch.table = state.groups[group].tables[kind].on_device(batch.rows, state.device(), stream);
    }
    keep_alive(reached_, stream_);  // So that the stream waits for what made these tensors.
  }

  /// So that their memory waits for the stream.
  void finish() const { keep_alive(reached_, stream_); }

  /// `rule` asks for one norm. It is left in the state's first row of norms, and combined over all tensors in `total`.
  void measure(const Rule& rule, const StepOptions& options, const Tensor& total, bool as_flag) {
    for (size_t group = 0; group < batches_.size(); ++group)
      launch_pass(batches_[group], arguments_for(group, rule, {}, options), 0);
    finish_norms(tensor_list(), state_.partials, state_.norms.slice(0, 0, 1), stream_);
    combine_norms(tensor_list(), state_.norms.select(0, 0), total, as_flag, stream_);
  }

  /// Follows the measuring of `gradient_norm`.
  void clip(const StepOptions& options, const Tensor& total) {
    for (size_t group = 0; group < batches_.size(); ++group) {
      const int percentile = state_.groups[group].extras.percentile_clipping;
      const Clipping clipping = {state_.norms.select(0, 0),
                                 total,
                                 options.max_grad_norm,
                                 percentile,
                                 percentile < history_length ? state_.history : std::nullopt,
                                 state_.counts,
                                 options.found_inf};
      find_clip_scales(tensor_list(group), clipping, state_.clip_scales, stream_);
    }
    clip_scales_ = state_.clip_scales;
  }

  void update(size_t group, const StepOptions& options) {
    const GroupState& own = state_.groups[group];
    PassArguments arguments = arguments_for(group, own.rule, own.extras, options);
    if (options.lr) arguments.lr = options.lr->slice(0, group, group + 1);
    int pass = 0, first_norm = 0;
    for (int norms : own.norm_calls) {
      launch_pass(batches_[group], arguments, pass++);
      finish_norms(tensor_list(group), state_.partials, state_.norms.slice(0, first_norm, first_norm + norms), stream_);
      first_norm += norms;
    }
    arguments.found_inf = options.found_inf;
    launch_pass(batches_[group], arguments, last_pass);
  }

 private:
  PassArguments arguments_for(size_t group, const Rule& rule, const Extras& extras, const StepOptions& options) const {
    return {.rule = rule,
            .extras = extras,
            .moments = state_.groups[group].moments,
            .counts = state_.counts,
            .partials = state_.partials,
            .norms = state_.norms,
            .scale = options.gnorm_scale / options.grad_scale.number,
            .grad_scale = options.grad_scale.tensor,
            .clip_scales = clip_scales_,
            .stream = stream_};
  }

  /// Only a step that needs norms sends this to the device.
  const Tensor& tensor_list() {
    if (!tensor_list_.defined()) {
      tensor_list_ = state_.tensor_list.on_device(tensor_list_rows_, state_.device(), stream_);
      tensor_list_ = tensor_list_.reshape({tensor_list_starts_.back(), tensor_list_columns});
    }
    return tensor_list_;
  }
  Tensor tensor_list(size_t group) {
    return tensor_list().slice(0, tensor_list_starts_[group], tensor_list_starts_[group + 1]);
  }

  Optimizer::State& state_;
  const Stream& stream_;
  std::vector<Batches> batches_;
  std::vector<int64_t> tensor_list_rows_, tensor_list_starts_;
  std::vector<Tensor> reached_;
  Tensor tensor_list_;
  std::optional<Tensor> clip_scales_;
};

/// With each tensor as a vector, and `lr` as one of an element for each group.
StepOptions checked(Arguments& arguments, StepOptions options, int64_t groups) {
  auto as_vector = [&](const char* name, std::optional<Tensor>& tensor, std::optional<DType> dtype, int64_t size = 1) {
    if (!tensor) return;
    arguments.placed(name, *tensor);
    if (tensor->elements() == 1) tensor = tensor->reshape({1}).broadcast({size});
    arguments.exactly(name, *tensor, {size}, dtype.value_or(tensor->dtype()));
  };
  as_vector("grad_scale", options.grad_scale.tensor, f32);
  as_vector("found_inf", options.found_inf, std::nullopt);
  as_vector("lr", options.lr, f32, groups);
  as_vector("grad_norm", options.grad_norm, f32);
  if (options.grad_scale.number == 0) arguments.refuse("grad_scale must not be 0");
  arguments.in_range("grad_scale", options.grad_scale.number, 0);
  arguments.in_range("gnorm_scale", options.gnorm_scale, 0);
  if (options.max_grad_norm != inf) arguments.in_range("max_grad_norm", options.max_grad_norm, 0);
  return options;
}

}  // namespace

void Optimizer::step(const Gradients& gradients, const StepOptions& given) {
  const std::scoped_lock lock(state_->mutex);
  Arguments arguments("Optimizer::step", state_->device());
  const StepOptions options = checked(arguments, given, std::ssize(state_->groups));
  Step step(*state_, arguments, gradients, options.stream);
  const bool clips = options.max_grad_norm > 0 || state_->history;
  const Tensor total = options.grad_norm.value_or(state_->total_norm);
  if (clips || options.grad_norm) step.measure(gradient_norm, options, total, false);
  if (clips) step.clip(options, total);
  for (size_t group = 0; group < state_->groups.size(); ++group) step.update(group, options);
  step.finish();
}

Tensor Optimizer::find_inf(const Gradients& gradients, const Stream& stream) {
  const std::scoped_lock lock(state_->mutex);
  Arguments arguments("Optimizer::find_inf", state_->device());
  Step step(*state_, arguments, gradients, stream);
  const Tensor found = Tensor::empty({1}, f32, state_->device(), stream);
  step.measure(infinities, {}, found, true);
  step.finish();
  return found.reshape({});
}

}  // namespace inlay::ops
