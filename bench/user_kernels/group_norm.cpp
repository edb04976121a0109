// A diffusion model's group norm and SiLU, with channels last. One pass sums, and another normalizes.
#include <inlay/export.h>

using namespace inlay;

constexpr int channels = 64, span = 512;  // A program's share of an image.

// x and y are [image, pixel, channel]. `sums` is [image, group, 2], of values and of squares, and starts as zeros.
const Kernel add_up("group_sums", [](View x, View sums, int group_size, int pixels) {
  Tile c = program_id(0) * channels, first = program_id(1) * span, n = program_id(2);
  Tile total = zeros({pixels, channels}), squares = total;
  for (Tile p : range(first, first + span, pixels)) {
    Tile v = x(n, all, all).load({p, c}, {pixels, channels}).to(f32);
    total += v;
    squares += v * v;
  }
  Tile group = (c + arange(channels)) / group_size;
  sums(n, all, 0).scatter_add({group}, total.sum(0));
  sums(n, all, 1).scatter_add({group}, squares.sum(0));
});

const Kernel normalize("group_norm", [](View x, View sums, View gain, View bias, View y, int group_size, int pixels) {
  Tile c = program_id(0) * channels, first = program_id(1) * span, n = program_id(2);
  Tile group = (c + arange(channels)) / group_size, count = x.extent(1) * group_size;
  Tile mean = sums(n, all, 0).gather({group}) / count, variance = sums(n, all, 1).gather({group}) / count - mean * mean;
  Tile scale = gain.load({c}, {channels}) * rsqrt(variance + 1e-5), shift = bias.load({c}, {channels}) - mean * scale;
  for (Tile p : range(first, first + span, pixels)) {
    Tile v = x(n, all, all).load({p, c}, {pixels, channels}) * scale + shift;
    y(n, all, all).store({p, c}, v * sigmoid(v));
  }
});

extern "C" const Export group_norm;
const Export group_norm([](Stream stream, Tensor x, Tensor sums, Tensor gain, Tensor bias, Tensor y, int pixels,
                           int warps, int stages) {
  const Shape shape = x.shape();
  const Launch launch = {{cdiv(shape[2], channels), cdiv(shape[1], span), shape[0]}, stream, warps, stages};
  const int group_size = shape[2] / sums.shape()[1];
  add_up(launch, x, sums, group_size, pixels);
  normalize(launch, x, sums, gain, bias, y, group_size, pixels);
});
