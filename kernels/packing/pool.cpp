// One row for each packed sequence. A program pools some columns; a second launch scales whole rows to length 1.
#include <inlay/ops/packing.h>

#include "arguments.h"

namespace inlay::ops {
namespace {

constexpr int rows = 32, columns = 64, row_part = 1024;

/// As in `torch.nn.functional.normalize`.
constexpr float least_norm = 1e-12F;

const Kernel pool_columns("pool", [](View packed, AnyView starts, AnyView out, Pooling pooling) {
  const Tile sequence = program_id(0), j = program_id(1) * columns;
  const Tile begin = clamp(starts.at({sequence}).to(i64), 0, packed.extent(0));
  const Tile most = pooling == Pooling::first ? min(begin + 1, packed.extent(0)) : packed.extent(0);
  const Tile length = clamp(starts.at({sequence + 1}).to(i64), begin, most) - begin;
  const bool is_max = pooling == Pooling::max;
  const float nothing = is_max ? -inf : 0;
  Tile running = full({rows, columns}, nothing);
  for (Tile i : range(0, length, rows)) {
    const Tile part = packed.slice(0, begin, begin + length).load({i, j}, {rows, columns}, nothing).to(f32);
    running = is_max ? max(running, part) : running + part;
  }
  out.store({sequence, j}, where(length > 0, is_max ? running.max(0) : running.sum(0) / length.to(f32), 0));
});

const Kernel normalize_rows("pool_normalize", [](AnyView pooled, AnyView out) {
  const Range parts = range(0, pooled.extent(1), row_part);
  auto part = [&](const Tile& j) { return pooled.load({program_id(0), j}, {1, row_part}); };
  Tile squares = zeros({1, row_part});
  for (Tile j : parts) squares += part(j) * part(j);
  const Tile norm = max(sqrt(squares.sum(1)), least_norm);
  for (Tile j : parts) out.store({program_id(0), j}, part(j) / norm);
});

}  // namespace

Tensor pool(const Tensor& packed, const Tensor& starts, const PoolOptions& options) {
  Arguments arguments("pool");
  arguments.floats("packed", packed);
  arguments.ranked("packed", packed, 2, "[rows, width]");
  arguments.placed("starts", starts);
  const int64_t batch = std::max<int64_t>(starts.elements() - 1, 0), width = packed.shape()[1];
  arguments.exactly("starts", starts, {batch + 1}, i32);
  const Stream& stream = options.stream;
  Tensor out = arguments.result("out", options.out, {batch, width}, packed.dtype(), stream);
  const Tensor pooled = options.normalize ? Tensor::empty(out.shape(), f32, out.device(), stream) : out;
  pool_columns({.grid = {batch, cdiv(width, columns)}, .stream = stream}, packed, starts, pooled, options.pooling);
  if (options.normalize) normalize_rows({.grid = {batch}, .stream = stream}, pooled, out);
  return out;
}

}  // namespace inlay::ops
