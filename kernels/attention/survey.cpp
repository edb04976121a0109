// Finds what a user's masks hide. Each job's walk is cut into a fixed number of runs of blocks, so the list of those
// that hold anything takes memory in proportion to the tokens.
#include "attention/scores.h"

namespace inlay::ops::attending {
namespace {

constexpr int64_t survey_bytes = cdiv(1 + Walk::most_runs, 16) * 16;

void survey_walk(const Context& context, const Job& job, const Tile& head, const View& list) {
  const Form& form = context.form;
  const Scores scores(context, job.sequence, head);
  const Walk walk = scores.walk(job);
  const Tile run = walk.run_length();
  Tile listed = full({}, 0, i64);
  list.store({1}, 0);  // A forward job visits one block even if all are hidden.
  for (Tile first : range(walk.begin, walk.end, run)) {
    Tile seen = zeros({form.rows, form.keys}, boolean), hidden = seen;
    for (Tile at : range(first, min(first + run, walk.end), walk.step)) {
      const Block block = Block()
                              .with_queries(form.holds_keys ? at : job.first, form.rows)
                              .with_keys(form.holds_keys ? job.first : at, form.keys);
      const Tile counts = scores.is_in_window(block) && block.query < job.sequence.queries;
      const Tile allowed = scores.is_allowed(block).value_or(true);
      seen = seen || (counts && allowed);
      hidden = hidden || (counts && !allowed);
    }
    when(seen.any(), [&] { list.store({++listed}, (first - walk.begin) / run * 2 + !hidden.any()); });
  }
  list.store({0}, listed);
}

const Kernel survey("attention_survey", [](View lists, Extras extras, Tiles numbers, Form form) {
  const Context context{extras, numbers, form};
  for_each_job(context, [&](const Job& job) {
    for (Tile turn : range(lists.extent(1)))
      survey_walk(context, job, job.head * lists.extent(1) + turn, lists(job.number, turn, all));
  });
});

}  // namespace

Tile Walk::run_length() const { return (max(end - begin, 1) + most_runs * step - 1) / (most_runs * step) * step; }

void Walk::follow(const View& survey) {
  survey_ = survey;
  origin_ = begin;
  run_ = run_length();
  const Tile listed = survey.at({0}).to(i64), last = origin_ + survey.at({listed}).to(i64) / 2 * run_;
  begin = full({}, 0, i64);
  end = (listed - 1) * run_ + min(end - last, run_);
}

Tile Walk::entry(const Tile& at) const { return survey_->at({at.to(u32) / run_.to(u32) + 1}).to(i64); }

Tile Walk::position(const Tile& at) const {
  if (!survey_) return at;
  return assume_multiple(origin_ + entry(at) / 2 * run_ + (at.to(u32) % run_.to(u32)).to(i64), 16);
}

std::optional<Tile> Walk::is_clear(const Tile& at) const {
  return survey_ ? std::optional(entry(at) % 2 == 1) : std::nullopt;
}

void survey_masks(Call& call, int64_t jobs) {
  if (!call.form.mask && !(call.options.bias && call.options.bias->dtype() == boolean)) return;
  const auto turns = static_cast<int64_t>(call.form.holds_keys ? call[Number::group].bits : 1);
  const Tensor lists = Tensor::empty({jobs, turns, survey_bytes}, u8, call.device, call.options.stream);
  deal_jobs(call, jobs, false);
  call.run(survey, 0, lists);
  call[Extra::survey] = lists;
}

}  // namespace inlay::ops::attending
