// The online softmax: a block of queries passes over the keys once.
#pragma once

#include <numbers>

#include "attention/repair.h"
#include "attention/scores.h"

namespace inlay::ops::attending {

/// A softmax over blocks of scores, in base 2, with weights relative to the largest score so far.
///
/// Scaling and subtracting the largest are one FMA, which leaves the same rounding `error` in every exponent of a row.
/// That cancels, unless it is large enough to overflow. By then all weights but the largest are nil, whatever the
/// scale, so one that multiplies exactly takes its place: the next power of two, or 1 if even that overflows.
class RunningSoftmax {
 public:
  explicit RunningSoftmax(const Context& context)
      : scale_(context[Number::unit]),
        power_of_two_(context[Number::exact_unit]),
        large_(context[Number::large_score]),
        huge_(context[Number::huge_score]),
        top_(full({context.form.rows, 1}, std::numeric_limits<float>::lowest())),
        error_(zeros(top_.shape())),
        total_(zeros(top_.shape())) {}

  /// The weights of a block. What was summed with earlier weights is shrunk to match them.
  Tile weigh(const Tile& scores, Tile& sums) {
    const Tile top = max(top_, scores.max(1));
    const Tile scale = where(abs(top) < large_, scale_, where(abs(top) <= huge_, power_of_two_, 1));
    const Tile offset = -top * scale;
    const Tile weights = fast::exp2(fma(scores, scale, offset));
    // The bound is never reached. It shows that `keep` is finite, so the total can stay spread over threads.
    const Tile keep = fast::exp2(min(fma(top_, scale, offset) - error_, 64));
    top_ = top;
    error_ = fma(top, scale, offset);
    total_ = total_ * keep + weights.sum(1);
    sums *= keep;
    return weights;
  }

  Tile normalize(const Tile& sums) const { return sums * where(total_ == 0, 0, fast::rcp(total_)); }

  /// The logarithm of the sum of exp(score), and its two terms.
  Tile log_sum() const { return fma(top_, scale_ * ln2, relative_log_sum()); }
  Tile maximum() const { return top_ * (scale_ * ln2); }
  Tile relative_log_sum() const { return (fast::log2(total_) - error_) * ln2; }

 private:
  static constexpr float ln2 = std::numbers::ln2_v<float>;

  Tile scale_, power_of_two_;
  Tile large_, huge_;  ///< The scores from which each of those two fails.
  Tile top_, error_, total_;
};

struct Attended {
  Tile out, lse;
  Tile maximum = {};  ///< With `form.splits_lse`, the largest score, to which `lse` is then relative.
};

/// The same queries' attention to the keys of both.
inline Attended merged(const Attended& a, const Attended& b) {
  const Tile top = max(max(a.lse, b.lse), std::numeric_limits<float>::lowest());
  const Tile of_a = fast::exp(a.lse - top), of_b = fast::exp(b.lse - top), total = of_a + of_b;
  const Tile share = where(total == 0, 0, fast::rcp(total));
  return {a.out * (of_a * share) + b.out * (of_b * share), top + fast::log2(total) * std::numbers::ln2_v<float>};
}

/// `keys` and `values` give the rows from a position on.
inline Attended attend(const Context& context, const Scores& scores, const BlockRange& blocks, const Tile& queries,
                       const Block& rows, const std::function<Tile(Tile)>& keys,
                       const std::function<Tile(Tile)>& values) {
  const Form& form = context.form;
  RunningSoftmax softmax(context);
  Tile sums = zeros({form.rows, form.value_size});
  auto score = [&](const Tile& at) {
    const Block block = rows.with_keys(blocks.position(at), form.keys);
    const Tile products = dot(queries, keys(block.first_key).t());
    return scores.of(products, block, blocks.is_full(at));
  };
  auto weigh = [&](const Tile& block_scores, const Tile& at) {
    return scores.drop(softmax.weigh(block_scores, sums), rows.with_keys(blocks.position(at), form.keys))
        .to(queries.dtype());
  };
  auto add = [&](const Tile& weights, const Tile& at) {
    const Tile first = blocks.position(at);
    Tile block_values = values(first);
    if (form.is_repair) {
      const Tile is_unused = scores.is_masked(rows.with_keys(first, form.keys)).all(0).t();
      block_values = where(is_unused, finite_or_zero(block_values), block_values);
    }
    sums = dot(weights, block_values, sums);
  };

  if (form.pipelined) {
    // Each iteration issues the next block's q k^T before the last block's p v, which then overlaps the softmax.
    Tile weights = weigh(score(blocks.begin), blocks.begin), last = blocks.begin;
    sums = zeros(sums.shape());  // Spares shrinking zeros.
    for (Tile at : range(blocks.begin + form.keys, blocks.end, form.keys)) {
      const Tile next = score(at);
      add(weights, at - form.keys);
      weights = weigh(next, at);
      last = at;
    }
    add(weights, last);
  } else {
    for (Tile at : range(blocks.begin, blocks.end, form.keys)) add(weigh(score(at), at), at);
  }
  const Tile out = scores.make_up_for_dropout(softmax.normalize(sums));
  if (form.splits_lse) return {out, softmax.relative_log_sum(), softmax.maximum()};
  return {out, softmax.log_sum()};
}

}  // namespace inlay::ops::attending
