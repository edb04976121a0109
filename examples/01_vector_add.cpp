// Lesson 1: adding two vectors. Kernels, programs, tiles and views.
//
// A kernel is a lambda. Its first call runs it once, to record what it does to tiles, and compiles that; later calls
// only launch. A launch starts a grid of *programs*, and each works on whole tiles: how a tile is spread over the
// threads of a GPU, or the vectors of a CPU, is the compiler's business.
//
// The lesson runs on the best device that is present. Set INLAY_DEVICE=cpu to choose, and INLAY_LOG=1 to see it
// compile.
#include "lesson.h"

using namespace inlay;

constexpr int block = 1024;

// A `View` parameter takes a tensor, and knows its bounds. The last program's box reaches past the end, where loads
// give zero and stores are dropped, so there is no mask to write. A `Tile` parameter takes a number at run time.
const Kernel add("add", [](View x, View y, Tile scale, View sum) {
  Tile first = program_id(0) * block;
  sum.store({first}, x.load({first}, {block}) + scale * y.load({first}, {block}));
});

// The same as it would be ported from Triton, with tiles of pointers and a mask. Nothing checks those, and this one
// assumes a stride of 1, which the kernel above does not.
const Kernel add_by_pointers("add_by_pointers", [](View x, View y, Tile scale, View sum) {
  Tile i = program_id(0) * block + arange(block), inside = i < x.extent(0);
  store(sum.data() + i, load(x.data() + i, inside) + scale * load(y.data() + i, inside), inside);
});

int main() {
  return lesson::run([] {
    const int n = 10'001;
    const Tensor x = lesson::noise({n}, f32), y = lesson::noise({n}, f32);
    const std::vector<double> xs = x.to_vector<double>(), ys = y.to_vector<double>();

    // The launch does not wait. Reading the result does.
    for (const auto& kernel : {add, add_by_pointers}) {
      const Tensor sum = lesson::unwritten({n}, f32);
      kernel({.grid = {cdiv(n, block)}}, x, y, 0.5f, sum);
      lesson::expect(sum, [&](int i) { return xs[i] + ys[i] / 2; }, 1e-6);
    }

    // Another scale costs nothing. Another dtype is another *specialization*, and is compiled when it is first seen.
    const Tensor narrow = lesson::unwritten({n}, bf16);
    add({.grid = {cdiv(n, block)}}, x, y, -1.f, narrow);
    lesson::expect(narrow, [&](int i) { return xs[i] - ys[i]; }, 1e-2);
  });
}
