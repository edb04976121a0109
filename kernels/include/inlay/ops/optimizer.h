// Optimizers with `f32` state.
#pragma once

#include <inlay/stream.h>
#include <inlay/tensor.h>
#include <inlay/tile.h>

#include <array>
#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

namespace inlay::ops {

/// An elementwise update, in the form that the optimizer's kernel takes. `AdamW` converts to one.
struct Rule {
  /// A piece of one tensor. The rule assigns to `parameter` and `moments`, and both are then stored.
  struct Piece {
    Tile parameter, gradient;  ///< As `f32`.
    Tiles moments;             ///< `f32`, and zero before the first step.
    Tile step;                 ///< An `f64` scalar: 1 in this tensor's first step.
  };

  /// Traced once for each function, so whatever may change must be among the numbers.
  void (*update)(Piece& piece, const Tiles& numbers) = nullptr;
  int moments = 0;
  std::vector<double> numbers = {};
};

/// Adam with decoupled weight decay, with the formulas and defaults of `torch.optim.AdamW`.
struct AdamW {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;

  /// Throws if an option is out of range. The moments are the two averages, and with `amsgrad` the second's maximum.
  operator Rule() const;
};

struct StepOptions {
  Stream stream = {};
};

/// Updates any number of parameters in place, in one launch for each combination of dtypes and layout. Parameters and
/// gradients are `f32`, `f16` or `bf16`, independently, with any strides.
///
///     ops::Optimizer optimizer({weight, bias}, ops::AdamW{.lr = 3e-4});
///     optimizer.step({weight_gradient, bias_gradient});
///
/// Steps are counted on the device, so one that is captured in a CUDA graph advances with each replay.
class Optimizer {
 public:
  /// The parameters are on one device and do not overlap.
  Optimizer(const std::vector<Tensor>& parameters, const Rule& rule);
  Optimizer(Optimizer&&) noexcept;
  Optimizer& operator=(Optimizer&&) noexcept;
  ~Optimizer();

  /// Takes a gradient for each parameter. A missing one skips that parameter, its count of steps included.
  void step(const std::vector<std::optional<Tensor>>& gradients, const StepOptions& options = {});
  void step(const std::vector<Tensor>& gradients, const StepOptions& options = {});
  void step(std::initializer_list<std::optional<Tensor>> gradients, const StepOptions& options = {});

  /// For later steps, as in a schedule of `lr`. The rule must have as many moments. New numbers never recompile.
  void set_rule(const Rule& rule);

  /// One moment of one parameter, in its shape. It shares the optimizer's storage.
  Tensor moment(size_t parameter, int which) const;

  /// How many steps have updated a parameter. Waits for the device.
  int64_t steps(size_t parameter) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace inlay::ops
