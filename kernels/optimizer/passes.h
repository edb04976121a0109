// The one kernel that runs every rule.
//
// A rule that asks for norms is run several times. Pass k runs it up to its call number k of `norms`, answers the
// earlier calls from memory, and stores nothing but each piece's sums of squares. The last pass runs it to its end and
// stores the results.
//
// Every piece has its own count of steps. No program reads what another writes, so the counts advance in that launch.
#pragma once

#include <inlay/ops/optimizer.h>

#include "optimizer/table.h"

namespace inlay::ops {

/// Traces a rule, to find its mistakes before anything is changed. Gives how many norms each of its calls asks for.
std::vector<int> trace_rule(const Rule& rule, const Extras& extras);

/// What the passes of a step read and write, besides the tensors of their tables.
struct PassArguments {
  const Rule& rule;
  const Extras& extras;
  Tensor moments;                          ///< `f32[moments, any]`
  Tensor counts;                           ///< `i64[pieces]`
  Tensor partials;                         ///< `f32[norms of one call, pieces]`
  Tensor norms;                            ///< `f32[norms of all calls, tensors]`
  double scale = 1;                        ///< Gradients are multiplied by this,
  std::optional<Tensor> grad_scale = {};   ///< divided by this
  std::optional<Tensor> clip_scales = {};  ///< and multiplied by their own element of this.
  std::optional<Tensor> found_inf = {}, lr = {};
  Stream stream = {};
};

constexpr int last_pass = -1;

void launch_pass(const Batches& batches, const PassArguments& arguments, int pass);

}  // namespace inlay::ops
