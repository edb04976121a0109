// The block mask: which blocks of scores a user's masks hide wholly, or not at all. Each job's range is cut into a
// fixed number of runs of blocks, so the list of those that are not empty takes memory in proportion to the tokens.
//
// One kernel looks at each run, once for all heads if they have the same mask, and a second lists them.
#include <algorithm>

#include "attention/scores.h"
#include "attention/tiling.h"

namespace inlay::ops::attending {
namespace {

constexpr int64_t list_bytes = cdiv(1 + BlockRange::most_runs, 16) * 16, lists_at_once = 4;

/// A run is whole blocks of this, or of a step that does not divide it, which `classify` can look at in one iteration.
int wide_step(int step) { return 128 % step == 0 ? 128 : step; }

enum State : uint8_t { all_hidden, mixed, all_seen };

/// `states` is `[line, head, run]`. A job's split says which run it takes.
const Kernel classify("attention_block_states", [](AnyView states, Extras extras, Tiles numbers, Form form) {
  const Context context{extras, numbers, form};
  for_each_job(context, [&](const Job& job) {
    const Scores scores(context, job.sequence, job.head);
    const BlockRange blocks = scores.blocks_of(job);
    const Tile run = blocks.run_length(), first = blocks.begin + job.split * run;
    Tile flags = full({}, 0, i32);
    for (Tile at : range(first, min(first + run, blocks.end), blocks.step)) {
      // Never transposed, since a bias lies along the keys.
      const Block block = form.holds_keys ? Block().with_queries(at, form.rows).with_keys(job.first, form.keys)
                                          : job.block.with_keys(at, form.keys);
      const Tile counts = scores.is_in_window(block) && block.query < job.sequence.queries;
      const Tile bits = where(counts, where(scores.is_allowed(block).value(), full({}, 1, i32), 2), 0);
      flags |= reduce(bits.reshape({-1}), 0, [](const Tile& a, const Tile& b) { return a | b; }).reshape({});
    }
    const Tile is_seen = (flags & 1) != 0, is_hidden = (flags & 2) != 0;
    states.store({job.line, form.folds_heads ? job.key_head : job.head, job.split},
                 where(is_seen, where(is_hidden, int{mixed}, int{all_seen}), int{all_hidden}));
  });
});

const Kernel list_runs("attention_block_mask", [](AnyView states, View lists) {
  const Tile first = program_id(0) * lists_at_once, list = first + arange(lists_at_once).unsqueeze(1);
  const Tile state = states.load({first, 0}, {lists_at_once, BlockRange::most_runs}),
             is_listed = state != int{all_hidden};
  lists.scatter({list, is_listed.to(i32).cumsum(1)}, 2 * arange(BlockRange::most_runs) + (state == int{all_seen}),
                is_listed);
  lists.store({first, 0}, is_listed.to(i32).sum(1));
});

}  // namespace

void BlockRange::divide(const Tile& part, const Tile& parts) {
  const Tile blocks = cdiv(max(end - begin, 0), step).to(u32), share = cdiv(blocks, parts).to(i64) * step;
  begin = min(begin + part * share, max_length / step * step);
  end = min(end, begin + share);
}

Tile BlockRange::run_length() const {
  return (max(end - begin, 1) + most_runs * wide_step(step) - 1) / (most_runs * wide_step(step)) * wide_step(step);
}

void BlockRange::follow(const View& block_mask) {
  block_mask_ = block_mask;
  origin_ = begin;
  const Tile run = run_length();
  run_ = Divisor::of(run.to(u32));
  const Tile listed = block_mask.at({0}).to(i64), last = origin_ + block_mask.at({listed}).to(i64) / 2 * run;
  begin = full({}, 0, i64);
  end = (listed - 1) * run + min(end - last, run);
}

Tile BlockRange::entry(const Tile& at) const {
  return block_mask_.value().at({run_.divide(at.to(u32)).first + 1}).to(u32);
}

Tile BlockRange::position(const Tile& at) const {
  if (!block_mask_) return at;
  return assume_multiple(origin_ + (entry(at) / 2 * run_.count + run_.divide(at.to(u32)).second).to(i64), 16);
}

std::optional<Tile> BlockRange::is_full(const Tile& at) const {
  return block_mask_ ? std::optional(entry(at) % 2 == 1) : std::nullopt;
}

void make_block_mask(Call& call) {
  if (!call.has_boolean_mask() || !gains_from_block_mask(call)) return;
  const Sizes& sizes = call.sizes;
  Call look = call;
  int& step = call.form.holds_keys ? look.form.rows : look.form.keys;
  step = wide_step(step);
  const int64_t heads = !call.mask_varies_by_head() ? 1 : call.form.folds_heads ? sizes.key_heads : sizes.heads;
  const int64_t runs = std::min(cdiv(call.form.holds_keys ? sizes.queries : sizes.keys, step), BlockRange::most_runs);
  const int64_t lines = call.lines;
  const Tensor states = call.scratch({lines, heads, runs}, u8), lists = call.scratch({lines, heads, list_bytes}, u8);
  look.schedule = {.splits = runs, .warps = call.device.target().has_warpgroup_mma ? 4 : 0, .stages = 1};
  deal_jobs(look, heads);
  look.run(classify, states);
  list_runs({.grid = {cdiv(lines * heads, lists_at_once)}, .stream = call.options.stream},
            states.reshape({lines * heads, runs}), lists.reshape({lines * heads, list_bytes}));
  call[Extra::block_mask] = lists;
}

}  // namespace inlay::ops::attending
