// One row for each packed sequence. A program pools some columns; a second launch scales whole rows to length 1.
#include "arguments.h"
#include "packing/starts.h"

namespace inlay::ops {
namespace {

constexpr int rows = 32, columns = 64, row_part = 1024;

/// As in `torch.nn.functional.normalize`.
constexpr float least_norm = 1e-12F;

const Kernel pool_kernel("pool", [](View packed, AnyView starts, AnyView out, Tile skipped, Pooling pooling) {
  const Tile sequence = program_id(0), j = program_id(1) * columns;
  const Tile start = clamp(starts.at({sequence}).to(i64), 0, packed.extent(0));
  Tile end = clamp(starts.at({sequence + 1}).to(i64), start, packed.extent(0)), begin = min(start + skipped, end);
  if (pooling == Pooling::first) end = min(begin + 1, end);
  if (pooling == Pooling::last) begin = max(begin, end - 1);
  const Tile length = end - begin;
  const bool is_max = pooling == Pooling::max;
  const float nothing = is_max ? -inf : 0;
  Tile running = full({rows, columns}, nothing);
  for (Tile i : range(0, length, rows)) {
    Tile part = packed.slice(0, begin, end).load({i, j}, {rows, columns}, nothing).to(f32);
    if (pooling == Pooling::weighted_mean) part *= (skipped + i + 1 + arange(rows)).to(f32).unsqueeze(1);
    running = is_max ? max(running, part) : running + part;
  }
  Tile divisor = length.to(f32);
  if (pooling == Pooling::mean_sqrt_len) divisor = sqrt(divisor);
  if (pooling == Pooling::weighted_mean) divisor *= skipped.to(f32) + (divisor + 1) / 2;
  out.store({sequence, j}, where(length > 0, is_max ? running.max(0) : running.sum(0) / divisor, 0));
});

const Kernel normalize_kernel("pool_normalize", [](AnyView pooled, AnyView out) {
  const Range parts = range(0, pooled.extent(1), row_part);
  auto part = [&](const Tile& j) { return pooled.load({program_id(0), j}, {1, row_part}); };
  Tile squares = zeros({1, row_part});
  for (Tile j : parts) squares += part(j) * part(j);
  const Tile norm = max(sqrt(squares.sum(1)), least_norm);
  for (Tile j : parts) out.store({program_id(0), j}, part(j) / norm);
});

}  // namespace

void pool_rows(const Tensor& packed, const Tensor& starts, int64_t skipped, Pooling pooling, const Tensor& out,
               const Stream& stream) {
  pool_kernel({.grid = {out.shape()[0], cdiv(out.shape()[1], columns)}, .stream = stream}, packed, starts, out, skipped,
              pooling);
}

void normalize_rows(const Tensor& matrix, const Tensor& out, const Stream& stream) {
  normalize_kernel({.grid = {out.shape()[0]}, .stream = stream}, matrix, out);
}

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
  pool_rows(packed, starts, 0, options.pooling, pooled, stream);
  if (options.normalize) normalize_rows(pooled, out, stream);
  return out;
}

}  // namespace inlay::ops
