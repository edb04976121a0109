// The online softmax: a block of queries passes over the keys once.
#pragma once

#include <numbers>

#include "attention/scores.h"

namespace inlay::ops::attending {

inline constexpr float ln2 = std::numbers::ln2_v<float>, lowest_float = std::numeric_limits<float>::lowest();

/// Some queries' attention to a part of their keys. Its `lse` comes in two terms, since one `f32` would lose the second
/// beside a huge first.
struct Attended {
  /// From a whole `lse`.
  static Attended of(const Tile& out, const Tile& lse) { return {out, lse, where(lse == -inf, lse, 0)}; }

  Tile lse() const { return maximum + log_sum; }

  Tile out;
  Tile maximum, log_sum;  ///< The largest score, and the logarithm of the sum of exp(score - maximum).
};

/// A softmax over blocks of scores, in base 2, with weights relative to the largest score so far.
///
/// Scaling and subtracting the largest are one FMA, which leaves the same rounding `error` in every exponent of a row.
/// That cancels, unless it is large enough to overflow. By then all weights but the largest are nil, whatever the
/// scale, so a power of two takes its place, which multiplies exactly.
class RunningSoftmax {
 public:
  explicit RunningSoftmax(const Context& context)
      : scale_(context[Number::unit]),
        in_f8_(context.form.multiplies_f8),
        top_(full({context.form.rows, 1}, lowest_float)),
        error_(zeros(top_.shape())),
        total_(zeros({context.form.rows, context.form.is_invariant ? invariant_sums : 1})) {}

  /// Before any block, counts a score in natural units that has no value.
  void add_sink(const Tile& sink) {
    top_ = max(sink / (scale_ * ln2), top_);
    total_ = where(sink == -inf, total_, 1.0f / static_cast<float>(total_.shape()[1]));
  }

  /// The weights of a block, of which the largest is 1, or 256 for f8. What was summed with earlier weights is shrunk
  /// to match them.
  Tile weigh(const Tile& scores, Tile& sums) {
    const Tile top = max(top_, scores.max(1));
    const Tile scale = where(abs(top * scale_) >= (in_f8_ ? 0x1p23f : 0x1p28f), exact_scale(top), scale_);
    // A gain, which cancels as the error does, leaves small weights all of the range of f8.
    const Tile offset = in_f8_ ? fma(-top, scale, 8) : -top * scale;
    const Tile weights = fast::exp2(fma(scores, scale, offset));
    // The bound is never reached. It shows that `keep` is finite, so the total can stay spread over threads.
    const Tile keep = fast::exp2(min(fma(top_, scale, offset) - error_, 64));
    top_ = top;
    error_ = fma(top, scale, offset);
    total_ = total_.shape()[1] == 1
                 ? total_ * keep + weights.sum(1)
                 : fma(total_, keep, weights.reshape({top.shape()[0], -1, invariant_sums}).sum(1).squeeze(1));
    sums *= keep;
    return weights;
  }

  Tile normalize(const Tile& sums) const { return sums * where(total() == 0, 0, fast::rcp(total())); }

  Attended with(const Tile& out) const { return {out, top_ * (scale_ * ln2), (fast::log2(total()) - error_) * ln2}; }

 private:
  /// The compiler defers a sum across threads only where it can. So a total that must not depend on the kernel is kept
  /// as one sum for each column of an MMA's fragment.
  static constexpr int invariant_sums = 8;

  Tile total() const { return total_.shape()[1] == 1 ? total_ : total_.sum(1); }

  /// The power of two that takes `top` to about 2^40, or as near as `f32` can.
  static Tile exact_scale(const Tile& top) {
    constexpr uint32_t exponent = 1 << 23, bias = 127;
    return min((2 * bias + 40) * exponent - (top.bitcast(u32) & 255 * exponent), 2 * bias * exponent).bitcast(f32);
  }

  Tile scale_;
  bool in_f8_;
  Tile top_, error_, total_;
};

/// Joins the same queries' attention to disjoint sets of keys. It leaves the compiler no choice of what to fuse, so
/// every kernel gets the same bits from the same parts in the same order. A part without keys changes none.
class RunningMerge {
 public:
  RunningMerge(int64_t rows, int64_t columns)
      : top_(full({rows, 1}, lowest_float)), total_(zeros({rows, 1})), sums_(zeros({rows, columns})) {}

  /// Takes one part, or several along a first axis.
  void add(const Attended& part) {
    const bool is_stack = part.out.rank() == 3;
    auto sum = [&](const Tile& terms) { return is_stack ? terms.sum(0).squeeze(0) : terms; };
    const Tile maximum = max(part.maximum, lowest_float);
    const Tile top = max(top_, is_stack ? maximum.max(0).squeeze(0) : maximum);
    const Tile weights = fast::exp(maximum - top) * fast::exp(part.log_sum), keep = fast::exp(top_ - top);
    sums_ = fma(sums_, keep, sum(where(weights == 0, 0, weights * part.out)));
    total_ = fma(total_, keep, sum(weights));
    top_ = top;
  }

  Tile out() const { return sums_ * where(total_ == 0, 0, 1 / total_); }
  Tile lse() const { return fma(fast::log2(total_), ln2, top_); }

 private:
  Tile top_, total_, sums_;
};

}  // namespace inlay::ops::attending
