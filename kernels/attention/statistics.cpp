#include "attention/statistics.h"

#include <algorithm>
#include <numbers>

#include "attention/repair.h"

namespace inlay::ops::attending {
namespace {

constexpr float largest_float = std::numeric_limits<float>::max();

/// Below this, the rounding of `lse` changes a weight by less than 2^-17 of itself.
constexpr float large_lse = 256;

/// What a few roundings may have added to a number, as a share of it.
constexpr float rounding = 0x1p-21f;

const Kernel from_lse("attention_statistics", [](View grad_out, View out, AnyView lse, View statistics,
                                                 std::optional<View> dq_sums, Extras extras, Tiles numbers, Form form) {
  for_each_job({extras, numbers, form}, [&](const Job& job) {
    auto rows_of = [&](const View& tensor) {
      return job.sequence.of_queries(tensor, job.head).load({job.first, 0}, {form.rows, form.value_size}).to(f32);
    };
    const Statistics own(statistics, form, job.sequence, job.head);
    own.store(Statistics::delta, job.first, (rows_of(grad_out) * rows_of(out)).sum(1).squeeze(1));

    // A huge `lse` is rounded by more than exponents can bear. Taken a little too small, it gives the largest score
    // an exponent above 0, which the backward pass cuts off. A query without keys gets weights of 0.
    const Tile log_sum = job.sequence.of_rows(lse, job.head).load({job.first}, {form.rows}, -inf);
    const Tile binary = clamp(log_sum * std::numbers::log2e_v<float>, -largest_float, largest_float);
    const Tile offset = where(abs(binary) < 0x1p22f, binary, max(binary - abs(binary) * rounding, -largest_float));
    own.store(Statistics::offset, job.first, where(log_sum == -inf, inf, offset));
    if (form.splits_lse) own.store(Statistics::maximum, job.first, zeros({form.rows}));
    if (dq_sums) job.sequence.of_queries(*dq_sums, job.head).store({job.first, 0}, zeros({form.rows, form.key_size}));
  });
});

/// Forms the scores of the rows with a large `lse` again, to find their maximum and their sum apart.
const Kernel from_scores("attention_maxima", [](View q, View k, AnyView lse, View statistics, Extras extras,
                                                Tiles numbers, Form form) {
  const Context context{extras, numbers, form};
  for_each_job(context, [&](const Job& job) {
    const Sequence& sequence = job.sequence;
    const Tile log_sum = sequence.of_rows(lse, job.head).load({job.first}, {form.rows}).unsqueeze(1);
    const Tile is_large = abs(log_sum) >= large_lse && is_finite(log_sum);
    exit_if(!is_large.any());

    const Scores scores(context, sequence, job.head);
    const Block rows = Block().with_queries(job.first, form.rows);
    const Tile queries = sequence.of_queries(q, job.head).load({job.first, 0}, {form.rows, form.key_size});
    const View keys = sequence.of_keys(k, job.head / context.count(Number::group));
    const Tile& unit = context[Number::unit];
    const BlockRange blocks = scores.blocks_of(job);
    Tile top = full({form.rows, 1}, -largest_float), total = zeros(top.shape());
    for (Tile j : range(blocks.begin, blocks.end, form.keys)) {
      const Block block = rows.with_keys(j, form.keys);
      const Tile s = scores.of(dot(queries, keys.load({j, 0}, {form.keys, form.key_size}).t()), block, std::nullopt);
      const Tile new_top = max(top, s.max(1));
      total = total * fast::exp2((top - new_top) * unit) + fast::exp2((s - new_top) * unit).sum(1);
      top = new_top;
    }

    // An `lse` that also counts other keys, as that of merged parts does, is taken at its word.
    constexpr float ln2 = std::numbers::ln2_v<float>;
    const Tile log_total = fast::log2(total);
    const Tile agrees = abs(fma(top, unit * ln2, log_total * ln2) - log_sum) <= abs(log_sum) * rounding;
    const Statistics own(statistics, form, sequence, job.head);
    auto replace = [&](Statistics::Kind kind, const Tile& values) {
      own.store(kind, job.first, where(is_large, values, own.load(kind, rows)).squeeze(1));
    };
    replace(Statistics::maximum, where(agrees, top, log_sum / (unit * ln2)));
    replace(Statistics::offset, where(agrees, log_total, 0));
  });
});

}  // namespace

Tensor make_statistics(const Call& call, const Tensor& grad_out, const Tensor& q, const Tensor& k,
                       const AttentionResult& result, const std::optional<Tensor>& dq_sums) {
  const Sizes& sizes = call.sizes;
  const int64_t blocks = sizes.queries * (call.options.q_starts ? 1 : sizes.batch) / Statistics::padding + sizes.batch;
  const Tensor statistics = Tensor::empty({call.form.splits_lse ? 3 : 2, sizes.heads, blocks * Statistics::padding},
                                          f32, call.device, call.options.stream);
  call.run(from_lse, 0, grad_out, result.out, result.lse, statistics, dq_sums);
  if (call.form.splits_lse) {
    Call again = call;
    again.form.is_repair = call.adds_to_scores();
    again.form.keys = std::min(call.form.keys, 64);
    again.run(from_scores, 0, q, k, result.lse, statistics);
  }
  return statistics;
}

}  // namespace inlay::ops::attending
