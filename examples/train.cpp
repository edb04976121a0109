// Trains a small network to tell three spirals apart, with inlay's LayerNorm and AdamW and three kernels of its own.
//
//   points -> linear, relu -> h -> linear -> LayerNorm(dropout(. + bias) + h) -> relu -> linear -> softmax
#include <inlay/inlay.h>
#include <inlay/ops.h>

#include <cmath>
#include <cstdio>
#include <numbers>
#include <numeric>
#include <random>

using namespace inlay;

namespace {

constexpr int points = 96, features = 3, hidden = 32, classes = 3, steps = 100;
constexpr int block = 32;

// c = a b + addend. Transposed tensors give the products of the backward pass.
const Kernel matmul("matmul", [](AnyView a, AnyView b, std::optional<AnyView> addend, AnyView c) {
  Tile i = program_id(0) * block, j = program_id(1) * block, acc = zeros({block, block});
  for (Tile k : range(0, a.extent(1), block))
    acc = dot(a.load({i, k}, {block, block}), b.load({k, j}, {block, block}), acc);
  c.store({i, j}, addend ? acc + addend->load({i, j}, {block, block}) : acc);
});

// Passes `values` where `gate` is positive: relu, and its gradient.
const Kernel pass_positive("pass_positive", [](View gate, View values, View out) {
  Tile i = program_id(0) * block;
  out.store({i, 0}, where(gate.load({i, 0}, {block, hidden}) > 0, values.load({i, 0}, {block, hidden}), 0));
});

const Kernel cross_entropy("cross_entropy", [](View logits, View labels, View losses, View gradient) {
  Tile i = program_id(0) * block, z = logits.load({i, 0}, {block, classes});
  Tile is_label = labels.load({i}, {block}).unsqueeze(1) == arange(classes);
  z -= z.max(1);
  Tile log_p = z - log(exp(z).sum(1));
  losses.store({i}, where(is_label, -log_p, 0).sum(1).squeeze(1));
  gradient.store({i, 0}, (exp(log_p) - is_label) / points);
});

Tensor product(const Tensor& a, const Tensor& b, const std::optional<Tensor>& addend = {}) {
  Tensor c = Tensor::empty({a.shape()[0], b.shape()[1]}, f32);
  matmul({.grid = {cdiv(c.shape()[0], block), cdiv(c.shape()[1], block)}}, a, b, addend, c);
  return c;
}

Tensor gated(const Tensor& gate, const Tensor& values) {
  Tensor out = Tensor::empty(values.shape(), f32);
  pass_positive({.grid = {cdiv(points, block)}}, gate, values, out);
  return out;
}

Tensor transposed(const Tensor& matrix) { return matrix.transposed(0, 1); }

/// The third feature is always 1, and gives the first layer its bias.
std::pair<Tensor, Tensor> spirals() {
  std::vector<float> coordinates;
  std::vector<int> labels;
  for (int i = 0; i < points; ++i) {
    labels.push_back(i % classes);
    const float radius = 0.2F + 2.0F * i / points, angle = 2 * radius + 2 * std::numbers::pi_v<float> * i / classes;
    coordinates.insert(coordinates.end(), {radius * std::cos(angle), radius * std::sin(angle), 1});
  }
  return {Tensor::from(coordinates, {points, features}), Tensor::from(labels, {points})};
}

Tensor random_weights(int inputs, int outputs) {
  static std::mt19937 engine(1);
  std::normal_distribution<float> normal(0, 1 / std::sqrt(static_cast<float>(inputs)));
  std::vector<float> values(static_cast<size_t>(inputs) * outputs);
  for (float& value : values) value = normal(engine);
  return Tensor::from(values, {inputs, outputs});
}

/// Gives the first loss and the last.
std::pair<double, double> train() {
  const auto [x, labels] = spirals();
  const Tensor w1 = random_weights(features, hidden), w2 = random_weights(hidden, hidden),
               w3 = random_weights(hidden, classes);
  const Tensor bias = Tensor::zeros({hidden}, f32), gain = Tensor::full({hidden}, 1, f32), shift = bias.clone();
  const Tensor losses = Tensor::empty({points}, f32), dlogits = Tensor::empty({points, classes}, f32);
  ops::Optimizer optimizer({{{w1, w2, w3}, ops::AdamW{.lr = 0.03}}, {{bias, gain, shift}, ops::Adam{.lr = 0.03}}});

  std::vector<double> history;
  for (int step = 0; step <= steps; ++step) {
    const Tensor a = product(x, w1), h = gated(a, a), b = product(h, w2);
    const ops::NormOptions fused = {
        .dropout = 0.05, .seed = static_cast<uint64_t>(step), .input_bias = bias, .residual = h};
    const ops::NormResult norm = ops::layer_norm(b, gain, shift, fused);
    const Tensor top = gated(norm.out, norm.out);
    cross_entropy({.grid = {cdiv(points, block)}}, product(top, w3), labels, losses, dlogits);

    const Tensor dnorm = gated(top, product(dlogits, transposed(w3)));
    const ops::NormGradients d = ops::layer_norm_backward(dnorm, b, gain, shift, norm, fused);
    const Tensor da = gated(h, product(d.dx, transposed(w2), d.dresidual));
    optimizer.step({product(transposed(x), da), product(transposed(h), d.dx), product(transposed(top), dlogits),
                    d.dinput_bias, d.dweight, d.dbias},
                   {.max_grad_norm = 1});

    if (step % 20 != 0) continue;
    const std::vector<double> each = losses.to_vector<double>();
    history.push_back(std::reduce(each.begin(), each.end()) / points);
    std::printf("step %3d: loss %.4f\n", step, history.back());
  }
  return {history.front(), history.back()};
}

}  // namespace

int main() try {
  const auto [first, last] = train();
  if (last < first / 10) return 0;
  std::fputs("the loss did not fall to a tenth\n", stderr);
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
