// The C API's optimizers.
#include "boundary.h"
#include "named_rules.h"

using namespace inlay;
using namespace inlay::bindings;

struct InlayOptimizer {
  ops::Optimizer optimizer;
  Device device;
  std::vector<std::vector<ops::Rule::Moment>> moments;  ///< Of each parameter.
  std::vector<ops::Extras> extras;                      ///< Of each group.
};

namespace {

using Tensors = std::span<const DLTensor* const>;

/// Takes one parameter's state from the front of `rest`.
ops::ParameterState take_state(Tensors& rest, size_t moments) {
  if (rest.size() <= moments) throw Error("Optimizer: the state has too few tensors");
  ops::ParameterState state = {tensor_of(rest[0], "a count of steps"), {}};
  for (const DLTensor* moment : rest.subspan(1, moments)) state.moments.push_back(tensor_of(moment, "a moment"));
  rest = rest.subspan(1 + moments);
  return state;
}

InlayOptimizer* create(const DLTensor* const* parameters, std::span<const InlayGroup> groups,
                       std::optional<Tensors> state) {
  std::vector<ops::Group> all;
  std::vector<std::vector<ops::Rule::Moment>> moments;
  std::vector<ops::Extras> extras;
  Device device = Device::cpu();
  for (const InlayGroup& given : groups) {
    ops::Group& group = all.emplace_back(group_of(given));
    extras.push_back(group.extras);
    for (const DLTensor* parameter : list_of(parameters + moments.size(), given.parameter_count, "parameters")) {
      device = group.parameters.emplace_back(tensor_of(parameter, "a parameter")).device();
      moments.push_back(group.moments_of(group.parameters.back()));
      if (state) group.states.push_back(take_state(*state, moments.back().size()));
    }
  }
  if (state && !state->empty()) throw Error("Optimizer: the state has too many tensors");
  return new InlayOptimizer{ops::Optimizer(all), device, std::move(moments), std::move(extras)};
}

}  // namespace

InlayStatus inlay_optimizer_create(const DLTensor* const* parameters, int group_count, const InlayGroup* groups,
                                   InlayOptimizer** optimizer) {
  return guarded([&] {
    InlayOptimizer*& result = required(optimizer, "optimizer");
    result = create(parameters, list_of(groups, group_count, "groups"), std::nullopt);
  });
}

InlayStatus inlay_optimizer_create_with_state(const DLTensor* const* parameters, int group_count,
                                              const InlayGroup* groups, int state_count, const DLTensor* const* state,
                                              InlayOptimizer** optimizer) {
  return guarded([&] {
    InlayOptimizer*& result = required(optimizer, "optimizer");
    result = create(parameters, list_of(groups, group_count, "groups"), list_of(state, state_count, "state"));
  });
}

InlayStatus inlay_optimizer_set_rule(InlayOptimizer* optimizer, int index, const InlayGroup* group) {
  return guarded([&] {
    const std::vector<ops::Extras>& extras = required(optimizer, "optimizer").extras;
    if (index < 0 || index >= std::ssize(extras)) throw Error("Optimizer: there is no group " + std::to_string(index));
    const ops::Group changed = group_of(required(group, "group"), extras[index]);
    if (changed.extras != extras[index]) throw Error("Optimizer: set_rule cannot change the extras of a group");
    optimizer->optimizer.set_rule(changed.rule, index);
  });
}

InlayStatus inlay_optimizer_step(InlayOptimizer* optimizer, const InlayStep* step, void* stream) {
  return guarded([&] {
    const InlayStep given = options_at(step, "step");
    const auto count = static_cast<int>(required(optimizer, "optimizer").moments.size());
    std::vector<std::optional<Tensor>> gradients;
    for (const DLTensor* gradient : list_of(given.gradients, count, "gradients")) gradients.push_back(maybe(gradient));
    optimizer->optimizer.step(
        std::move(gradients),
        {.grad_scale = given.grad_scale ? ops::NumberOrTensor(borrow_dlpack(*given.grad_scale)) : 1,
         .found_inf = maybe(given.found_inf),
         .max_grad_norm = given.max_grad_norm,
         .lr = maybe(given.lr),
         .stream = stream_of(stream, optimizer->device),
         .grad_norm = maybe(given.grad_norm)});
  });
}

InlayStatus inlay_optimizer_moment(const InlayOptimizer* optimizer, int parameter, int which, const char** name,
                                   DLManagedTensor** moment) {
  return guarded([&] {
    required(name, "name") = nullptr;
    required(moment, "moment") = nullptr;
    const auto& moments = required(optimizer, "optimizer").moments;
    if (parameter >= 0 && parameter < std::ssize(moments) && which >= std::ssize(moments[parameter])) return;
    *moment = to_dlpack(optimizer->optimizer.moment(parameter, which));
    *name = moments[parameter][which].name.c_str();
  });
}

InlayStatus inlay_optimizer_steps(const InlayOptimizer* optimizer, int parameter, int64_t* steps) {
  return guarded([&] { required(steps, "steps") = required(optimizer, "optimizer").optimizer.steps(parameter); });
}

InlayStatus inlay_optimizer_set_steps(InlayOptimizer* optimizer, int parameter, int64_t steps, void* stream) {
  return guarded([&] {
    const Stream queue = stream_of(stream, required(optimizer, "optimizer").device);
    optimizer->optimizer.set_steps(parameter, steps, queue);
  });
}

InlayStatus inlay_optimizer_save(const InlayOptimizer* optimizer, const char* path) {
  return guarded([&] { required(optimizer, "optimizer").optimizer.save(&required(path, "path")); });
}

InlayStatus inlay_optimizer_load(InlayOptimizer* optimizer, const char* path) {
  return guarded([&] { required(optimizer, "optimizer").optimizer.load(&required(path, "path")); });
}

void inlay_optimizer_free(InlayOptimizer* optimizer) { delete optimizer; }
