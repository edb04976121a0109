// A program while it is generated. Each step takes a tile that exists, and makes whatever else it needs.
//
// A float sum or product has one right result only if it is exact. So a draft keeps a bound on each tile of whole
// numbers, and *tames* the others first, to their lowest four bits. Those others, with their fractions and NaNs, take
// part in everything else. The bounds are only a guide: the evaluator has the last word.
#pragma once

#include <cmath>
#include <optional>
#include <random>

#include "random/program.h"

namespace inlay::fuzz {

class Draft {
 public:
  Draft(uint64_t seed, int steps);

  Program program;

 private:
  static constexpr double wild = INFINITY, tame = 8, accumulated = 0x1p16;

  struct Value : Type {
    int id = -1;
    double bound = wild;  ///< Of a view, that of its elements.
  };
  using Values = std::vector<Value>;

  /// Adds the statements that give a loop its next tile.
  using Source = std::function<Value()>;

  /// A scalar of a few multiples of `unit`, to make offsets and bounds from.
  struct Index {
    Value value;
    int64_t unit = 1;
  };

  /// What ends with a block.
  struct Scope {
    Values tiles, unused, inputs, scratches;
    std::vector<Index> indices;
  };

  // draft.cpp: choices, statements and control flow.
  int below(int64_t limit) { return static_cast<int>(engine_() % limit); }
  bool one_in(int chances) { return below(chances) == 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  template <class T>
  T one_of(const std::vector<T>& choices) {
    return choices[below(std::ssize(choices))];
  }
  int64_t any_extent(int64_t others);
  Shape any_shape();
  DType any_dtype();
  Value any_tile();

  Value add(Statement statement, double bound = wild);
  Value add(Op op, DType dtype, const Shape& shape, const Values& operands, double bound, int axis = 0,
            const Shape& numbers = {});
  Value number(int64_t value);
  void offer(const Value& tile);

  void step();
  Block block(const std::function<void()>& body);
  Value any_count();
  Value any_condition();
  void control(const std::function<void()>& body);
  Value carried(const Value& x);
  void assign(const Value& variable, const Value& value);

  // draft_tiles.cpp
  Value to(const Value& x, DType dtype);
  Value computable(const Value& x);
  Value tamed(const Value& x, double bound = tame);
  Value apply(Op op, const Value& a, const Value& b);
  Value apply(Op op, const Value& a, int64_t b) { return apply(op, a, number(b)); }
  Value constant(const Shape& shape);
  Value coordinate(const Shape& shape, int axis);
  Value any_mask(const Shape& shape);
  Value partner_of(const Value& x);
  Value mapped(Value x);
  Value combined(Value x, Value y);
  Value masked(const Value& x);
  Value reshaped(const Value& x, const Shape& shape);
  Value permuted(const Value& x, const Shape& order);
  Value moved(const Value& x);
  Value joined(const Value& x);
  Value reduced(Value x, int axis);
  Value ordered(Value x);
  Value counted(const Value& x);

  // draft_products.cpp
  DType any_factor_dtype();
  Source nibbles(const Shape& shape, int axis);
  Source decoded(const Shape& shape, DType dtype, int axis);
  Source factors(const Shape& shape, DType dtype, int common_axis);
  Value factor(const Shape& shape, DType dtype, int common_axis) { return factors(shape, dtype, common_axis)(); }
  Value product(const Value& a, const Value& b, const Value& acc);
  Value multiplied(Value x);
  Value accumulated_product(const Shape& shape);

  // draft_sources.cpp
  Source any_source(const Shape& shape, DType dtype, bool is_wild, int axis);
  Source sliced_boxes(const Value& view, const Shape& shape, int axis);
  Source paged_boxes(const Value& view, const Shape& shape, int axis);
  Source gathered_rows(const Value& view, const Shape& shape, int axis);
  Source advancing_pointers(const Value& view, const Shape& shape, int axis);
  Value accumulated_loads(const Shape& shape);

  // draft_memory.cpp
  struct Box {
    Value view;
    std::vector<int> offsets;
  };
  Number any_element(DType dtype, bool is_wild);
  Value tensor(DType dtype, const Shape& shape, bool is_wild, bool is_written, bool is_shared = false);
  Value extent_of(const Value& view, int axis);
  Value narrowed(const Value& view);
  Value any_offset(int64_t step);
  Box box_in(const Value& view, const Shape& shape, int moving_axis);
  Value view_around(const Shape& shape, DType dtype, bool is_wild, bool is_written, int moving_axis);
  Value load(const Shape& shape, DType dtype, bool is_wild, int moving_axis = -1);
  Value load(const Shape& shape) { return load(shape, any_dtype(), one_in(3)); }
  Value load_box(const Box& box, const Shape& shape, bool is_plain);
  std::vector<int> element_indices(const Value& view, const Shape& shape, const std::optional<Value>& data);
  Value gathered(const Value& x);
  void output(const Value& x);
  void add_across_programs(const Value& x);
  Value updated(Value x);

  std::mt19937_64 engine_;
  int steps_;
  bool for_matrix_units_;  ///< Favours the products, extents and tensors that a GPU has fast paths for.
  int rarity_;             ///< Of each thing that keeps a box off those paths.
  int64_t max_elements_;
  Block* block_ = &program.body;
  int depth_ = 0;
  Scope scope_;
};

}  // namespace inlay::fuzz
