// The backward pass. With n the normalized row and g = grad_out * weight,
//
//   dsum = (g - mean(g) - n * mean(g * n)) * rstd        (RMSNorm has no mean(g))
//
// and the vectors' gradients are sums down the columns. A few programs for each SM take block after block of rows,
// and keep those sums in registers; a second launch adds up the programs' sums in a fixed order. Rows too wide for that
// are cut into pieces, and their two means are found beforehand.
#include <algorithm>

#include "normalization/problem.h"
#include "normalization/tiling.h"

namespace inlay::ops {
namespace {

/// Some columns of a block of rows.
struct Chunk {
  Tile grad_out, sum, weight;
};

struct Statistics {
  Tile mean, rstd;

  Tile normalize(const Tile& sum) const { return (sum.to(f32) - mean) * rstd; }
};

Statistics load_statistics(const RowBlock& block, const MaybeView& mean, const View& rstd) {
  const Tile scale = block.load(rstd);
  return {mean ? block.load(*mean) : zeros(scale.shape()), scale};
}

Tile load_weight(const MaybeView& weight, const Tile& column, int columns) {
  return weight ? weight->load({column}, {columns}) : Tile(1);
}

/// The terms of the two means: g * n, and for LayerNorm g.
Tiles mean_terms(Norm norm, const Chunk& chunk, const Statistics& statistics) {
  const Tile g = chunk.grad_out.to(f32) * chunk.weight, product = g * statistics.normalize(chunk.sum);
  return norm == Norm::layer ? Tiles{product, g} : Tiles{product};
}

/// `partials` is indexed by term, piece and row.
const Kernel measure_pieces("norm_backward_measure", [](View grad_out, View sum, MaybeView weight, MaybeView mean,
                                                        View rstd, AnyView partials, int columns) {
  const RowBlock block(sum, program_id(1), 1);
  const Tile column = program_id(0) * columns;
  const Chunk chunk = {block.load(grad_out, column, columns), block.load(sum, column, columns),
                       load_weight(weight, column, columns)};
  const Tiles sums = row_sums(mean_terms(mean ? Norm::layer : Norm::rms, chunk, load_statistics(block, mean, rstd)));
  for (size_t i = 0; i < sums.size(); ++i) partials.select(0, i).store({program_id(0), program_id(1)}, sums[i]);
});

/// Which vectors have a gradient. They are in this order in `dvectors` and in `partials`.
struct Vectors {
  bool weight, bias, input_bias;

