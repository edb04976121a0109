// Attention's forward pass: a job holds a block of queries, and passes over the keys once.
#include <algorithm>

#include "attention/softmax.h"

namespace inlay::ops {
namespace {

using namespace attending;

const Kernel forward("attention", [](View q, View k, View v, View out, AnyView lse, Extras extras, Tiles numbers,
                                     Form form) {
  const Context context{extras, numbers, form};
  for_each_job(context, [&](const Job& job) {
    const Sequence& sequence = job.sequence;
    const Tile key_head = job.head / context.count(Number::group);
    const Scores scores(context, sequence, job.head);
    const Attended result = attend(
        context, scores, scores.walk(job),
        sequence.of_queries(q, job.head).load({job.first, 0}, {form.rows, form.key_size}),
        Block().with_queries(job.first, form.rows),
        [&](const Tile& j) { return sequence.of_keys(k, key_head).load({j, 0}, {form.keys, form.key_size}); },
        [&](const Tile& j) { return sequence.of_keys(v, key_head).load({j, 0}, {form.keys, form.value_size}); });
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
    // Short sequences would leave large tiles half empty. Three small programs share a core, and fill its pauses.
    call.stages = 2;
  } else if (has_matrix && target.has_tensor_maps) {
    // Small heads leave registers for a third block of 64 rows, which pays where a ragged last tile costs little.
    form.rows = size <= 64 && mean_length >= (form.causal ? 2048 : 512) && !call.is_intricate() ? 192 : 128;
    form.keys = size <= 128 && !call.is_intricate() ? 128 : 64;
    form.overlaps = true;
  } else if (has_matrix && target.thread_registers >= 255) {
    // Two programs share a core, each with its queries and two stages of keys and values in shared memory.
    form.keys = size <= 64 && !call.is_intricate() ? 64 : 32;
    const int64_t tall_bytes =
        (128 * form.key_size + 2 * form.keys * (form.key_size + form.value_size)) * size_of(dtype);
    form.rows = size <= 128 && 2 * tall_bytes <= target.shared_bytes ? 128 : 64;
  } else if (target.max_threads > 1) {
    form.rows = size <= 128 ? 64 : 32;
    form.keys = dtype == f32 ? 16 : 32;
  }
}

}  // namespace

AttentionResult attending::attend_again(const Tensor& q, const Tensor& k, const Tensor& v,
                                        const AttentionOptions& options, std::optional<Tensor>& list) {
  Arguments arguments("attention");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  const auto [out_shape, lse_shape] = result_shapes(q, v);
  const Tensor out = arguments.output("out", options.out, out_shape, q.dtype(), options.stream);
  const Tensor lse = arguments.output("lse", options.lse, lse_shape, f32, options.stream);

  choose_tiles(call, q.dtype());
  const int64_t jobs = make_jobs(call, list);
  survey_masks(call, jobs);
  // Where loads run ahead by themselves, a program that stays fetches its next job while it stores the last.
  deal_jobs(call, jobs, call.form.overlaps);
  call.run(forward, 0, q, k, v, out, lse);
  return {out, lse};
}

AttentionResult attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  std::optional<Tensor> list;
  return attend_again(q, k, v, options, list);
}

}  // namespace inlay::ops
