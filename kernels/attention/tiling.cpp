// Times here are microseconds of one SM of an H200, fitted to the sweep of the benchmark. Only their ratios matter.
#include "attention/tiling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

namespace inlay::ops::attending {
namespace {

constexpr double memory_bytes = 2.5e6, launch_time = 3;

/// Decoding is bound by reading the cache, so many programs of one warp each stream a part of it, in the usual pages.
constexpr int small_rows = 16, small_keys = 16;

/// A split of fewer keys costs more to merge than it saves.
constexpr int64_t least_split_keys = 128;

int head_size(const Form& form) { return std::max(form.key_size, form.value_size); }

bool has_wgmma(const Call& call) { return call.device.target().has_warpgroup_mma; }

/// An MMA of tcgen05 takes as long for 64 rows as for 128, and its accumulators must fit tensor memory.
bool has_tcgen05(const Call& call) { return call.device.target().has_tensor_memory; }

/// Whether a block's scores need more registers and more arithmetic than their products do.
bool has_heavy_scores(const Call& call) {
  return call.options.bias || call.form.score || call.form.mask || call.form.has_dropout;
}

/// What 64 x 64 scores take in the forward pass.
double block_time(const Form& form) { return std::max(0.27, 0.08 + 0.00125 * (form.key_size + form.value_size)); }

/// What loading 64 keys and their values takes, if their rows are not whole multiples of 64 bytes.
double load_time(const Call& call) {
  const int64_t size = call.sizes.key_size;
  return (size % 32 == 0 ? 0 : size % 16 == 0 ? 0.003 : 0.005) * (call.form.key_size + call.form.value_size);
}

/// A call's lengths, as far as the host knows them.
struct Lengths {
  explicit Lengths(const Call& call)
      : queries(call.sizes.queries),
        keys(call.sizes.keys),
        batch(call.sizes.batch),
        are_means(call.options.q_starts && !call.lengths && batch > 1) {
    if (call.takes_the_few) {
      queries = call.few_queries;
    } else if (are_means) {
      queries = cdiv(queries, batch);
      keys = cdiv(keys, batch);
    } else if (call.options.q_starts) {
      batch = 1;  // Most of a cache's sequences are being decoded.
    }
  }

  double blocks(int64_t length, int size) const {
    return are_means ? std::max(static_cast<double>(length) / size + 0.5, 1.0)
                     : static_cast<double>(cdiv(length, size));
  }

  int64_t queries, keys, batch;
  bool are_means;
};

/// The jobs of a call whose tiles are chosen.
struct Workload {
  explicit Workload(const Call& call) : lengths(call) {
    const Form& form = call.form;
    const int64_t fold = form.folds_heads ? call.sizes.group() : 1;
    const int64_t held = form.holds_keys ? lengths.keys : lengths.queries,
                  passed = lengths.queries + lengths.keys - held;
    const int own = form.holds_keys ? form.keys : form.rows, step = form.rows + form.keys - own;
    const int64_t heads = form.holds_keys || form.folds_heads ? call.sizes.key_heads : call.sizes.heads;
    jobs = static_cast<double>(lengths.batch * heads) * lengths.blocks(held * fold, own);
    rows = static_cast<double>(std::min<int64_t>(own, held * fold));

    const auto [left, right] = call.options.window;
    const int64_t span = cdiv(own, fold),
                  band = std::min(left, passed) + (form.causal ? 0 : std::min(right, passed)) + span;
    const bool is_band = form.bounded_left && (form.causal || form.bounded_right);
    const int64_t reach = form.top_left && form.causal ? std::min(held, passed) : passed;
    longest = mean = lengths.blocks(is_band ? std::min(band, reach) : reach, step);
    if (!form.causal || held == 0) return;
    const auto side = static_cast<double>(std::min(held, passed));
    const double hidden = side * std::max(side - static_cast<double>(span), 0.0) / 2 / static_cast<double>(held);
    mean = std::min(mean, lengths.blocks(reach, step) - hidden / step + (own == 192 ? 1 : 0));
  }