  bool operator==(const Vectors&) const = default;
};

/// `totals` has the sums of `mean_terms` for each row, unless rows are resident. `partials` is indexed by vector,
/// program and column. If one program has all the rows, its sums go straight to so many `direct_columns` of `dvectors`.
const Kernel backward_rows("norm_backward", [](View grad_out, View sum, MaybeView weight, MaybeView mean, View rstd,
                                               MaybeView grad_sum, Tiles dropout, MaybeView device_seed,
                                               std::vector<AnyView> totals, View dx, MaybeView dresidual, View partials,
                                               std::vector<View> dvectors, Tile direct_columns, Tile blocks, Tile share,
                                               Vectors vectors, BackwardTiling tiling) {
  const Norm norm = mean ? Norm::layer : Norm::rms;
  const int columns = tiling.columns / tiling.chunks;
  const Tiles own_dropout = seeded(dropout, device_seed);
  auto column_of = [&](int c) {
    return totals.empty() ? Tile(c * columns) : program_id(0) * tiling.columns + c * columns;
  };
  Tiles held_weights;
  for (int c = 0; c < tiling.chunks && tiling.holds_rows; ++c)
    held_weights.push_back(load_weight(weight, column_of(c), columns));
  auto load_chunk = [&](const RowBlock& block, int c) -> Chunk {
    return {block.load(grad_out, column_of(c), columns), block.load(sum, column_of(c), columns),
            tiling.holds_rows ? held_weights[c] : load_weight(weight, column_of(c), columns)};
  };

  std::vector column_sums(dvectors.size(), Tiles(tiling.chunks, zeros({tiling.rows, columns})));
  for (Tile index : range(program_id(1), blocks, num_programs(1))) {
    const RowBlock block(sum, index, tiling.rows);
    const Statistics statistics = load_statistics(block, mean, rstd);
    // Backwards, so that the chunk which is measured last is finished first.
    std::vector<Chunk> chunks(tiling.chunks);
    Tiles sums;
    for (int c = tiling.chunks - 1; c >= 0; --c) {
      chunks[c] = load_chunk(block, c);
      Tiles terms = mean_terms(norm, chunks[c], statistics);
      for (size_t i = 0; i < sums.size(); ++i) terms[i] += sums[i];
      sums.swap(terms);
    }
    sums = row_sums(sums);
    for (size_t i = 0; i < totals.size(); ++i) sums[i] = totals[i].gather({block.numbers()});

    for (int c = 0; c < tiling.chunks; ++c) {
      const Chunk chunk = tiling.holds_rows ? chunks[c] : load_chunk(block, c);
      const Tile dy = chunk.grad_out.to(f32), n = statistics.normalize(chunk.sum);
      Tile dsum = dy * chunk.weight;
      if (norm == Norm::layer) dsum -= sums[1] * share;
      dsum = (dsum - n * (sums[0] * share)) * statistics.rstd;
      if (grad_sum) dsum += block.load(*grad_sum, column_of(c), columns);
      if (dresidual) block.store(*dresidual, column_of(c), dsum);
      const Tile dinput = drop_out(dsum, own_dropout, block, column_of(c));
      block.store(dx, column_of(c), dinput);

      auto running = column_sums.begin();
      if (vectors.weight) (*running++)[c] += dy * n;
      if (vectors.bias) (*running++)[c] += dy;
      if (vectors.input_bias) (*running++)[c] += dinput;
    }
  }
  for (size_t i = 0; i < column_sums.size(); ++i) {
    for (int c = 0; c < tiling.chunks; ++c) {
      const Tile sums = column_sums[i][c].sum(0);
      partials.select(0, i).store({program_id(1), column_of(c)}, sums);
      dvectors[i].slice(0, 0, direct_columns).store({column_of(c)}, sums.squeeze(0));
    }
  }
});

const Kernel add_partials("norm_backward_sums", [](View partials, std::vector<View> totals, int rows, int columns) {
  const Tile column = program_id(0) * columns, which = program_id(1);
  Tile sums = zeros({rows, columns});
  for (Tile row : range(0, partials.extent(1), rows))
    sums += partials.select(0, which).load({row, column}, {rows, columns});
  sums = sums.sum(0).squeeze(0);
  for (size_t i = 0; i < totals.size(); ++i) when(which == i, [&] { totals[i].store({column}, sums); });
});

/// `totals[i]` gets the sums down the columns of `partials[i]`. That is all latency, so a tile has a row for each SM of
/// most GPUs, and the code is short.
void add_up(const Tensor& partials, const std::vector<Tensor>& totals, const Stream& stream) {
  constexpr int few = 4, many = 160;
  if (totals.empty()) return;
  const auto [rows, columns] = partials.shape()[1] <= few ? std::pair(few, 256) : std::pair(many, 8);
  add_partials({.grid = {cdiv(partials.shape()[2], columns), totals.size()}, .stream = stream, .stages = 1}, partials,
               totals, rows, columns);
}

void check_saved(Arguments& arguments, const Tensor& x, const NormResult& result, Norm norm) {
  if (!result.sum.defined()) arguments.refuse("the result has no sum, which needs keep_sum");
  arguments.floats("result.sum", result.sum, x.shape());
  if (result.sum.data() == result.out.data() && x.elements() > 0)
    arguments.refuse("the forward pass wrote out over its input, which the backward pass needs");
  if (norm == Norm::layer) arguments.exactly("result.mean", result.mean, x.shape().without(-1), f32);
  arguments.exactly("result.rstd", result.rstd, x.shape().without(-1), f32);
}

NormGradients differentiate(Norm norm, const Tensor& grad_out, const Tensor& x, const MaybeTensor& weight,
                            const MaybeTensor& bias, const NormResult& result, const NormOptions& options) {
  Arguments arguments(norm == Norm::layer ? "layer_norm_backward" : "rms_norm_backward");
  check_inputs(arguments, x, weight, bias, options);
  check_saved(arguments, x, result, norm);
  arguments.floats("grad_out", grad_out, x.shape());
  if (options.grad_sum) arguments.floats("grad_sum", *options.grad_sum, x.shape());

  const Stream& stream = options.stream;
  auto gradient_of = [&](const std::string& name, const MaybeTensor& input, const MaybeTensor& given) {
    if (given && !input) arguments.refuse("there is a d" + name + ", but no " + name);
    if (!input) return Tensor();
    // A vector is written after all has been read, and any other gradient element by element, as its inputs are read.
    if (name != "x" && name != "residual")
      return arguments.result("d" + name, given, input->shape(), input->dtype(), stream,
                              {"weight", "bias", "input_bias"});
    return arguments.result("d" + name, given, input->shape(), input->dtype(), stream,
                            {"x", "residual", "result.sum", "grad_out", "grad_sum"});
  };
  NormGradients gradients = {gradient_of("x", x, options.dx), gradient_of("weight", weight, options.dweight),
                             gradient_of("bias", bias, options.dbias),
                             gradient_of("input_bias", options.input_bias, options.dinput_bias)};
  MaybeTensor dresidual;
  if (options.dresidual || (options.residual && (options.dropout > 0 || options.residual->dtype() != x.dtype())))
    dresidual = gradient_of("residual", options.residual, options.dresidual);
  if (options.residual) gradients.dresidual = dresidual.value_or(gradients.dx);
  std::vector<Tensor> vectors = {gradients.dweight, gradients.dbias, gradients.dinput_bias};
  std::erase_if(vectors, [](const Tensor& vector) { return !vector.defined(); });
  if (x.elements() == 0) {
    for (const Tensor& vector : vectors) vector.fill(0, stream);
    return gradients;
  }

  const Device device = x.device();
  const MaybeTensor mean = norm == Norm::layer ? MaybeTensor(result.mean) : std::nullopt;
  const Rows rows(x.shape().without(-1),
                  {grad_out, result.sum, mean, result.rstd, options.grad_sum, gradients.dx, dresidual});
  const int row_bytes = size_of(grad_out.dtype()) + size_of(result.sum.dtype()) +
                        (options.grad_sum ? size_of(options.grad_sum->dtype()) : 0);
  const int64_t width = x.shape()[-1];
  const BackwardTiling tiling = backward_tiling(
      device.target(), width, {static_cast<int>(vectors.size()), row_bytes, weight ? size_of(weight->dtype()) : 0});
  const int64_t pieces = cdiv(width, tiling.columns), blocks = rows.blocks(tiling.rows);
  auto on_inputs = [&](const auto& kernel, const Grid& grid, const auto&... rest) {
    kernel({.grid = grid, .stream = stream, .warps = tiling.warps, .stages = tiling.stages, .cluster = tiling.cluster},
           rows.of(grad_out), rows.of(result.sum), weight, rows.of(mean), rows.of(result.rstd), rest...);
  };

  std::vector<Tensor> totals;
  if (pieces > 1) {
    while (totals.size() < (mean ? 2 : 1)) totals.push_back(Tensor::empty({rows.count()}, f32, device, stream));
    const Tensor partials = Tensor::empty({totals.size(), pieces, rows.count()}, f32, device, stream);
    on_inputs(measure_pieces, {pieces, rows.count()}, partials, tiling.columns);
    add_up(partials, totals, stream);
  }
  // A cluster lies within one group of SMs, so large ones leave some SMs of each group unused.
  const int64_t cores = tiling.cluster > 2 ? device.cores() * 10 / 11 : device.cores();
  const int64_t programs = std::clamp<int64_t>(cores * tiling.programs_per_sm / (tiling.cluster * pieces), 1, blocks);
  // A few blocks take one program less time than a second launch would, but it may not write a weight that it reads.
  constexpr int64_t few_blocks = 3;
  auto replaces_weight = [&](const Tensor& vector) { return weight && vector.data() == weight->data(); };
  const bool is_direct = blocks <= few_blocks && std::ranges::none_of(vectors, replaces_weight);
  const Tensor partials = Tensor::empty({vectors.size(), programs, width}, f32, device, stream);
  on_inputs(backward_rows, {pieces, is_direct ? 1 : programs}, rows.of(options.grad_sum), dropout_argument(options),
            seed_argument(options.dropout, options.device_seed), totals, rows.of(gradients.dx), rows.of(dresidual),
            partials, vectors, is_direct ? width : 0, blocks, 1.0F / static_cast<float>(width),
            Vectors{weight.has_value(), bias.has_value(), options.input_bias.has_value()}, tiling);
  if (!is_direct) add_up(partials, vectors, stream);
  return gradients;
}

}  // namespace

NormGradients layer_norm_backward(const Tensor& grad_out, const Tensor& x, const MaybeTensor& weight,
                                  const MaybeTensor& bias, const NormResult& result, const NormOptions& options) {
  return differentiate(Norm::layer, grad_out, x, weight, bias, result, options);
}

NormGradients rms_norm_backward(const Tensor& grad_out, const Tensor& x, const MaybeTensor& weight,
                                const NormResult& result, const NormOptions& options) {
  return differentiate(Norm::rms, grad_out, x, weight, {}, result, options);
}

}  // namespace inlay::ops
