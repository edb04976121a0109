// Attention's backward pass. With p = softmax(s), and delta = the sum of grad_out * out over each query's row:
//
//   dv = p^T grad_out      ds = p * (grad_out v^T - delta)      dk = ds^T q      dq = ds k
//
// A job holds a block of keys, passes over the queries, and forms the scores transposed, so that p and ds are the left
// operands of dv and dk as they stand. It adds its share of dq atomically. Where that is slow or must not be, a second
// kernel holds queries and forms the scores again.
#include <bit>

#include "attention/repair.h"
#include "attention/score_gradients.h"
#include "attention/statistics.h"
#include "attention/tiling.h"

namespace inlay::ops {
namespace {

using namespace attending;

/// Of one block. `dp` is the gradient of the weights that dropout has left, and `ds` lacks the `gradient_scale`.
struct Gradients {
  Gradients(const Context& context, const Scores& scores, const std::function<Tile(Statistics::Kind)>& statistic,
            const Tile& has_maxima, const Block& block, const std::optional<Tile>& is_full, const Tile& products,
            const Tile& dp) {
    const Form& form = context.form;
    const Tile scaled = scores.scale(scores.cleared(products, block));
    biased = scores.add_terms(scaled, block);
    changed = scores.apply_function(biased, block);
    Tile visible = scores.hide(changed, block, is_full);
    auto per_query = [&](const Tile& row) { return row.unsqueeze(block.transposed ? 0 : 1); };
    const Tile maximum = statistic(Statistics::maximum);
    when(has_maxima, [&] {
      visible -= per_query(maximum);
      // Another kernel's roundings must not overflow the weight. With a repair to come, an overflow must stay visible.
      if (!form.has_repair) visible = min(visible, per_query(where(maximum == 0, inf, zeros({form.rows}))));
    });
    const Tile p = fast::exp2(fma(visible, context[Number::unit], -per_query(statistic(Statistics::offset))));
    const Tile delta = per_query(statistic(Statistics::delta));
    dchanged = p * (scores.make_up_for_dropout(scores.drop(dp, block)) - delta);
    ds = dchanged * derivative(changed, scaled);
    if (form.score || form.is_repair) ds = where(p == 0, 0, ds);  // What is hidden may have any derivative.
    weights = scores.drop(p, block);
    // The options' gradients get no repair. What is not finite comes from a masked key, unless it has reached `delta`.
    dchanged = where(is_finite(dchanged), dchanged, delta * 0);
  }

