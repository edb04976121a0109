// The ops that pick rows of a matrix by a list: `pack`, `unpack` and `embed`.
#include <bit>

#include "arguments.h"
#include "matrix.h"
#include "packing/starts.h"

namespace inlay::ops {
namespace {

constexpr int tile_elements = 2048, most_columns = 256;

/// With several sources, `out` gets their sum.
const Kernel pick("pick_rows",
                  [](std::vector<View> sources, std::vector<AnyView> lists, View out, int columns, bool must_exist) {
                    const int rows = tile_elements / columns;
                    const Tile i = program_id(0) * rows, j = program_id(1) * columns;
                    Tile sum;
                    for (size_t n = 0; n < sources.size(); ++n) {
                      const Tile chosen = lists[n].load({i}, {rows}).unsqueeze(1);
                      if (must_exist) check(chosen >= 0 && chosen < sources[n].extent(0), "an id is outside its table");
                      const Tile picked = sources[n].gather({chosen, j + arange(columns)});
                      sum = n == 0 ? picked : sum.to(f32) + picked;
                    }
                    out.store({i, j}, sum);
                  });

const Kernel clear("clear_rows", [](AnyView matrix, AnyView first) {
  constexpr int rows = tile_elements / most_columns;
  const View tail = matrix.slice(0, first.at({}), matrix.extent(0));
  tail.store({program_id(0) * rows, program_id(1) * most_columns}, zeros({rows, most_columns}));
});

void pick_rows(const std::vector<Tensor>& sources, const std::vector<Tensor>& lists, const Tensor& out, bool must_exist,
               const Stream& stream) {
  const int64_t width = out.shape()[1];
  const auto columns = static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(width, most_columns)));
  pick({.grid = {cdiv(out.shape()[0], tile_elements / columns), cdiv(width, columns)}, .stream = stream}, sources,
       lists, out, columns, must_exist);
}

Tensor flat(const Tensor& list, const Stream& stream) { return as_matrix(list, list.rank(), stream).select(1, 0); }

/// The leading axes of `source` are like those of `from`, and those of the result like `list`.
Tensor rearrange(std::string_view op, const std::string& name, const Tensor& source, const Tensor& from,
                 const Tensor& list, const OutputOptions& options) {
  Arguments arguments(op);
  arguments.placed(name, source);
  for (const Tensor* part : {&from, &list}) arguments.integers("the packing", *part);
  if (source.rank() < from.rank() || !std::equal(from.shape().begin(), from.shape().end(), source.shape().begin()))
    arguments.refuse(name + ", " + to_string(source) + ", must start with the axes " + to_string(from.shape()));
  Shape shape = list.shape();
  for (int axis = from.rank(); axis < source.rank(); ++axis) shape.push_back(source.shape()[axis]);
  const Stream& stream = options.stream;
  Tensor out = arguments.result("out", options.out, shape, source.dtype(), stream);
  write_as_matrix(out, list.rank(), stream, [&](const Tensor& matrix) {
    gather_rows(as_matrix(source, from.rank(), stream), list, matrix, stream);
  });
  return out;
}

}  // namespace

void gather_rows(const Tensor& source, const Tensor& rows, const Tensor& out, const Stream& stream) {
  pick_rows({source}, {flat(rows, stream)}, out, false, stream);
}

void clear_rows(const Tensor& matrix, const Tensor& first, const Stream& stream) {
  clear({.grid = {cdiv(matrix.shape()[0], tile_elements / most_columns), cdiv(matrix.shape()[1], most_columns)},
         .stream = stream},
        matrix, first);
}

Tensor pack(const Tensor& padded, const Packing& packing, const OutputOptions& options) {
  return rearrange("pack", "padded", padded, packing.rows, packing.places, options);
}

Tensor unpack(const Tensor& packed, const Packing& packing, const OutputOptions& options) {
  return rearrange("unpack", "packed", packed, packing.places, packing.rows, options);
}

Tensor embed(const std::vector<Lookup>& lookups, const OutputOptions& options) {
  Arguments arguments("embed");
  if (lookups.empty()) arguments.refuse("there is no table");
  const Lookup& first = lookups[0];
  for (size_t i = 0; i < lookups.size(); ++i) {
    const auto& [table, ids] = lookups[i];
    arguments.ranked(numbered("table", i), table, 2, "[rows, width]");
    arguments.floats(numbered("table", i), table, {table.shape()[0], first.table.shape()[1]});
    arguments.integers(numbered("ids", i), ids);
    arguments.exactly(numbered("ids", i), ids, first.ids.shape(), ids.dtype());
    if (table.shape()[0] == 0 && ids.elements() > 0) arguments.refuse(numbered("table", i) + " has no rows");
  }
  Shape shape = first.ids.shape();
  shape.push_back(first.table.shape()[1]);
  const Stream& stream = options.stream;
  Tensor out = arguments.result("out", options.out, shape, first.table.dtype(), stream);
  std::vector<Tensor> tables, lists;
  for (const auto& [table, ids] : lookups) {
    tables.push_back(table);
    lists.push_back(flat(ids, stream));
  }
  write_as_matrix(out, first.ids.rank(), stream,
                  [&](const Tensor& matrix) { pick_rows(tables, lists, matrix, true, stream); });
  return out;
}

}  // namespace inlay::ops
