// Every mistake that the tracer catches: its message, and that it names the user's line.
#include <gmock/gmock.h>

#include <stdexcept>

#include "dsl/traced.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;

using Body = std::function<void(View, Tile)>;

/// The mistake must stand on the line where the call begins.
void expect_error(const Body& body, const std::string& message, Location at = Location::current()) {
  const std::string place = std::string(at.file) + ":" + std::to_string(at.line);
  EXPECT_EQ(error_of([&] { traced(body); }), place + ": in kernel 'k': " + message);
}

/// For longer bodies: the error must name a line so far below the first. An assignment has no line of its own, and
/// gives the last one that is known.
void expect_error_below(int lines, const Body& body, const std::string& message, Location at = Location::current()) {
  at.line += lines;
  expect_error(body, message, at);
}

TEST(Errors, Shapes) {
  const std::string shrink = ": use smaller extents, and a loop or more programs";
  expect_error([](View, Tile) { zeros({1, 1, 1, 1, 1}); }, "zeros: a tile's rank is at most 4: [1, 1, 1, 1, 1]");
  expect_error([](View, Tile) { arange(0); }, "arange: a tile's extents must be positive: [0]");
  expect_error([](View, Tile) { full({1025, 1024}, 1); },
               "full: a tile has at most 1048576 elements, and [1025, 1024] has 1049600" + shrink);
  expect_error([](View, Tile) { arange(2048) + zeros({1024, 1}); },
               "operator+: a tile has at most 1048576 elements, and [1024, 2048] has 2097152" + shrink);
  expect_error([](View x, Tile) { x.load({0, 0}, {1LL << 40, 1LL << 40}); },
               "load: a tile has at most 1048576 elements, and [1099511627776, 1099511627776] has over 2^62" + shrink);
  expect_error([](View, Tile) { dot(zeros({2048, 1}), zeros({1, 1024})); },
               "dot: a tile has at most 1048576 elements, and [2048, 1024] has 2097152" + shrink);
  expect_error([](View, Tile) { full({2}, arange(2)); }, "full: the value must be a scalar, not i32[2]");
  expect_error([](View, Tile) { zeros({2, 3}) * arange(2); },
               "operator*: shapes do not broadcast: f32[2, 3] and i32[2]");
  expect_error([](View, Tile) { arange(2).broadcast({2, 3}); }, "broadcast: i32[2] does not broadcast to [2, 3]");
  expect_error([](View, Tile) { arange(7).reshape({2, -1}); },
               "reshape: the number of elements differs: i32[7] to [2, -1]");
  expect_error([](View, Tile) { arange(7).squeeze(0); }, "squeeze: the extent is not 1: axis 0 of i32[7]");
  expect_error([](View, Tile) { arange(7).unsqueeze(2); }, "unsqueeze: there is no axis 2 in i32[7]");
  expect_error([](View, Tile) { arange(7).t(); }, "t: a transpose needs two axes: i32[7]");
  expect_error([](View, Tile) { zeros({2, 3}).permute({1, -1}); },
               "permute: the order must name each axis once: [1, -1] for f32[2, 3]");
  expect_error([](View, Tile) { arange(7).slice(0, 2, 8); },
               "slice: the range must be inside the tile and not empty: 2 to 8 by 1 along axis 0 of i32[7]");
  expect_error([](View, Tile) { arange(7).slice(0, 2, 5, 0); },
               "slice: the range must be inside the tile and not empty: 2 to 5 by 0 along axis 0 of i32[7]");
  expect_error([](View, Tile) { concat({}, 0); }, "concat: there are no tiles");
  expect_error([](View, Tile) { concat({zeros({2, 3}), zeros({3, 2})}, 0); },
               "concat: extents differ off axis 0: f32[2, 3] and f32[3, 2]");
  expect_error([](View, Tile) { program_id(3); }, "program_id: the grid's axes are 0, 1 and 2, not 3");
}

