// The references, and the test that checks them against PyTorch.
#include "kernels/optimizer_reference.h"

#include <algorithm>
#include <numeric>

#include "kernels/references.h"
#include "kernels/torch_values.h"

namespace inlay::test {
namespace {

using Values = std::vector<double>;

/// For each rule, advances the moments and gives the update, which is then multiplied by `lr`.
struct Updates {
  ReferenceOptimizer& s;
  const Values &p, &g;
  double decoupled_decay = 0;

  Values each(const auto& element) const {
    Values values(p.size());
    for (size_t i = 0; i < values.size(); ++i) values[i] = element(i);
    return values;
  }
  Values decayed(double decay) const {
    return each([&](size_t i) { return g[i] + decay * p[i]; });
  }
  static double average(double& kept, double value, double beta) { return kept = beta * kept + (1 - beta) * value; }
  static double trust(double a, double b, double ratio) { return a == 0 || b == 0 ? 1 : ratio; }

  /// `alpha` times the third moment is added to the first.
  Values adam(const auto& r, const Values& d, bool amsgrad = false, double alpha = 0) const {
    const double c1 = 1 - std::pow(r.betas[0], s.steps), c2 = 1 - std::pow(r.betas[1], s.steps);
    return each([&](size_t i) {
      double v = average(s.v[i], d[i] * d[i], r.betas[1]);
      if (amsgrad) v = s.third[i] = std::max(s.third[i], v);
      return (average(s.m[i], d[i], r.betas[0]) / c1 + alpha * s.third[i]) / (std::sqrt(v / c2) + r.eps);
    });
  }

