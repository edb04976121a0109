// Work that keeps a stream busy long enough for a missing wait to show.
#pragma once

#include <inlay/inlay.h>

namespace inlay::test {

class SlowProducer {
 public:
  /// Finds how many steps take the device some 20 ms.
  explicit SlowProducer(Device device) {
    const Tensor x = Tensor::empty({size}, i32, device);
    const Stream stream = Stream::default_of(device);
    (*this)(x, 0, stream);
    for (double seconds = 0; seconds < 0.02 && steps_ < (1 << 28);) {
      steps_ *= 4;
      const Event start = stream.record();
      (*this)(x, 0, stream);
      seconds = stream.record().seconds_since(start);
    }
  }

  static constexpr int size = 64;

  /// Sets the `size` elements of `x` to `value`, late.
  void operator()(const Tensor& x, int value, const Stream& stream) const {
    kernel_({.grid = {1}, .stream = stream, .warps = 1}, x, value, steps_);
  }

 private:
  // The state is odd for ever, which no compiler sees.
  static void dawdle(View x, Tile value, Tile steps) {
    Tile state = 2 * steps + 1;
    for (Tile i : range(0, steps)) state = state * state + i * (i + 1);
    x.store({0}, zeros({size}, i32) + (value * (state & 1)).to(i32));
  }

  Kernel<void(View, Tile, Tile)> kernel_{"dawdle", dawdle};
  int64_t steps_ = 64;
};

}  // namespace inlay::test
