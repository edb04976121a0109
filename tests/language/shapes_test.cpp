// Operations that move a tile's elements. Each case says where an element of its result comes from.
#include <deque>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using Shapes = DeviceTest;
INLAY_ON_EACH_DEVICE(Shapes);

struct Move {
  const char* name;
  std::function<Tile(Tile)> traced;
  Shape shape;
  std::function<Shape(const Shape&)> source;
};

/// Each result is stored in a box of its own shape.
void check_moves(const Shape& shape, const std::vector<Move>& moves, DType dtype, int warps, Device device) {
  const Kernel kernel("moves", [&](View x, std::vector<View> outs) {
    const Tile tile = x.load(Tiles(x.rank(), 0), shape);
    for (size_t i = 0; i < moves.size(); ++i) outs[i].store(Tiles(outs[i].rank(), 0), moves[i].traced(tile));
  });
  const Array x = Array::whole(shape, 0, dtype == boolean ? 1 : 127, 1);
  std::deque<Guarded> outs;
  std::vector<Tensor> tensors;
  for (const Move& move : moves) tensors.insert(tensors.end(), outs.emplace_back(move.shape, dtype, device).tensor());
  kernel({.grid = {1}, .warps = at_most(warps, device)}, Filled(x, dtype, device).tensor(), tensors);
  for (size_t i = 0; i < moves.size(); ++i) {
    const Array want(moves[i].shape, [&](const Shape& index) { return x[moves[i].source(index)]; });
    EXPECT_TRUE(matches(outs[i], want)) << moves[i].name << " of " << to_string(dtype) << to_string(shape);
  }
}

void check_matrix(int m, int n, DType dtype, int warps, Device device) {
  using I = const Shape&;
  auto flat = [=](int64_t position) { return Shape{position / n, position % n}; };
  check_moves(
      {m, n},
      {{"t", [](Tile x) { return x.t(); }, {n, m}, [](I i) { return Shape{i[1], i[0]}; }},
       {"flatten", [](Tile x) { return x.reshape({-1}); }, {m * n}, [=](I i) { return flat(i[0]); }},
       {"reshape", [=](Tile x) { return x.reshape({n, m}); }, {n, m}, [=](I i) { return flat(i[0] * m + i[1]); }},
       {"flip",
        [](Tile x) { return x.flip(1).flip(0); },
        {m, n},
        [=](I i) { return Shape{m - 1 - i[0], n - 1 - i[1]}; }},
       {"odd columns",
        [=](Tile x) { return x.slice(1, 1, n, 2); },
        {m, n / 2},
        [](I i) { return Shape{i[0], 2 * i[1] + 1}; }},
       {"rotate",
        [=](Tile x) { return concat({x.slice(1, n / 2, n), x.slice(1, 0, n / 2)}, 1); },
        {m, n},
        [=](I i) { return Shape{i[0], (i[1] + n / 2) % n}; }},
       {"swap pairs",
        [=](Tile x) {
          const Tile even = x.slice(1, 0, n / 2 * 2, 2).unsqueeze(2), odd = x.slice(1, 1, n, 2).unsqueeze(2);
          return concat({odd, even}, 2).reshape({m, -1});
        },
        {m, n / 2 * 2},
        [](I i) { return Shape{i[0], i[1] ^ 1}; }},
       {"stack",
        [](Tile x) { return concat({x, x.slice(0, 0, 3), x.slice(0, 3, 4)}, 0); },
        {m + 4, n},
        [=](I i) { return Shape{i[0] % m, i[1]}; }},
       {"broadcast a row",
        [=](Tile x) { return x.slice(0, 2, 3).squeeze(0).broadcast({5, n}); },
        {5, n},
        [](I i) { return Shape{2, i[1]}; }},
       {"broadcast a column",
        [=](Tile x) { return x.slice(1, 3, 4).broadcast({m, 9}); },
        {m, 9},
        [](I i) { return Shape{i[0], 3}; }},
       {"one element",
        [](Tile x) { return full({3}, x.slice(0, 3, 4).slice(1, 5, 6), x.dtype()); },
        {3},
        [](I) { return Shape{3, 5}; }}},
      dtype, warps, device);
}