  Values operator()(const ops::SGD& r) const {
    const Values d = decayed(r.weight_decay);
    return each([&](size_t i) {
      s.m[i] = s.steps == 1 || r.momentum == 0 ? d[i] : r.momentum * s.m[i] + (1 - r.dampening) * d[i];
      return r.nesterov ? d[i] + r.momentum * s.m[i] : s.m[i];
    });
  }
  Values operator()(const ops::Adam& r) const { return adam(r, decayed(r.weight_decay), r.amsgrad); }
  Values operator()(const ops::AdamW& r) {
    decoupled_decay = r.weight_decay;
    return adam(r, g, r.amsgrad);
  }
  Values operator()(const ops::RMSprop& r) const {
    const Values d = decayed(r.weight_decay);
    return each([&](size_t i) {
      const double mean = r.centered ? average(s.third[i], d[i], r.alpha) : 0;
      const double spread = std::sqrt(average(s.v[i], d[i] * d[i], r.alpha) - mean * mean);
      return s.m[i] = r.momentum * s.m[i] + d[i] / (spread + r.eps);
    });
  }
  Values operator()(const ops::Adagrad& r) const {
    const Values d = decayed(r.weight_decay);
    return each([&](size_t i) {
      s.v[i] += d[i] * d[i];
      return d[i] / (std::sqrt(r.initial_accumulator_value + s.v[i]) + r.eps) / (1 + (s.steps - 1) * r.lr_decay);
    });
  }
  Values operator()(const ops::Lion& r) {
    decoupled_decay = r.weight_decay;
    return each([&](size_t i) {
      const double mix = r.betas[0] * s.m[i] + (1 - r.betas[0]) * g[i];
      if (mix != 0 && std::abs(mix) < 1e-7) s.undecided.insert(i);
      average(s.m[i], g[i], r.betas[1]);
      return (mix > 0) - (mix < 0);
    });
  }
  Values operator()(const ops::AdEMAMix& r) {
    decoupled_decay = r.weight_decay;
    double beta3 = r.betas[2];
    if (const double way = s.steps / r.t_beta3; way < 1) {
      const double first = std::log(r.betas[0]), last = std::log(beta3);
      beta3 = std::min(std::exp(first * last / ((1 - way) * last + way * first)), beta3);
    }
    for (size_t i = 0; i < g.size(); ++i) average(s.third[i], g[i], beta3);
    return adam(r, g, false, r.alpha * std::min(s.steps / r.t_alpha, 1.0));
  }
  Values operator()(const ops::LAMB& r) const {
    const Values plain = adam(r, g), u = each([&](size_t i) { return plain[i] + r.weight_decay * p[i]; });
    const double a = norm_of(p), b = norm_of(u), ratio = trust(a, b, a / b);
    return each([&](size_t i) { return ratio * u[i]; });
  }
  Values operator()(const ops::LARS& r) const {
    const Values d = decayed(r.weight_decay);
    const double a = norm_of(p), b = norm_of(g),
                 ratio = trust(a, b, r.trust_coefficient * a / (b + r.weight_decay * a));
    return each([&](size_t i) { return s.m[i] = r.momentum * s.m[i] + ratio * d[i]; });
  }
};

double percentile_scale(ReferenceOptimizer& s, double norm) {
  s.history.resize(100, norm);
  s.history[s.steps % 100] = norm;
  Values sorted = s.history;
  std::ranges::sort(sorted);
  return std::min(1.0, sorted[s.extras.percentile_clipping] / norm);
}

}  // namespace

ops::Rule as_rule(const AnyRule& rule) {
  return std::visit([](const auto& each) -> ops::Rule { return each; }, rule);
}

const std::map<std::string, AnyRule>& rule_cases() {
  using namespace ops;
  static const std::map<std::string, AnyRule> cases = {
      {"SGD", SGD{}},
      {"SGD_dampened", SGD{0.1, 0.8, 0.4, 0.3, false, true}},
      {"SGD_nesterov", SGD{0.1, 0.8, 0, 0.3, true}},
      {"Adam", Adam{}},
      {"Adam_options", Adam{0.1, {0.8, 0.7}, 0.01, 0.3, true, true}},
      {"AdamW", AdamW{}},
      {"AdamW_options", AdamW{0.1, {0.8, 0.7}, 0.01, 0.3, true, true}},
      {"RMSprop", RMSprop{}},
      {"RMSprop_momentum", RMSprop{.lr = 0.01, .momentum = 0.5}},
      {"RMSprop_options", RMSprop{0.1, 0.9, 0.1, 0.3, 0.5, true, true}},
      {"Adagrad", Adagrad{}},
      {"Adagrad_options", Adagrad{0.1, 0.05, 0.01, 0.3, 0.5, true}},
      {"Lion", Lion{}},
      {"Lion_options", Lion{0.1, {0.8, 0.7}, 0.3, true}},
      {"AdEMAMix", AdEMAMix{}},
      {"AdEMAMix_options", AdEMAMix{0.1, {0.8, 0.7, 0.95}, 2, 8, 12, 0.01, 0.3}},
      {"LAMB", LAMB{}},
      {"LAMB_options", LAMB{0.1, {0.8, 0.7}, 0.01, 0.3}},
      {"LARS", LARS{}},
      {"LARS_options", LARS{0.1, 0, 0.3, 0.5}}};
  return cases;
}

double norm_of(const Values& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

void ReferenceOptimizer::step(const Array& gradient, const AnyRule& rule, double scale) {
  const auto [lr, maximize] = std::visit([](const auto& each) { return std::pair(each.lr, each.maximize); }, rule);
  if (extras.percentile_clipping < 100) scale *= percentile_scale(*this, scale * norm_of(gradient.values));
  ++steps;
  Values g = gradient.values, &p = parameter.values;
  for (double& value : g) value *= maximize ? -scale : scale;

  const std::vector<Values> before = extras.skip_zeros ? std::vector{m, v, third} : std::vector<Values>();
  Updates updates = {*this, p, g};
  const Values u = std::visit(updates, rule);
  const double limit = extras.max_unorm * norm_of(p), shrink = limit > 0 ? std::min(1.0, limit / norm_of(u)) : 1;
  for (size_t i = 0; i < p.size(); ++i) {
    if (extras.skip_zeros && g[i] == 0) {
      std::tie(m[i], v[i], third[i]) = std::tie(before[0][i], before[1][i], before[2][i]);
      continue;
    }
    p[i] = p[i] * (1 - lr * updates.decoupled_decay) - lr * shrink * u[i];
    if (dtype != f64) p[i] = static_cast<float>(p[i]);
  }
}

::testing::AssertionResult ReferenceOptimizer::matches(Array got, Tolerance tolerance) const {
  if (undecided.size() > 1 + got.values.size() / 10000)
    return ::testing::AssertionFailure() << "too many are undecided";
  for (size_t i : undecided) got.values[i] = parameter.values[i];
  return test::matches(got, parameter, tolerance);
}

namespace {

TEST(References, EveryRuleAgreesWithPyTorch) {
  ASSERT_EQ(rule_cases().size(), torch::optimizers.size());
  for (const auto& [name, rule] : rule_cases()) {
    ReferenceOptimizer reference(wave({4}, 0), f64);
    for (int step = 1; step <= 20; ++step) reference.step(wave({4}, step), rule);
    EXPECT_TRUE(agrees(reference.parameter, torch::optimizers.at(name))) << name;
  }
}

}  // namespace
}  // namespace inlay::test
