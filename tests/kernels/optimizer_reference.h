// What each rule computes, stated plainly in `double`.
#pragma once

#include <inlay/ops/optimizer.h>

#include <map>
#include <set>
#include <variant>

#include "support/array.h"

namespace inlay::test {

using AnyRule = std::variant<ops::SGD, ops::Adam, ops::AdamW, ops::RMSprop, ops::Adagrad, ops::Lion, ops::AdEMAMix,
                             ops::LAMB, ops::LARS>;

ops::Rule as_rule(const AnyRule& rule);

/// Each rule with its defaults, and with every option.
const std::map<std::string, AnyRule>& rule_cases();

double norm_of(const std::vector<double>& values);

/// One parameter and its state. It is rounded to `f32` after each step, as a master weight is, unless it is `f64`.
struct ReferenceOptimizer {
  ReferenceOptimizer(const Array& start, DType dtype, const ops::Extras& extras = {})
      : parameter(start), dtype(dtype), extras(extras), m(start.values.size()), v(m), third(m) {}

  void step(const Array& gradient, const AnyRule& rule, double scale = 1);

  ::testing::AssertionResult matches(Array got, Tolerance tolerance) const;

  Array parameter;
  DType dtype;
  ops::Extras extras;
  std::vector<double> m, v, third, history;
  int steps = 0;

  /// Elements where Lion took the sign of something too near 0 for `f32` to tell. They are a few in a million.
  std::set<size_t> undecided;
};

}  // namespace inlay::test
