#include "attention/repair.h"

#include <algorithm>
#include <atomic>

#include "attention/tiling.h"

namespace inlay::ops::attending {

void make_alarms(Call& call) {
  static std::atomic<int64_t> next = 0x5A17'C0DE'0000'0000;  // Unlike what memory is left holding.
  call[Extra::alarms] = call.scratch({2}, i64);
  call[Number::alarm] = next++;
}

void raise(const Context& context, Alarm alarm, const Tile& condition) {
  context[Extra::alarms].value().scatter_exchange({full(condition.shape(), static_cast<int>(alarm), i32)},
                                                  context[Number::alarm], condition);
}

Tile is_raised(const Context& context, Alarm alarm) {
  return context[Extra::alarms].value().at({static_cast<int>(alarm)}) == context[Number::alarm];
}

void raise_unless_finite(const Context& context, const Tile& results) {
  if (context.form.has_repair) raise(context, Alarm::not_finite, !is_finite(results.sum(1)));
}

void for_each_unfinished_job(const Context& context, const View& results, int size,
                             const std::function<void(const Job&)>& work) {
  if (!context.form.is_repair) return for_each_job(context, work);
  exit_if(!is_raised(context, Alarm::not_finite));
  for_each_job(context, work, [&](const Job& job) { return !is_finite(job.load(job.part_of(results), size)).all(); });
}

Call repair_of(Call call, bool holds_keys) {
  constexpr int64_t programs_per_core = 4;
  const Target& target = call.device.target();
  Form& form = call.form;
  form.is_repair = true;
  form.holds_keys = holds_keys;
  form.has_repair = form.multiplies_f8 = form.stores_dq = false;
  if (const int most = small_tile(call); std::max(form.rows, form.keys) > most) {
    form.rows = std::min(form.rows, most);
    form.keys = std::min(form.keys, most);
    call.schedule.splits = 1;
    call[Extra::block_mask].reset();
  }
  // Such small products would get so few threads that the rest of the work would not fit their registers.
  const bool is_tight = !target.is_cpu() && target.thread_registers < 255;
  call.schedule = {.splits = call.schedule.splits, .warps = is_tight ? 128 / target.lanes : 0};
  deal_jobs(call);
  form.persistent = true;
  set_programs(call, std::min(call.programs, programs_per_core * call.device.cores()));
  return call;
}

}  // namespace inlay::ops::attending
