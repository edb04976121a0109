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
  if (has_matrix && target.has_tensor_maps && call.options.q_starts && size <= 64 && mean_length < 512) {
    // Short sequences would leave large tiles half empty. Three small programs share an SM, and hide latency.
    call.stages = 2;
  } else if (has_matrix && target.has_tensor_maps) {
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

void prepare(Call& call, DType dtype, std::optional<Tensor>& list) {
  choose_tiles(call, dtype);
  const int64_t jobs = make_jobs(call, list);
  make_block_mask(call, jobs);
  // With TMA, a persistent program loads its next job while it stores the last.
  deal_jobs(call, jobs, call.form.pipelined);
}

}  // namespace

AttentionResult attending::attend_again(const Tensor& q, const Tensor& k, const Tensor& v,
                                        const AttentionOptions& options, std::optional<Tensor>& list) {
  Arguments arguments("attention");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  const auto [out_shape, lse_shape] = result_shapes(q, v);
  const Tensor out = arguments.output("out", options.out, out_shape, q.dtype(), options.stream);
  const Tensor lse = arguments.output("lse", options.lse, lse_shape, f32, options.stream);
  prepare(call, q.dtype(), list);
  call.run(forward, 0, q, k, v, out, lse, std::nullopt, std::nullopt);
  return {out, lse};
}

void attending::attend_further(const AttentionResult& earlier, const Tensor& q, const Tensor& k, const Tensor& v,
                               const AttentionOptions& options) {
  Arguments arguments("attention");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  std::optional<Tensor> list;
  prepare(call, q.dtype(), list);
  call.run(forward, 0, q, k, v, options.out.value(), options.lse.value(), earlier.out, earlier.lse);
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
  std::optional<Tensor> list;
  return attend_again(q, k, v, options, list);
}

}  // namespace inlay::ops
