// The block mask: which blocks of scores a user's masks hide wholly, or not at all. Each job's range is cut into a
// fixed number of runs of blocks, so the list of those that are not empty takes memory in proportion to the tokens.
#include "attention/scores.h"

namespace inlay::ops::attending {
namespace {

constexpr int64_t list_bytes = cdiv(1 + BlockRange::most_runs, 16) * 16;

void list_runs_of(const Context& context, const Job& job, const Tile& head, const View& list) {
  const Form& form = context.form;
  const Scores scores(context, job.sequence, head);
  const BlockRange blocks = scores.blocks_of(job);
  const Tile run = blocks.run_length();
  Tile listed = full({}, 0, i64);
  list.store({1}, 0);  // A forward job visits one block even if all are hidden.
  for (Tile first : range(blocks.begin, blocks.end, run)) {
    Tile seen = zeros({form.rows, form.keys}, boolean), hidden = seen;
    for (Tile at : range(first, min(first + run, blocks.end), blocks.step)) {
      const Block block = Block()
                              .with_queries(form.holds_keys ? at : job.first, form.rows)
                              .with_keys(form.holds_keys ? job.first : at, form.keys);
      const Tile counts = scores.is_in_window(block) && block.query < job.sequence.queries;
      const Tile allowed = scores.is_allowed(block).value_or(true);
      seen = seen || (counts && allowed);
      hidden = hidden || (counts && !allowed);
    }
    when(seen.any(), [&] { list.store({++listed}, (first - blocks.begin) / run * 2 + !hidden.any()); });
  }
  list.store({0}, listed);
}

const Kernel list_runs("attention_block_mask", [](View lists, Extras extras, Tiles numbers, Form form) {
  const Context context{extras, numbers, form};
  for_each_job(context, [&](const Job& job) {
    for (Tile member : range(lists.extent(1)))
      list_runs_of(context, job, job.head * lists.extent(1) + member, lists(job.number, member, all));
  });
});

}  // namespace

Tile BlockRange::run_length() const { return (max(end - begin, 1) + most_runs * step - 1) / (most_runs * step) * step; }

void BlockRange::follow(const View& block_mask) {
  block_mask_ = block_mask;
  origin_ = begin;
  run_ = run_length();
  const Tile listed = block_mask.at({0}).to(i64), last = origin_ + block_mask.at({listed}).to(i64) / 2 * run_;
  begin = full({}, 0, i64);
  end = (listed - 1) * run_ + min(end - last, run_);
}

Tile BlockRange::entry(const Tile& at) const { return block_mask_->at({at.to(u32) / run_.to(u32) + 1}).to(i64); }

Tile BlockRange::position(const Tile& at) const {
  if (!block_mask_) return at;
  return assume_multiple(origin_ + entry(at) / 2 * run_ + (at.to(u32) % run_.to(u32)).to(i64), 16);
}

std::optional<Tile> BlockRange::is_full(const Tile& at) const {
  return block_mask_ ? std::optional(entry(at) % 2 == 1) : std::nullopt;
}

void make_block_mask(Call& call, int64_t jobs) {
  if (!call.form.mask && !(call.options.bias && call.options.bias->dtype() == boolean)) return;
  const auto members = static_cast<int64_t>(call.form.holds_keys ? call[Number::group].bits : 1);
  const Tensor lists = Tensor::empty({jobs, members, list_bytes}, u8, call.device, call.options.stream);
  deal_jobs(call, jobs, false);
  call.run(list_runs, 0, lists);
  call[Extra::block_mask] = lists;
}

}  // namespace inlay::ops::attending
