// Checks attention's arguments, and turns its options into what the kernels take.
#include "attention/call.h"

#include <inlay/ops/batch_invariance.h>
#include <inlay/trace.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "aligned_rows.h"
#include "dropout/seed.h"

namespace inlay::ops::attending {
namespace {

std::string named(const char* name, const Tensor& tensor) { return name + (", " + to_string(tensor)); }

/// Tracing costs microseconds, and no change to a function or to what it captures can pass unseen.
template <class Function, class... Scores>
std::string trace_of(const Function& function, const std::vector<Tensor>& tables, bool with_head, Scores... dtypes) {
  Trace trace("attention");
  std::vector<View> views;
  views.reserve(tables.size());
  for (const Tensor& table : tables)
    views.push_back(trace.view_parameter({.dtype = table.dtype(), .rank = table.rank()}));
  const View result = trace.view_parameter({.dtype = f32});
  const Tiles at = {trace.scalar_parameter(i64).to(i32), trace.scalar_parameter(i64).to(i32),
                    trace.scalar_parameter(i64).to(i32), trace.scalar_parameter(i64).to(i32)};
  result.store({}, function(trace.scalar_parameter(dtypes)..., at[0], at[with_head ? 1 : 0], at[2], at[3], views));
  return trace.finish();
}

template <class Function, class... Scores>
Identified<Function> identify(const Function& function, const std::vector<Tensor>& tables, Scores... dtypes) {
  if (!function) return {};
  auto borrowed = [&function](const auto&... all) -> decltype(function(all...)) { return function(all...); };
  return {borrowed, trace_of(function, tables, true, dtypes...)};
}

/// An extent below 0 stands for any.
void check_broadcast(Arguments& arguments, const char* name, const Tensor& tensor, const Shape& shape) {
  bool fits = tensor.rank() <= shape.rank();
  for (int axis = -tensor.rank(); fits && axis < 0; ++axis)
    fits = tensor.shape()[axis] == 1 || tensor.shape()[axis] == shape[axis] || shape[axis] < 0;
  if (!fits) arguments.refuse(named(name, tensor) + ", does not broadcast to " + to_string(shape));
}

void check_dtypes(Arguments& arguments, const Tensor& q, const Tensor& k, const Tensor& v) {
  for (const auto& [name, tensor] : {std::pair("q", &q), {"k", &k}, {"v", &v}})
    is_f8(tensor->dtype()) ? arguments.placed(name, *tensor) : arguments.floats(name, *tensor);
  if (k.dtype() != q.dtype() && (is_f8(q.dtype()) || !is_f8(k.dtype())))
    arguments.refuse(named("k", k) + ", differs in dtype from " + named("q", q));
  if (v.dtype() != k.dtype()) arguments.refuse(named("v", v) + ", differs in dtype from " + named("k", k));
}

}  // namespace

std::vector<View> Context::tables() const {
  std::vector<View> views;
  for (auto i = static_cast<size_t>(Extra::count); i < extras.size(); ++i) views.push_back(extras[i].value());
  return views;
}

Sizes check_heads(Arguments& arguments, const Tensor& q, const Tensor& k, const Tensor& v,
                  const std::optional<Tensor>& q_starts, bool is_cache) {
  check_dtypes(arguments, q, k, v);
  for (const auto& [name, tensor] : {std::pair("q", &q), {"k", &k}, {"v", &v}}) {
    auto refuse = [&](const std::string& problem) { arguments.refuse(named(name, *tensor) + ", " + problem); };
    const bool is_packed = q_starts && (*name == 'q' || !is_cache);
    const int64_t most = !is_cache ? max_head_size : *name == 'v' ? max_cached_value_size : max_cached_key_size;
    if (tensor->rank() != (is_packed ? 3 : 4))
      refuse(is_packed ? "is not packed as [tokens, head, size]" : "is not [batch, length, head, size]");
    if (tensor->shape()[-1] > most) refuse("has a head size over " + std::to_string(most));
    if (tensor->shape()[-3] > max_length) refuse("is longer than " + std::to_string(max_length));
  }
  auto q_and_k = [&] { return named("q", q) + ", and " + named("k", k); };
  Sizes sizes{q.shape()[0], q.shape()[-3], k.shape()[-3], q.shape()[-2], k.shape()[-2], q.shape()[-1], v.shape()[-1]};
  if (sizes.key_size != k.shape()[-1]) arguments.refuse(q_and_k() + ", differ in head size");
  if (k.shape().without(-1) != v.shape().without(-1))
    arguments.refuse(named("k", k) + ", and " + named("v", v) + ", may differ only in head size");
  if (sizes.heads != 0 && (sizes.key_heads == 0 || sizes.heads % sizes.key_heads != 0))
    arguments.refuse(q_and_k() + ": the heads of k must divide those of q");
  if (!q_starts) return sizes;
  arguments.placed("q_starts", *q_starts);
  sizes.batch = std::max<int64_t>(q_starts->elements() - 1, 0);
  arguments.exactly("q_starts", *q_starts, {sizes.batch + 1}, i32);
  return sizes;
}

Sizes check_sequences(Arguments& arguments, const Tensor& q, const Tensor& k, const Tensor& v,
                      const AttentionOptions& options) {
  if (options.k_starts && !options.q_starts) arguments.refuse("k_starts needs q_starts");
  const Sizes sizes = check_heads(arguments, q, k, v, options.q_starts, false);
  if (!options.k_starts && q.shape()[0] != k.shape()[0]) {
    arguments.refuse(named("q", q) + ", and " + named("k", k) +
                     (options.q_starts ? ", differ in length, which needs k_starts" : ", differ in batch size"));
  }
  if (options.k_starts) arguments.exactly("k_starts", *options.k_starts, {sizes.batch + 1}, i32);
  return sizes;
}

Shape with_axis(const Shape& shape, int axis, int64_t extent) {
  std::vector<int64_t> extents(shape.begin(), shape.end());
  extents.insert(extents.begin() + axis, extent);
  return extents;
}

Tensor with_rank(const Tensor& tensor, int rank) {
  Shape shape;
  for (int axis = -rank; axis < 0; ++axis) shape.push_back(axis < -tensor.rank() ? 1 : tensor.shape()[axis]);
  return tensor.broadcast(shape);
}

std::pair<Shape, Shape> result_shapes(const Tensor& q, const Tensor& v) {
  Shape out = q.shape(), lse = out.without(-1);
  out[-1] = v.shape()[-1];
  std::swap(lse[-1], lse[-2]);
  return {out, lse};
}

Call::Call(Arguments& arguments, const Tensor& q, const Sizes& sizes, const AttentionOptions& options)
    : sizes(sizes),
      options(options),
      device(q.device()),
      numbers(static_cast<size_t>(Number::count), 0),
      extras(static_cast<size_t>(Extra::count)) {
  form.is_invariant = batch_invariant();
  const int64_t step = device.target().has_warpgroup_mma ? 16 : 32;
  auto padded = [&](int64_t size) {
    return static_cast<int>(size <= 32 ? 32 : size <= 80 ? cdiv(size, step) * step : cdiv(size, 32) * 32);
  };
  form.key_size = padded(sizes.key_size);
  form.value_size = padded(sizes.value_size);
  // A block has 16 queries or keys at least.
  const double blocks = static_cast<double>(std::max(sizes.queries, sizes.keys)) / 16,
               batch = static_cast<double>(sizes.batch);
  if (static_cast<double>(sizes.heads) * (options.q_starts ? blocks + batch + 2 : std::ceil(blocks) * batch) >
      Grid::max_programs)
    arguments.refuse(named("q", q) + ", and its keys make over 2^31 blocks of 16");
  (*this)[Number::queries] = sizes.queries;
  (*this)[Number::keys] = sizes.keys;
  (*this)[Number::group] = Divisor::pack(sizes.group());

  check_dropout(arguments, options.dropout, options.device_seed, options.stream, device);
  form.has_dropout = options.dropout > 0;
  (*this)[Number::seed] = options.seed;
  (*this)[Extra::seed] = seed_argument(options.dropout, options.device_seed);
  (*this)[Number::drop_below] = static_cast<int64_t>(options.dropout * 0x1p32);
  (*this)[Number::kept_scale] = static_cast<float>(1 / (1 - options.dropout));

  take_window(arguments);
  take_tensors(arguments);
  take_scale(arguments);
  form.exact_softcap = form.has_softcap && q.dtype() == f32;
}

void Call::take_window(Arguments& arguments) {
  const auto [left, right] = options.window;
  if (left < -1 || right < -1) arguments.refuse("window, " + to_string(Shape{left, right}) + ", has a side below -1");
  form.causal = options.causal || right == 0;
  form.top_left = options.top_left && (options.k_starts || sizes.queries != sizes.keys);
  form.bounded_left = left >= 0;
  form.bounded_right = right > 0 && !form.causal;
  (*this)[Number::left] = std::min(left, max_length);
  (*this)[Number::right] = std::min(right, max_length);
}

void Call::take_tensors(Arguments& arguments) {
  auto by_head = [&](Extra which, const char* name, const std::optional<Tensor>& given, int64_t heads) {
    if (!given) return;
    arguments.floats(name, *given);
    check_broadcast(arguments, name, *given, {sizes.batch, heads});
    (*this)[which] = given->broadcast({sizes.batch, heads});
  };
  by_head(Extra::slopes, "alibi_slopes", options.alibi_slopes, sizes.heads);
  by_head(Extra::sinks, "sinks", options.sinks, sizes.heads);
  by_head(Extra::q_scale, "q_scale", options.q_scale, sizes.key_heads);
  by_head(Extra::k_scale, "k_scale", options.k_scale, sizes.key_heads);
  by_head(Extra::v_scale, "v_scale", options.v_scale, sizes.key_heads);
  if (options.bias) {
    arguments.placed("bias", *options.bias);
    if (options.bias->dtype() != boolean) arguments.floats("bias", *options.bias);
    // The host does not know how long packed sequences are.
    check_broadcast(
        arguments, "bias", *options.bias,
        {sizes.batch, sizes.heads, options.q_starts ? -1 : sizes.queries, options.q_starts ? -1 : sizes.keys});
    // TMA takes no stride of 0.
    Tensor bias = with_rank(*options.bias, 4);
    for (int axis = 0; axis < 4; ++axis) {
      if (bias.strides()[axis] == 0 && bias.shape()[axis] > 1) bias = bias.slice(axis, 0, 1);
    }
    form.bias_by_head = bias.shape()[1] != 1;
    form.bias_by_query = bias.shape()[2] != 1;
    form.bias_by_key = bias.shape()[3] != 1;
    // Booleans would be loaded into predicates at once, and so could not be loaded ahead.
    (*this)[Extra::bias] = bias.dtype() == boolean ? bias.bitcast(u8) : bias;
  }
  for (size_t i = 0; i < options.tables.size(); ++i) {
    arguments.placed(numbered("table", i), options.tables[i]);
    extras.emplace_back(options.tables[i]);
  }
  form.score = identify(options.score, options.tables, f32);
  form.mask = identify(options.mask, options.tables);
}

/// A function that ignores the head traces alike whatever it is given for one.
bool Call::mask_varies_by_head() const {
  return (form.bias_by_head && options.bias && options.bias->dtype() == boolean) ||
         (options.mask && trace_of(options.mask, options.tables, false) != form.mask.trace);
}

void Call::align(Tensor& tensor) const {
  if (!has_aligned_rows(tensor) && device.target().has_tensor_maps)
    tensor = copy_with_aligned_rows(tensor, options.stream);
}

void Call::align_bias() {
  constexpr int64_t least_readers = 4;
  std::optional<Tensor>& bias = (*this)[Extra::bias];
  if (!bias || !form.bias_by_query || !form.bias_by_key) return;
  if (sizes.batch * sizes.heads >= least_readers * bias->shape()[0] * bias->shape()[1]) align(*bias);
}

/// The softmax multiplies by a positive `unit` for free, so scores stay in that unit unless something is added to them.
void Call::take_scale(Arguments& arguments) {
  constexpr double least = std::numeric_limits<float>::min(), most = std::numeric_limits<float>::max() / 2;
  const double scale = options.scale.value_or(1 / std::sqrt(std::max<double>(sizes.key_size, 1)));
  arguments.in_range("scale", scale, -most, most);
  if (options.softcap != 0)
    arguments.in_range("softcap", options.softcap, std::max(least, std::abs(scale) / most), most);
  form.has_softcap = options.softcap != 0;
  const bool is_added_to = adds_to_scores();
  // A sink is divided by the unit.
  form.has_factor = is_added_to || form.has_softcap || scale < (options.sinks ? std::sqrt(least) : least);

  const double factor = form.has_softcap ? scale / options.softcap : form.has_factor ? scale : 1;
  const double unit = is_added_to ? 1 : form.has_softcap ? options.softcap : form.has_factor ? 1 : scale;
  (*this)[Number::factor] = static_cast<float>(factor);
  (*this)[Number::softcap] = static_cast<float>(options.softcap);
  (*this)[Number::unit] = static_cast<float>(unit * std::numbers::log2e);
  (*this)[Number::gradient_scale] = static_cast<float>(factor * unit);
}

}  // namespace inlay::ops::attending
