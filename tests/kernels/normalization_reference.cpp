// The references, and the test that checks them against PyTorch.
#include "kernels/normalization_reference.h"

#include "kernels/references.h"
#include "kernels/torch_values.h"

namespace inlay::test {

Normalized reference_norm(const NormInputs& in) {
  const Array per_row = Array::full(in.x.shape.without(-1), 0);
  Normalized result = {in.x, per_row, per_row, in.x};
  const size_t width = in.x.shape[-1];
  std::vector<double>& sum = result.sum.values;
  for (size_t i = 0; i < sum.size(); ++i)
    sum[i] = (sum[i] + in.input_bias.values[i % width]) * in.dropout.values[i] + in.residual.values[i];
  for (size_t row = 0; row < per_row.values.size(); ++row) {
    const size_t first = row * width;
    double total = 0, squares = 0;
    for (size_t j = 0; j < width; ++j) total += sum[first + j];
    const double mean = result.mean.values[row] = in.is_rms ? 0 : total / width;
    for (size_t j = 0; j < width; ++j) squares += (sum[first + j] - mean) * (sum[first + j] - mean);
    const double rstd = result.rstd.values[row] = 1 / std::sqrt(squares / width + in.eps);
    for (size_t j = 0; j < width; ++j)
      result.out.values[first + j] = (sum[first + j] - mean) * rstd * in.weight.values[j] + in.bias.values[j];
  }
  return result;
}

Differentiated reference_norm_backward(const NormInputs& in, const Normalized& saved, const Array& grad_out,
                                       const Array& grad_sum) {
  const size_t width = in.x.shape[-1];
  const Array vector = Array::full({width}, 0);
  Differentiated result = {in.x, vector, vector, vector, in.x};
  for (size_t row = 0; row < saved.rstd.values.size(); ++row) {
    const size_t first = row * width;
    const double rstd = saved.rstd.values[row];
    auto n = [&](size_t j) { return (saved.sum.values[first + j] - saved.mean.values[row]) * rstd; };
    auto g = [&](size_t j) { return grad_out.values[first + j] * in.weight.values[j]; };
    double mean_g = 0, mean_gn = 0;
    for (size_t j = 0; j < width; ++j) {
      mean_g += in.is_rms ? 0 : g(j) / width;
      mean_gn += g(j) * n(j) / width;
    }
    for (size_t j = 0, i = first; j < width; ++j, ++i) {
      result.dresidual.values[i] = (g(j) - mean_g - n(j) * mean_gn) * rstd + grad_sum.values[i];
      result.dx.values[i] = result.dresidual.values[i] * in.dropout.values[i];
      result.dweight.values[j] += grad_out.values[i] * n(j);
      result.dbias.values[j] += grad_out.values[i];
      result.dinput_bias.values[j] += result.dx.values[i];
    }
  }
  return result;
}

namespace {

Array in_a_row(const std::vector<Array>& arrays) {
  std::vector<double> values;
  for (const Array& array : arrays) values.insert(values.end(), array.values.begin(), array.values.end());
  return {{values.size()}, values};
}

TEST(References, NormsAgreeWithPyTorch) {
  for (bool is_rms : {false, true}) {
    const Array dropout = wave({2, 3}, 5).map([](double value) { return value > 0 ? 2 : 0; });
    const NormInputs in = {is_rms,       0.01,         wave({2, 3}, 0), wave({3}, 1),
                           wave({3}, 2), wave({3}, 3), wave({2, 3}, 4), dropout};
    const Normalized y = reference_norm(in);
    const Differentiated d = reference_norm_backward(in, y, wave({2, 3}, 6), wave({2, 3}, 7));
    const Array rest = in_a_row({y.sum, d.dx, d.dweight, d.dbias, d.dinput_bias, d.dresidual});
    EXPECT_TRUE(is_rms ? agrees(in_a_row({y.out, rest}), torch::rms_norm)
                       : agrees(in_a_row({y.out, y.mean, y.rstd, rest}), torch::layer_norm));
  }
}

}  // namespace
}  // namespace inlay::test