TEST_P(Shapes, PowersOfTwo) { check_matrix(16, 64, f16, 4, device()); }
TEST_P(Shapes, WithinThreads) { check_matrix(8, 512, bf16, 2, device()); }
TEST_P(Shapes, OddExtents) { check_matrix(7, 96, f32, 2, device()); }
TEST_P(Shapes, PrimeExtentsInOneWarp) { check_matrix(11, 13, i64, 1, device()); }
TEST_P(Shapes, BytesInManyWarps) { check_matrix(4, 250, u8, 32, device()); }
TEST_P(Shapes, Booleans) { check_matrix(6, 40, boolean, 4, device()); }

TEST_P(Shapes, RankFour) {
  using I = const Shape&;
  check_moves({2, 3, 5, 8},
              {{"permute",
                [](Tile x) { return x.permute({3, 0, 2, 1}); },
                {8, 2, 5, 3},
                [](I i) { return Shape{i[1], i[3], i[2], i[0]}; }},
               {"merge and split",
                [](Tile x) { return x.reshape({6, 5, 2, 4}); },
                {6, 5, 2, 4},
                [](I i) { return Shape{i[0] / 3, i[0] % 3, i[1], i[2] * 4 + i[3]}; }},
               {"step back",
                [](Tile x) { return x.slice(2, 4, -1, -2); },
                {2, 3, 3, 8},
                [](I i) { return Shape{i[0], i[1], 4 - 2 * i[2], i[3]}; }},
               {"new axis",
                [](Tile x) { return x.slice(0, 1, 2).squeeze(0).unsqueeze(2).broadcast({3, 5, 2, 8}); },
                {3, 5, 2, 8},
                [](I i) { return Shape{1, i[0], i[1], i[3]}; }}},
              bf16, 4, device());
}

TEST_P(Shapes, IndexArithmeticBroadcasts) {
  const Kernel kernel("indices", [](View out, Tile limit) {
    const Tile row = arange(7).unsqueeze(1), column = arange(96).flip(0), flat = arange(7 * 96).reshape({96, 7}).t();
    out.store({0, 0}, where(3 * row + column < limit && column >= row - limit / 50, flat - 2 * column, -1));
  });
  for (int limit : {-1, 60, 113, 114, 400}) {
    const Guarded out({7, 96}, i32, device());
    kernel({.grid = {1}}, out.tensor(), limit);
    EXPECT_TRUE(matches(out, {{7, 96},
                              [&](const Shape& i) {
                                const int64_t row = i[0], column = 95 - i[1];
                                return 3 * row + column < limit && column >= row - limit / 50
                                           ? i[1] * 7 + row - 2 * column
                                           : -1;
                              }}))
        << limit;
  }
}

TEST_P(Shapes, NarrowIndicesWrapBeforeTheyAreCompared) {
  const Kernel kernel("wrapping_indices", [](View out, Tile first) {
    const Tile wide = first.to(i32) + arange(64), narrow = wide.to(u8);
    out.store({0, 0}, where(wide > 0, 1, 0));
    out.store({1, 0}, where(narrow >= 200, wide.to(i64), narrow));
  });
  const int first = INT32_MAX - 20;
  const Guarded out({2, 64}, i64, device());
  kernel({.grid = {1}}, out.tensor(), first);
  EXPECT_TRUE(matches(out, {{2, 64}, [&](const Shape& i) {
                              const auto wide = static_cast<int32_t>(first + i[1]);
                              return i[0] == 0 ? wide > 0 : (wide & 255) >= 200 ? wide : wide & 255;
                            }}));
}

}  // namespace
}  // namespace inlay::test
