// Optimizers with `f32` state.
#pragma once

#include <inlay/ops/rules.h>
#include <inlay/stream.h>
#include <inlay/tensor.h>

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace inlay::ops {

/// What can be added to any rule.
struct Extras {
  /// Unless 0: an update, before `lr`, is shrunk to at most this times the norm of its parameter.
  double max_unorm = 0;

  /// An element whose gradient is 0 keeps its value and its moments.
  bool skip_zeros = false;

  /// Below 100: a gradient is shrunk to this percentile of its own last 100 norms.
  int percentile_clipping = 100;

  /// The moments are in managed memory, and may exceed the device's.
  bool paged = false;
};

struct Group {
  std::vector<Tensor> parameters;
  Rule rule;
  Extras extras = {};
};

/// A number, or an `f32` tensor of one element that is read on the device.
struct NumberOrTensor {
  NumberOrTensor(double number) : number(number) {}
  NumberOrTensor(Tensor tensor) : tensor(std::move(tensor)) {}

  double number = 1;
  std::optional<Tensor> tensor;
};

/// Gradients are scaled, then clipped as a whole, then clipped one by one. None of this changes them in memory, or
/// waits for the device.
struct StepOptions {
  NumberOrTensor grad_scale = 1;         ///< The loss's scale, which gradients are divided by.
  std::optional<Tensor> found_inf = {};  ///< One element of any dtype. Unless it is 0, the step changes nothing.
  double gnorm_scale = 1;                ///< Gradients are multiplied by it.
  double max_grad_norm = 0;              ///< Unless 0, a limit on the norm of all gradients together.
  std::optional<Tensor> lr = {};         ///< `f32`, in place of the rules' own: one element, or one for each group.
  Stream stream = {};
  std::optional<Tensor> grad_norm = {};  ///< `f32` of one element, which gets that norm before any clipping.
};

/// A gradient for each parameter, group after group. A missing one skips that parameter, its count of steps included.
struct Gradients : std::vector<std::optional<Tensor>> {
  Gradients(std::initializer_list<std::optional<Tensor>> list) : vector(list) {}
  Gradients(std::vector<std::optional<Tensor>> list) : vector(std::move(list)) {}
  Gradients(const std::vector<Tensor>& list) : vector(list.begin(), list.end()) {}
};

/// Updates any number of parameters in place, in a few launches for each group. Parameters and gradients are `f32`,
/// `f16` or `bf16`, independently, with any strides.
///
///     ops::Optimizer optimizer({weight, bias}, ops::AdamW{.lr = 3e-4});
///     optimizer.step({weight_gradient, bias_gradient}, {.max_grad_norm = 1});
///
/// Steps are counted on the device, so one that is captured in a CUDA graph advances with each replay.
class Optimizer {
 public:
  /// The parameters are on one device and do not overlap. They are numbered through all groups.
  Optimizer(const std::vector<Tensor>& parameters, const Rule& rule, const Extras& extras = {});
  explicit Optimizer(const std::vector<Group>& groups);
  explicit Optimizer(std::initializer_list<Group> groups) : Optimizer(std::vector(groups)) {}
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  ~Optimizer();

  void step(const Gradients& gradients, const StepOptions& options = {});

  /// For `StepOptions::found_inf`: an `f32` scalar that is 1 if any gradient has an infinity or a NaN, and otherwise 0.
  Tensor find_inf(const Gradients& gradients, const Stream& stream = {});

  /// For later steps, as in a schedule. The rule must have the group's moments. New numbers never recompile.
  void set_rule(const Rule& rule, size_t group = 0);

  /// One moment of one parameter, in its shape. It shares the optimizer's storage.
  Tensor moment(size_t parameter, int which) const;

  /// How many steps have updated a parameter. Waits for the device.
  int64_t steps(size_t parameter) const;

  /// With `moment`, takes over a state from elsewhere.
  void set_steps(size_t parameter, int64_t steps, const Stream& stream = {});

  /// The state, as a safetensors file: moments and counts of steps, but neither parameters nor rules. Both wait for the
  /// device. A file that does not fit this optimizer changes nothing.
  void save(const std::string& path) const;
  void load(const std::string& path);

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace inlay::ops
