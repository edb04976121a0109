// Attention's forward pass: a job holds a block of queries, and passes over the keys once.
//
// To be batch-invariant, it takes the keys in *segments* of a fixed length, and merges their results in order. So does
// `merge_splits` if each segment is a split, which gives the same bits.
#include "attention/forward.h"

#include <inlay/ops/batch_invariance.h>

#include "attention/cache.h"
#include "attention/eight_bits.h"
#include "attention/merge.h"
#include "attention/repair.h"
#include "attention/softmax.h"
#include "attention/tiling.h"

namespace inlay::ops {
namespace {

using namespace attending;
using MaybeList = std::optional<AnyView>;

/// The textbook's loop over some `blocks` of keys. The rows that `have_sink` count theirs.
Attended pass_over_keys(const Context& context, const Cache& cache, const View& q, const View& k, const View& v,
                        const BlockRange& blocks, const Tile& have_sink) {
  const Form& form = context.form;
  const Job& job = cache.job;
  const Scores& scores = cache.scores;
  RunningSoftmax softmax(context);
  if (const MaybeView& sinks = context[Extra::sinks])
    softmax.add_sink(where(have_sink, sinks->gather({job.sequence.index, job.head}).to(f32), -inf));

  const DType dtype = is_f8(q.dtype()) && !form.multiplies_f8 ? f16 : q.dtype();
  const int near = form.is_latent ? form.value_size : form.key_size, far = form.key_size - near;
  const Tile queries = job.load(q, near).to(dtype), far_queries = far > 0 ? job.load(q, far, near).to(dtype) : Tile();
  Tile sums = zeros({form.rows, form.value_size});
  for (Tile at : range(blocks.begin, blocks.end, form.keys)) {
    const Tile j = blocks.position(at), keys = cache.load(k, j, near).to(dtype);
    const Block block = job.block.with_keys(j, form.keys);
    Tile products = dot(queries, keys.t());
    if (far > 0) products = dot(far_queries, cache.load(k, j, far, near).to(dtype).t(), products);
    const Tile block_scores = scores.of(products, block, blocks.is_full(at));
    const Tile weights = scores.drop(softmax.weigh(block_scores, sums), block);
    if (form.multiplies_f8) {
      sums = multiply_in_f8(job, weights, v, j, sums);
      continue;
    }
    // f8 widens to `f16` in half the instructions that `bf16` takes.
    Tile values =
        form.is_latent ? keys : cache.load(v, j, form.value_size).to(is_f8(v.dtype()) && dtype == bf16 ? f16 : dtype);
    if (form.is_repair) values = where(scores.is_masked(block).all(0).t(), finite_or_zero(values), values);
    sums = dot(weights.to(values.dtype()), values, sums);
  }
  return softmax.with(scale_values(context, job, scores.make_up_for_dropout(softmax.normalize(sums))));
}

const Kernel forward("attention", [](View q, View k, View v, View out, AnyView lse, MaybeList maxima, MaybeList lengths,
                                     MaybeList q_starts, MaybeList pages, MaybeView earlier_out, MaybeList earlier_lse,
                                     Extras extras, Tiles numbers, Form form) {
  const Context common{extras, numbers, form, lengths, q_starts};
  for_each_unfinished_job(common, out, form.value_size, [&](const Job& job) {
    const Tiles scaled = with_scales(common, job);
    const Context context{extras, scaled, form};
    const Scores scores(context, job.sequence, job.head);
    const Cache cache = {job, scores, pages, lengths};
    BlockRange blocks = scores.blocks_of(job);
    if (form.is_split && form.segment == 0) blocks.divide(job.split, context.count(Number::splits));
    auto finish = [&](const Tile& result, const Tile& log_sum) {
      raise_unless_finite(context, result);
      job.store(job.part_of(out), result);
      job.store_column(job.part_of(lse), log_sum);
      if (!form.is_repair) cache.check(k, blocks);
    };
    auto pass_over_segment = [&](const Tile& first) {
      const Tile have_sink = scores.key_of_sink(job.block) / form.segment * form.segment == first;
      return pass_over_keys(context, cache, q, k, v, blocks.within(first, first + form.segment), have_sink);
    };

    RunningMerge whole(form.rows, form.value_size);
    if (form.segment > 0 && !form.is_split) {
      const Tile begin = min(blocks.begin, max(job.sequence.keys - 1, 0)) / form.segment * form.segment;
      for (Tile first : range(begin, max(blocks.end, begin + 1), form.segment)) whole.add(pass_over_segment(first));
      return finish(whole.out(), whole.lse());
    }
    const Attended own = form.segment > 0 ? pass_over_segment(job.split.to(i64) * form.segment)
                                          : pass_over_keys(context, cache, q, k, v, blocks, job.split == 0);
    if (maxima) job.store_column(job.part_of(*maxima), own.maximum);
    if (!earlier_out || !earlier_lse) return finish(own.out, maxima ? own.log_sum : own.lse());
    whole.add(own);
    whole.add(Attended::of(job.load(*earlier_out, form.value_size).to(f32), job.load_column(*earlier_lse)));
    finish(whole.out(), whole.lse());
  });
});

void launch(const Call& call, const Tensor& q, const Tensor& k, const Tensor& v, const Results& results,
            const std::optional<AttentionResult>& earlier = {}) {
  call.run(forward, q, k, v, results.out, results.lse, results.maxima, call.lengths,
           call.takes_the_few ? call.options.q_starts : std::nullopt, call.pages,
           earlier ? std::optional(earlier->out) : std::nullopt, earlier ? std::optional(earlier->lse) : std::nullopt);
}

/// Room for the results of every split.
Results stacks_for(const Call& call) {
  const Sizes& sizes = call.sizes;
  const bool is_packed = call.options.q_starts && !call.takes_the_few;
  const int64_t batch = is_packed ? 1 : sizes.batch, queries = call.takes_the_few ? call.few_queries : sizes.queries;
  auto stack = [&](const Shape& shape) { return is_packed ? call.scratch(shape).select(1, 0) : call.scratch(shape); };
  const Shape columns = {call.schedule.splits, batch, sizes.heads, queries};
  return {stack({call.schedule.splits, batch, queries, sizes.heads, sizes.value_size}), stack(columns), stack(columns)};
}

Call unsplit_call(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options, bool invariant) {
  Arguments arguments("attention");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  call.form.is_invariant = invariant;
  choose_forward_tiles(call, q.dtype(), k.dtype(), false);
  return call;
}

}  // namespace

AttentionResult attending::make_result(Arguments& arguments, const Call& call, const Tensor& q, const Tensor& k,
                                       const Tensor& v) {
  const AttentionOptions& options = call.options;
  if (options.q_scale && !is_f8(q.dtype())) arguments.refuse("q_scale is for a q of f8, not " + to_string(q));
  if ((options.k_scale || options.v_scale) && !is_f8(k.dtype()))
    arguments.refuse("k_scale and v_scale are for a k and a v of f8, not " + to_string(k));
  if (options.out && is_f8(q.dtype())) arguments.on_any_device().floats("out", *options.out);
  const DType dtype = !is_f8(q.dtype()) ? q.dtype() : options.out ? options.out->dtype() : bf16;
  const auto [out_shape, lse_shape] = result_shapes(q, v);
  return {arguments.result("out", options.out, out_shape, dtype, options.stream),
          arguments.result("lse", options.lse, lse_shape, f32, options.stream)};
}

void attending::attend(Call& call, Tensor q, Tensor k, Tensor v, const AttentionResult& result) {
  Form& form = call.form;
  // Starting where the window does spares a repair.
  const bool has_whole_blocks = call.pages || form.multiplies_f8 || form.is_invariant;
  if (call.window_may_hide_keys() && !call.masks_may_hide_keys()) form.alignment = 1;
  if (has_whole_blocks) form.alignment = form.keys;
  form.has_repair = call.masks_may_hide_keys() || (call.window_may_hide_keys() && has_whole_blocks && !call.pages);
  if (form.has_repair) make_alarms(call);
  call.align_bias();
  if (form.rows >= 64 && !call.lengths) {
    for (Tensor* input : {&q, &k, &v}) call.align(*input);
  }
  const Tensor transposed = form.multiplies_f8 ? transpose_values(call, v) : Tensor();
  deal_jobs(call);
  make_block_mask(call);
  const Results whole = {result.out, result.lse}, parts = form.is_split ? stacks_for(call) : whole;
  launch(call, q, k, form.multiplies_f8 ? transposed : v, parts);
  const std::optional<Call> repair = form.has_repair ? std::optional(repair_of(call, false)) : std::nullopt;
  if (repair && repair->form.is_split) launch(*repair, q, k, v, parts);
  if (form.is_split) merge_splits(call, parts, result);
  if (repair && !repair->form.is_split) launch(*repair, q, k, v, whole);
}

void attending::attend_again(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
                             std::optional<Tensor>& list) {
  Call call = unsplit_call(q, k, v, options, batch_invariant());
  if (call.form.is_invariant) call.form.alignment = call.form.keys;
  deal_like_others(call, list);
  launch(call, q, k, v, {options.out.value(), options.lse.value()});
}

void attending::attend_further(const std::optional<AttentionResult>& earlier, const Tensor& q, const Tensor& k,
                               const Tensor& v, const AttentionOptions& options) {
  Call call = unsplit_call(q, k, v, options, false);
  deal_jobs(call);
  launch(call, q, k, v, {options.out.value(), options.lse.value()}, earlier);
}

int64_t attending::rows_in_whole_waves(const Tensor& q, const Tensor& k, const Tensor& v,
                                       const AttentionOptions& options) {
  const Call call = unsplit_call(q, k, v, options, false);
  const int64_t heads = call.sizes.heads, cores = call.device.cores();
  const int64_t waves = call.sizes.queries / call.form.rows * heads / cores, blocks = waves * cores / heads;
  return blocks > 0 ? blocks * call.form.rows : call.sizes.queries;
}

AttentionResult attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  Arguments arguments("attention");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  AttentionResult result = make_result(arguments, call, q, k, v);
  choose_forward_tiles(call, q.dtype(), k.dtype(), true);
  attend(call, q, k, v, result);
  return result;
}

}  // namespace inlay::ops
