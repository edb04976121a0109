// Keeps NaN and infinity in masked keys and values, as in padding that was never written, out of the results.
//
// A weight of 0 times NaN is NaN, and clearing the operands in the main kernels would cost them their fast loads. So
// they run as they are, and raise an *alarm* if a result is not finite. Where a mask can hide a key from all queries,
// each is launched again as a *repair*, which exits at once if there is no alarm. Otherwise it looks for the jobs whose
// results are not finite, and computes them again with zeros for what is masked and not finite.
//
// An alarm is raised by writing a number that is the call's own, so nothing has to clear it first. One that is stale,
// as in a replayed graph, costs only the look.
#pragma once

#include "attention/jobs.h"

namespace inlay::ops::attending {

inline Tile is_finite(const Tile& x) { return abs(x.to(f32)) < inf; }
inline Tile finite_or_zero(const Tile& x) { return where(is_finite(x), x, 0); }

enum class Alarm : uint8_t { not_finite, large_lse };

void make_alarms(Call& call);

void raise(const Context& context, Alarm alarm, const Tile& condition = true);
Tile is_raised(const Context& context, Alarm alarm);

/// Does nothing unless the call has a repair to come.
void raise_unless_finite(const Context& context, const Tile& results);

/// Like `for_each_job`. In a repair, only for the jobs whose `size` columns of `results` are not finite.
void for_each_unfinished_job(const Context& context, const View& results, int size,
                             const std::function<void(const Job&)>& work);

/// The same call with small tiles, dealt to few programs, since it will probably find no alarm. It keeps its splits and
/// its block mask only if its tiles were small already.
Call repair_of(Call call, bool holds_keys);

}  // namespace inlay::ops::attending