  Tile biased, changed, dchanged;  ///< The scores before and after the user's function, and the gradient of the latter.
  Tile weights, ds;
};

/// A factor of a gradient. A repair clears it whole, since a NaN that is not masked also arrives through `delta`.
Tile operand(const Form& form, const Tile& tile) { return form.is_repair ? finite_or_zero(tile) : tile; }

/// What every kernel of the pass reads.
struct Inputs {
  View grad_out, q, k, v, statistics;
};

void hold_keys(const Context& context, const Inputs& inputs, const MaybeView& dq, const View& dk, const View& dv,
               const Extras& dtables = {}) {
  const auto& [grad_out, q, k, v, statistics] = inputs;
  const Form& form = context.form;
  const Tile has_maxima = is_raised(context, Alarm::large_lse);
  for_each_unfinished_job(context, dk, form.key_size, [&](const Job& job) {
    const Sequence& sequence = job.sequence;
    const Tile keys = job.load(k, form.key_size), values = operand(form, job.load(v, form.value_size));
    // Two warpgroups share the rows of dq, or else its columns, whose halves must be powers of two.
    const int dq_size =
        form.rows == form.keys ? form.key_size : static_cast<int>(std::bit_ceil<unsigned>(form.key_size));
    const Tile dq_keys = dq && dq_size != form.key_size ? job.load(k, dq_size) : keys;
    const Tile group = context.count(Number::group),
               group_splits = form.is_split ? context.count(Number::group_splits) : 1;
    Tile key_sums = zeros(keys.shape()), value_sums = zeros(values.shape());
    for (Tile member : range(job.split % group_splits, group, group_splits)) {
      const Tile head = job.head * group + member.to(u32);
      const Scores scores(context, sequence, head);
      const Statistics own(statistics, form, sequence, head);
      BlockRange blocks = scores.blocks_of(job);
      if (form.is_split) blocks.divide(job.split / group_splits, context.count(Number::splits) / group_splits);
      for (Tile at : range(blocks.begin, blocks.end, form.rows)) {
        const Tile i = blocks.position(at);
        const Block block = job.block.with_queries(i, form.rows);
        const Tile queries = sequence.of_queries(q, head).load({i, 0}, {form.rows, form.key_size});
        const Tile products = dot(keys, queries.t());
        const Tile grad = sequence.of_queries(grad_out, head).load({i, 0}, {form.rows, form.value_size});
        auto statistic = [&](Statistics::Kind kind) { return own.load(kind, i); };
        const Gradients gradients(context, scores, statistic, has_maxima, block, blocks.is_full(at), products,
                                  dot(values, grad.t()));
        add_to_tables(context, dtables, gradients.changed, gradients.dchanged);
        value_sums = dot(gradients.weights.to(q.dtype()), grad, value_sums);
        const Tile ds = gradients.ds.to(q.dtype());
        // In this order, the share of dq is on its way out while the tensor cores work on dk.
        const Tile share = dq ? dot(ds.t(), dq_keys) : Tile();
        key_sums = dot(ds, operand(form, queries), key_sums);
        if (dq && form.stores_dq) sequence.of_queries(*dq, head).store({i, 0}, share * context[Number::gradient_scale]);
        if (dq && !form.stores_dq) sequence.of_queries(*dq, head).atomic_add({i, 0}, share);
      }
    }
    // No later kernel sees such a dq. A key that spoils it leaves dk as it should be.
    if (form.stores_dq && form.has_repair) raise_unless_finite(context, job.load(k, form.key_size).to(f32));
    raise_unless_finite(context, key_sums);
    job.store(job.part_of(dk), key_sums * context[Number::gradient_scale]);
    job.store(job.part_of(dv), Scores(context, sequence, job.head).make_up_for_dropout(value_sums));
  });
}

void hold_queries(const Context& context, const Inputs& inputs, const View& dq, const MaybeView& dbias = {},
                  const MaybeView& slope_terms = {}) {
  const auto& [grad_out, q, k, v, statistics] = inputs;
  const Form& form = context.form;
  const Tile has_maxima = is_raised(context, Alarm::large_lse);
  for_each_unfinished_job(context, dq, form.key_size, [&](const Job& job) {
    const Tile queries = job.load(q, form.key_size), grad = job.load(grad_out, form.value_size);
    const Scores scores(context, job.sequence, job.head);
    Tiles rows;
    for (int kind = 0; kind < Statistics::kinds; ++kind)
      rows.push_back(Statistics(statistics, form, job.sequence, job.head).load(Statistics::Kind(kind), job.first));
    auto statistic = [&](Statistics::Kind kind) { return rows[kind]; };
    const BlockRange blocks = scores.blocks_of(job);
    Tile sums = zeros(queries.shape()), slope_sums = zeros({form.rows, 1});
    for (Tile at : range(blocks.begin, blocks.end, form.keys)) {
      const Tile j = blocks.position(at);
      const Block block = job.block.with_keys(j, form.keys);
      const Tile keys = job.sequence.of_keys(k, job.key_head).load({j, 0}, {form.keys, form.key_size});
      const Tile products = dot(queries, keys.t());
      const Tile values =
          operand(form, job.sequence.of_keys(v, job.key_head).load({j, 0}, {form.keys, form.value_size}));
      const Gradients gradients(context, scores, statistic, has_maxima, block, blocks.is_full(at), products,
                                dot(grad, values.t()));
      sums = dot(gradients.ds.to(q.dtype()), operand(form, keys), sums);
      const Tile& dchanged = gradients.dchanged;
      const Tile dbiased =
          form.score ? where(dchanged == 0, 0, dchanged * derivative(gradients.changed, gradients.biased)) : dchanged;
      if (dbias) add_to_bias(*dbias, job, block, dbiased);
      if (slope_terms) slope_sums -= (dbiased * scores.distance(block)).sum(1);
    }
    if (slope_terms) job.store_column(*slope_terms, slope_sums);
    raise_unless_finite(context, sums);
    job.store(dq, sums * context[Number::gradient_scale]);
  });
}

const Kernel by_keys("attention_backward",
                     [](View grad_out, View q, View k, View v, View statistics, MaybeView dq, View dk, View dv,
                        Extras dtables, Extras extras, Tiles numbers, Form form) {
                       hold_keys({extras, numbers, form}, {grad_out, q, k, v, statistics}, dq, dk, dv, dtables);
                     });

const Kernel by_queries("attention_dq", [](View grad_out, View q, View k, View v, View statistics, View dq,
                                           MaybeView dbias, MaybeView slope_terms, Extras extras, Tiles numbers,
                                           Form form) {
  hold_queries({extras, numbers, form}, {grad_out, q, k, v, statistics}, dq, dbias, slope_terms);
});

/// One launch, since it will probably find no alarm.
const Kernel by_both("attention_backward_repair", [](View grad_out, View q, View k, View v, View statistics, View dq,
                                                     View dk, View dv, Extras key_extras, Tiles key_numbers,
                                                     Form key_form, Extras extras, Tiles numbers, Form form) {
  hold_keys({key_extras, key_numbers, key_form}, {grad_out, q, k, v, statistics}, std::nullopt, dk, dv);
  hold_queries({extras, numbers, form}, {grad_out, q, k, v, statistics}, dq);
});

}  // namespace

AttentionGradients attention_backward(const Tensor& grad_out, const Tensor& q, const Tensor& k, const Tensor& v,
                                      const AttentionResult& result, const AttentionOptions& options) {
  Arguments arguments("attention_backward");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  if (is_f8(k.dtype()) || options.q_scale || options.k_scale || options.v_scale)
    arguments.refuse("there are no gradients for f8 inputs, or with their scales");
  const auto [out_shape, lse_shape] = result_shapes(q, v);
  arguments.exactly("grad_out", grad_out, out_shape, q.dtype());
  arguments.floats("result.out", result.out, out_shape);
  arguments.exactly("result.lse", result.lse, lse_shape, f32);
  AttentionGradients gradients = {arguments.result("dq", options.dq, q.shape(), q.dtype(), options.stream),
                                  arguments.result("dk", options.dk, k.shape(), q.dtype(), options.stream),
                                  arguments.result("dv", options.dv, v.shape(), q.dtype(), options.stream)};
  check_score_gradients(arguments, options);

  call.form.has_repair = call.masks_may_hide_keys() || call.window_may_hide_keys();
  make_alarms(call);
  call.align_bias();
  Call of_keys = call, of_queries = call;
  const bool has_dq = choose_key_tiles(of_keys, q.dtype(), !options.dbias && !options.dslopes);
  if (!has_dq) choose_query_tiles(of_queries, q.dtype());
  call.form.rows = call.form.keys =
      std::clamp(std::max({of_keys.form.rows, of_keys.form.keys, of_queries.form.rows}), 64, Statistics::padding);
  deal_jobs(call);
  auto deal = [&](Call& own) {
    own[Extra::jobs] = call[Extra::jobs];
    own.listed = call.listed;
    deal_jobs(own);
    make_block_mask(own);
  };

  std::vector<Parts> unsummed;
  auto in_parts = [&](int64_t count, const Tensor& gradient, bool is_dq) {
    const Tensor by_head = gradient.transposed(-2, -3);
    Shape shape = with_axis(by_head.shape(), 0, count);
    shape[-1] = cdiv(shape[-1], 4) * 4;
    unsummed.push_back({call.scratch(shape), by_head, is_dq, is_dq ? call[Number::gradient_scale] : 1.0f});
    return unsummed.back().stack.transposed(-2, -3);
  };
  const int64_t splits = of_keys.schedule.splits;
  const Tensor dk = splits > 1 ? in_parts(splits, gradients.dk, false) : gradients.dk;
  const Tensor dv = splits > 1 ? in_parts(splits, gradients.dv, false) : gradients.dv;
  std::optional<Tensor> dq, dbias, slope_terms, sink_terms;
  if (has_dq) dq = of_keys.form.stores_dq ? gradients.dq : in_parts(1, gradients.dq, true).select(0, 0);
  if (options.dbias) dbias = make_bias_terms(of_queries, with_rank(*options.dbias, 4), unsummed);
  if (options.dslopes) slope_terms = call.scratch(lse_shape);
  if (options.dsinks) sink_terms = call.scratch(lse_shape);
  const std::vector<std::optional<Tensor>> dtables = make_table_terms(call, unsummed);

  Tensor inputs[] = {grad_out, q, k, v};
  for (Tensor& input : inputs) call.align(input);
  const Tensor statistics = make_statistics(call, inputs[0], inputs[1], inputs[2], result, unsummed, sink_terms);
  auto launch = [&](const Call& own, const auto& kernel, const auto&... others) {
    own.run(kernel, inputs[0], inputs[1], inputs[2], inputs[3], statistics, others...);
  };
  deal(of_keys);
  launch(of_keys, by_keys, dq, dk, dv, dtables);
  if (!has_dq) {
    deal(of_queries);
    launch(of_queries, by_queries, gradients.dq, dbias, slope_terms);
  }
  if (options.dslopes) sum_over_queries(call, slope_terms.value(), *options.dslopes);
  if (!unsummed.empty()) sum_parts(call, unsummed);
  if (options.dsinks) sum_over_queries(call, sink_terms.value(), *options.dsinks);
  if (!call.form.has_repair) return gradients;

  of_keys.schedule = {};
  of_keys[Extra::block_mask].reset();
  Call keys_again = repair_of(of_keys, true);
  Call queries_again = repair_of(keys_again, false);
  set_programs(keys_again, std::max(keys_again.programs, queries_again.programs));
  set_programs(queries_again, keys_again.programs);
  launch(queries_again, by_both, gradients.dq, gradients.dk, gradients.dv, keys_again.extras, keys_again.numbers,
         keys_again.form);
  return gradients;
}

}  // namespace inlay::ops
