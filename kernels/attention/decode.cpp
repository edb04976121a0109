// Attention of a few queries to a cache. It is bound by reading the cache, so the query heads that share a key head
// are the rows of one tile, and many small programs each stream a part of a sequence's keys.
#include "attention/decode.h"

#include <algorithm>
#include <bit>

#include "attention/merge.h"
#include "attention/softmax.h"

namespace inlay::ops {
namespace {

using namespace attending;

/// Small enough for one warp, and for the usual pages.
constexpr int tile_rows = 16, tile_keys = 16;

/// The CPU has no use for rows that are not there, and pays for each iteration of its loop.
constexpr int cpu_tile_keys = 64;

/// This many programs saturate an SM's share of the bandwidth. The CPU's threads start and run unevenly, and take more.
constexpr int64_t programs_per_sm = 4, programs_per_cpu_core = 16;

/// A split of fewer keys costs more to merge than it saves.
constexpr int64_t least_split_keys = 128;

/// A sequence's keys or values of one head. Before `first` and beyond `length` they are zeros, whatever the memory
/// holds.
struct Cache {
  Tile load(const View& cache, const Tile& j, int size) const {
    if (!pages) return rows_of(cache(batch, all, head, all), j, j, size);
    if (page_size % form.keys != 0) {
      const Tile key = j + arange(form.keys).unsqueeze(1);
      return cache.gather({pages->gather({batch, key / page_size}), key % page_size, head, arange(size)}, 0,
                          first ? key >= *first && key < length : key < length);
    }
    const Tile in_page = (j.to(u32) % page_size).to(i64);
    const View page = cache(pages->at({batch, j.to(u32) / page_size}), all, head, all);
    return rows_of(page, in_page, j, size);
  }

  /// Key `j` is that `row` of `part`.
  Tile rows_of(const View& part, const Tile& row, const Tile& j, int size) const {
    const View written = part.slice(0, 0, pages ? length - j + row : length);
    if (!first) return written.load({row, 0}, {form.keys, size});
    const Tile begin = max(*first - j + row, 0);
    return written.slice(0, begin, max_length).load({row - begin, 0}, {form.keys, size});
  }

