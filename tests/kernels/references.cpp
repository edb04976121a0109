// The references, and the one test that checks each of them against PyTorch.
#include "kernels/references.h"

#include <algorithm>
#include <cmath>

#include "kernels/torch_values.h"

namespace inlay::test {

Normalized reference_layer_norm(const Array& x, const std::optional<Array>& weight, const std::optional<Array>& bias,
                                double eps) {
  const int64_t width = x.shape[-1];
  Normalized result = {x, Array::full(x.shape.without(-1), 0), Array::full(x.shape.without(-1), 0)};
  for (size_t row = 0; row < result.mean.values.size(); ++row) {
    const double* values = &x.values[row * width];
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < width; ++i) sum += values[i];
    const double mean = result.mean.values[row] = sum / width;
    for (int64_t i = 0; i < width; ++i) squares += (values[i] - mean) * (values[i] - mean);
    const double rstd = result.rstd.values[row] = 1 / std::sqrt(squares / width + eps);
    for (int64_t i = 0; i < width; ++i) {
      result.out.values[row * width + i] =
          (values[i] - mean) * rstd * (weight ? weight->values[i] : 1) + (bias ? bias->values[i] : 0);
    }
  }
  return result;
}

void ReferenceAdamW::step(const Array& gradient, const ops::AdamW& rule) {
  const auto [beta1, beta2] = rule.betas;
  ++steps;
  for (size_t i = 0; i < parameter.values.size(); ++i) {
    const double g = rule.maximize ? -gradient.values[i] : gradient.values[i];
    m.values[i] = beta1 * m.values[i] + (1 - beta1) * g;
    v.values[i] = beta2 * v.values[i] + (1 - beta2) * g * g;
    top.values[i] = std::max(top.values[i], v.values[i]);
    const double first = m.values[i] / (1 - std::pow(beta1, steps));
    const double second = (rule.amsgrad ? top : v).values[i] / (1 - std::pow(beta2, steps));
    double& p = parameter.values[i];
    p = rounded(p * (1 - rule.lr * rule.weight_decay) - rule.lr * first / (std::sqrt(second) + rule.eps), dtype);
  }
}

Attended reference_attention(const Array& q, const Array& k, const Array& v, bool causal, double scale, DType dtype) {
  const int64_t queries = q.shape[1], keys = k.shape[1], heads = q.shape[2], size = q.shape[3], v_size = v.shape[3];
  auto held = [&](double x) { return dtype == f64 ? x : static_cast<double>(rounded(x, dtype)); };
  auto row = [](const Array& a, int64_t batch, int64_t i, int64_t head) {
    return a.values.data() + ((batch * a.shape[1] + i) * a.shape[2] + head) * a.shape[3];
  };
  Attended result = {Array::full({q.shape[0], queries, heads, v_size}, 0),
                     Array::full({q.shape[0], heads, queries}, -inf)};
  for (const Shape& at : indices_of(result.lse.shape)) {
    const int64_t batch = at[0], head = at[1], i = at[2], key_head = head / (heads / k.shape[2]);
    const int64_t visible = causal ? std::min(i + keys - queries + 1, keys) : keys;
    if (visible <= 0) continue;
    std::vector<double> scores, out(v_size);
    for (int64_t j = 0; j < visible; ++j) {
      const double *query = row(q, batch, i, head), *key = row(k, batch, j, key_head);
      double sum = 0;
      for (int64_t d = 0; d < size; ++d) sum = dtype == f64 ? sum + query[d] * key[d] : float(sum + query[d] * key[d]);
      scores.push_back(held(sum * scale));
    }
    const double top = std::ranges::max(scores);
    double total = 0, *sums = out.data();
    for (double score : scores) total += std::exp(score - top);
    for (int64_t j = 0; j < visible; ++j) {
      const double p = held(std::exp(scores[j] - top) / total), *value = row(v, batch, j, key_head);
      for (int64_t d = 0; d < v_size; ++d)
        sums[d] = dtype == f64 ? sums[d] + p * value[d] : float(sums[d] + p * value[d]);
    }
    std::ranges::transform(out, &result.out[{batch, i, head, 0}], held);
    result.lse[at] = top + std::log(total);
  }
  return result;
}

namespace {

/// The inputs that torch_values.py uses.
Array wave(const Shape& shape, int phase) {
  return Array::counting(shape).map([&](double i) { return 2 * std::sin(0.7 * i * i + phase); });
}

::testing::AssertionResult agrees(const Array& got, const auto& torch) {
  return matches(got, {got.shape, {std::begin(torch), std::end(torch)}}, {.absolute = 1e-11});
}

TEST(References, LayerNormAgreesWithPyTorch) {
  const Normalized got = reference_layer_norm(wave({2, 5}, 0), wave({5}, 1), wave({5}, 2), 0.01);
  EXPECT_TRUE(agrees(got.out, torch::layer_norm_out));
  EXPECT_TRUE(agrees(got.mean, torch::layer_norm_mean));
  EXPECT_TRUE(agrees(got.rstd, torch::layer_norm_rstd));
}

TEST(References, AdamWAgreesWithPyTorch) {
  auto after_20_steps = [](const ops::AdamW& rule) {
    ReferenceAdamW adamw(wave({6}, 0), f64);
    for (int step = 1; step <= 20; ++step) adamw.step(wave({6}, step), rule);
    return adamw.parameter;
  };
  EXPECT_TRUE(agrees(after_20_steps({}), torch::adamw_defaults));
  EXPECT_TRUE(agrees(after_20_steps({0.1, {0.8, 0.7}, 0.01, 0.3, true, true}), torch::adamw_options));
}

TEST(References, AttentionAgreesWithPyTorch) {
  const Attended got =
      reference_attention(wave({1, 3, 4, 2}, 0), wave({1, 5, 2, 2}, 1), wave({1, 5, 2, 2}, 2), true, 0.6);
  EXPECT_TRUE(agrees(got.out, torch::attention_out));
  EXPECT_TRUE(agrees(got.lse, torch::attention_lse));
}

}  // namespace
}  // namespace inlay::test
