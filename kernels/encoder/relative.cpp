// A block of scores spans few distances. So its queries and its keys are multiplied by just that window of the tables,
// and each score picks its own entries from the products. Nothing is written but the result.
#include "encoder/relative.h"

#include <algorithm>
#include <cmath>

#include "attention/softmax.h"

namespace inlay::ops::encoding {
namespace {

using namespace attending;

const Kernel relative("relative_attention", [](View q, View k, View v, View out, AnyView positions, MaybeView key_table,
                                               MaybeView query_table, Extras extras, Tiles numbers, Form form) {
  const Context context{extras, numbers, form};
  const int window = form.rows + form.keys;
  const Tile reach = ((key_table ? key_table : query_table)->extent(0) / 2).to(i32);
  auto entry_of = [&](const Tile& distance) { return clamp(distance, -reach, reach) + reach; };
  for_each_job(context, [&](const Job& job) {
    const Sequence& sequence = job.sequence;
    const View own = positions.slice(0, sequence.first_query, sequence.first_query + sequence.queries);
    auto position = [&](const Tile& at) { return own.at({min(at, sequence.queries - 1)}); };
    auto part_of = [&](const View& table, const Tile& first) {
      return table(all, job.head, all).load({first, 0}, {window, form.key_size});
    };
    const Scores scores(context, sequence, job.head);
    const Tile queries = sequence.of_queries(q, job.head).load({job.first, 0}, {form.rows, form.key_size});
    RunningSoftmax softmax(context);
    Tile acc = zeros({form.rows, form.value_size});
    for (Tile j : range(0, sequence.keys, form.keys)) {
      const Tile keys = sequence.of_keys(k, job.head).load({j, 0}, {form.keys, form.key_size});
      const Tile entries = entry_of(own.load({job.first}, {form.rows}).unsqueeze(1) - own.load({j}, {form.keys}));
      Tile products = dot(queries, keys.t());
      // It takes holes in a sequence to need a second window.
      for (Tile first : range(entry_of(position(job.first) - position(j + form.keys - 1)),
                              entry_of(position(job.first + form.rows - 1) - position(j)) + 1, window)) {
        const Tile in_window = entries - first.to(i32);
        if (key_table) products += dot(queries, part_of(*key_table, first).t()).gather(1, in_window);
        if (query_table) products += dot(part_of(*query_table, first), keys.t()).gather(0, in_window);
      }
      const Block block = Block().with_queries(job.first, form.rows).with_keys(j, form.keys);
      const Tile weights = softmax.weigh(scores.hide(scores.scale(products), block, std::nullopt), acc);
      acc = dot(weights.to(v.dtype()), sequence.of_keys(v, job.head).load({j, 0}, {form.keys, form.value_size}), acc);
    }
    sequence.of_queries(out, job.head).store({job.first, 0}, softmax.normalize(acc));
  });
});

/// Near distances have a bucket each, and the others share them on a logarithmic scale. The models were trained with
/// the roundings of `f32`.
int64_t bucket_of(int64_t distance, const RelativeConfig& config) {
  const int64_t near = config.buckets / 2;
  if (config.buckets == 0 || distance <= near) return distance;
  auto log_ratio = [&](int64_t far) { return std::log(static_cast<float>(far) / static_cast<float>(near)); };
  const float share = log_ratio(distance) / log_ratio(config.max_distance - 1);
  return near + static_cast<int64_t>(std::ceil(share * static_cast<float>(near - 1)));
}

}  // namespace

std::vector<int32_t> embeddings_by_distance(const RelativeConfig& config) {
  const int64_t span = config.span();
  int64_t reach = 0;
  while (bucket_of(reach, config) < span) ++reach;
  std::vector<int32_t> embeddings;
  for (int64_t distance = -reach; distance <= reach; ++distance) {
    const int64_t bucket = distance < 0 ? -bucket_of(-distance, config) : bucket_of(distance, config);
    embeddings.push_back(static_cast<int32_t>(std::clamp<int64_t>(span + bucket, 0, 2 * span - 1)));
  }
  return embeddings;
}

void attend_relatively(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& positions,
                       const DistanceTables& tables, const AttentionOptions& options, std::optional<Tensor>& list) {
  Arguments arguments("relative attention");
  Call call(arguments, q, check_sequences(arguments, q, k, v, options), options);
  const Target& target = call.device.target();
  const bool is_roomy = target.is_cpu() || (target.has_matrix(q.dtype()) && target.thread_registers >= 255);
  call.form.rows = call.form.keys = is_roomy && call.form.key_size <= 128 ? 64 : 32;
  deal_like_others(call, list);
  call.run(relative, q, k, v, *options.out, positions, tables.keys, tables.queries);
}

}  // namespace inlay::ops::encoding
