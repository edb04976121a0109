// A matrix multiplication whose epilogue applies the bias, the activation and the residual to the accumulator.
#include "arguments.h"
#include "linear/activation.h"
#include "linear/tiling.h"
#include "matrix.h"

namespace inlay::ops {
namespace {

using MaybeView = std::optional<View>;

/// Tiles are numbered down groups of this many rows of them, so that concurrent programs share operands in L2.
constexpr int group_size = 8;

/// `weight` is `[inputs, outputs]` if it `is_transposed`.
const Kernel matmul("linear", [](View x, View weight, MaybeView bias, MaybeView residual, std::optional<AnyView> needed,
                                 View out, bool is_transposed, Activation activation, LinearTiling tiling) {
  const int rows = tiling.rows, columns = tiling.columns, block_k = tiling.block_k;
  const Tile height = needed ? clamp(needed->at({}).to(i64), 0, out.extent(0)) : out.extent(0);
  const Tile down = cdiv(height, rows).to(u32), across = cdiv(out.extent(1), columns).to(u32);
  for (Tile number : range(program_id(0), down.to(i64) * across, num_programs(0))) {
    const Tile top = number.to(u32) / across / group_size * group_size;
    const Tile group_height = min(down - top, group_size), in_group = number.to(u32) - top * across;
    const Tile i = (top + in_group % group_height).to(i64) * rows, j = (in_group / group_height).to(i64) * columns;

    const Tile shift = bias ? bias->load({j}, {columns}) : Tile();
    Tile acc = zeros({rows, columns});
    for (Tile k : range(0, x.extent(1), block_k)) {
      const Tile left = x.load({i, k}, {rows, block_k});
      acc = dot(left,
                is_transposed ? weight.load({k, j}, {block_k, columns}) : weight.load({j, k}, {columns, block_k}).t(),
                acc);
    }

    Tile y = activate(bias ? acc + shift : acc, activation, out.dtype());
    if (residual) y += residual->load({i, j}, {rows, columns});
    out.store({i, j}, y);
  }
});

}  // namespace

Tensor linear_in_tiles(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
                       const LinearOptions& options, const std::optional<LinearTiling>& tiling) {
  Arguments arguments("linear");
  arguments.floats("x", x);
  if (x.rank() == 0) arguments.refuse("x, " + to_string(x) + ", must have an axis");
  arguments.ranked("weight", weight, 2, "[outputs, inputs]");
  arguments.exactly("weight", weight, {weight.shape()[0], x.shape()[-1]}, x.dtype());
  Shape shape = x.shape();
  const int64_t rows = shape.without(-1).elements(), columns = shape[-1] = weight.shape()[0];
  if (bias) arguments.floats("bias", *bias, {columns});
  if (options.residual) arguments.floats("residual", *options.residual, shape);
  if (options.rows) arguments.exactly("rows", *options.rows, {}, i32);
  const Stream& stream = options.stream;
  Tensor out = arguments.result("out", options.out, shape, x.dtype(), stream, {"residual"});
  if (out.elements() == 0) return out;

  const LinearTiling chosen = tiling ? *tiling : best_linear_tiling(x.device(), x.dtype(), rows, columns);
  const int64_t tiles = cdiv(rows, chosen.rows) * cdiv(columns, chosen.columns);
  if (tiles > Grid::max_programs) arguments.refuse("out, " + to_string(out) + ", makes over 2^31 tiles");
  const int leading = x.rank() - 1;
  const bool is_transposed = weight.strides()[0] < weight.strides()[1];
  std::optional<Tensor> residual;
  if (options.residual) residual = as_matrix(*options.residual, leading, stream);
  write_as_matrix(out, leading, stream, [&](const Tensor& matrix) {
    matmul({.grid = {chosen.persistent ? std::min<int64_t>(tiles, x.device().cores()) : tiles},
            .stream = stream,
            .stages = linear_stages(chosen, weight.shape()[1])},
           as_matrix(x, leading, stream), is_transposed ? weight.transposed(0, 1) : weight, bias, residual,
           options.rows, matrix, is_transposed, options.activation, chosen);
  });
  return out;
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias, const LinearOptions& options) {
  return linear_in_tiles(x, weight, bias, options, std::nullopt);
}

}  // namespace inlay::ops
