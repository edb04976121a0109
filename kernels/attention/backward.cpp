// Attention's backward pass. With p = softmax(s), and delta = the sum of grad_out * out over each query's row:
//
//   dv = p^T grad_out      ds = p * (grad_out v^T - delta)      dk = ds^T q      dq = ds k
//
// A job holds a block of keys, passes over the queries, and forms the scores transposed, so that p and ds are the left
// operands of dv and dk as they stand. It adds its share of dq atomically. Where that is slow or must not be, a second
// kernel holds queries and forms the scores again.
#include <algorithm>

#include "attention/repair.h"
#include "attention/statistics.h"

namespace inlay::ops {
namespace {

using namespace attending;

/// Of one block. `dp` is the gradient of the weights that dropout has left, and `ds` lacks the `gradient_scale`.
struct Gradients {
  Gradients(const Context& context, const Scores& scores, const Statistics& statistics, const Block& block,
            const std::optional<Tile>& is_full, const Tile& products, const Tile& dp) {
    const Form& form = context.form;
    const Tile scaled = scores.scale(scores.cleared(products, block)), s = scores.modify(scaled, block);
    Tile visible = scores.hide(s, block, is_full);
    if (form.splits_lse) visible -= statistics.load(Statistics::maximum, block);
    const Tile exponent = fma(visible, context[Number::unit], -statistics.load(Statistics::offset, block));
    const Tile p = fast::exp2(form.splits_lse && form.has_repair ? exponent : min(exponent, 0));
    const Tile delta = statistics.load(Statistics::delta, block);
    ds = p * (scores.make_up_for_dropout(scores.drop(dp, block)) - delta) * derivative(s, scaled);
    if (form.score || form.is_repair) ds = where(p == 0, 0, ds);  // What is hidden may have any derivative.
    weights = scores.drop(p, block);
  }

