// Attention, by the online softmax: a program holds a block of queries and passes over the keys once.
#include <inlay/inlay.h>
#include <inlay/ops/attention.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "arguments.h"

namespace inlay::ops {
namespace {

constexpr int64_t max_head_size = 256;
constexpr float lowest = std::numeric_limits<float>::lowest();

/// The constants of the kernel.
struct Form {
  int rows, keys, key_size, value_size;
  bool causal;
  bool operator==(const Form&) const = default;
};

/// A softmax over blocks of products, in base 2, with weights relative to the largest product so far.
///
/// Scaling and subtracting the largest are one FMA, which leaves the same rounding `error` in every exponent of a row.
/// That cancels, unless it is large enough to overflow. By then all weights but the largest are nil, whatever the
/// scale, so one that multiplies exactly takes its place: the next power of two, or 1 if even that overflows.
class RunningSoftmax {
 public:
  /// What the kernel must be told of a positive scale. As its arguments, these numbers take no registers.
  static std::vector<float> describe(float scale) {
    const float power_of_two = std::exp2(std::ceil(std::log2(scale)));
    return {scale, power_of_two, 0x1p28f / scale, 0x1p126f / power_of_two};
  }

  RunningSoftmax(int rows, const Tiles& scale)
      : scale_(scale[0]),
        power_of_two_(scale[1]),
        large_(scale[2]),
        huge_(scale[3]),
        top_(full({rows, 1}, lowest)),
        error_(zeros({rows, 1})),
        total_(zeros({rows, 1})) {}

  /// The weights of a block. What was summed with earlier weights is shrunk to match them.
  Tile weigh(const Tile& products, Tile& sums) {
    const Tile top = max(top_, products.max(1));
    const Tile scale = where(abs(top) < large_, scale_, where(abs(top) <= huge_, power_of_two_, 1));
    const Tile offset = -top * scale;
    const Tile weights = fast::exp2(fma(products, scale, offset));
    // The bound is never reached. It shows that `keep` is finite, so the total can stay spread over threads.
    const Tile keep = fast::exp2(min(fma(top_, scale, offset) - error_, 64));
    top_ = top;
    error_ = fma(top, scale, offset);
    total_ = total_ * keep + weights.sum(1);
    sums *= keep;
    return weights;
  }

  Tile normalize(const Tile& sums) const { return sums * where(total_ == 0, 0, fast::rcp(total_)); }

  Tile log_sum() const {
    constexpr float ln2 = std::numbers::ln2_v<float>;
    return fma(top_, scale_ * ln2, (fast::log2(total_) - error_) * ln2);
  }

