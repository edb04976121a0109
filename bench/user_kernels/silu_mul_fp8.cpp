// silu(gate) * up, quantized to f8 with a scale for each 128 columns. A row of x is the gates and then the ups.
#include <inlay/export.h>

using namespace inlay;

constexpr int group = 128;

const Kernel activate("silu_mul_fp8", [](View x, View out, View scales, int rows, int groups) {
  const int columns = groups * group;
  Tile i = program_id(1) * rows, j = program_id(0) * columns;
  Tile gate = x.load({i, j}, {rows, columns}).to(f32), up = x.load({i, out.extent(1) + j}, {rows, columns});
  Tile y = (gate * sigmoid(gate) * up).reshape({rows, groups, group});
  Tile scale = max(abs(y).max(2), 1e-10) / 448;
  out.store({i, j}, (y * (1 / scale)).reshape({rows, columns}));
  scales.store({i, program_id(0) * groups}, scale.squeeze(2));
});

extern "C" const Export silu_mul_fp8;
const Export silu_mul_fp8([](Stream stream, Tensor x, Tensor out, Tensor scales, int rows, int groups, int warps) {
  activate({.grid = {cdiv(scales.shape()[1], groups), cdiv(x.shape()[0], rows)}, .stream = stream, .warps = warps}, x,
           out, scales, rows, groups);
});