  Lengths lengths;
  double jobs, rows;     ///< The second counts the queries or keys that a job really has.
  double longest, mean;  ///< Of the iterations of a job, for one query head.
};

struct Costs {
  double iteration, job;
  double sharers;  ///< So many jobs keep an SM busy, and one alone takes that many times as long.
  int width;       ///< Of a job's results.
};

/// Sets the splits, up to `most`, with which the jobs end soonest, and gives that time. Splits divide a `group` of
/// heads before they divide a head's pass.
double choose_splits(Call& call, const Workload& work, const Costs& costs, int64_t most, int64_t group = 1) {
  constexpr double most_waves = 8;
  const auto cores = static_cast<double>(call.device.cores());
  const bool has_whole_waves =
      costs.sharers == 1 && work.longest < 1.3 * work.mean && !work.lengths.are_means && !call.has_boolean_mask();
  double least = inf;
  for (int64_t splits = 1; splits <= std::max<int64_t>(most, 1); splits += splits < group ? 1 : group) {
    const double jobs = work.jobs * static_cast<double>(splits);
    if (splits > 1 && jobs > most_waves * cores) break;
    auto time_of = [&](double iterations) {
      const double parts = static_cast<double>(std::max(splits, group)) / static_cast<double>(group);
      return static_cast<double>(cdiv(group, splits)) * iterations / parts * costs.iteration + costs.job;
    };
    // Jobs of unequal lengths fill each other's gaps.
    const double waves = has_whole_waves ? std::ceil(jobs / cores) : jobs / cores + costs.sharers / 4;
    const double merge =
        splits > 1 ? launch_time + 2 * jobs * work.rows * costs.width * size_of(f32) / memory_bytes : 0;
    const double time = std::max(waves * time_of(work.mean), costs.sharers * time_of(work.longest)) + merge;
    if (time >= 0.97 * least) continue;
    call.schedule.splits = splits;
    least = time;
  }
  return least;
}

/// As many as keep enough bytes of the cache on their way to each SM. The CPU's threads run unevenly, and take more.
int64_t small_splits(const Device& device, int64_t jobs, int64_t keys, int64_t key_bytes, bool is_uneven) {
  const int64_t per_core = is_uneven || device.target().is_cpu() ? 16 : std::clamp<int64_t>(2048 / key_bytes, 3, 8);
  auto splits = [&](int64_t programs, int64_t least_keys) {
    return std::min(device.cores() * programs / std::max<int64_t>(jobs, 1), keys / least_keys);
  };
  // While most of a GPU is idle, an iteration takes longer than merging its result.
  const int64_t count =
      std::max(splits(per_core, least_split_keys), device.target().is_cpu() ? 0 : splits(3, 2 * small_keys));
  // The merge pads a deep stack to a power of two.
  return count > 64 && count < 112 ? 64 : std::max<int64_t>(count, 1);
}

void choose_small_tiles(Call& call, int64_t rows, DType keys, bool may_split) {
  Form& form = call.form;
  const Target& target = call.device.target();
  // The CPU has no use for rows that are not there, and pays for each iteration of its loop.
  form.rows =
      target.is_cpu() ? static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(rows, small_rows))) : small_rows;
  form.keys = target.is_cpu() && form.page_size % 64 == 0 ? 64 : small_keys;
  int64_t element_bytes = size_of(keys);
  if (!target.is_cpu() && head_size(form) > max_head_size) {
    // One warp has no room for such sums, so four share the keys of the scores, and the columns of the sums.
    call.schedule.warps = 4;
    if (form.is_latent && size_of(keys) == 2 && target.shared_bytes >= 200 << 10) form.keys = 64;
  } else if (!target.is_cpu() && target.lanes < 16) {
    call.schedule.warps = 8;  // Four such narrow ones have too few registers.
  } else if (has_wgmma(call) && is_f8(keys) && head_size(form) <= 128 && form.page_size > 0 &&
             form.page_size % 64 == 0 && !has_heavy_scores(call)) {
    // Widening takes a trip through shared memory. Long blocks share its latency, and leave room for fewer programs.
    element_bytes = size_of(f16);
    form.keys = 64;
    call.schedule.warps = 1;
    call.schedule.stages = 2;
  }
  if (!may_split) return;
  const Workload work(call);
  // A program of four warps has an SM to itself.
  const auto jobs = static_cast<int64_t>(work.jobs) * (call.schedule.warps > 1 && form.keys == 64 ? 3 : 1);
  const auto blocks = static_cast<int64_t>(work.longest),
             key_bytes = int64_t{form.key_size + form.value_size} * element_bytes;
  const bool is_uneven = call.has_boolean_mask() && gains_from_block_mask(call);
  call.schedule.splits =
      std::min(small_splits(call.device, jobs, blocks * form.keys, key_bytes, is_uneven), std::max<int64_t>(blocks, 1));
}

double choose_forward_splits(Call& call, const Costs& costs, bool may_split) {
  const Workload work(call);
  return choose_splits(call, work, costs,
                       may_split ? static_cast<int64_t>(work.longest) * call.form.keys / (2 * least_split_keys) : 1);
}

