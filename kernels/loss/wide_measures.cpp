#include "loss/wide_measures.h"

namespace inlay::ops {
namespace {

/// Each lane keeps a running logsumexp of its own elements, so threads meet only after the loop.
WideMeasures measure_running(const LossFormula& formula, const View& body, const Range& boxes, const WideBox& box) {
  Tile tops = full({1, box.lanes, 1}, -FLT_MAX), totals = zeros(tops.shape()), sums = totals;
  for (Tile j : boxes) {
    auto by_lane = [&](const Tile& fill) {
      const Tile z = formula.capped(body.load({j}, {box.columns}));
      return where(j + arange(box.columns) < body.extent(0), z, fill).reshape({-1, box.lanes, box.run});
    };
    const Tile z = by_lane(-inf), new_tops = max(tops, z.max(0).max(2));
    totals = totals * fast::exp(tops - new_tops) + fast::exp(z - new_tops).sum(0).sum(2);
    tops = new_tops;
    sums += by_lane(0).sum(0).sum(2);
  }
  return WideMeasures{tops, totals, sums}.merged();
}

/// 2^x within about 1e-4 of it, for x from -126 to 127, without the special function units.
Tile exp2_by_polynomial(const Tile& x) {
  constexpr int mantissa_bits = 23, exponent_bias = 127;
  constexpr float rounder = 0x1.8p23F + exponent_bias;  // Adding it leaves a biased exponent in the lowest bits.
  const Tile rounded = x + rounder, fraction = x - (rounded - rounder);
  Tile power = 0.055008932F;  // A minimax fit of 2^fraction.
  for (float term : {0.24221098F, 0.69328293F, 1.0F}) power = fma(power, fraction, term);
  return power * (rounded.bitcast(u32) << mantissa_bits).bitcast(f32);
}

/// A cap's tanh takes a GPU's special function units as long as the exponential does, and the two together take longer
/// than reading 16-bit logits. So some exponentials are polynomials, and since the cap bounds them, no maximum is kept.
WideMeasures measure_bounded(const LossFormula& formula, const View& body, const Range& boxes, const WideBox& box) {
  constexpr int polynomials = 3;  // Of a run of 8.
  constexpr float negligible = -126;
  const Tile is_polynomial = arange(box.run) < polynomials;
  Tile totals = zeros({1, box.lanes, 1}), sums = totals;
  for (Tile j : boxes) {
    const Tile bits = formula.capped_in_bits(body.load({j}, {box.columns}));
    const Tile exponents =
        where(j + arange(box.columns) < body.extent(0), bits, negligible).reshape({-1, box.lanes, box.run});
    sums += bits.reshape(exponents.shape()).sum(0).sum(2);
    totals += where(is_polynomial, exp2_by_polynomial(exponents), fast::exp2(exponents)).sum(0).sum(2);
  }
  return {zeros({}), totals.sum(), sums.sum() / log2_e};
}

}  // namespace

WideMeasures WideMeasures::merged() const {
  const Tile highest = top.max();
  return {highest, (total * fast::exp(top - highest)).sum(), sum.sum()};
}

WideMeasures measure_wide(const LossFormula& formula, const WideRow& row, const Tile& begin, const Tile& end,
                          const WideBox& box) {
  const auto measure = box.is_bounded ? measure_bounded : measure_running;
  WideMeasures body = measure(formula, row.body, range(begin, end, box.columns), box);
  if (!box.peels) return body;
  const Tile is_head = begin == 0 && arange(WideRow::longest_head) < row.head_size;
  const Tile z = formula.capped(row.head.load({0}, {WideRow::longest_head})), head = where(is_head, z, -inf);
  const Tile top = max(body.top, head.max());
  return {top, body.total * fast::exp(body.top - top) + fast::exp(head - top).sum(),
          body.sum + where(is_head, z, 0).sum()};
}

}  // namespace inlay::ops
