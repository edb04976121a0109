#include "optimizer/norms.h"

#include "optimizer/tensor_list.h"

namespace inlay::ops {
namespace {

using enum ListColumn;

constexpr int block = 1024;

const Kernel finish("optimizer_norms", [](AnyView list, AnyView partials, AnyView norms) {
  const View squares =
      partials.select(0, program_id(1)).slice(0, own_entry(list, first_piece), own_entry(list, end_piece));
  Tile sums = zeros({block});
  for (Tile piece : range(0, squares.extent(0), block)) sums += squares.load({piece}, {block});
  norms.store({program_id(1), own_entry(list, number)}, sqrt(sums.sum()));
});

const Kernel combine("optimizer_total_norm", [](AnyView list, AnyView norms, AnyView total, bool as_flag) {
  Tile sums = zeros({block});
  for (Tile row : range(0, list.extent(0), block)) {
    const Tile some = norms.gather({list(all, static_cast<int>(number)).load({row}, {block}, -1)});
    sums += some * some;
  }
  total.store({0}, as_flag ? sums.sum() != 0 : sqrt(sums.sum()));
});

/// The element of a vector that has `rank` others before it when sorted.
Tile order_statistic(const Tile& values, const Tile& rank) {
  const Tile at_most = (values.unsqueeze(0) <= values.unsqueeze(1)).sum(1).squeeze(1);
  return where(at_most > rank, values, inf).min();
}

const Kernel clip("optimizer_clip",
                  [](AnyView list, AnyView norms, AnyView total, Tile max_total, Tile percentile,
                     std::optional<AnyView> history, AnyView counts, std::optional<AnyView> found_inf, AnyView scales) {
                    if (found_inf) exit_if(found_inf->at({0}).to(f32) != 0);
                    const Tile tensor = own_entry(list, number);
                    // As in `torch.nn.utils.clip_grad_norm_`.
                    Tile scale = where(max_total > 0, min(max_total / (total.at({0}) + 1e-6), 1), 1);
                    if (history) {
                      // A tensor's first norm fills its whole history.
                      const Tile norm = norms.at({tensor}) * scale, steps = counts.at({own_entry(list, first_piece)});
                      const Tile is_new = steps == 0 || arange(history_length) == steps % history_length;
                      const Tile recent = where(is_new, norm, history->select(0, tensor).load({0}, {history_length}));
                      history->store({tensor, 0}, recent);
                      const Tile limit = order_statistic(recent, percentile);
                      scale *= where(norm > limit, limit / norm, 1);
                    }
                    scales.store({tensor}, scale);
                  });

}  // namespace

void finish_norms(const Tensor& list, const Tensor& partials, const Tensor& norms, const Stream& stream) {
  finish({.grid = {list.shape()[0], norms.shape()[0]}, .stream = stream}, list, partials, norms);
}

void combine_norms(const Tensor& list, const Tensor& norms, const Tensor& total, bool as_flag, const Stream& stream) {
  combine({.grid = {1}, .stream = stream}, list, norms, total, as_flag);
}

void find_clip_scales(const Tensor& list, const Clipping& c, const Tensor& scales, const Stream& stream) {
  clip({.grid = {list.shape()[0]}, .stream = stream}, list, c.norms, c.total, static_cast<float>(c.max_total),
       c.percentile, c.history, c.counts, c.found_inf, scales);
}

}  // namespace inlay::ops