/// Tries the tiles that suit the head size. Tall ones are persistent, and load their next job while they store the
/// last. Those of one warpgroup share an SM instead, which is better for short jobs and for much arithmetic on the
/// scores.
void choose_wgmma_tiles(Call& call, bool may_split) {
  struct Tiling {
    int rows, keys;
    bool suits;
    double speed;
  };
  Form& form = call.form;
  const int size = head_size(form);
  // Few of the blocks of a long sequence are cut by a mask.
  const bool has_sparse_mask = form.mask && Lengths(call).keys >= 4096 && !form.folds_heads;
  const bool is_heavy = has_heavy_scores(call), has_bias_tile = form.bias_by_query && form.bias_by_key;
  const bool is_plain = !is_heavy && !form.has_factor && !call.lengths;
  const bool takes_128 = size <= 128 && !(size > 64 && has_bias_tile) && form.page_size % 128 == 0;
  const Tiling tilings[] = {
      {128, takes_128 ? 128 : 64, true, takes_128 || size > 128 ? 1 : 0.9},
      {64, 64, !form.score && !has_sparse_mask, size <= 64 ? 0.97 : 0.8},
      {192, size <= 64 ? 128 : 96, size <= 96 && !is_heavy && !call.pages && !has_tcgen05(call), 1.09},
      {128, 176, size > 96 && size <= 128 && is_plain && !form.causal && !has_tcgen05(call), 1.03}};
  double least = inf;
  std::tuple<int, int, int64_t> best;
  for (const auto& [rows, keys, suits, speed] : tilings) {
    if (!suits) continue;
    form.rows = rows;
    form.keys = keys;
    const bool is_tall = rows > 64;
    const double per_block = std::max(block_time(form) / speed + (!is_heavy ? 0
                                                                  : is_tall ? 0.15
                                                                            : 0.06),
                                      load_time(call) * 64 / rows);
    const Costs costs = {per_block * rows * keys / (64 * 64), (is_tall ? 1.65 : 0.75) + 0.005 * size,
                         is_tall || size > 128 ? 1.0 : 2.0, form.value_size};
    const double time = choose_forward_splits(call, costs, may_split);
    if (time >= least) continue;
    least = time;
    best = {rows, keys, call.schedule.splits};
  }
  std::tie(form.rows, form.keys, call.schedule.splits) = best;
  call.schedule.may_persist = form.rows > 64 && !form.mask;
  // A third stage of large blocks would take the room in which the next job's queries wait.
  const bool has_large_blocks = size > 64 && form.keys == 128 && !is_heavy && !form.folds_heads && !call.lengths;
  call.schedule.stages = size <= 128 && (form.rows == 64 || has_large_blocks) ? 2 : 0;
}

/// The keys of a tile, and how threads share a row of it, decide the order of the sums. So only the rows may depend on
/// the lengths, and those only where warps divide the rows.
void choose_invariant_tiles(Call& call, int64_t rows, DType dtype, bool may_split) {
  constexpr int segment = 512, most_waves = 8;
  const Target& target = call.device.target();
  Form& form = call.form;
  const int size = head_size(form);
  const bool has_matrix = dtype != f32 && target.has_matrix(dtype) && target.thread_registers >= 255;
  // Segments serve decoding, and the prefills that must agree with it. Some sizes leave no registers for them.
  const bool is_generative = form.causal || call.lengths;
  if (is_generative && (size <= 128 || size > max_head_size || target.is_cpu())) form.segment = segment;
  form.keys = target.is_cpu() ? 64 : 32;
  if (target.is_cpu()) {
    form.rows = rows > 32 ? 64 : 32;  // Fewer would be multiplied in another order.
  } else if (size > max_head_size) {
    choose_small_tiles(call, rows, dtype, false);
  } else if (has_matrix && has_wgmma(call)) {
    form.rows = rows > 64 && (is_generative || size > 64) ? 128 : 64;
    form.keys = is_generative || size <= 64 || size > 128 || call.options.bias ? 64 : 128;
  } else if (has_matrix) {
    form.rows = rows > small_rows ? 64 : small_rows;
    call.schedule.warps = form.rows / small_rows;
  } else {
    form.rows = size <= 128 ? 32 : 16;
    form.keys = 16;
  }
  const Workload work(call);
  const int64_t segments = cdiv(call.sizes.keys, segment);
  const double waves = work.jobs / call.device.cores();
  const bool is_small = rows <= form.rows || waves * static_cast<double>(segments) <= most_waves;
  if (may_split && form.segment > 0 && waves < 2 && is_small && segments <= most_splits)
    call.schedule.splits = std::max<int64_t>(segments, 1);
  if (!has_wgmma(call) || form.rows < 64) return;
  call.schedule.may_persist = form.rows > 64 || (form.segment > 0 && call.schedule.splits == 1);
  call.schedule.stages = call.schedule.may_persist || size > 128 ? 0 : 2;
}

}  // namespace

