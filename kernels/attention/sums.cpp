#include "attention/sums.h"

#include <algorithm>
#include <bit>

#include "attention/repair.h"

namespace inlay::ops::attending {
namespace {

/// The loads of several parts are in flight together. The deeper a stack, the more parts and the fewer rows.
constexpr int64_t tile_elements = 2048, most_columns = 256, loaded_elements = 8192, most_together = 32;

int64_t tiles_of(const Shape& shape, const Shape& tile) {
  return shape.without(-1).without(-1).elements() * cdiv(shape[-2], tile[1]) * cdiv(shape[-1], tile[2]);
}

/// Program n takes tile n of each result. `tiles` has the parts, rows and columns of an iteration.
const Kernel add_parts("attention_sum_parts", [](std::vector<View> stacks, std::vector<View> results, Tiles factors,
                                                 Tiles counts, std::vector<int64_t> tiles, Extras extras, Tiles numbers,
                                                 Form form) {
  for (size_t i = 0; i < stacks.size(); ++i) {
    when(program_id(0) < counts[i], [&] {
      const Shape tile = {tiles[3 * i + 1], tiles[3 * i + 2]};
      View stack = stacks[i], result = results[i];
      Tile rest = program_id(0).to(u32);
      auto digit = [&](const Tile& size) { return std::exchange(rest, rest / size.to(u32)) % size.to(u32); };
      const Tile column = digit(cdiv(result.extent(-1), tile[1])).to(i64) * tile[1];
      const Tile row = digit(cdiv(result.extent(-2), tile[0])).to(i64) * tile[0];
      while (result.rank() > 2) {
        const Tile index = digit(result.extent(-3));
        stack = stack.select(-3, index);
        result = result.select(-3, index);
      }
      Tile sums = zeros(tile);
      for (Tile first : range(0, stack.extent(0), tiles[3 * i])) {
        for (int64_t part = 0; part < tiles[3 * i]; ++part)
          sums += stack.select(0, first + part).load({row, column}, tile);
      }
      raise_unless_finite({extras, numbers, form}, sums);
      result.store({row, column}, sums * factors[i]);
    });
  }
});

/// The grid is the `result`'s heads and sequences, of which an extent of 1 stands for all.
const Kernel add_rows("attention_sum_rows", [](AnyView terms, std::optional<AnyView> q_starts, AnyView result) {
  constexpr int sequences = 8, queries = 512;
  const Tile head = program_id(0), batch = program_id(1);
  auto own_part = [](const View& view, int axis, const Tile& index, const Tile& count) {
    return view.slice(axis, index, where(count == 1, view.extent(axis), index + 1));
  };
  View own = own_part(terms, 1, head, num_programs(0));
  if (q_starts) {
    const Tile last = where(num_programs(1) == 1, q_starts->extent(0) - 1, batch + 1);
    own = own.slice(2, q_starts->at({batch}), q_starts->at({last}));
  } else {
    own = own_part(own, 0, batch, num_programs(1));
  }
  const Shape tile = q_starts ? Shape{1, sequences * queries} : Shape{sequences, queries};
  Tile sums = zeros(tile);
  for (Tile h : range(own.extent(1))) {
    for (Tile b : range(0, own.extent(0), tile[0])) {
      for (Tile i : range(0, own.extent(2), tile[1])) sums += own.select(1, h).load({b, i}, tile);
    }
  }
  result.store({batch, head}, sums.sum());
});

}  // namespace

void sum_parts(const Call& call, const std::vector<Parts>& all) {
  std::vector<Tensor> stacks, results;
  std::vector<Scalar> factors, counts;
  std::vector<int64_t> tiles;
  int64_t programs = 0;
  for (const Parts& parts : all) {
    const Shape& shape = parts.result.shape();
    const int64_t columns = std::clamp<int64_t>(std::bit_ceil<uint64_t>(shape[-1]), 32, most_columns);
    const int64_t depth = parts.stack.shape()[0], together = depth > 16 ? most_together : depth > 1 ? 4 : 1;
    const Shape tile = {together, std::min(tile_elements, loaded_elements / together) / columns, columns};
    stacks.push_back(parts.stack);
    results.push_back(parts.result);
    factors.push_back(parts.factor);
    counts.emplace_back(tiles_of(shape, tile));
    tiles.insert(tiles.end(), tile.begin(), tile.end());
    programs = std::max(programs, tiles_of(shape, tile));
  }
  constexpr auto alarms = static_cast<size_t>(Extra::alarms);
  std::vector<std::optional<Tensor>> extras(static_cast<size_t>(Extra::count));
  extras[alarms] = call.extras[alarms];
  add_parts({.grid = {programs}, .stream = call.options.stream, .stages = 1}, stacks, results, factors, counts, tiles,
            extras, call.numbers, Form{.has_repair = call.form.has_repair});
}

void sum_over_queries(const Call& call, const Tensor& terms, const Tensor& result) {
  const Tensor matrix = with_rank(result, 2);
  add_rows({.grid = {matrix.shape()[1], matrix.shape()[0]}, .stream = call.options.stream}, with_rank(terms, 3),
           call.options.q_starts, matrix);
}

}  // namespace inlay::ops::attending