  const std::optional<AnyView>& pages;
  int page_size;
  const Form& form;
  Tile batch, head, length;
  std::optional<Tile> first;  ///< Where the window of the first query starts.
};

/// The grid is (key heads x blocks of rows, splits, batch). `outs`, `lses` and `maxima` have a first axis for the
/// splits.
const Kernel decode("attention_decode", [](View q, View k, View v, AnyView lengths, std::optional<AnyView> pages,
                                           int page_size, View outs, AnyView lses, std::optional<AnyView> maxima,
                                           Extras extras, Tiles numbers, Form form) {
  const Context context{extras, numbers, form};
  const Tile split = program_id(1), batch = program_id(2), group = context.count(Number::group);
  const Tile key_heads = k.extent(2).to(u32), key_head = program_id(0).to(u32) % key_heads;
  const Tile first_row = program_id(0).to(u32) / key_heads * form.rows,
             row = first_row + arange(form.rows).to(u32).unsqueeze(1);
  const Tile head = key_head * group + row % group;
  const Sequence sequence{batch, context.count(Number::queries).to(i64),
                          clamp(lengths.at({batch}).to(i64), 0, context.count(Number::keys).to(i64))};
  const Block rows{.query = (row / group).to(i64)};

  if (form.is_repair) exit_if(is_finite(outs.gather({split, batch, rows.query, head, arange(form.value_size)})).all());

  const Scores scores(context, sequence, head);
  BlockRange blocks = scores.keys_in_reach((first_row / group).to(i64), ((first_row + form.rows - 1) / group).to(i64));
  const Tile share = cdiv(max(blocks.end - blocks.begin, 0), num_programs(1) * form.keys).to(u32).to(i64) * form.keys;
  blocks.begin = min(blocks.begin + split * share, max_length);
  blocks.end = min(blocks.end, blocks.begin + share);

  std::optional<Tile> first_key;
  if (form.bounded_left) first_key = sequence.keys - sequence.queries - context.count(Number::left).to(i64);
  const Cache cache{pages, page_size, form, batch, key_head, sequence.keys, first_key};
  const Attended result = attend(
      context, scores, blocks, q.gather({batch, rows.query, head, arange(form.key_size)}), rows,
      [&](const Tile& j) { return cache.load(k, j, form.key_size); },
      [&](const Tile& j) { return cache.load(v, j, form.value_size); });
  outs.scatter({split, batch, rows.query, head, arange(form.value_size)}, result.out);
  lses.scatter({split, batch, head, rows.query}, result.lse);
  if (maxima) maxima->scatter({split, batch, head, rows.query}, result.maximum);
});

Shape stacked(int64_t parts, const Shape& shape) {
  Shape stack = {parts};
  for (int64_t extent : shape) stack.push_back(extent);
  return stack;
}

int rows_for(const Tensor& q, int64_t key_heads) {
  const auto rows = static_cast<uint64_t>(q.shape()[1] * (q.shape()[2] / std::max<int64_t>(key_heads, 1)));
  return q.device().target().is_cpu() ? static_cast<int>(std::bit_ceil(std::min<uint64_t>(rows, tile_rows)))
                                      : tile_rows;
}

int64_t tiles_for(const Tensor& q, int64_t key_heads) {
  return key_heads * cdiv(q.shape()[1] * (q.shape()[2] / key_heads), rows_for(q, key_heads));
}

}  // namespace

int64_t attending::splits_for(const Tensor& q, int64_t key_heads, int64_t keys) {
  const int64_t per_core = q.device().target().is_cpu() ? programs_per_cpu_core : programs_per_sm;
  const int64_t wanted = q.device().cores() * per_core / (tiles_for(q, key_heads) * q.shape()[0]);
  return std::max<int64_t>(std::min(wanted, keys / least_split_keys), 1);
}

AttentionResult attention_decode(const Tensor& q, const Tensor& k_cache, const Tensor& v_cache, const Tensor& lengths,
                                 const DecodeOptions& options) {
  Arguments arguments("attention_decode");
  Sizes sizes = check_heads(arguments, q, k_cache, v_cache, 4);
  arguments.exactly("lengths", lengths, {sizes.batch}, i32);
  arguments.in_range("splits", options.splits, 0, 1 << 16);
  const auto page_size = static_cast<int>(options.page_table ? std::max<int64_t>(sizes.keys, 1) : 0);
  if (options.page_table) {
    arguments.placed("page_table", *options.page_table);
    const int64_t pages = options.page_table->rank() == 0 ? 1 : options.page_table->shape()[-1];
    arguments.exactly("page_table", *options.page_table, {sizes.batch, pages}, i32);
    sizes.keys = std::min(std::min(pages, max_length) * sizes.keys, max_length);
  } else if (k_cache.shape()[0] != sizes.batch) {
    arguments.refuse("q, " + to_string(q) + ", and k, " + to_string(k_cache) +
                     ", differ in batch size, which needs a page_table");
  }
  const AttentionOptions common = {.causal = options.causal,
                                   .scale = options.scale,
                                   .window = options.window,
                                   .softcap = options.softcap,
                                   .alibi_slopes = options.alibi_slopes,
                                   .score = options.score,
                                   .mask = options.mask,
                                   .tables = options.tables};
  Call call(arguments, q, sizes, common);
  call.form.rows = rows_for(q, sizes.key_heads);
  call.form.keys = call.device.target().is_cpu() && page_size % cpu_tile_keys == 0 ? cpu_tile_keys : tile_keys;
  call.form.key_alignment = call.form.keys;
  const auto [out_shape, lse_shape] = result_shapes(q, v_cache);
  AttentionResult result = {arguments.result("out", options.out, out_shape, q.dtype(), options.stream),
                            arguments.result("lse", options.lse, lse_shape, f32, options.stream)};
  if (result.lse.elements() == 0) return result;

  const int64_t tiles = tiles_for(q, sizes.key_heads);
  const int64_t splits = options.splits > 0 ? options.splits : splits_for(q, sizes.key_heads, sizes.keys);
  auto stack_for = [&](const Tensor& whole) {
    const Shape shape = stacked(splits, whole.shape());
    return splits == 1 ? whole.broadcast(shape) : Tensor::empty(shape, f32, call.device, options.stream);
  };
  const Tensor outs = stack_for(result.out), lses = stack_for(result.lse);
  call.form.splits_lse = splits > 1 && call.should_split_lse(q.dtype());
  const std::optional<Tensor> maxima = call.form.splits_lse ? std::optional(stack_for(result.lse)) : std::nullopt;
  auto launch = [&] {
    decode({.grid = {tiles, splits, sizes.batch}, .stream = options.stream}, q, k_cache, v_cache, lengths,
           options.page_table, page_size, outs, lses, maxima, call.extras, call.numbers, call.form);
  };
  launch();
  call.form.is_repair = call.masks_may_hide_keys();
  if (call.form.is_repair) launch();
  if (splits > 1) merge_splits(outs, lses, maxima, {.stream = options.stream, .out = result.out, .lse = result.lse});
  return result;
}

}  // namespace inlay::ops