void choose_forward_tiles(Call& call, DType queries, DType keys, bool may_split) {
  const Target& target = call.device.target();
  const Lengths lengths(call);
  Form& form = call.form;
  const int size = head_size(form);
  const int64_t group = call.sizes.group();
  // A tile of several heads reads their keys once, but must gather its queries.
  const bool is_short = lengths.queries <= 64 || (call.lengths && call.options.q_starts);
  form.folds_heads = group > 1 && is_short && call.sizes.queries * group <= max_length;
  const int64_t rows = lengths.queries * (form.folds_heads ? group : 1);
  const DType dtype = is_f8(queries) ? f16 : queries;
  if (form.is_invariant) return choose_invariant_tiles(call, rows, size > max_head_size ? keys : dtype, may_split);
  if (size > max_head_size || (rows <= small_rows && (!call.options.q_starts || call.lengths)))
    return choose_small_tiles(call, rows, keys, may_split);

  if (has_wgmma(call) && is_f8(queries) && !call.lengths && rows > 64 && lengths.keys > 0) {
    form.multiplies_f8 = call.schedule.may_persist = true;
    form.key_size = static_cast<int>(cdiv(form.key_size, 32) * 32);
    form.rows = size <= 128 && rows >= 1024 && !has_heavy_scores(call) && !has_tcgen05(call) ? 192 : 128;
    form.keys = size <= 128 ? 128 : 64;
  } else if (has_wgmma(call) && dtype != f32) {
    return choose_wgmma_tiles(call, may_split);
  } else if (has_wgmma(call) && size <= 128) {
    // The terms of split products take three times the registers and shared memory of 16-bit operands.
    form.rows = rows > 64 ? 128 : 64;
    form.keys = size <= 64 ? 64 : 32;
  } else if (target.has_tensor_maps && dtype != f32 && size >= 64 && size <= 128 && rows > 64 &&
             !has_heavy_scores(call) && !call.pages && !is_f8(keys)) {
    // TMA spares the registers of addresses, which leaves room for more keys. Two stages take up to 96 KiB.
    form.rows = 128;
    form.keys = size == 64 ? 128 : 64;
    call.schedule.stages = 2;
  } else if (dtype != f32 && target.has_matrix(dtype) && target.thread_registers >= 255) {
    // Two programs share an SM, each with its queries and two stages of keys and values in shared memory.
    form.keys = size <= 64 && !has_heavy_scores(call) ? 64 : 32;
    const int64_t tall_bytes =
        (128 * form.key_size + 2 * form.keys * (form.key_size + form.value_size)) * size_of(dtype);
    form.rows = size <= 128 && 2 * tall_bytes <= target.shared_bytes && rows > 64 ? 128 : 64;
  } else if (target.max_threads > 1) {
    form.rows = size <= 128 ? 64 : 32;
    form.keys = dtype == f32 ? 16 : 32;
  } else {
    form.rows = 64;
    form.keys = form.page_size % 64 == 0 ? 64 : 32;
  }
  const double iteration = (dtype == f32 ? 6 : 1) * block_time(form) * form.rows * form.keys / (64 * 64);
  choose_forward_splits(call, {iteration, 2, has_wgmma(call) || target.is_cpu() ? 1.0 : 2.0, form.value_size},
                        may_split);
}

int64_t queries_of_a_small_tile(const Sizes& sizes) { return std::max<int64_t>(small_rows / sizes.group(), 1); }

int64_t splits_for(const Tensor& q, int64_t key_heads, int64_t keys) {
  const int64_t tiles = key_heads * cdiv(q.shape()[1] * (q.shape()[2] / key_heads), small_rows);
  return small_splits(q.device(), tiles * q.shape()[0], keys, 2 * q.shape()[3] * size_of(q.dtype()), false);
}

