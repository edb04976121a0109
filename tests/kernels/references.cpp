// Attention's reference, and the test that checks it against PyTorch.
#include "kernels/references.h"

#include <algorithm>
#include <cmath>

#include "kernels/torch_values.h"

namespace inlay::test {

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

TEST(References, AttentionAgreesWithPyTorch) {
  const Attended got =
      reference_attention(wave({1, 3, 4, 2}, 0), wave({1, 5, 2, 2}, 1), wave({1, 5, 2, 2}, 2), true, 0.6);
  EXPECT_TRUE(agrees(got.out, torch::attention_out));
  EXPECT_TRUE(agrees(got.lse, torch::attention_lse));
}

}  // namespace
}  // namespace inlay::test
