// A fused kernel of one's own and three library ops, each timed and checked against plain C++.
//
// A first call traces the kernel and then compiles it, or finds it in the disk cache. Run this twice to see both.
#include <inlay/inlay.h>
#include <inlay/ops.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <random>
#include <vector>

using namespace inlay;

namespace {

// out = silu(x gate^T) * (x up^T), the gated layer of a transformer. Neither product ever reaches memory, and no size
// has to be a multiple of a tile.
constexpr int tile_rows = 128, tile_columns = 64, tile_depth = 64;

Kernel swiglu("swiglu", [](View x, View gate, View up, View out) {
  Tile i = program_id(0) * tile_rows, j = program_id(1) * tile_columns;
  Tile g = zeros({tile_rows, tile_columns}), u = g;
  for (Tile k : range(0, x.extent(1), tile_depth)) {
    Tile inputs = x.load({i, k}, {tile_rows, tile_depth});
    g = dot(inputs, gate.load({j, k}, {tile_columns, tile_depth}).t(), g);
    u = dot(inputs, up.load({j, k}, {tile_columns, tile_depth}).t(), u);
  }
  out.store({i, j}, g * sigmoid(g) * u);
});

using Values = std::vector<double>;

Tensor noise(const Shape& shape, DType dtype, float deviation = 1) {
  static std::mt19937 engine(1);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(shape.elements());
  for (float& value : values) value = normal(engine);
  return Tensor::from(values, shape).to(dtype);
}

double inner_product(const double* a, const double* b, int size) {
  double sum = 0;
  for (int i = 0; i < size; ++i) sum += a[i] * b[i];
  return sum;
}

double milliseconds(const std::function<Tensor()>& call, Tensor& result) {
  Device::best().synchronize();
  const auto start = std::chrono::steady_clock::now();
  result = call();
  Device::best().synchronize();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

// Calls twice, and compares the second result with `expected`.
bool show(const char* name, const std::function<Tensor()>& call, const Values& expected, double tolerance) {
  Tensor result;
  const double first = milliseconds(call, result), second = milliseconds(call, result);
  const Values got = result.to_vector<double>();
  bool ok = got.size() == expected.size();
  double worst = 0;
  for (size_t i = 0; i < std::min(got.size(), expected.size()); ++i) {
    const double error = std::abs(got[i] - expected[i]) / (1 + std::abs(expected[i]));
    worst = std::max(worst, error);
    ok &= error <= tolerance;
  }
  std::printf("%-12s %9.2f ms %9.3f ms %10.1e  %s\n", name, first, second, worst, ok ? "ok" : "WRONG");
  return ok;
}

bool show_swiglu() {
  constexpr int rows = 300, columns = 200, depth = 256;
  const Tensor x = noise({rows, depth}, bf16), out = Tensor::empty({rows, columns}, bf16);
  const Tensor gate = noise({columns, depth}, bf16, 0.1f), up = noise({columns, depth}, bf16, 0.1f);

  const Values xs = x.to_vector<double>(), gates = gate.to_vector<double>(), ups = up.to_vector<double>();
  Values expected(rows * columns);
  for (int at = 0; at < rows * columns; ++at) {
    const int row = at / columns * depth, column = at % columns * depth;
    const double g = inner_product(&xs[row], &gates[column], depth);
    expected[at] = g / (1 + std::exp(-g)) * inner_product(&xs[row], &ups[column], depth);
  }

  auto call = [&] {
    swiglu({.grid = {cdiv(rows, tile_rows), cdiv(columns, tile_columns)}}, x, gate, up, out);
    return Tensor(out);
  };
  return show("swiglu", call, expected, 1e-2);
}

bool show_attention() {
  constexpr int length = 500, heads = 4, size = 64, token = heads * size;
  const Shape shape = {1, length, heads, size};
  const Tensor q = noise(shape, f16), k = noise(shape, f16), v = noise(shape, f16);

  const Values qs = q.to_vector<double>(), ks = k.to_vector<double>(), vs = v.to_vector<double>();
  Values expected(qs.size());
  for (int query = 0; query < length * token; query += size) {
    double total = 0;
    for (int key = query % token; key <= query; key += token) {
      const double weight = std::exp(inner_product(&qs[query], &ks[key], size) / std::sqrt(size));
      for (int i = 0; i < size; ++i) expected[query + i] += weight * vs[key + i];
      total += weight;
    }
    for (int i = 0; i < size; ++i) expected[query + i] /= total;
  }
  return show("attention", [&] { return ops::attention(q, k, v, {.causal = true}).out; }, expected, 2e-3);
}

bool show_layer_norm() {
  constexpr int rows = 1000, width = 768;
  const Tensor x = noise({rows, width}, f32, 3), weight = noise({width}, f32), bias = noise({width}, f32);

  const Values weights = weight.to_vector<double>(), biases = bias.to_vector<double>(), ones(width, 1);
  Values expected = x.to_vector<double>();
  for (int i = 0; i < rows; ++i) {
    double* row = &expected[i * width];
    const double mean = inner_product(row, ones.data(), width) / width;
    for (int j = 0; j < width; ++j) row[j] -= mean;
    const double deviation = std::sqrt(inner_product(row, row, width) / width + 1e-5);
    for (int j = 0; j < width; ++j) row[j] = row[j] / deviation * weights[j] + biases[j];
  }
  return show("layer_norm", [&] { return ops::layer_norm(x, weight, bias).out; }, expected, 1e-5);
}

bool show_adamw() {
  const ops::AdamW rule = {.lr = 0.01, .weight_decay = 0.1};
  const Tensor parameter = noise({1000, 1000}, f32), gradient = noise(parameter.shape(), f32);

  // While the gradient stays the same, the corrected averages are the gradient and its square.
  const Values gradients = gradient.to_vector<double>();
  Values expected = parameter.to_vector<double>();
  for (int step = 0; step < 2; ++step) {
    for (size_t i = 0; i < expected.size(); ++i) {
      expected[i] -= rule.lr * (rule.weight_decay * expected[i] + gradients[i] / (std::abs(gradients[i]) + rule.eps));
    }
  }

  ops::Optimizer optimizer({parameter}, rule);
  auto call = [&] {
    optimizer.step({gradient});
    return Tensor(parameter);
  };
  return show("adamw", call, expected, 1e-6);
}

}  // namespace

int main() try {
  std::printf("On %s (%s)\n", Device::best().name().c_str(), Device::best().model().c_str());
  std::printf("%-12s %12s %12s %10s\n", "", "first call", "next call", "error");
  bool ok = true;
  for (auto part : {show_swiglu, show_attention, show_layer_norm, show_adamw}) ok &= part();
  return ok ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
