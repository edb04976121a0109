// Pointer tiles, and the indexed accesses that become vectors; and `print` and `check`, which are such accesses.
#include <gmock/gmock.h>

#include <thread>

#include "support/array.h"
#include "support/device_test.h"
#include "support/process.h"

namespace inlay::test {
namespace {

using Pointers = DeviceTest;
INLAY_ON_EACH_DEVICE(Pointers);

TEST_P(Pointers, AVectorStoreNeverWidensAMask) {
  const Kernel kernel("masked_store", [](View x, Tile count, int width) {
    store(x.data() + arange(width), -1, arange(width) < count);
    store(x.data() + width + arange(width), -load(x.data() + arange(width)), arange(width) < count);
  });
  // The wider gives each thread whole vectors.
  for (int width : {8, 512}) {
    const Filled x(Array::counting({2, width}), f16, device());
    kernel({.grid = {1}, .warps = 1}, x.tensor(), 3, width);
    auto want = [&](const Shape& i) { return i[1] < 3 ? 2 * i[0] - 1 : i[0] * width + i[1] + 1; };
    EXPECT_TRUE(matches(x, {{2, width}, want}));
  }
}

TEST_P(Pointers, ClampedIndicesStillKeepToTheView) {
  const Kernel kernel("clamped", [](View table, View out, Tile row, Tile begin) {
    const Tile distance = arange(32) - arange(32).unsqueeze(1);
    out.store({0, 0}, table.slice(1, begin, 60).gather({row, clamp(distance, -20, 20) + 20}, -1));
  });
  // All inside; past the table's end; past the slice's end; and in a row that is not there.
  for (const auto& [width, row, begin] : {std::tuple(41, 1, 0), {40, 1, 0}, {70, 0, 20}, {41, 2, 0}}) {
    const Array table = Array::counting({2, width});
    const Guarded out({32, 32}, f32, device());
    kernel({.grid = {1}, .warps = 1}, Filled(table, f32, device()).tensor(), out.tensor(), row, begin);
    auto want = [&](const Shape& i) {
      const int64_t column = begin + std::clamp<int64_t>(i[1] - i[0], -20, 20) + 20;
      return column < 60 ? table.at({row, column}, -1) : -1;
    };
    EXPECT_TRUE(matches(out, {{32, 32}, want})) << width << ", " << row << ", " << begin;
  }
}

TEST_P(Pointers, MaskedLanesAreNeverFollowed) {
  const Kernel kernel("masked_load", [](View x, View out, Tile count) {
    const Tile i = arange(256), nowhere = pointer(f32, 0) + i;
    out.store({0, 0}, load(nowhere, i < count - 5, 7));
    out.store({1, 0}, load(where(i < count, x.data() + i, nowhere), i < count, i));
    out.store({2, 0}, load(x.data() + i, i < count, -1) + load(x.data() + 2));
  });
  const Guarded out({3, 256}, f32, device());
  kernel({.grid = {1}, .warps = 1}, Filled(Array::counting({5}), f32, device()).tensor(), out.tensor(), 5);
  auto want = [](const Shape& i) { return i[0] == 0 ? 7 : i[0] == 1 ? i[1] + (i[1] < 5) : i[1] < 5 ? i[1] + 4 : 2; };
  EXPECT_TRUE(matches(out, {{3, 256}, want}));
}

TEST_P(Pointers, TilesOfThemMoveOnInALoop) {
  // Sums blocks of columns, as a kernel ported from Triton would. The rows wrap around.
  const Kernel kernel("ported", [](View x, View out, int first) {
    const Tile rows = (arange(16) % x.extent(0)).unsqueeze(1), columns = first + arange(64);
    Tile from = x.data() + rows * x.stride(0) + columns, total = zeros({16, 64});
    for (Tile k : range(0, x.extent(1), 64)) {
      total += load(from, k + columns < x.extent(1));
      from += 64;
    }
    store(out.data() + arange(16 * 64).reshape({16, 64}), total);
  });
  for (const auto& [dtype, width, first] : {std::tuple(bf16, 200, 0), {u8, 208, 16}, {f32, 131, 0}, {f16, 200, 3}}) {
    const Array x = Array::whole({11, width}, 0, 50, 1);
    const Guarded out({16, 64}, f32, device());
    kernel({.grid = {1}, .warps = 2}, Filled(x, dtype, device()).tensor(), out.tensor(), first);
    const Array want({16, 64}, [&](const Shape& i) {
      double total = 0;
      for (int64_t j = first + i[1]; j < width; j += 64) total += x[{i[0] % 11, j}];
      return total;
    });
    EXPECT_TRUE(matches(out, want)) << to_string(dtype);
  }
}

TEST_P(Pointers, RowsThatAreGatheredAndScatteredKeepTheirBounds) {
  const Kernel kernel("move_rows", [](View x, View ids, View out, Tile end) {
    const Tile rows = ids.load({0}, {6}).unsqueeze(1), columns = arange(256) - 16;
    const Tile moved = x.slice(1, 0, end).gather({rows, columns}, -1);
    out.scatter({5 - arange(6).unsqueeze(1), columns}, moved, rows != 2);
  });
  const Array x = Array::whole({4, 232}, 0, 99, 1), ids({6}, {3, -1, 0, 4, 2, 3});
  const Filled out(Array::full({6, 224}, 100), i8, device());
  kernel({.grid = {1}, .warps = 1}, Filled(x, i8, device(), {{240, 1}}).tensor(), Filled(ids, i32, device()).tensor(),
         out.tensor(), 99);
  const Array want({6, 224}, [&](const Shape& i) {
    const auto row = static_cast<int>(ids[{5 - i[0]}]);
    return row == 2 ? 100 : i[1] < 99 ? x.at({row, i[1]}, -1) : -1;
  });
  EXPECT_TRUE(matches(out, want));
}

TEST_P(Pointers, NarrowIndicesWrapWithinAVector) {
  const Kernel kernel("wrapped", [](View x, View out) {
    out.store({0, 0}, x.gather({arange(512).to(u8)}));
    out.store({1, 0}, x.gather({(arange(512) + 3).to(u8) + full({}, 5, i32)}));
    out.store({2, 0}, x.gather({(arange(512) - 256) / 8 * 8 + 256 + arange(512) % 8}));
  });
  const Guarded out({3, 512}, f16, device());
  kernel({.grid = {1}, .warps = 1}, Filled(Array::counting({1024}), f16, device()).tensor(), out.tensor());
  const Array want({3, 512}, [](const Shape& i) {
    const int64_t j = i[1], index[] = {j % 256, (j + 3) % 256 + 5, (j - 256) / 8 * 8 + 256 + j % 8};
    return index[i[0]] + 1;
  });
  EXPECT_TRUE(matches(out, want));
}

TEST_P(Pointers, OffsetsFromTheProgramsIdHave64Bits) {
  const Kernel kernel("row_70000", [](View x, View out) {
    const Tile row = program_id(0) * 10000;
    exit_if(row != 70000);
    out.store({0, 0}, x.load({row, 0}, {1, 512}));
    out.store({1, 0}, load(x.data() + row.to(i32) * x.stride(0) + arange(512)));
  });
  // Only that row is real memory, and any other address is far from it.
  const Array bytes = Array::whole({512}, 0, 255, 1);
  const Filled row(bytes, u8, device());
  auto* start = reinterpret_cast<void*>(reinterpret_cast<intptr_t>(row.tensor().data()) - int64_t{70000} * 40000);
  const Guarded out({2, 512}, u8, device());
  kernel({.grid = {8}, .warps = 1}, Tensor::borrow(start, {70001, 40000}, {40000, 1}, u8, device()), out.tensor());
  EXPECT_TRUE(matches(out, {{2, 512}, [&](const Shape& i) { return bytes[{i[1]}]; }}));
}

TEST_P(Pointers, AReadStaysAheadOfAWriteToTheSameTensor) {
  const Kernel kernel("reverse",
                      [](View x, View y) { y.store({0, 0}, load(x.data() + 1023 - arange(1024)).reshape({32, 32})); });
  const Filled x(Array::counting({32, 32}), f32, device());
  kernel({.grid = {1}, .warps = 4}, x.tensor(), x.tensor());
  EXPECT_TRUE(matches(x, Array::counting({32, 32}).map([](double value) { return 1025 - value; })));
}

using Debugging = DeviceTest;
INLAY_ON_EACH_DEVICE(Debugging);

std::string output_of(const std::function<void()>& work) {
  ::testing::internal::CaptureStdout();
  work();
  return ::testing::internal::GetCapturedStdout();
}

TEST_P(Debugging, PrintWritesEachLineOnceAndInProgramOrder) {
  const Kernel kernel("talkative", [](View x) {
    exit_if(program_id(0) != 1);
    const Tile tile = x.load({0, 0}, {2, 3});
    print("program {} has {}, 100%", program_id(0), tile / 4);
    for (Tile i : range(2)) print("turn", i, tile.max() > 6 - i, 0.1);
    print("{} {} {}\n", full({1}, UINT64_MAX, u64), full({}, -3, i8), pointer(f32, 4096) + 1);
    print("done");
  });
  const Filled x(Array::counting({2, 3}), bf16, device());
  auto run = [&] {
    kernel({.grid = {3}, .warps = 4}, x.tensor());
    device().synchronize();
  };
  const std::string lines =
      "program 1 has [[0.25, 0.5, 0.75], [1, 1.25, 1.5]], 100%\nturn 0 false 0.1\nturn 1 true 0.1\n"
      "[18446744073709551615] -3 0x1004\ndone\n";
  EXPECT_EQ(output_of(run), lines);
  EXPECT_EQ(output_of(run), lines);
  EXPECT_EQ(output_of([&] { device().synchronize(); }), "");
}

TEST_P(Debugging, TheNextSynchronizationThrowsTheFirstFailedCheck) {
  const int line = __LINE__ + 3;
  const Kernel kernel("careful", [](View x, Tile limit) {
    const Tile tile = x.load({program_id(1), 0}, {1, 100});
    check(tile <= limit, "an element is too large");
    check(tile < limit, "an element is at the limit");
    x.store({program_id(1), 0}, tile + 1);
  });
  const Stream stream = Stream::create(device());
  const Filled x(Array::counting({3, 100}), f32, device());
  auto message = [&](int at, const std::string& text) {
    return __FILE__ ":" + std::to_string(at) + ": in kernel 'careful': check: " + text + ", in program [0, 2, 0]";
  };
  kernel({.grid = {1, 3}}, x.tensor(), 301);
  device().synchronize();

  kernel({.grid = {1, 3}, .stream = stream}, x.tensor(), 301);
  kernel({.grid = {1, 3}, .stream = stream}, x.tensor(), 0);
  EXPECT_EQ(error_of([&] { stream.synchronize(); }), message(line + 1, "an element is at the limit"));
  kernel({.grid = {1, 3}}, x.tensor(), 250);
  EXPECT_EQ(error_of([&] { x.values(); }), message(line, "an element is too large"));
  // No program stopped, and the device is as good as before.
  EXPECT_TRUE(matches(x, Array::counting({3, 100}).map([](double value) { return value + 4; })));
}

TEST_P(Debugging, NoLineIsLostAmongThreadsAndStreams) {
  const Kernel kernel("chorus", [](Tile voice) { print("{}", voice + zeros({2}, i32)); });
  const std::string text = output_of([&] {
    std::vector<std::jthread> threads;
    for (int voice : {1, 2, 3}) {
      threads.emplace_back([&, voice] {
        const Stream stream = Stream::create(device());
        for (int turn = 0; turn < 10; ++turn) {
          kernel({.grid = {5}, .stream = stream}, voice);
          stream.synchronize();
        }
      });
    }
  });
  for (const char* line : {"[1, 1]\n", "[2, 2]\n", "[3, 3]\n"}) EXPECT_EQ(occurrences(text, line), 50);
}

TEST_P(Debugging, BothWorkInAPipelinedLoop) {
  const Kernel kernel("watched", [](View a, View c) {
    Tile acc = zeros({64, 64});
    for (Tile k : range(0, a.extent(1), 64)) {
      const Tile block = a.load({0, k}, {64, 64});
      acc = dot(block, block.t(), acc);
      print("{}: {}", k, acc.max());
      check(acc < 500, "the sums are too large");
    }
    c.store({0, 0}, acc);
  });
  const Filled a(Array::full({64, 192}, 2), f16, device());
  const Guarded c({64, 64}, f32, device());
  auto run = [&] {
    kernel({.grid = {1}}, a.tensor(), c.tensor());
    EXPECT_THAT(error_of([&] { device().synchronize(); }), ::testing::HasSubstr("the sums are too large"));
  };
  EXPECT_EQ(output_of(run), "0: 256\n64: 512\n128: 768\n");
  EXPECT_TRUE(matches(c, Array::full({64, 64}, 768)));
}

TEST(Journal, SaysWhenLinesDoNotFit) {
  const Kernel kernel("flood", [] {
    print("first");
    for (Tile i : range(3)) print("{}", full({1 << 20}, i, u8));
  });
  const std::string text = output_of([&] {
    kernel({.grid = {1}, .stream = Stream::default_of(Device::cpu())});
    Device::cpu().synchronize();
  });
  EXPECT_EQ(text.substr(0, 12), "first\n[0, 0,");
  EXPECT_EQ(text.substr(6 + (3 << 20)),
            "\ninlay: lines were dropped: print holds 2097144 elements between two synchronizations\n");
}

}  // namespace
}  // namespace inlay::test
