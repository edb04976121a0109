// Combines attention to disjoint sets of keys: a softmax over the parts' `lse` weighs their outputs.
#include "attention/merge.h"

#include <algorithm>
#include <bit>

#include "attention/softmax.h"

namespace inlay::ops {
namespace {

using namespace attending;

constexpr int64_t most_parts = 128, least_columns = 32, flat_tile_elements = 512;

/// Where parts are added in order, the loads of so many are in flight together.
constexpr int64_t parts_in_turn = 8;

/// An SM gets through so many rows of narrow tiles in the time of one such turn.
constexpr int64_t narrow_rows_per_turn = 300;

/// Each of `outs` is `[parts, batch, queries, head, size]`. A tile has some parts, heads and columns, and the grid is
/// (tiles of a query, queries, batch). The results are stacks of one. They may be a part, and only between views of one
/// rank does a write wait for the other threads' reads.
const Kernel merge("merge_attention", [](std::vector<View> outs, std::vector<AnyView> lses,
                                         std::optional<AnyView> maxima, std::optional<AnyView> q_starts, View out,
                                         AnyView lse, Shape tile, int64_t unrolled) {
  const int64_t parts = tile[0], heads = tile[1];
  const Tile across = cdiv(max(out.extent(4), 1), tile[2]).to(u32), own = program_id(0).to(u32);
  const Tile head = (own / across).to(i64) * heads, column = (own % across).to(i64) * tile[2], query = program_id(1),
             batch = program_id(2);
  Tile sequence = batch, row = query;
  if (q_starts) {
    auto start = [&](const Tile& index) { return clamp(q_starts->at({index}).to(i64), 0, out.extent(2)); };
    const Tile length = start(batch + 1) - start(batch);
    exit_if(query >= length || length > num_programs(1));
    sequence = full({}, 0, i64);
    row = start(batch) + query;
  }
  RunningMerge whole(heads, tile[2]);
  for (size_t stack = 0; stack < outs.size(); ++stack) {
    for (Tile first : range(0, outs[stack].extent(0), parts * unrolled)) {
      std::vector<Attended> loaded;
      for (int64_t i = 0; i < unrolled; ++i) {
        auto column_of = [&](const View& view) {
          return view(all, batch, all, query).load({first + i * parts, head}, {parts, heads}, -inf).unsqueeze(2);
        };
        const Tile values = outs[stack](all, batch, query, all, all).load({first + i * parts, head, column}, tile);
        loaded.push_back(maxima ? Attended{values, column_of(*maxima), column_of(lses[stack])}
                                : Attended::of(values.to(f32), column_of(lses[stack])));
      }
      for (const Attended& part : loaded) whole.add(part);
    }
  }
  out(0, sequence, row, all, all).store({head, column}, whole.out());
  when(column == 0, [&] { lse(0, sequence, all, row).store({head}, whole.lse().squeeze(1)); });
});

Tensor unsqueezed(const Tensor& tensor, int axis) { return tensor.reshape(with_axis(tensor.shape(), axis, 1)); }

/// Whether the kernel can write `result` while it reads the stacks. Where one program reads an element and then writes
/// it, the result `may_be_a_part`.
bool can_write_beside(const Tensor& result, const std::vector<Tensor>& stacks, bool may_be_a_part) {
  const Footprint written(result);
  for (const Tensor& stack : stacks) {
    if (!written.overlaps(Footprint(stack))) continue;
    for (int64_t i = 0; i < stack.shape()[0]; ++i) {
      const Footprint part(stack.select(0, i));
      if (written.overlaps(part) && !(may_be_a_part && written == part)) return false;
    }
  }
  return true;
}

/// Each thread adds up its elements' parts in order. But a deep stack with few rows would leave the device idle, so it
/// is cut into narrow tiles whose threads share the parts.
Shape tile_for(const Tensor& outs, bool in_order = false) {
  const Shape& shape = outs.shape();
  const int64_t size = std::max<int64_t>(cdiv(shape[-1], least_columns), 1) * least_columns;
  const int64_t narrow_tiles = shape.without(0).elements() / least_columns;
  const int64_t parts = std::min<int64_t>(std::bit_ceil<uint64_t>(shape[0]), most_parts);
  const int64_t rows_per_core =
      shape[0] > parts_in_turn ? cdiv(shape[0], parts_in_turn) * narrow_rows_per_turn : 2 * parts;
  if (!in_order && shape[0] > parts_in_turn / 2 && narrow_tiles * parts <= rows_per_core * outs.device().cores())
    return {parts, 1, least_columns};
  return {1, static_cast<int64_t>(std::bit_floor<uint64_t>(flat_tile_elements / size)), size};
}

void launch(std::vector<Tensor> outs, std::vector<Tensor> lses, std::optional<Tensor> maxima,
            const std::optional<Tensor>& q_starts, const Tensor& out, const Tensor& lse, const Stream& stream,
            bool in_order = false) {
  if (outs[0].rank() == 4) {
    for (Tensor& stack : outs) stack = unsqueezed(stack, 1);
    for (Tensor& stack : lses) stack = unsqueezed(stack, 1);
    if (maxima) maxima = unsqueezed(*maxima, 1);
  }
  const Shape shape = outs[0].shape(), tile = tile_for(outs[0], in_order);
  merge({.grid = {cdiv(shape[3], tile[1]) * std::max<int64_t>(cdiv(shape[4], tile[2]), 1), shape[2], shape[1]},
         .stream = stream,
         .stages = 1},
        outs, lses, maxima, q_starts, with_rank(out, 5), with_rank(lse, 4), tile,
        tile[0] > 1 ? 1 : std::min<int64_t>(std::bit_ceil<uint64_t>(shape[0]), parts_in_turn));
}

/// The stacks have been checked to be floats on one device.
AttentionResult merge_stacks(const std::vector<Tensor>& outs, const std::vector<Tensor>& lses,
                             const MergeOptions& options) {
  Arguments arguments("merge_attention", outs[0].device());
  const Shape shape = outs[0].shape().without(0);
  if ((shape.rank() != 3 && shape.rank() != 4) || shape[-1] > max_cached_value_size)
    arguments.refuse("a part's out, " + to_string(shape) + ", is no result of attention");
  Shape lse_shape = shape.without(-1);
  std::swap(lse_shape[-1], lse_shape[-2]);
  for (size_t i = 0; i < outs.size(); ++i) {
    if (outs[i].shape().without(0) != shape)
      arguments.refuse("the parts' out differ: " + to_string(shape) + " and " + to_string(outs[i].shape().without(0)));
    if (lses[i].dtype() != f32 || lses[i].rank() == 0 || lses[i].shape().without(0) != lse_shape ||
        lses[i].shape()[0] != outs[i].shape()[0])
      arguments.refuse("each part needs an lse of f32" + to_string(lse_shape) + ", and the stack is " +
                       to_string(lses[i]));
  }
  if (options.out) arguments.on_any_device().floats("out", *options.out);
  const Tensor out = arguments.result("out", options.out, shape, options.out.value_or(outs[0]).dtype(), options.stream);
  const Tensor lse = arguments.result("lse", options.lse, lse_shape, f32, options.stream);

  const bool is_direct = can_write_beside(out, outs, true) && can_write_beside(out, lses, false) &&
                         can_write_beside(lse, outs, false) &&
                         can_write_beside(lse, lses, shape[-1] <= tile_for(outs[0])[2]);
  if (!is_direct) {
    const Tensor own_out = Tensor::empty(shape, out.dtype(), out.device(), options.stream);
    lse.copy_from(merge_stacks(outs, lses, {.stream = options.stream, .out = own_out}).lse, options.stream);
    out.copy_from(own_out, options.stream);
    return {out, lse};
  }
  launch(outs, lses, std::nullopt, std::nullopt, out, lse, options.stream);
  return {out, lse};
}

}  // namespace

void attending::merge_splits(const Call& call, const Results& splits, const AttentionResult& result) {
  launch({splits.out}, {splits.lse}, splits.maxima, call.takes_the_few ? call.options.q_starts : std::nullopt,
         result.out, result.lse, call.options.stream, call.form.segment > 0);
}

AttentionResult merge_attention(const std::vector<AttentionResult>& parts, const MergeOptions& options) {
  Arguments arguments("merge_attention");
  if (parts.empty()) arguments.refuse("there is no part");
  std::vector<Tensor> outs, lses;
  for (const AttentionResult& part : parts) {
    arguments.floats(numbered("out of part", outs.size()), part.out);
    arguments.floats(numbered("lse of part", outs.size()), part.lse);
    outs.push_back(unsqueezed(part.out, 0));
    lses.push_back(unsqueezed(part.lse, 0));
  }
  return merge_stacks(outs, lses, options);
}

AttentionResult merge_attention(const Tensor& outs, const Tensor& lses, const MergeOptions& options) {
  Arguments arguments("merge_attention");
  arguments.floats("outs", outs);
  arguments.floats("lses", lses);
  if (outs.rank() == 0) arguments.refuse("outs, " + to_string(outs) + ", is no stack");
  return merge_stacks({outs}, {lses}, options);
}

}  // namespace inlay::ops
