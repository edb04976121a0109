// An optimizer's state as a safetensors file. docs/ops/optimizers.md states the format.
#include <inlay/safetensors.h>

#include <algorithm>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "arguments.h"
#include "optimizer/counts.h"
#include "optimizer/norms.h"
#include "optimizer/state.h"

namespace inlay::ops {
namespace {

using Named = std::map<std::string, Tensor>;

constexpr const char *format = "inlay.optimizer", *version = "2", *version_without_checksum = "1";

std::string key(const ParameterEntry& entry, const std::string& part) {
  return std::to_string(entry.number) + "." + part;
}

/// Of contiguous tensors on the host, in the order of their names.
std::string checksum_of(const Named& tensors) {
  XXH3_state_t hash;
  XXH3_64bits_reset(&hash);
  for (const auto& [name, tensor] : tensors)
    XXH3_64bits_update(&hash, tensor.data(), tensor.elements() * size_of(tensor.dtype()));
  return std::to_string(XXH3_64bits_digest(&hash));
}

/// By their names in a file: the tensors that hold the state. Of a parameter's `counts` of steps, that is the first.
Named tensors_of(const Optimizer::State& state, const Tensor& counts) {
  Named tensors;
  for (const ParameterEntry& entry : state.entries) {
    const GroupState& group = state.groups[entry.group];
    tensors[key(entry, "step")] = counts.select(0, entry.first_piece);
    for (size_t i = 0; i < entry.moments.size(); ++i) tensors[key(entry, group.moment_name(i))] = entry.moments[i];
    if (state.history && group.extras.percentile_clipping < history_length)
      tensors[key(entry, "gradient_norms")] = state.history->select(0, entry.number);
  }
  return tensors;
}

/// What to copy to each of the `places`, if the file is whole and has just those.
Named read_fitting(const std::string& path, const Optimizer::State& state, const Named& places) {
  const Safetensors file(path);
  auto refuse = [&](const std::string& problem) { Arguments("Optimizer::load").refuse(path + " " + problem); };
  Safetensors::Metadata metadata = file.metadata();
  if (metadata["format"] != format) refuse("is not the state of an optimizer");
  if (metadata["version"] != version && metadata["version"] != version_without_checksum)
    refuse("has version '" + metadata["version"] + "', and this inlay reads 1 to " + version);

  auto check_shape = [&](const ParameterEntry& entry) {
    const std::string &saved = metadata[key(entry, "shape")], name = numbered("parameter", entry.number);
    if (saved.empty()) refuse("has no state for " + name);
    if (saved != to_string(entry.parameter.shape()))
      refuse("has the shape " + saved + " for " + name + ", which is " + to_string(entry.parameter));
  };
  Named new_master_weights;  // Those that the file lacks start as their parameters.
  for (const ParameterEntry& entry : state.entries) {
    check_shape(entry);
    const std::string master = key(entry, master_weight_name);
    if (entry.moments.size() > state.groups[entry.group].rule.moments.size() && !file.contains(master))
      new_master_weights[master] = entry.parameter;
  }
  for (const auto& [name, place] : places) {
    if (!file.contains(name) && !new_master_weights.contains(name))
      refuse("has no '" + name + "', which this optimizer needs");
  }

  Named tensors;
  for (const std::string& name : file.names()) {
    if (!places.contains(name)) refuse("has '" + name + "', for which this optimizer has no place");
    const Tensor &saved = tensors[name] = file.read(name, Device::cpu()), &place = places.at(name);
    if (saved.shape() != place.shape() || saved.dtype() != place.dtype())
      refuse("has '" + name + "' as " + to_string(saved) + ", and it must be " + to_string(place));
    if (saved.dtype() == i64 && saved.to_vector<int64_t>()[0] < 0) refuse("has a negative '" + name + "'");
  }
  if (metadata["version"] != version_without_checksum && metadata["checksum"] != checksum_of(tensors))
    refuse("is damaged: its tensors do not match their checksum");
  tensors.merge(new_master_weights);
  return tensors;
}

}  // namespace

void Optimizer::save(const std::string& path) const {
  const std::scoped_lock lock(state_->mutex);
  // The shapes are among the metadata because a rule may have no moment to show them.
  Safetensors::Metadata metadata = {{"format", format}, {"version", version}};
  std::vector<int64_t> counts = state_->counts.to_vector<int64_t>();
  for (const ParameterEntry& entry : state_->entries) {
    metadata[key(entry, "shape")] = to_string(entry.parameter.shape());
    counts[entry.first_piece] = steps_so_far(entry, counts[entry.first_piece]);
  }
  Named tensors = tensors_of(*state_, Tensor::from(counts, {counts.size()}, Device::cpu()));
  for (auto& [name, tensor] : tensors) tensor = tensor.to(Device::cpu()).contiguous();
  metadata["checksum"] = checksum_of(tensors);
  Safetensors::save(path, tensors, metadata);
}

void Optimizer::load(const std::string& path) {
  const std::scoped_lock lock(state_->mutex);
  const Named places = tensors_of(*state_, state_->counts), saved = read_fitting(path, *state_, places);
  state_->device().synchronize();
  for (const auto& [name, place] : places) {
    if (place.dtype() == f32) place.copy_from(saved.at(name));
  }
  for (const ParameterEntry& entry : state_->entries)
    set_steps(entry.number, saved.at(key(entry, "step")).to_vector<int64_t>()[0]);
  state_->device().synchronize();
}

}  // namespace inlay::ops
