// An optimizer's state as a safetensors file. docs/ops/optimizers.md states the format.
#include <inlay/safetensors.h>

#include <algorithm>

#include "arguments.h"
#include "optimizer/norms.h"
#include "optimizer/state.h"

namespace inlay::ops {
namespace {

constexpr const char *format = "inlay.optimizer", *version = "1";

std::string key(const ParameterEntry& entry, const std::string& part) {
  return std::to_string(entry.number) + "." + part;
}

/// The shapes are here because a rule may have no moment to show them.
Safetensors::Metadata metadata_of(const Optimizer::State& state) {
  Safetensors::Metadata metadata = {{"format", format}, {"version", version}};
  for (const ParameterEntry& entry : state.entries) metadata[key(entry, "shape")] = to_string(entry.parameter.shape());
  return metadata;
}

/// By their names in a file: the tensors that hold the state. Of a parameter's counts of steps, that is the first.
std::map<std::string, Tensor> tensors_of(const Optimizer::State& state) {
  std::map<std::string, Tensor> tensors;
  for (const ParameterEntry& entry : state.entries) {
    const GroupState& group = state.groups[entry.group];
    tensors[key(entry, "step")] = state.counts.select(0, entry.first_piece);
    for (size_t i = 0; i < group.rule.moments.size(); ++i)
      tensors[key(entry, group.rule.moments[i].name)] = state.moment(entry, i);
    if (state.history && group.extras.percentile_clipping < history_length)
      tensors[key(entry, "gradient_norms")] = state.history->select(0, entry.number);
  }
  return tensors;
}

/// The tensors of `wanted`, on the host, if the file has just those.
std::map<std::string, Tensor> read_fitting(const std::string& path, const Optimizer::State& state,
                                           const std::map<std::string, Tensor>& wanted) {
  const Safetensors file(path);
  auto refuse = [&](const std::string& problem) { Arguments("Optimizer::load").refuse(path + " " + problem); };
  Safetensors::Metadata metadata = file.metadata();
  if (metadata["format"] != format) refuse("is not the state of an optimizer");
  if (metadata["version"] != version)
    refuse("has version '" + metadata["version"] + "', and this inlay reads " + version);
  auto check_shape = [&](const ParameterEntry& entry) {
    const std::string &saved = metadata[key(entry, "shape")], name = numbered("parameter", entry.number);
    if (saved.empty()) refuse("has no state for " + name);
    if (saved != to_string(entry.parameter.shape()))
      refuse("has the shape " + saved + " for " + name + ", which is " + to_string(entry.parameter));
  };
  std::ranges::for_each(state.entries, check_shape);
  for (const auto& [name, tensor] : wanted) {
    if (!file.contains(name)) refuse("has no '" + name + "', which this optimizer needs");
  }
  for (const std::string& name : file.names()) {
    if (!wanted.contains(name)) refuse("has '" + name + "', for which this optimizer has no place");
  }

  std::map<std::string, Tensor> tensors;
  for (const auto& [name, place] : wanted) {
    const Tensor& saved = tensors[name] = file.read(name, Device::cpu());
    if (saved.shape() != place.shape() || saved.dtype() != place.dtype())
      refuse("has '" + name + "' as " + to_string(saved) + ", and it must be " + to_string(place));
    if (saved.dtype() == i64 && saved.to_vector<int64_t>()[0] < 0) refuse("has a negative '" + name + "'");
  }
  return tensors;
}

}  // namespace

void Optimizer::save(const std::string& path) const {
  const std::scoped_lock lock(state_->mutex);
  Safetensors::save(path, tensors_of(*state_), metadata_of(*state_));
}

void Optimizer::load(const std::string& path) {
  const std::scoped_lock lock(state_->mutex);
  const std::map<std::string, Tensor> places = tensors_of(*state_), saved = read_fitting(path, *state_, places);
  state_->device().synchronize();
  for (const auto& [name, place] : places) place.copy_from(saved.at(name));
  for (const ParameterEntry& entry : state_->entries)
    set_steps(entry.number, saved.at(key(entry, "step")).to_vector<int64_t>()[0]);
  state_->device().synchronize();
}

}  // namespace inlay::ops
