#include "attention/eight_bits.h"

#include <cmath>

namespace inlay::ops::attending {
namespace {

Tile interleaved(const Tile& tile) { return tile.reshape({-1, 2, 4, 2}).permute({0, 2, 1, 3}).reshape(tile.shape()); }

Tile scale_of(const Context& context, const Job& job, Extra which) {
  return context[which] ? context[which]->at({job.sequence.index, job.key_head}, 1).to(f32) : full({}, 1);
}

Tile start_of(const Job& job) { return job.sequence.padded_start(job.sequence.first_key, job.form.keys); }

const Kernel transpose("attention_transpose_values", [](View v, View transposed, Extras extras, Tiles numbers,
                                                        Form form) {
  for_each_job({extras, numbers, form}, [&](const Job& job) {
    transposed.select(0, job.head).store({0, start_of(job) + job.first}, interleaved(job.load(v, form.value_size).t()));
  });
});

}  // namespace

Tiles with_scales(const Context& context, const Job& job) {
  Tiles numbers = context.numbers;
  if (!context[Extra::q_scale] && !context[Extra::k_scale]) return numbers;
  Tile& scale = numbers[static_cast<size_t>(context.form.has_factor ? Number::factor : Number::unit)];
  const Tile gain = scale_of(context, job, Extra::q_scale) * scale_of(context, job, Extra::k_scale);
  // The softmax needs a positive unit, and a wrong sign must not pass for a small scale.
  scale = context.form.has_factor ? scale * gain : where(gain >= 0, max(scale * gain, 0x1p-63f), NAN);
  return numbers;
}

Tile scale_values(const Context& context, const Job& job, const Tile& results) {
  return context[Extra::v_scale] ? results * scale_of(context, job, Extra::v_scale) : results;
}

Tensor transpose_values(Call call, const Tensor& v) {
  const Sizes& sizes = call.sizes;
  call.form.holds_keys = true;
  call.form.folds_heads = call.has_margins = false;
  call.schedule = {};
  deal_jobs(call);
  Tensor transposed =
      call.scratch({sizes.key_heads, sizes.value_size, padded_rows(call, sizes.keys, call.form.keys)}, v.dtype());
  call.run(transpose, v, transposed);
  return transposed;
}

Tile multiply_in_f8(const Job& job, const Tile& weights, const View& transposed, const Tile& j, const Tile& sums) {
  const View own = transposed.select(0, job.key_head);
  return dot(interleaved(weights).to(f8e4m3),
             own.load({0, start_of(job) + j}, {job.form.value_size, job.form.keys}).t(), sums);
}

}  // namespace inlay::ops::attending