  Tile weights, ds;
};

/// A factor of a gradient. A repair clears it whole, since a NaN that is not masked also arrives through `delta`.
Tile operand(const Form& form, const Tile& tile) { return form.is_repair ? finite_or_zero(tile) : tile; }

const Kernel by_keys("attention_backward", [](View grad_out, View q, View k, View v, View statistics,
                                              std::optional<View> dq_sums, View dk, View dv, Extras extras,
                                              Tiles numbers, Form form) {
  const Context context{extras, numbers, form};
  for_each_job(context, [&](const Job& job) {
    const Sequence& sequence = job.sequence;
    auto own_rows = [&](const View& tensor, int size) {
      return sequence.of_keys(tensor, job.head).load({job.first, 0}, {form.keys, size});
    };
    if (form.is_repair) exit_if(is_finite(own_rows(dk, form.key_size)).all());
    const Tile keys = own_rows(k, form.key_size), values = operand(form, own_rows(v, form.value_size));
    const Tile group = context.count(Number::group);
    Tile key_sums = zeros(keys.shape()), value_sums = zeros(values.shape());
    for (Tile member : range(group)) {
      const Tile head = job.head * group + member.to(u32);
      const Scores scores(context, sequence, head);
      const Statistics own(statistics, form, sequence, head);
      const BlockRange blocks = scores.blocks_of(job, member);
      for (Tile at : range(blocks.begin, blocks.end, form.rows)) {
        const Tile i = blocks.position(at);
        const Block block = Block{.transposed = true}.with_keys(job.first, form.keys).with_queries(i, form.rows);
        const Tile queries = sequence.of_queries(q, head).load({i, 0}, {form.rows, form.key_size});
        const Tile products = dot(keys, queries.t());
        const Tile grad = sequence.of_queries(grad_out, head).load({i, 0}, {form.rows, form.value_size});
        const Gradients gradients(context, scores, own, block, blocks.is_full(at), products, dot(values, grad.t()));
        value_sums = dot(gradients.weights.to(q.dtype()), grad, value_sums);
        const Tile ds = gradients.ds.to(q.dtype());
        // In this order, the share of dq is on its way out while the tensor cores work on dk.
        const Tile share = dq_sums ? dot(ds.t(), keys) : Tile();
        key_sums = dot(ds, operand(form, queries), key_sums);
        if (dq_sums) sequence.of_queries(*dq_sums, head).atomic_add({i, 0}, share);
      }
    }
    sequence.of_keys(dk, job.head).store({job.first, 0}, key_sums * context[Number::gradient_scale]);
    sequence.of_keys(dv, job.head)
        .store({job.first, 0}, Scores(context, sequence, job.head).make_up_for_dropout(value_sums));
  });
});

const Kernel by_queries("attention_dq", [](View grad_out, View q, View k, View v, View statistics, View dq,
                                           Extras extras, Tiles numbers, Form form) {
  const Context context{extras, numbers, form};
  for_each_job(context, [&](const Job& job) {
    const Sequence& sequence = job.sequence;
    auto own_rows = [&](const View& tensor, int size) {
      return sequence.of_queries(tensor, job.head).load({job.first, 0}, {form.rows, size});
    };
    if (form.is_repair) exit_if(is_finite(own_rows(dq, form.key_size)).all());
    const Tile queries = own_rows(q, form.key_size), grad = own_rows(grad_out, form.value_size);
    const Tile key_head = job.head / context.count(Number::group);
    const Scores scores(context, sequence, job.head);
    const Statistics own(statistics, form, sequence, job.head);
    const BlockRange blocks = scores.blocks_of(job);
    Tile sums = zeros(queries.shape());
    for (Tile at : range(blocks.begin, blocks.end, form.keys)) {
      const Tile j = blocks.position(at);
      const Block block = Block().with_queries(job.first, form.rows).with_keys(j, form.keys);
      const Tile keys = sequence.of_keys(k, key_head).load({j, 0}, {form.keys, form.key_size});
      const Tile products = dot(queries, keys.t());
      const Tile values = operand(form, sequence.of_keys(v, key_head).load({j, 0}, {form.keys, form.value_size}));
      const Gradients gradients(context, scores, own, block, blocks.is_full(at), products, dot(grad, values.t()));
      sums = dot(gradients.ds.to(q.dtype()), operand(form, keys), sums);
    }
    sequence.of_queries(dq, job.head).store({job.first, 0}, sums * context[Number::gradient_scale]);
  });
});

const Kernel finish("attention_round_dq", [](View dq_sums, View dq, Extras extras, Tiles numbers, Form form) {
  const Context context{extras, numbers, form};
  for_each_job(context, [&](const Job& job) {
    const Tile sums = job.sequence.of_queries(dq_sums, job.head).load({job.first, 0}, {form.rows, form.key_size});
    job.sequence.of_queries(dq, job.head).store({job.first, 0}, sums * context[Number::gradient_scale]);
  });
});

/// Gives the warps of a job of keys.
int choose_tiles(Call& call, DType dtype) {
  const Target& target = call.device.target();
  Form& form = call.form;
  const int size = std::max(form.key_size, form.value_size);
  form.pipelined = target.has_matrix(dtype) && target.has_warpgroup_mma;
  if (form.pipelined) {
    // Two warpgroups share the keys, or for large heads the head size.
    form.keys = size <= 128 ? 128 : 64;
    form.rows = size <= 64 && !call.needs_more_registers() && !form.has_factor ? 128 : 64;
    return 8;
  }
  form.keys = target.max_threads == 1 || (target.has_matrix(dtype) && size <= 128) ? 64 : size <= 128 ? 32 : 16;
  const bool has_room = size <= 64 || target.thread_registers >= 255;
  form.rows = target.max_threads == 1 ? 64 : target.has_matrix(dtype) && has_room ? 32 : 16;
  return 0;
}

/// From the tiles of a job of keys to those of a job of queries.
void transpose_tiles(Form& form) {
  std::swap(form.rows, form.keys);
  if (!form.pipelined || form.rows == 128) return;
  form.rows *= 2;  // Each warpgroup has rows of its own.
  form.keys /= 2;
}

/// `f32` in the shape of `q`, with each head's rows together.
Tensor sums_like(const Tensor& q, const Stream& stream) {
  Shape shape = q.shape();
  std::swap(shape[-2], shape[-3]);
  shape[-1] = cdiv(shape[-1], 4) * 4;
  return Tensor::empty(shape, f32, q.device(), stream).transposed(-2, -3);
}

}  // namespace

AttentionGradients attention_backward(const Tensor& grad_out, const Tensor& q, const Tensor& k, const Tensor& v,
                                      const AttentionResult& result, const AttentionOptions& options) {
  Arguments arguments("attention_backward");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  const auto [out_shape, lse_shape] = result_shapes(q, v);
  arguments.exactly("grad_out", grad_out, out_shape, q.dtype());
  arguments.floats("result.out", result.out, out_shape);
  arguments.exactly("result.lse", result.lse, lse_shape, f32);
  const Tensor dq = arguments.result("dq", options.dq, q.shape(), q.dtype(), options.stream);
  const Tensor dk = arguments.result("dk", options.dk, k.shape(), q.dtype(), options.stream);
  const Tensor dv = arguments.result("dv", options.dv, v.shape(), q.dtype(), options.stream);

  const int warps = choose_tiles(call, q.dtype());
  const Sizes& sizes = call.sizes;
  call.form.splits_lse = call.should_split_lse(q.dtype());
  call.form.has_repair = call.masks_may_hide_keys() || call.window_may_hide_keys();
  // TMA adds a share of dq at once, but large heads leave no registers for one.
  std::optional<Tensor> dq_sums;
  if (call.form.pipelined && std::max(sizes.key_size, sizes.value_size) <= 128 && !options.deterministic)
    dq_sums = sums_like(q, options.stream);

  Call of_keys = call;
  deal_jobs(call, make_jobs(call), false);
  const Tensor statistics = make_statistics(call, grad_out, q, k, result, dq_sums);

  of_keys.form.holds_keys = true;
  const int64_t key_jobs = make_jobs(of_keys);
  make_block_mask(of_keys, key_jobs);
  deal_jobs(of_keys, key_jobs, call.form.pipelined);
  of_keys.run(by_keys, warps, grad_out, q, k, v, statistics, dq_sums, dk, dv);

  if (dq_sums) {
    call.run(finish, 0, *dq_sums, dq);
  } else {
    transpose_tiles(call.form);
    const int64_t jobs = make_jobs(call);
    make_block_mask(call, jobs);
    deal_jobs(call, jobs, call.form.pipelined);
    call.run(by_queries, 0, grad_out, q, k, v, statistics, dq);
  }

  if (call.form.has_repair) {
    Call repair = repair_of(of_keys);
    deal_jobs(repair, make_jobs(repair), false);
    repair.run(by_keys, 0, grad_out, q, k, v, statistics, std::nullopt, dk, dv);
    repair.form.holds_keys = false;
    deal_jobs(repair, make_jobs(repair), false);
    repair.run(by_queries, 0, grad_out, q, k, v, statistics, dq);
  }
  return {dq, dk, dv};
}

}  // namespace inlay::ops