TEST(Errors, Dtypes) {
  expect_error([](View, Tile) { derivative(zeros({2}), arange(2)); },
               "derivative: needs floats, not f32[2] and i32[2]");
  expect_error([](View, Tile) { zeros({2}, u8) + 256; }, "operator+: the number 256 does not fit in u8");
  expect_error([](View, Tile) { zeros({2}, u32) > -1; }, "operator>: the number -1 does not fit in u32");
  expect_error([](View, Tile) { full({2}, 300, i8); }, "full: the number 300 does not fit in i8");
  expect_error([](View, Tile n) { n + UINT64_MAX; }, "operator+: the number 18446744073709551615 does not fit in i64");
  expect_error([](View, Tile n) { n << 0.5; }, "operator<<: not defined for floats: i64[] and 0.5");
  expect_error([](View, Tile) { ~zeros({2}); }, "operator~: not defined for floats: f32[2]");
  expect_error([](View, Tile) { cdiv(zeros({2}), 2); }, "cdiv: not defined for floats: f32[2] and 2");
  expect_error([](View, Tile) { exp(zeros({2}, f8e5m2)); }, "exp: f8 needs .to() before arithmetic: f8e5m2");
  expect_error([](View, Tile) { zeros({2}, f8e4m3) - zeros({2}); },
               "operator-: f8 needs .to() before it meets another dtype: f8e4m3 and f32");
  expect_error([](View, Tile n) { n.bitcast(f32); }, "bitcast: the widths differ: i64[] to f32");
  expect_error([](View, Tile) { uniform(0.5, arange(2)); }, "uniform: the seed must be an integer, not 0.5");
  expect_error([](View, Tile n) { assume_multiple(n, 0); }, "assume_multiple: the multiple must be positive, not 0");
  expect_error([](View, Tile) { assume_multiple(zeros({}), 2); },
               "assume_multiple: needs integers or pointers, not f32[]");
}

TEST(Errors, Products) {
  expect_error([](View, Tile) { dot(zeros({128, 64}, bf16), zeros({32, 256}, bf16)); },
               "dot: inner extents differ: bf16[128, 64] and bf16[32, 256]");
  expect_error([](View, Tile) { dot(zeros({2}), zeros({2})); },
               "dot: needs two tiles of rank 2 or two of rank 3: f32[2] and f32[2]");
  expect_error([](View, Tile) { dot(zeros({2, 2, 2}), zeros({3, 2, 2})); },
               "dot: batch extents differ: f32[2, 2, 2] and f32[3, 2, 2]");
  expect_error([](View, Tile) { dot(zeros({2, 2}), zeros({2, 2}, f16)); },
               "dot: dtypes differ: f32[2, 2] and f16[2, 2]");
  expect_error([](View, Tile) { dot(zeros({2, 2}, i8), zeros({2, 2}, u8)); },
               "dot: dtypes differ: i8[2, 2] and u8[2, 2]");
  expect_error([](View, Tile) { dot(zeros({2, 2}), zeros({2, 2}), zeros({3, 2})); },
               "dot: f32[3, 2] does not broadcast to [2, 2]");
  expect_error([](View, Tile) { dot(zeros({2, 2}, i32), zeros({2, 2}, i32)); },
               "dot: needs floats or 8-bit integers, not i32[2, 2]");
  expect_error([](View, Tile) { dot(zeros({2, 2}), zeros({2, 2}), zeros({2, 2}, f16)); },
               "dot: the accumulator must be f32[2, 2], not f16[2, 2]");
}

TEST(Errors, Reductions) {
  expect_error([](View, Tile) { reduce(Tiles(), 0, [](Tiles a, Tiles) { return a; }); }, "reduce: there are no tiles");
  expect_error([](View, Tile) { arange(4).sum(-2); }, "sum: there is no axis -2 in i32[4]");
  expect_error([](View, Tile) { reduce(arange(4), 0, [](Tile a, Tile b) { return a * 0.5 + b; }); },
               "reduce: the combiner must keep the dtype: it turns i32 into f32");
  expect_error([](View, Tile) { reduce({arange(4), arange(4)}, 0, [](Tiles a, Tiles) { return Tiles{a[0]}; }); },
               "reduce: the combiner gives 1 tiles for 2");
  expect_error([](View, Tile n) { reduce(arange(4), 0, [&](Tile a, Tile) { return a + n; }); },
               "operator+: a combiner may use only its arguments and C++ numbers, not i64[] from outside");
  expect_error([](View, Tile) { reduce(arange(4), 0, [](Tile, Tile) { return program_id(0); }); },
               "program_id: a combiner may hold only elementwise operations on scalars");
  expect_error([](View, Tile n) { reduce(arange(4), 0, [&](Tile a, Tile) { return n = a; }); },
               "assignment: a combiner cannot assign to a variable outside it");
}

