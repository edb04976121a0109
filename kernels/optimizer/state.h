// All that an optimizer keeps.
#pragma once

#include <inlay/ops/optimizer.h>

#include <mutex>

#include "optimizer/table.h"

namespace inlay::ops {

/// The last table of some kind that was sent to the device. One is never changed there, since a captured graph may go
/// on using it.
class CachedTable {
 public:
  Tensor on_device(const std::vector<int64_t>& table, Device device, const Stream& stream) {
    if (device_.defined() && host_ == table) return device_;
    Tensor uploaded = Tensor::from(table, {table.size()}, device, stream);
    // A captured upload happens only when its graph runs, so other steps cannot count on it.
    if (stream.capturing()) return uploaded;
    host_ = table;
    return device_ = uploaded;
  }

 private:
  std::vector<int64_t> host_;
  Tensor device_;
};

struct GroupState {
  Rule rule;
  Extras extras;
  std::vector<int> norm_calls;  ///< How many norms each of the rule's calls asks for.
  Tensor moments;               ///< `f32[moments, any]`
  std::map<BatchKind, CachedTable> tables = {};
};

struct Optimizer::State {
  Device device() const { return counts.device(); }

  Tensor moment(const ParameterEntry& of, size_t which) const {
    const Tensor all = groups[of.group].moments.select(0, static_cast<int64_t>(which));
    return all.slice(0, of.first_moment, of.first_moment + of.parameter.elements()).reshape(of.parameter.shape());
  }

  std::vector<ParameterEntry> entries;
  std::vector<GroupState> groups;
  Tensor counts;                  ///< `i64[pieces]`: the steps so far.
  std::optional<Tensor> history;  ///< For percentile clipping: each tensor's last norms.

  // Scratch memory, made beforehand so that a step allocates none.
  Tensor partials;  ///< `f32[1 or more, pieces]`
  Tensor norms;     ///< `f32[1 or more, tensors]`
  Tensor clip_scales, total_norm;
  CachedTable tensor_list;

  mutable std::mutex mutex;  ///< Held while the rules, the tables or the scratch memory are in use.
};

}  // namespace inlay::ops