 private:
  Tile scale_, power_of_two_;
  Tile large_, huge_;  ///< The products from which each of those two fails.
  Tile top_, error_, total_;
};

/// One block of queries of one head. Each turn of the loop starts the next block's product before it finishes the
/// last one's, which keeps the tensor cores busy while the softmax runs.
void attend(const View& q, const View& k, const View& v, const View& out, const View& lse, const Tile& first,
            const Tile& length, const Tile& shift, const std::optional<Tile>& factor, const Tiles& scale,
            const Form& form) {
  const Tile queries = q.load({first, 0}, {form.rows, form.key_size});
  const Tile last_seen = first + shift + arange(form.rows).reshape({form.rows, 1});
  auto products = [&](const Tile& j) {
    Tile s = dot(queries, k.load({j, 0}, {form.keys, form.key_size}).t());
    if (factor) s *= *factor;
    const Tile key = j + arange(form.keys);
    return where(form.causal ? key <= last_seen : key < length, s, -inf);
  };
  auto values = [&](const Tile& j) { return v.load({j, 0}, {form.keys, form.value_size}); };

  RunningSoftmax softmax(form.rows, scale);
  Tile sums = zeros({form.rows, form.value_size}), pending = full({}, 0, i64);
  Tile weights = softmax.weigh(products(0), sums).to(v.dtype());
  sums = zeros(sums.shape());  // Spares shrinking zeros.
  for (Tile j : range(form.keys, form.causal ? min(first + shift + form.rows, length) : length, form.keys)) {
    const Tile next = products(j);
    sums = dot(weights, values(j - form.keys), sums);
    weights = softmax.weigh(next, sums).to(v.dtype());
    pending = j;
  }
  sums = dot(weights, values(pending), sums);
  out.store({first, 0}, softmax.normalize(sums));
  lse.store({first}, softmax.log_sum().reshape({form.rows}));
}

/// Programs take jobs in turn. A head has `jobs` of them for its `blocks` of queries. Where that is half as many, a job
/// is a late block and an early one, so that under a causal mask all jobs cost the same.
const Kernel forward("attention", [](View q, View k, View v, View out, AnyView lse, std::optional<Tile> factor,
                                     Tiles scale, Tile all_jobs, Tile jobs, Tile blocks, Tile group, Form form) {
  const Tile heads = q.extent(2).to(u32);
  for (Tile* count : {&jobs, &blocks, &group}) *count = count->to(u32);
  for (Tile job : range(program_id(0), all_jobs, num_programs(0))) {
    const Tile early = job.to(u32) % jobs, late = blocks - 1 - early, sequence = job.to(u32) / jobs;
    const Tile batch = sequence / heads, head = sequence % heads;
    Tile block = late;
    for ([[maybe_unused]] Tile side : range(0, where(jobs == blocks || early == late, 1, 2), 1)) {
      attend(q(batch, all, head, all), k(batch, all, head / group, all), v(batch, all, head / group, all),
             out(batch, all, head, all), lse(batch, head, all), block.to(i64) * form.rows, k.extent(1),
             k.extent(1) - q.extent(1), factor, scale, form);
      block = early;
    }
  }
});

/// Head sizes are rounded up to what matrix instructions take; loads past them give zeros.
Form choose_tiles(const Target& target, DType dtype, int64_t queries, int64_t key_size, int64_t value_size) {
  auto padded = [](int64_t size) { return static_cast<int>(std::max<int64_t>(cdiv(size, 32), 1) * 32); };
  Form form{.rows = 64, .keys = 64, .key_size = padded(key_size), .value_size = padded(value_size)};
  const int size = std::max(form.key_size, form.value_size);
  if (target.has_tensor_maps && target.has_matrix(dtype) && dtype != f32) {
    // Small heads leave registers for a third block of 64 rows, which pays where a ragged last tile costs little.
    form.rows = size <= 64 && queries >= 2048 ? 192 : 128;
    form.keys = size <= 128 ? 128 : 64;
  } else if (target.max_threads > 1) {
    form.rows = size <= 128 ? 64 : 32;
    form.keys = dtype == f32 ? 16 : 32;
  }
  return form;
}

void check_operands(Arguments& arguments, const Tensor& q, const Tensor& k, const Tensor& v) {
  for (const auto& [name, tensor] : {std::pair("q", &q), {"k", &k}, {"v", &v}}) {
    arguments.floats(name, *tensor);
    auto subject = [&] { return std::string(name) + ", " + to_string(*tensor); };
    if (tensor->rank() != 4) arguments.refuse(subject() + ", is not [batch, length, head, size]");
    if (tensor->dtype() != q.dtype()) arguments.refuse(subject() + ", differs in dtype from q, " + to_string(q));
    if (tensor->shape()[3] > max_head_size) {
      arguments.refuse(subject() + ", has a head size over " + std::to_string(max_head_size));
    }
  }
  auto q_and_k = [&] { return "q, " + to_string(q) + ", and k, " + to_string(k); };
  if (q.shape()[0] != k.shape()[0]) arguments.refuse(q_and_k() + ", differ in batch size");
  if (q.shape()[3] != k.shape()[3]) arguments.refuse(q_and_k() + ", differ in head size");
  if (k.shape().without(3) != v.shape().without(3)) {
    arguments.refuse("k, " + to_string(k) + ", and v, " + to_string(v) + ", may differ only in head size");
  }
  if (q.shape()[2] != 0 && (k.shape()[2] == 0 || q.shape()[2] % k.shape()[2] != 0)) {
    arguments.refuse(q_and_k() + ": the heads of k must divide those of q");
  }
}

}  // namespace

AttentionResult attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  Arguments arguments("attention");
  check_operands(arguments, q, k, v);
  const int64_t batch = q.shape()[0], queries = q.shape()[1], heads = q.shape()[2], size = q.shape()[3];
  const auto scale =
      static_cast<float>(options.scale.value_or(1 / std::sqrt(std::max<double>(size, 1))) * std::numbers::log2e);
  if (!std::isfinite(scale)) arguments.refuse("scale, " + std::to_string(*options.scale) + ", is not a finite f32");

  const Device device = q.device();
  Form form = choose_tiles(device.target(), q.dtype(), queries, size, v.shape()[3]);
  form.causal = options.causal;
  const int64_t blocks = cdiv(queries, form.rows), tiles = batch * heads * blocks;
  if (tiles > Grid::max_programs) arguments.refuse("q, " + to_string(q) + ", has over 2^31 blocks of queries");

  const Tensor out =
      arguments.output("out", options.out, {batch, queries, heads, v.shape()[3]}, q.dtype(), options.stream);
  const Tensor lse = arguments.output("lse", options.lse, {batch, heads, queries}, f32, options.stream);
  // Where loads run ahead by themselves, a program that stays fetches its next job while it stores the last.
  const bool persistent = device.target().has_tensor_maps && tiles > device.cores();
  const int64_t jobs = persistent && options.causal ? cdiv(blocks, 2) : blocks, all_jobs = batch * heads * jobs;
  const int64_t programs = persistent ? std::min<int64_t>(all_jobs, device.cores()) : all_jobs;
  const int64_t group = heads / std::max<int64_t>(k.shape()[2], 1);
  // The softmax takes the largest product for the largest score, so any other scale is applied before it.
  const bool is_positive = scale >= std::numeric_limits<float>::min();
  forward({.grid = {programs}, .stream = options.stream}, q, k, v, out, lse,
          is_positive ? std::nullopt : std::optional(scale), RunningSoftmax::describe(is_positive ? scale : 1),
          all_jobs, jobs, blocks, group, form);
  return {out, lse};
}

}  // namespace inlay::ops
