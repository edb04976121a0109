// Seeded random programs, which can be traced as a kernel or evaluated on host arrays.
//
// All their values are integers small enough for their dtypes, so the two must agree exactly.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "support/array.h"

namespace inlay::test {

/// The state of a program while it is traced,
struct Traced {
  std::vector<View> inputs;
  Tile index;  ///< Of the innermost loop; outside loops, a kernel argument.
  std::map<int, Tile> registers = {};
};

/// and while it is evaluated.
struct Evaluated {
  std::vector<Array> inputs;
  int64_t index;
  std::map<int, Array> registers = {};
};

class RandomProgram {
 public:
  struct Register {
    int id;
    Shape shape;
    DType dtype;
    double bound;  ///< Of its values' magnitude.
  };

  /// The inputs are matrices of these dtypes, with integers in [-input_bound, input_bound].
  static constexpr DType input_dtypes[] = {f16, bf16, f32};
  static constexpr int input_bound = 4;

  explicit RandomProgram(unsigned seed);

  void trace(Traced& state) const { trace(steps_, state); }
  void evaluate(Evaluated& state) const { evaluate(steps_, state); }

  /// The registers that nothing else uses.
  const std::vector<Register>& results() const { return unused_; }
  int64_t largest_tile() const { return largest_tile_; }
  const std::string& listing() const { return listing_; }

 private:
  struct Step {
    std::function<void(Traced&)> trace;
    std::function<void(Evaluated&)> evaluate;
  };
  using Steps = std::vector<Step>;
  using Arrays = std::vector<Array>;
  using TileFunction = std::function<Tile(const Tiles& operands, const Traced&)>;
  using ElementFunction = std::function<double(const Shape& index, const Arrays& operands, const Evaluated&)>;

  static void trace(const Steps& steps, Traced& state);
  static void evaluate(const Steps& steps, Evaluated& state);

  /// `result` gets its id here.
  Register add(const std::string& name, Register result, const std::vector<Register>& operands, TileFunction traced,
               ElementFunction element);
  Register move(const std::string& name, const Register& x, const Shape& shape, std::function<Tile(Tile)> traced,
                std::function<Shape(Shape)> source);

  int below(int64_t limit) { return static_cast<int>(engine_() % limit); }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  int64_t any_extent(int64_t others);
  int any_input() { return below(for_matrix_units_ ? 2 : 3); }
  Register any_register();

  Register any_operation();
  Register load(const Shape& shape, int input);
  Register converted(Register x, DType dtype);
  Register wrapped(const Register& x);
  Register partner_of(const Register& x);
  Register combined(Register x, Register y);
  Register masked(const Register& x);
  Register reduced(Register x);
  Register reshaped(const Register& x, const Shape& shape);
  Register moved(const Register& x);
  Register joined(const Register& x);
  Register multiplied(const Register& x);
  Register product(const Register& a, const Register& b, const std::optional<Register>& acc);
  Register stored(const Register& x);
  Register controlled(const Register& x);

  std::mt19937 engine_;
  bool for_matrix_units_;  // Favours the products, extents and offsets that a GPU has fast paths for.
  Steps steps_;
  std::vector<Register> visible_, unused_;
  std::string listing_;
  int64_t largest_tile_ = 0;
  int ids_ = 0, depth_ = 0;
};

}  // namespace inlay::test
