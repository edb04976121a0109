// The calls that optimizers.py measures.
#include <inlay/ops.h>

#include <map>

#include "shim.h"

using namespace inlay;
using namespace bench;

namespace {

ops::Rule rule_named(const std::string& name, double lr) {
  const std::map<std::string, ops::Rule> rules = {
      {"SGD", ops::SGD{lr}},          {"SGD-momentum", ops::SGD{lr, 0.9}},
      {"Adam", ops::Adam{lr}},        {"AdamW-amsgrad", ops::AdamW{.lr = lr, .weight_decay = 0, .amsgrad = true}},
      {"AdamW", ops::AdamW{lr}},      {"RMSprop", ops::RMSprop{lr}},
      {"Adagrad", ops::Adagrad{lr}},  {"Lion", ops::Lion{lr}},
      {"AdEMAMix", ops::AdEMAMix{lr}}};
  return rules.at(name);
}

std::vector<Tensor> listed(const Tensor* const* tensors, int count) {
  std::vector<Tensor> list(count);
  for (int i = 0; i < count; ++i) list[i] = *tensors[i];
  return list;
}

}  // namespace

extern "C" {

const char* bench_optimizer(ops::Optimizer** result, const Tensor* const* parameters, int count, const char* rule,
                            double lr) {
  return guarded([&] { *result = new ops::Optimizer(listed(parameters, count), rule_named(rule, lr)); });
}

const char* bench_step(ops::Optimizer* optimizer, const Tensor* const* gradients, int count, void* stream) {
  return guarded([&] { optimizer->step(listed(gradients, count), {.stream = stream_of(stream, *gradients[0])}); });
}

const char* bench_free_optimizer(ops::Optimizer* optimizer) {
  return guarded([&] { delete optimizer; });
}
}