TEST(Errors, Memory) {
  expect_error([](View x, Tile) { x.load({0}, {1, 1}); }, "load: 1 offsets for a view of f32 with rank 2");
  expect_error([](View x, Tile) { x.load({0, 0}, {4}); }, "load: 1 extents for a view of f32 with rank 2");
  expect_error([](View x, Tile) { x.load({0, 0.5}, {1, 1}); }, "load: an offset must be an integer, not 0.5");
  expect_error([](View x, Tile) { x.load({0, arange(2)}, {1, 1}); }, "load: an offset must be a scalar, not i32[2]");
  expect_error([](View x, Tile) { x.at({0, 0}, zeros({2})); }, "at: the fill value must be a scalar, not f32[2]");
  expect_error([](View x, Tile) { x.store({0, 0}, zeros({2, 2, 2})); },
               "store: the tile's rank is above the view's: f32[2, 2, 2] into a view of f32 with rank 2");
  expect_error([](View x, Tile) { x.gather({arange(2), arange(3)}); },
               "gather: shapes do not broadcast: i64[2] and i64[3]");
  expect_error([](View x, Tile) { x(0, all, 0); }, "subscript: 3 subscripts for a view of f32 with rank 2");
  expect_error([](View x, Tile) { x.extent(2); }, "extent: there is no axis 2 in a view of f32 with rank 2");
  expect_error([](View x, Tile) { x.select(0, 0.5); }, "select: the index must be an integer, not 0.5");
  expect_error([](View x, Tile) { x.slice(0, arange(2), 4); }, "slice: the beginning must be a scalar, not i32[2]");
  expect_error([](View x, Tile) { x.scatter({arange(2)}, 1); }, "scatter: 1 indices for a view of f32 with rank 2");
  expect_error([](View, Tile n) { View::from(pointer(f8e4m3, n), {1}, {1}).atomic_add({0}, 1); },
               "atomic_add: not defined for a view of f8e4m3 with rank 1");
  expect_error([](View, Tile) { pointer(f32, 0.5); }, "pointer: an address must be an integer, not 0.5");
  expect_error([](View x, Tile) { x.data() + 0.5; }, "operator+: a pointer's offset must be an integer, not 0.5");
  expect_error([](View x, Tile) { x.atomic_or({0, 0}, 1); }, "atomic_or: not defined for a view of f32 with rank 2");
  expect_error([](View, Tile n) { View::from(n, {1}, {1}); },
               "View::from: needs a pointer, from pointer() or data(), not i64[]");
  expect_error([](View x, Tile) { View::from(x.data(), {1}, {}); }, "View::from: 1 extents and 0 strides");
  expect_error([](View x, Tile) { View::from(x.data(), Tiles(9, 1), Tiles(9, 1)); },
               "View::from: a view's rank is at most 8, not 9");
  expect_error([](View x, Tile) { x.data() * 2; }, "operator*: not defined for pointers: f32*[] and 2");
  expect_error([](View x, Tile) { exp(x.data()); }, "exp: not defined for pointers: f32*[]");
  expect_error([](View x, Tile n) { where(n, x.data(), pointer(u8, n)); },
               "where: pointers must point to one dtype: f32*[] and u8*[]");
}

