#include "linear/multiply.h"

#include "aligned_rows.h"
#include "linear/epilogue.h"
#include "linear/input_norm.h"
#include "linear/tiling.h"

namespace inlay::ops {
namespace {

using MaybeView = std::optional<View>;

/// A product of fewer multiply-adds ends before a copy of its operands could pay.
constexpr double least_work_to_align = 1 << 24;

struct Form {
  Activation activation;
  bool is_x_transposed, is_weight_transposed;  // Such a matrix arrives with K as its first axis.
  bool has_row_groups, has_k_groups;
  Shape norm_box;

  bool operator==(const Form&) const = default;
};

const Kernel matmul("linear", [](TileSchedule schedule, View x, std::vector<View> weights, MaybeView bias,
                                 MaybeView gate_bias, MaybeView residual, std::vector<View> preactivations, View out,
                                 Tiles scales, MaybeView norm_weight, Tiles eps, Form form) {
  const Epilogue epilogue = {form.activation, bias, gate_bias,           residual,
                             preactivations,  out,  form.has_row_groups, scales};
  const FusedNorm norm(x, norm_weight, eps, form.norm_box);
  const int block_k = schedule.block_k();
  for (WorkTile tile : schedule) {
    auto operand = [&](const View& matrix, bool is_transposed, const Tile& first, int count, const Tile& k) {
      const View own = form.has_k_groups ? matrix.slice(is_transposed ? 0 : 1, 0, tile.group_end) : matrix;
      return is_transposed ? own.load({k, first}, {block_k, count}).t() : own.load({first, k}, {count, block_k});
    };
    const auto finish = epilogue.of(tile);
    Tiles sums(weights.size(), zeros({tile.rows, tile.columns}));
    for (Tile k : tile.k_range()) {
      const Tile left = norm(operand(x, form.is_x_transposed, tile.row, tile.rows, k), k);
      for (size_t i = 0; i < weights.size(); ++i) {
        const View weight = form.has_row_groups ? weights[i].select(0, tile.group) : weights[i];
        sums[i] = dot(left, operand(weight, form.is_weight_transposed, tile.column, tile.columns, k).t(), sums[i]);
      }
    }
    tile.finish(sums, finish);
  }
});

/// Tensor cores are fed several times as fast from rows that are aligned, which is worth a copy.
Tensor aligned(const Tensor& matrix, const Stream& stream) {
  const Tensor rows = is_transposed(matrix) ? matrix.transposed(-2, -1) : matrix;
  bool advances = true;
  for (int axis = 0; axis < rows.rank() - 1; ++axis) advances &= rows.shape()[axis] == 1 || rows.strides()[axis] > 0;
  if (advances && has_aligned_rows(rows)) return matrix;
  const Tensor copy = copy_with_aligned_rows(rows, stream);
  return is_transposed(matrix) ? copy.transposed(-2, -1) : copy;
}

EpilogueWork epilogue_work(const Multiplication& work) {
  if (work.activation != Activation::none || work.residual || !work.preactivations.empty()) return EpilogueWork::heavy;
  const bool only_stores = !work.bias && work.scales.empty() && work.out.dtype() == work.x.dtype();
  return only_stores ? EpilogueWork::none : EpilogueWork::light;
}

}  // namespace

void multiply(const Multiplication& work, const Stream& stream) {
  if (work.out.elements() == 0) return;
  const Product product = {.rows = work.x.shape()[0],
                           .columns = work.out.shape()[-1],
                           .k = work.x.shape()[1],
                           .row_starts = work.row_starts,
                           .k_starts = work.k_starts,
                           .needed_rows = work.needed_rows,
                           .accumulators = static_cast<int>(work.weights.size())};
  const Device device = work.x.device();
  Tensor x = work.x;
  std::vector<Tensor> weights = work.weights;
  if (!work.tiling && device.target().has_matrix(x.dtype()) &&
      static_cast<double>(x.elements()) * static_cast<double>(product.columns) >= least_work_to_align) {
    x = aligned(x, stream);
    for (Tensor& weight : weights) weight = aligned(weight, stream);
  }

  const NormArguments norm(work.norm, x);
  const Form form = {work.activation,           is_transposed(x),
                     is_transposed(weights[0]), work.row_starts.has_value(),
                     work.k_starts.has_value(), norm.box};
  if (form.is_x_transposed) x = x.transposed(0, 1);
  if (form.is_weight_transposed) {
    for (Tensor& weight : weights) weight = weight.transposed(-2, -1);
  }
  const ProductTiling tiling =
      work.tiling
          ? *work.tiling
          : best_tiling(product, {x.dtype(), form.is_x_transposed, form.is_weight_transposed, epilogue_work(work)},
                        device);
  TileScheduler(product, tiling, device, stream)
      .run(matmul, x, weights, work.bias, work.gate_bias, work.residual, work.preactivations, work.out, work.scales,
           norm.weight, norm.eps, form);
}

}  // namespace inlay::ops
