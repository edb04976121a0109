// AdamW (Loshchilov and Hutter, 2019).
#include <inlay/inlay.h>
#include <inlay/ops/optimizer.h>

#include <cmath>

#include "arguments.h"

namespace inlay::ops {
namespace {

enum Number { rate, beta1, beta2, log_beta1, log_beta2, epsilon, decay, direction };

void update(Rule::Piece& piece, const Tiles& numbers) {
  auto& [parameter, gradient, moments, step] = piece;
  Tile &m = moments[0], &v = moments[1];
  m += (numbers[direction] * gradient - m) * (1 - numbers[beta1]);
  v = v * numbers[beta2] + gradient * gradient * (1 - numbers[beta2]);
  if (moments.size() == 3) moments[2] = max(moments[2], v);

  // 1 - beta^step in `f64`, by a function much shorter than `pow`.
  auto correction = [&piece](const Tile& log_beta) { return (-expm1(piece.step * log_beta)).to(f32); };
  const Tile step_size = numbers[rate] / correction(numbers[log_beta1]);
  const Tile spread = sqrt(moments.back()) * rsqrt(correction(numbers[log_beta2])) + numbers[epsilon];
  parameter = parameter * numbers[decay] - step_size * (m / spread);
}

}  // namespace

AdamW::operator Rule() const {
  const Arguments arguments("AdamW");
  arguments.in_range("lr", lr, 0);
  arguments.in_range("betas[0]", betas[0], 0, 1);
  arguments.in_range("betas[1]", betas[1], 0, 1);
  arguments.in_range("eps", eps, 0);
  arguments.in_range("weight_decay", weight_decay, 0);
  return {.update = update,
          .moments = amsgrad ? 3 : 2,
          .numbers = {lr, betas[0], betas[1], std::log(betas[0]), std::log(betas[1]), eps, 1 - lr * weight_decay,
                      maximize ? -1.0 : 1.0}};
}

}  // namespace inlay::ops
