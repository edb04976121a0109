// The products of one warp (`mma.sync`), with the fragments of the PTX manual.
#include <algorithm>

#include "decoder.h"
#include "factors.h"
#include "machine.h"

namespace simulator {
namespace {

struct Position {
  int outer, inner;  ///< A row and a column of the sums; for an operand, its row or column, and the step of the depth.
};

struct Shape {
  /// Element `index` of a lane's fragment of A, or of B, whose registers hold `per_word` elements each.
  Position operand(int lane, int index, int per_word, bool is_left) const {
    if (is_volta()) {
      const bool along_depth = is_left ? a_by_rows : !b_by_rows;
      return along_depth ? Position{lane % 4 + lane / 16 * 4, index} : Position{index + lane / 16 * 4, lane % 4};
    }
    const int word = index / per_word, halves = is_left ? rows / 8 : 1;
    return {lane / 4 + word % halves * 8, (word / halves * 4 + lane % 4) * per_word + index % per_word};
  }

  Position sum(int lane, int index) const {
    if (is_volta()) return {(lane & 1) + (index & 2) + lane / 16 * 4, (index & 4) + (lane & 2) + (index & 1)};
    return {lane / 4 + index / 2 * 8, lane % 4 * 2 + index % 2};
  }

  /// On Volta a warp does four products, each with two quads of lanes.
  bool is_volta() const { return depth == 4; }
  int products() const { return is_volta() ? 4 : 1; }
  int product_of(int lane) const { return lane / 4 % products(); }

  int rows, depth;
  bool a_by_rows, b_by_rows;
};

struct Product {
  using Matrices = std::array<std::array<std::array<float, 32>, 16>, 4>;

  void read(Warp& warp, const std::vector<Register>& words, const Factors& factors, bool is_left, Matrices& to) const {
    for (int lane = 0; lane < warp_size; ++lane) {
      for (int i = 0; i < int(words.size()) * factors.per_word(); ++i) {
        const auto [outer, k] = shape.operand(lane, i, factors.per_word(), is_left);
        to[shape.product_of(lane)][outer][k] = factors.in_word(warp[words[i / factors.per_word()]][lane], i);
      }
    }
  }

  void operator()(Warp& warp) const {
    if (warp.active != ~Mask{0}) throw Violation("mma.sync needs a whole warp");
    Matrices left, right;
    read(warp, a, left_factors, true, left);
    read(warp, b, right_factors, false, right);
    for (int lane = 0; lane < warp_size; ++lane) {
      std::array<uint64_t, 8> sums{};
      for (size_t i = 0; i < c.size(); ++i) {
        const auto [row, column] = shape.sum(lane, int(i));
        const auto &x = left[shape.product_of(lane)][row], &y = right[shape.product_of(lane)][column];
        float sum = 0;
        for (int k = 0; k < shape.depth; ++k) sum += x[k] * y[k];
        sums[i] = left_factors.accumulate(warp[c[i]][lane], sum);
      }
      for (size_t i = 0; i < d.size(); ++i) warp[d[i]][lane] = sums[i];
    }
  }

  Shape shape;
  Factors left_factors, right_factors;
  std::vector<Register> d, a, b, c;
};

Action product(Decoder& d) {
  const std::string& opcode = d.instruction.opcode;
  const bool is_tall = opcode.find(".m16n8k") != std::string::npos;
  const Shape shape{
      .rows = is_tall ? 16 : 8,
      .depth = d.number_after(is_tall ? "m16n8k" : "m8n8k"),
      .a_by_rows = opcode.find(".row.col") != std::string::npos || opcode.find(".row.row") != std::string::npos,
      .b_by_rows = opcode.find(".row.row") != std::string::npos || opcode.find(".col.row") != std::string::npos};
  d.ignore({"row", "col"});
  const Type sums = d.type();
  const Factors left(d.type()), right(d.type());
  d.require(left.multiply(right, sums) && d.type().kind == sums.kind && shape.depth <= 32);
  d.require(shape.is_volta() || (shape.a_by_rows && !shape.b_by_rows));
  auto fragment = [&](size_t index, int elements) {
    d.require(int(d.operand(index).registers.size()) * warp_size == elements * shape.products());
    return d.operand(index).registers;
  };
  return Product{shape,
                 left,
                 right,
                 fragment(0, shape.rows * 8),
                 fragment(1, shape.rows * shape.depth / left.per_word()),
                 fragment(2, 8 * shape.depth / left.per_word()),
                 fragment(3, shape.rows * 8)};
}

}  // namespace

Rules mma_sync_rules() { return {{"mma.sync", product}}; }

}  // namespace simulator
