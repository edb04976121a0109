// How an `Optimizer` updates its parameters: the form of a rule, and the rules that come written in it.
#pragma once

#include <inlay/tile.h>

#include <array>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace inlay::ops {

/// An update as a few lines of tile arithmetic. The structs below convert to one, and throw if an option is out of
/// range.
///
///     auto update = [](Rule::Piece& piece, const Tiles& numbers) {
///       piece.moments[0] = numbers[0] * piece.moments[0] + piece.gradient;
///       piece.descend(piece.moments[0]);
///     };
///     Rule heavy_ball = {.update = update, .lr = 0.01, .moments = {"velocity"}, .numbers = {0.9}};
struct Rule {
  /// A piece of one tensor. `parameter` and `moments` are stored when the rule has run.
  struct Piece {
    Tile parameter, gradient;  ///< As `f32`. The gradient is already scaled, clipped and, for `maximize`, negated.
    Tiles moments;
    Tile step;  ///< An `f64` scalar: 1 in this tensor's first step.
    Tile lr;    ///< An `f32` scalar.

    /// `parameter -= lr * update`, within `max_unorm`.
    std::function<void(const Tile& update)> descend;

    /// For each tile, the Euclidean norm of its values over the whole tensor. Each call costs a pass over the tensor,
    /// in which the rule is run up to that call. Not for use in a traced loop or branch.
    std::function<Tiles(const Tiles& tiles)> norms;
  };

  /// An `f32` of state for each element.
  struct Moment {
    Moment(const char* name, double initial = 0) : name(name), initial(initial) {}
    Moment(std::string name, double initial = 0) : name(std::move(name)), initial(initial) {}

    std::string name;  ///< In a saved state.
    double initial;
  };

  /// Traced once for each function, so whatever may change must be among the numbers.
  void (*update)(Piece& piece, const Tiles& numbers) = nullptr;
  double lr = 0;
  std::vector<Moment> moments = {};
  std::vector<double> numbers = {};
  bool maximize = false;
};

// The first five have the formulas and defaults of `torch.optim`.

struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;

  operator Rule() const;
};

struct Adam {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;

  operator Rule() const;
};

/// Adam with decoupled weight decay.
struct AdamW {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;

  operator Rule() const;
};

struct RMSprop {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;

  operator Rule() const;
};

struct Adagrad {
  double lr = 1e-2;
  double lr_decay = 0;
  double eps = 1e-10;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  bool maximize = false;

  operator Rule() const;
};

/// Steps by the sign of a blend of the momentum and the gradient, with decoupled weight decay.
struct Lion {
  double lr = 1e-4;
  std::array<double, 2> betas = {0.9, 0.99};
  double weight_decay = 0;
  bool maximize = false;

  operator Rule() const;
};

/// AdamW with `alpha` times a slow average of the gradient added to the fast one.
struct AdEMAMix {
  double lr = 1e-3;
  std::array<double, 3> betas = {0.9, 0.999, 0.9999};
  double alpha = 5;
  double t_alpha = 0;  ///< The steps over which `alpha` grows linearly from 0.
  double t_beta3 = 0;  ///< The steps over which the slow average's half-life grows linearly from the fast one's.
  double eps = 1e-8;
  double weight_decay = 0;
  bool maximize = false;

  operator Rule() const;
};

/// AdamW's update u, its decay included, times each tensor's |parameter| / |u|.
struct LAMB {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;

  operator Rule() const;
};

/// SGD on gradients times each tensor's `trust_coefficient` |parameter| / (|gradient| + `weight_decay` |parameter|).
struct LARS {
  double lr = 1e-3;
  double momentum = 0.9;
  double weight_decay = 0;
  double trust_coefficient = 1e-3;
  bool maximize = false;

  operator Rule() const;
};

}  // namespace inlay::ops