TEST(Errors, CarriedValues) {
  expect_error([](View, Tile) { when(arange(2), [] {}); }, "when: the condition must be a scalar, not i32[2]");
  expect_error([](View, Tile) { exit_if(arange(2)); }, "exit_if: the condition must be a scalar, not i32[2]");
  expect_error([](View, Tile) { repeat_while([] { return arange(2); }, [] {}); },
               "repeat_while: the condition must be a scalar, not i32[2]");
  expect_error([](View, Tile n) { range(0, n, 0.5).begin(); }, "range: the step must be an integer, not 0.5");
  expect_error([](View, Tile) { range(arange(2)).begin(); }, "range: the end must be a scalar, not i32[2]");
  expect_error([](View, Tile n) { when(n, [&] { n = arange(2); }); },
               "assignment: a carried tile keeps its shape and dtype: i64[] cannot become i32[2]");
  expect_error([](View, Tile n) { when(n, [&] { n += 0.5; }); },
               "operator+=: a carried tile keeps its shape and dtype: i64[] cannot become f32[]");
  expect_error([](View x, Tile n) { when(n, [&] { x = x(0, all); }); },
               "assignment: a carried view keeps its rank and dtype: a view of f32 with rank 2 cannot become a view of "
               "f32 with rank 1");
  expect_error_below(
      4,
      [](View, Tile n) {
        Tile total = 0;
        for (Tile j : range(n)) total = total + j;
      },
      "assignment: a loop or branch cannot carry a tile that is still the number 0: give it a shape and a dtype with "
      "full()");
  expect_error_below(
      4,
      [](View, Tile n) {
        Tile t;
        when(n, [&] { t = n; }, [&] { t = arange(2); });
      },
      "when: a carried tile keeps its shape and dtype: i64[] cannot become i32[2]");
}

TEST(Errors, UnsetTiles) {
  const std::string unset =
      "exp: a tile or view is unset; two branches together can set one, but a loop or one branch cannot";
  expect_error([](View, Tile) { exp(Tile()); }, unset);
  expect_error_below(
      5,
      [](View, Tile n) {
        Tile last;
        for (Tile j : range(n)) last = j;
        exp(last);
      },
      unset);
  expect_error_below(
      5,
      [](View, Tile n) {
        Tile t;
        when(n, [&] { t = n; });
        exp(t);
      },
      unset);
  expect_error_below(
      3,
      [](View, Tile n) {
        exp(n);
        Tile().dtype();
      },
      "an unset tile or view has no dtype, shape or rank");
}

TEST(Errors, Lifetimes) {
  expect_error_below(
      5,
      [](View, Tile n) {
        Tiles kept;
        for (Tile j : range(n)) kept.push_back(j);
        exp(kept[0]);
      },
      "exp: a tile or view made inside a loop or branch is used after it; make it before, and assign to it inside");
  expect_error_below(
      5,
      [](View, Tile n) {
        Tiles tiles = {n, n};
        for (Tile j : range(n)) {
          tiles[0] += j;
          tiles = Tiles{j, j};
        }
      },
      "control flow: a tile or view made before a loop or branch was destroyed inside it; assign to the elements of a "
      "container one by one");
  Tile foreign;
  traced([&](View, Tile n) { foreign = n; });
  expect_error([&](View, Tile) { exp(foreign); }, "exp: a tile or view of another kernel is used: i64[]");
  EXPECT_THAT(error_of([&] { exp(foreign); }), EndsWith(": exp: tiles and views can be used only inside a kernel"));
  expect_error_below(
      1, [](View, Tile n) { traced([&](View, Tile other) { n = other + 1; }); },
      "assignment: this variable belongs to another kernel, which is still being traced");
}

TEST(Errors, LeavingARegion) {
  const std::string left = ": a traced loop or branch cannot be left by break, return or an exception";
  auto breaks = [](View, Tile n) {
    for (Tile j : range(n, {"user.cpp", 7})) break;
  };
  EXPECT_EQ(error_of([&] { traced(breaks); }), "user.cpp:7: in kernel 'k': range" + left);
  expect_error_below(
      3,
      [](View, Tile n) {
        for (Tile j : range(n)) return;
      },
      "range" + left);
  expect_error([](View, Tile n) { EXPECT_ANY_THROW(when(n, [] { throw std::logic_error(""); })); }, "when" + left);
  expect_error_below(
      3,
      [](View, Tile n) {
        const Range iterations = range(n);
        Range::Iterator outer(iterations), inner(iterations);
        ++outer;
      },
      "range: loops must end in the reverse of the order they began");
  expect_error([](View, Tile n) { when(n, [&] { exit_if(n); }); },
               "exit_if: a program can exit only outside loops and branches");
}

