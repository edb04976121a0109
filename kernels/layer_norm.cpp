// Layer normalization: a row that fits in one program's registers is read once, and a wider one three times.
#include <inlay/inlay.h>
#include <inlay/ops/layer_norm.h>

#include <algorithm>
#include <bit>

#include "arguments.h"
#include "axes.h"

namespace inlay::ops {
namespace {

/// Programs take blocks of rows along the second last axis, and then count through the axes before it.
class RowBlock {
 public:
  RowBlock(const View& x, int rows) : first(program_id(0) * rows) {
    if (x.rank() == 2) return;
    const Tile blocks = cdiv(x.extent(-2), rows);
    Tile rest = program_id(0) / blocks;
    first = program_id(0) % blocks * rows;
    for (int axis = x.rank() - 3; axis >= 0; --axis) {
      outer_.push_back(rest % x.extent(axis));
      rest /= x.extent(axis);
    }
  }

  /// The matrix that holds this program's rows.
  View of(View view) const {
    for (const Tile& index : outer_) view = view.select(-3, index);
    return view;
  }

  Tile first;

 private:
  Tiles outer_;
};

/// What `deviations` from a first estimate of the mean say about the row. The estimate is off by its rounding, and in
/// a constant row that error would otherwise be all there is to normalize.
struct Spread {
  Spread(const Tile& deviations, const Tile& squares, const Tile& width, const Tile& eps) {
    const Tiles sums =
        reduce({deviations, squares}, 1, [](Tiles a, Tiles b) { return Tiles{a[0] + b[0], a[1] + b[1]}; });
    correction = sums[0] / width;
    rstd = rsqrt(max(sums[1] / width - correction * correction, 0) + eps);
  }

  Tile normalize(const Tile& deviations) const { return (deviations - correction) * rstd; }

