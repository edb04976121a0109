// Counts of steps.
//
// Every piece has its own count. No program then reads what another writes, so the counts advance in the launch that
// updates the parameters. A count that the caller keeps is one `f32` for the whole tensor, and overrides the pieces'
// wherever it differs from theirs. While it agrees, theirs go on past 2^24, where adding 1 to an `f32` has no effect.
#pragma once

#include "optimizer/table.h"

namespace inlay::ops {

/// Before a step: copies the caller's counts to the pieces' `counts`, and advances the caller's.
void exchange_counts(const Tensor& list, const Tensor& counts, const std::optional<Tensor>& found_inf,
                     const Stream& stream);

/// How many steps have updated a parameter whose pieces have counted `counted`. Waits for the device.
int64_t steps_so_far(const ParameterEntry& entry, int64_t counted);

}  // namespace inlay::ops
