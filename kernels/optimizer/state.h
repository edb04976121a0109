// All that an optimizer keeps.
#pragma once

#include <inlay/ops/optimizer.h>

#include <map>
#include <memory>
#include <mutex>

#include "optimizer/overlap.h"
#include "optimizer/table.h"
#include "optimizer/traced_rule.h"

namespace inlay::ops {

constexpr const char* master_weight_name = "master_weight";

struct GroupState {
  /// Of one of a `ParameterEntry`'s moments.
  std::string moment_name(size_t which) const {
    return which < rule.moments.size() ? rule.moments[which].name : master_weight_name;
  }

  Rule rule;
  Extras extras;
  TracedRule traced;
  Tensor allocated;  ///< An `f32` vector with the moments of all its parameters. It is empty if they are the caller's.
};

struct StepPlan;

struct Optimizer::State {
  Device device() const { return counts.device(); }

  std::vector<ParameterEntry> entries;
  std::vector<GroupState> groups;
  Tensor counts;                  ///< `i64[pieces]`: the steps so far.
  std::optional<Tensor> history;  ///< For percentile clipping: each tensor's last norms.
  WrittenMemory written;

  // Scratch memory, made beforehand so that a step allocates none.
  Tensor partials;  ///< `f32[1 or more, pieces]`
  Tensor norms;     ///< `f32[1 or more, tensors]`
  Tensor clip_scales, total_norm;
  std::shared_ptr<const StepPlan> last_plan;
  std::map<Rule::Update::Function, std::optional<RuleCode>> measuring_rules;  ///< Each is traced at its first use.

  mutable std::mutex mutex;  ///< Held while the rules, the plan or the scratch memory are in use.
};

}  // namespace inlay::ops