  Tile correction, rstd;
};

Tile scale_and_shift(Tile y, const std::optional<View>& weight, const std::optional<View>& bias, const Tile& column) {
  const int64_t columns = y.shape()[1];
  if (weight) y *= weight->load({column}, {columns});
  if (bias) y += bias->load({column}, {columns});
  return y;
}

using Affine = std::optional<View>;

const Kernel resident_rows("layer_norm", [](View x, Affine weight, Affine bias, View out, AnyView mean, AnyView rstd,
                                            Tile eps, int rows, int width) {
  const RowBlock block(x, rows);
  const Tile values = block.of(x).load({block.first, 0}, {rows, width}).to(f32);
  const Tile estimate = values.sum(1) / width, deviations = values - estimate;
  const Spread spread(deviations, deviations * deviations, width, eps);
  block.of(out).store({block.first, 0}, scale_and_shift(spread.normalize(deviations), weight, bias, 0));
  block.of(mean).store({block.first, 0}, estimate + spread.correction);
  block.of(rstd).store({block.first, 0}, spread.rstd);
});

const Kernel wide_rows("layer_norm_wide", [](View x, Affine weight, Affine bias, View out, AnyView mean, AnyView rstd,
                                             Tile eps, int columns) {
  const RowBlock block(x, 1);
  const Tile width = x.extent(-1);
  const Range pieces = range(0, width, columns);
  auto piece = [&](const Tile& column) { return block.of(x).load({block.first, column}, {1, columns}).to(f32); };

  Tile totals = zeros({1, columns});
  for (Tile column : pieces) totals += piece(column);
  const Tile estimate = totals.sum(1) / width;

  Tile deviations = zeros({1, columns}), squares = zeros({1, columns});
  for (Tile column : pieces) {
    const Tile deviation = where(column + arange(columns) < width, piece(column) - estimate, 0);
    deviations += deviation;
    squares += deviation * deviation;
  }
  const Spread spread(deviations, squares, width, eps);

  for (Tile column : pieces) {
    const Tile y = scale_and_shift(spread.normalize(piece(column) - estimate), weight, bias, column);
    block.of(out).store({block.first, column}, y);
  }
  block.of(mean).store({block.first, 0}, estimate + spread.correction);
  block.of(rstd).store({block.first, 0}, spread.rstd);
});

/// The tile of one program. Rows are resident if it has as many columns as they do.
struct Tiling {
  int64_t rows, columns;
  int warps;
};

Tiling choose_tiling(const Target& target, int64_t width) {
  constexpr int64_t usual_per_thread = 32, wide_per_thread = 8;
  constexpr int64_t least_warps = 4, crowded_warps = 8;
  if (target.max_threads == 1) {
    // A lone thread keeps a few `f32` tiles in its cache.
    const int64_t elements = target.shared_bytes / (4 * size_of(f32));
    if (width == 0 || width > elements) return {1, elements / 4, 0};
    return {std::clamp<int64_t>(elements / 4 / width, 1, 64), width, 0};
  }
  const int64_t most_warps = target.max_threads / target.lanes;
  if (width == 0 || width > target.max_threads * usual_per_thread)
    return {1, target.max_threads * wide_per_thread, static_cast<int>(most_warps)};
  int64_t row_warps = std::bit_ceil<uint64_t>(cdiv(width, target.lanes * usual_per_thread));
  const bool has_ample_registers = target.thread_registers >= 4 * usual_per_thread;
  // Every thread needs some registers besides its part of the row. With half the threads, a second program fits on the
  // core, and loads its row while the first computes.
  if (row_warps > crowded_warps && has_ample_registers) row_warps /= 2;
  const int64_t warps = std::min(std::max(row_warps, least_warps), most_warps);
  // A warp takes several narrow rows, which share its reads of the weights and its scalar work.
  const int64_t per_warp = target.lanes * (has_ample_registers ? 2 * usual_per_thread : usual_per_thread / 2);
  const int64_t warp_rows = std::bit_floor<uint64_t>(std::clamp<int64_t>(per_warp / width, 1, target.lanes));
  return {cdiv(warps, row_warps) * warp_rows, width, static_cast<int>(warps)};
}

}  // namespace

LayerNormResult layer_norm(const Tensor& x, const std::optional<Tensor>& weight, const std::optional<Tensor>& bias,
                           const LayerNormOptions& options) {
  Arguments arguments("layer_norm");
  arguments.floats("x", x);
  if (x.rank() == 0) arguments.refuse("x, " + to_string(x) + ", has no axis to normalize");
  const int64_t width = x.shape()[-1];
  if (weight) arguments.floats("weight", *weight, {width});
  if (bias) arguments.floats("bias", *bias, {width});
  arguments.in_range("eps", options.eps, 0);
  const Shape leading = x.shape().without(-1);
  const Tensor out = arguments.output("out", options.out, x.shape(), x.dtype(), options.stream);
  const Tensor mean = arguments.output("mean", options.mean, leading, f32, options.stream);
  const Tensor rstd = arguments.output("rstd", options.rstd, leading, f32, options.stream);
  if (leading.elements() == 0) return {out, mean, rstd, x};

  const Shape rows = merged_axes(leading, {&x.strides(), &out.strides(), &mean.strides(), &rstd.strides()});
  auto as_rows = [&](const Tensor& tensor, int64_t columns) {
    Shape shape = rows;
    shape.push_back(columns);
    return tensor.reshape(shape);
  };
  const Tiling tiling = choose_tiling(x.device().target(), width);
  const Launch launch = {.grid = {rows.without(-1).elements() * cdiv(rows[-1], tiling.rows)},
                         .stream = options.stream,
                         .warps = tiling.warps};
  auto run = [&](const auto& kernel, auto... sizes) {
    kernel(launch, as_rows(x, width), weight, bias, as_rows(out, width), as_rows(mean, 1), as_rows(rstd, 1),
           static_cast<float>(options.eps), static_cast<int>(sizes)...);
  };
  if (tiling.columns == width) {
    run(resident_rows, tiling.rows, width);
  } else {
    run(wide_rows, tiling.columns);
  }
  return {out, mean, rstd, x};
}

}  // namespace inlay::ops
