// Keeps NaN and infinity in masked keys and values, as in padding that was never written, out of the results.
//
// A weight of 0 times NaN is NaN, and clearing the operands in the main kernels would cost them their fast loads. So
// they run as they are, and where a mask can hide a key from all queries, each is launched again as a *repair*. A job
// of a repair exits at once if its results are finite. Otherwise it computes them again, with zeros for what is masked
// and not finite.
#pragma once

#include <algorithm>

#include "attention/call.h"

namespace inlay::ops::attending {

inline Tile is_finite(const Tile& x) { return abs(x.to(f32)) < inf; }
inline Tile finite_or_zero(const Tile& x) { return where(is_finite(x), x, 0); }

/// The same call with small tiles, which leave registers for the cleared operands. Its jobs are yet to be made.
inline Call repair_of(Call call) {
  Form& form = call.form;
  form.is_repair = true;
  form.has_repair = form.pipelined = false;
  call.stages = 0;
  const Target& target = call.device.target();
  if (target.max_threads > 1) {
    const int most = std::max(form.key_size, form.value_size) <= 128 && target.thread_registers >= 255 ? 32 : 16;
    form.rows = std::min(form.rows, most);
    form.keys = std::min(form.keys, most);
  }
  return call;
}

}  // namespace inlay::ops::attending