bool choose_key_tiles(Call& call, DType dtype, bool welcome) {
  const Target& target = call.device.target();
  const Sizes& sizes = call.sizes;
  Form& form = call.form;
  const int size = head_size(form), width = form.key_size + form.value_size;
  form.holds_keys = true;
  bool has_dq = false;
  if (has_wgmma(call) && dtype != f32) {
    // Two warpgroups share the keys, or for the largest heads the head size.
    form.keys = width <= 320 && size <= 192 ? 128 : 64;
    form.rows = size <= 64 && !has_heavy_scores(call) && !form.has_factor ? 128
                : size > 128 && form.keys == 128                          ? 32
                                                                          : 64;
    call.schedule.warps = 8;
    // TMA adds a share of dq at once, but large heads leave no registers for one.
    has_dq = welcome && size <= 128;
  } else if (has_wgmma(call) && size <= 128) {
    form.keys = size <= 64 ? 128 : 64;
    form.rows = size <= 64 ? 64 : 32;
    call.schedule.warps = 8;
  } else {
    const bool has_matrix = dtype != f32 && target.has_matrix(dtype);
    const bool is_roomy = has_matrix && (target.thread_registers >= 255 || (size <= 64 && !has_heavy_scores(call)));
    form.keys = target.max_threads == 1 || (is_roomy && size <= 128 && target.lanes >= 16) ? 64 : size <= 128 ? 32 : 16;
    form.rows = target.max_threads == 1 ? 64 : has_matrix && (size <= 64 || target.thread_registers >= 255) ? 32 : 16;
  }
  // Jobs that a mask makes unequal are better dealt by the hardware.
  call.schedule.may_persist = has_wgmma(call) && dtype != f32 && !call.has_boolean_mask();
  form.alignment = form.rows;
  form.stores_dq = has_dq && !call.options.q_starts && sizes.keys > 0 && sizes.keys <= form.keys;
  if (has_dq && !form.stores_dq && size <= 96 && 2 * Workload(call).jobs <= call.device.cores()) {
    form.alignment = form.rows = form.keys = 64;
    call.schedule.warps = 4;
    call.schedule.stages = 2;
    call.schedule.may_persist = false;
  }
  // Forming plain scores again costs less than wide sums in `f32` for few keys, or a product of 128 columns for 96.
  const Workload work(call);
  const bool has_costly_scores = call.adds_to_scores() || form.mask || form.has_dropout;
  const bool pays = form.key_size <= 64 || (form.key_size == 128 ? work.lengths.keys > 256 : has_costly_scores);
  has_dq = form.stores_dq || (has_dq && !call.options.deterministic && pays);

  const int64_t group = std::max<int64_t>(sizes.group(), 1);
  const double iteration = (dtype == f32 ? 18 : 3) * block_time(form) * form.rows * form.keys / (64 * 64);
  choose_splits(call, work, {iteration, 3, has_wgmma(call) || target.is_cpu() ? 1.0 : 2.0, width},
                group * std::max<int64_t>(static_cast<int64_t>(work.longest) * form.rows / least_split_keys, 1), group);
  call[Number::group_splits] = Divisor::pack(std::min(call.schedule.splits, group));
  return has_dq;
}

void choose_query_tiles(Call& call, DType dtype) {
  choose_key_tiles(call, dtype, false);
  Form& form = call.form;
  form.holds_keys = false;
  form.alignment = Form().alignment;
  call.schedule = {.stages = call.schedule.stages, .may_persist = call.schedule.may_persist};
  std::swap(form.rows, form.keys);
  if (!has_wgmma(call) || dtype == f32) return;
  // Each warpgroup has rows of its own.
  const bool is_light = head_size(form) <= 64 && !has_heavy_scores(call) && !call.options.dslopes;
  form.rows = is_light && Lengths(call).queries >= 2048 && !has_tcgen05(call) ? 192 : 128;
  form.keys = head_size(form) > 192 ? 32 : is_light && form.rows == 128 && !form.has_factor ? 128 : 64;
  if (2 * Workload(call).jobs <= call.device.cores()) form.rows = form.keys = 64;
}

int small_tile(const Call& call) {
  const Target& target = call.device.target();
  return target.is_cpu() ? 64 : head_size(call.form) <= 128 && target.thread_registers >= 255 ? 32 : 16;
}

bool gains_from_block_mask(const Call& call) {
  const Form& form = call.form;
  if (form.segment > 0) return false;  // Its runs would cut across the segments.
  if (call.lengths || form.stores_dq || (form.holds_keys ? call.sizes.queries : call.sizes.keys) <= 128) return false;
  if (!has_wgmma(call)) return true;
  const Workload work(call);
  const double blocks = work.jobs * work.mean * std::max(form.rows, 64) * form.keys / (64 * 64);
  const double factor = form.holds_keys ? 3.0 * static_cast<double>(call.sizes.group()) : 1;
  return factor * blocks * block_time(form) / call.device.cores() > 5 * launch_time;
}

}  // namespace inlay::ops::attending
