#include "normalization/problem.h"

namespace inlay::ops {
namespace {

enum DropoutNumber { seed, threshold, scale };

}  // namespace

void check_inputs(Arguments& arguments, const Tensor& x, const MaybeTensor& weight, const MaybeTensor& bias,
                  const NormOptions& options) {
  arguments.floats("x", x);
  if (x.rank() == 0) arguments.refuse("x, " + to_string(x) + ", has no axis to normalize");
  const int64_t width = x.shape()[-1];
  if (weight) arguments.floats("weight", *weight, {width});
  if (bias) arguments.floats("bias", *bias, {width});
  if (options.input_bias) arguments.floats("input_bias", *options.input_bias, {width});
  if (options.residual) arguments.floats("residual", *options.residual, x.shape());
  arguments.in_range("eps", options.eps, 0);
  check_dropout(arguments, options.dropout, options.device_seed, options.stream, x.device());
}

std::vector<Scalar> dropout_argument(const NormOptions& options) {
  if (options.dropout == 0) return {};
  return {static_cast<int64_t>(options.seed), static_cast<int64_t>(options.dropout * 0x1p32),
          static_cast<float>(1 / (1 - options.dropout))};
}

Tiles seeded(Tiles dropout, const MaybeView& device_seed) {
  if (device_seed) dropout[seed] = whole_seed(dropout[seed], device_seed);
  return dropout;
}

Tile drop_out(const Tile& values, const Tiles& dropout, const RowBlock& block, const Tile& column) {
  if (dropout.empty()) return values;
  // Eight neighbours share one evaluation of Philox, with 16 bits each. A neighbour's bits break ties with the
  // threshold, which keeps the probability exact. With the row in both halves of the counter, no part of it is the same
  // for all rows, which a loop over them would keep in registers.
  const int64_t rows = values.shape()[0], columns = values.shape()[1];
  const Tile counters = (block.numbers() << 32) | (block.numbers() + (column >> 3) + arange(cdiv(columns, 8))).to(u32);
  const Tile words = random_bits4(dropout[seed], counters).unsqueeze(2);
  Tile bits = where(arange(2) == 0, words << 16 | words >> 16, words).reshape({rows, -1});
  if (columns % 8 != 0) bits = bits.slice(1, 0, columns);
  return where(bits >= dropout[threshold].to(u32), values * dropout[scale], 0);
}

}  // namespace inlay::ops
