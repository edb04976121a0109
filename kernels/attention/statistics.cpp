#include "attention/statistics.h"

#include <algorithm>
#include <numbers>

#include "attention/repair.h"
#include "attention/softmax.h"
#include "attention/tiling.h"

namespace inlay::ops::attending {
namespace {

/// What a few roundings may have added to a number, as a share of it.
constexpr float rounding = 0x1p-21f;

/// Whether the rounding of `lse` could change a weight by 2^-17 of itself.
Tile is_large(const Tile& log_sum) { return abs(log_sum) >= 256 && is_finite(log_sum); }

/// Forms a job's scores again, to find the maximum and the sum apart for the rows with a large `lse`.
void measure_rows(const Context& context, const Job& job, const View& q, const View& k, const Tile& log_sum,
                  const Statistics& own) {
  const Form& form = context.form;
  const Scores scores(context, job.sequence, job.head);
  const Tile queries = job.load(q, form.key_size), &unit = context[Number::unit];
  const View keys = job.sequence.of_keys(k, job.key_head);
  const BlockRange blocks = scores.blocks_of(job);
  Tile top = full({form.rows, 1}, lowest_float), total = zeros(top.shape());
  for (Tile j : range(blocks.begin, blocks.end, form.keys)) {
    const Tile products = dot(queries, keys.load({j, 0}, {form.keys, form.key_size}).t());
    const Tile s = scores.of(products, job.block.with_keys(j, form.keys), std::nullopt);
    const Tile new_top = max(top, s.max(1));
    total = total * fast::exp2((top - new_top) * unit) + fast::exp2((s - new_top) * unit).sum(1);
    top = new_top;
  }

  // An `lse` that also counts other keys, as that of merged parts does, is taken at its word.
  const Tile log_total = fast::log2(total);
  const Tile agrees = abs(fma(top, unit * ln2, log_total * ln2) - log_sum) <= abs(log_sum) * rounding;
  auto replace = [&](Statistics::Kind kind, const Tile& values) {
    own.store(kind, job.first, where(is_large(log_sum), values, own.load(kind, job.first).unsqueeze(1)));
  };
  replace(Statistics::maximum, where(agrees, top, log_sum / (unit * ln2)));
  replace(Statistics::offset, where(agrees, log_total, 0));
}

const Kernel measure("attention_statistics", [](View grad_out, View q, View k, View out, AnyView lse, View statistics,
                                                std::vector<View> sums, std::optional<AnyView> sink_terms,
                                                Form small_form, Extras extras, Tiles numbers, Form form) {
  constexpr int cleared = 4096;
  for (const View& flat : sums) {
    for (Tile first : range(program_id(0) * cleared, flat.extent(0), num_programs(0) * cleared))
      flat.store({first}, zeros({cleared}));
  }
  const Context context{extras, numbers, form};
  for_each_job(context, [&](const Job& job) {
    const Statistics own(statistics, form, job.sequence, job.head);
    const Tile log_sum = job.load_column(lse, -inf);
    const Tile delta = (job.load(grad_out, form.value_size).to(f32) * job.load(out, form.value_size).to(f32)).sum(1);
    own.store(Statistics::delta, job.first, delta);
    // A query without keys gets weights of 0.
    own.store(Statistics::offset, job.first, where(log_sum == -inf, inf, log_sum * std::numbers::log2e_v<float>));
    own.store(Statistics::maximum, job.first, zeros({form.rows, 1}));
    if (sink_terms) {
      const Tile sink = context[Extra::sinks].value().at({job.sequence.index, job.head}).to(f32);
      job.store_column(*sink_terms, where(log_sum == -inf, 0, -exp(min(sink - log_sum, 0)) * delta));
    }
    const Context small{extras, numbers, small_form};
    for (Tile first : range(job.first, where(is_large(log_sum).any(), job.last, 0), small_form.rows)) {
      const Job part(small, job.sequence, job.head, first / small_form.rows, job.line);
      const Tile own_sum = part.load_column(lse);
      when(is_large(own_sum).any(), [&] {
        raise(context, Alarm::large_lse);
        measure_rows(small, part, q, k, own_sum, {statistics, small_form, job.sequence, job.head});
      });
    }
  });
});

}  // namespace

Tensor make_statistics(Call call, const Tensor& grad_out, const Tensor& q, const Tensor& k,
                       const AttentionResult& result, const std::vector<Parts>& unsummed,
                       const std::optional<Tensor>& sink_terms) {
  std::vector<Tensor> sums;
  for (const Parts& parts : unsummed) {
    if (parts.is_added_to)
      call.programs > 0 ? sums.push_back(parts.stack.reshape({-1})) : parts.stack.fill(0, call.options.stream);
  }
  Form small_form = call.form;
  small_form.keys = small_form.rows = std::min(small_tile(call), 32);
  small_form.is_repair = call.adds_to_scores();
  Tensor statistics = call.scratch(
      {int{Statistics::kinds}, call.sizes.heads, padded_rows(call, call.sizes.queries, Statistics::padding)});
  const Target& target = call.device.target();
  const int threads = std::min(target.thread_registers >= 255 ? 256 : 512, target.max_threads);
  call.schedule = {.warps = target.is_cpu() ? 0 : threads / target.lanes, .stages = 1};
  call.run(measure, grad_out, q, k, result.out, result.lse, statistics, sums, sink_terms, small_form);
  return statistics;
}

}  // namespace inlay::ops::attending
