// Attention's forward pass: a job holds a block of queries, and passes over the keys once.
#include "attention/forward.h"

#include <algorithm>

#include "attention/softmax.h"

namespace inlay::ops {
namespace {

using namespace attending;

const Kernel forward("attention", [](View q, View k, View v, View out, AnyView lse, std::optional<View> earlier_out,
                                     std::optional<AnyView> earlier_lse, Extras extras, Tiles numbers, Form form) {
  const Context context{extras, numbers, form};
  for_each_job(context, [&](const Job& job) {
    const Sequence& sequence = job.sequence;
    if (form.is_repair)
      exit_if(is_finite(sequence.of_queries(out, job.head).load({job.first, 0}, {form.rows, form.value_size})).all());
    const Tile key_head = job.head / context.count(Number::group);
    const Scores scores(context, sequence, job.head);
    Attended result = attend(
        context, scores, scores.blocks_of(job),
        sequence.of_queries(q, job.head).load({job.first, 0}, {form.rows, form.key_size}),
        Block().with_queries(job.first, form.rows),
        [&](const Tile& j) { return sequence.of_keys(k, key_head).load({j, 0}, {form.keys, form.key_size}); },
        [&](const Tile& j) { return sequence.of_keys(v, key_head).load({j, 0}, {form.keys, form.value_size}); });
    if (earlier_out && earlier_lse) {
      result =
          merged(result, {sequence.of_queries(*earlier_out, job.head).load({job.first, 0}, result.out.shape()).to(f32),
                          sequence.of_rows(*earlier_lse, job.head).load({job.first}, {form.rows}).unsqueeze(1)});
    }
    sequence.of_queries(out, job.head).store({job.first, 0}, result.out);
    sequence.of_rows(lse, job.head).store({job.first}, result.lse.squeeze(1));
  });
});

void choose_tiles(Call& call, DType dtype) {
  const Target& target = call.device.target();
  Form& form = call.form;
  const int size = std::max(form.key_size, form.value_size);
  const bool has_matrix = target.has_matrix(dtype);
  form.rows = form.keys = 64;
  const int64_t mean_length = call.sizes.queries / (call.options.q_starts ? std::max<int64_t>(call.sizes.batch, 1) : 1);
  if (has_matrix && target.has_warpgroup_mma && call.options.q_starts && size <= 64 && mean_length < 512) {
    // Short sequences would leave large tiles half empty. Three small programs share an SM, and hide latency.
    call.stages = 2;
  } else if (has_matrix && target.has_warpgroup_mma) {
    // Small heads leave registers for a third block of 64 rows, which pays where a ragged last tile costs little.
    form.rows = size <= 64 && mean_length >= (form.causal ? 2048 : 512) && !call.needs_more_registers() ? 192 : 128;
    form.keys = size <= 128 && !call.needs_more_registers() ? 128 : 64;
    form.pipelined = true;
  } else if (has_matrix && target.thread_registers >= 255) {
    // Two programs share an SM, each with its queries and two stages of keys and values in shared memory.
    form.keys = size <= 64 && !call.needs_more_registers() ? 64 : 32;
    const int64_t tall_bytes =
        (128 * form.key_size + 2 * form.keys * (form.key_size + form.value_size)) * size_of(dtype);
    form.rows = size <= 128 && 2 * tall_bytes <= target.shared_bytes ? 128 : 64;
  } else if (target.max_threads > 1) {
    form.rows = size <= 128 ? 64 : 32;
    form.keys = dtype == f32 ? 16 : 32;
  }
}

/// Without a `shared_list` of jobs, the rows outside all packed sequences are written too.
void launch(Call& call, const Tensor& q, const Tensor& k, const Tensor& v, const AttentionResult& result,
            std::optional<Tensor>* shared_list, const AttentionResult* earlier = nullptr) {
  choose_tiles(call, q.dtype());
  // Starting where the window does spares a repair.
  if (call.window_may_hide_keys() && !call.masks_may_hide_keys()) call.form.key_alignment = 1;
  const int64_t jobs = shared_list ? make_jobs(call, *shared_list) : make_jobs(call);
  make_block_mask(call, jobs);
  // With TMA, a persistent program loads its next job while it stores the last.
  deal_jobs(call, jobs, call.form.pipelined);
  if (earlier) return call.run(forward, 0, q, k, v, result.out, result.lse, earlier->out, earlier->lse);
  call.run(forward, 0, q, k, v, result.out, result.lse, std::nullopt, std::nullopt);
  if (!call.masks_may_hide_keys()) return;
  Call repair = repair_of(call);
  deal_jobs(repair, make_jobs(repair), false);
  repair.run(forward, 0, q, k, v, result.out, result.lse, std::nullopt, std::nullopt);
}

AttentionResult check_and_launch(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options,
                                 std::optional<Tensor>* shared_list) {
  Arguments arguments("attention");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  const auto [out_shape, lse_shape] = result_shapes(q, v);
  AttentionResult result = {arguments.result("out", options.out, out_shape, q.dtype(), options.stream),
                            arguments.result("lse", options.lse, lse_shape, f32, options.stream)};
  launch(call, q, k, v, result, shared_list);
  return result;
}

}  // namespace

AttentionResult attending::attend_again(const Tensor& q, const Tensor& k, const Tensor& v,
                                        const AttentionOptions& options, std::optional<Tensor>& list) {
  return check_and_launch(q, k, v, options, &list);
}

void attending::attend_further(const AttentionResult& earlier, const Tensor& q, const Tensor& k, const Tensor& v,
                               const AttentionOptions& options) {
  Arguments arguments("attention");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  launch(call, q, k, v, {options.out.value(), options.lse.value()}, nullptr, &earlier);
}

int64_t attending::rows_in_whole_waves(const Tensor& q, const Tensor& k, const Tensor& v,
                                       const AttentionOptions& options) {
  Arguments arguments("attention");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  choose_tiles(call, q.dtype());
  const int64_t heads = call.sizes.heads, cores = call.device.cores();
  const int64_t waves = call.sizes.queries / call.form.rows * heads / cores, blocks = waves * cores / heads;
  return blocks > 0 ? blocks * call.form.rows : call.sizes.queries;
}

AttentionResult attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  return check_and_launch(q, k, v, options, nullptr);
}

}  // namespace inlay::ops
