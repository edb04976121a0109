// The C API's optimizers.
#include "boundary.h"
#include "named_rules.h"

using namespace inlay;
using namespace inlay::bindings;

struct InlayOptimizer {
  ops::Optimizer optimizer;
  Device device;
  std::vector<std::vector<ops::Rule::Moment>> moments;  ///< Of each parameter.
};

InlayStatus inlay_optimizer_create(const DLTensor* const* parameters, int group_count, const InlayGroup* groups,
                                   InlayOptimizer** optimizer) {
  return guarded([&] {
    InlayOptimizer*& result = required(optimizer, "optimizer");
    std::vector<ops::Group> all;
    std::vector<std::vector<ops::Rule::Moment>> moments;
    Device device = Device::cpu();
    for (const InlayGroup& given : list_of(groups, group_count, "groups")) {
      ops::Group& group = all.emplace_back(group_of(given));
      for (const DLTensor* parameter : list_of(parameters + moments.size(), given.parameter_count, "parameters")) {
        device = group.parameters.emplace_back(tensor_of(parameter, "a parameter")).device();
        moments.push_back(group.rule.moments);
      }
    }
    result = new InlayOptimizer{ops::Optimizer(all), device, std::move(moments)};
  });
}

InlayStatus inlay_optimizer_set_rule(InlayOptimizer* optimizer, int index, const InlayGroup* group) {
  return guarded(
      [&] { required(optimizer, "optimizer").optimizer.set_rule(group_of(required(group, "group")).rule, index); });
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