TEST(Errors, Limits) {
  expect_error_below(
      3,
      [](View, Tile) {
        for (int i = 0; i <= 1'000'000; ++i) program_id(0);
      },
      "program_id: a kernel may have at most 1000000 operations, and this is number 1000001: loop over range() instead "
      "of in C++, which unrolls");
  expect_error_below(
      3,
      [](View, Tile n) {
        for (int i = 0; i <= 100; ++i) exit_if(n);
      },
      "exit_if: loops, branches and exits may nest at most 100 deep");
  EXPECT_EQ(error_of([] { Shape(std::vector<int>(9)); }), "shape: the rank is at most 8");
  EXPECT_EQ(error_of([] { Shape({2, 3})[2]; }), "shape: there is no axis 2 in [2, 3]");
  EXPECT_THAT(error_of([] { Shape({INT64_MAX, 2}).elements(); }), HasSubstr("overflows 64 bits"));
}

TEST(Errors, TracingGoesOnAfterOne) {
  auto body = [](View x, Tile n) { x.store({0, 0}, n); };
  const std::string before = traced(body);
  EXPECT_THROW(traced([](View, Tile n) { when(n, [] { arange(0); }); }), Error);
  EXPECT_EQ(traced(body), before);
}

TEST(Errors, ScansSortingAndTables) {
  expect_error([](View, Tile) { arange(4).cumsum(1); }, "cumsum: there is no axis 1 in i32[4]");
  expect_error([](View, Tile) { scan(arange(4), 0, [](Tile a, Tile) { return a * 0.5; }); },
               "scan: the combiner must keep the dtype: it turns i32 into f32");
  expect_error([](View x, Tile) { (x.data() + arange(4)).sort(0); }, "sort: not defined for pointers: f32*[4]");
  expect_error([](View, Tile) { zeros({2, 4}).topk(-1, 5); },
               "topk: k must be from 1 to the extent: 5 along axis 1 of f32[2, 4]");
  expect_error([](View, Tile) { arange(4).argtopk(0, 0); },
               "argtopk: k must be from 1 to the extent: 0 along axis 0 of i32[4]");
  expect_error([](View, Tile) { histogram(zeros({4}), 8); }, "histogram: each element must be an integer, not f32[4]");
  expect_error([](View, Tile) { histogram(arange(4), 0); }, "histogram: there must be 1 to 1048576 bins, not 0");
  expect_error([](View, Tile) { arange(4).gather(0, zeros({4})); }, "gather: an index must be an integer, not f32[4]");
  expect_error([](View, Tile) { arange(4).gather(0, zeros({2, 2}, i32)); },
               "gather: the indices' rank is above the tile's: i32[2, 2] into i32[4]");
  expect_error([](View, Tile) { zeros({3, 4}).gather(1, zeros({2, 4}, u8)); },
               "gather: shapes do not broadcast off axis 1: f32[3, 4] and u8[2, 4]");
  expect_error([](View, Tile) { uniform4(0, zeros({4})); }, "uniform4: an offset must be an integer, not f32[4]");
}

TEST(Errors, PointersAndDebugging) {
  expect_error([](View, Tile n) { load(n); }, "load: needs pointers, from pointer() or data(), not i64[]");
  expect_error([](View x, Tile) { store(x.data() + arange(4), arange(3)); },
               "store: shapes do not broadcast: i64[4] and f32[3]");
  expect_error([](View, Tile n) { print("{} of {}", n); }, "print: the format has 2 places for 1 tiles");
  expect_error([](View x, Tile) { check(x.data(), "is null"); }, "check: not defined for pointers: f32*[]");
  expect_error([](View, Tile) { reduce(arange(4), 0, [](Tile a, Tile) { return print("{}", a), a; }); },
               "print: a combiner may hold only elementwise operations on scalars");
}

}  // namespace
}  // namespace inlay::test
