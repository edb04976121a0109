// Kernels that strain a GPU's shared memory: rings, operands in buffers, TMA stores and the barriers between them.
#include "against_cpu.h"

namespace inlay::test {
namespace {

using Pipelines = AgainstCpu;
INLAY_ON_EACH_DEVICE(Pipelines);

/// One step of `a b^T`, at column `k` of both.
Tile step(const View& a, const View& b, const Tile& k, const Tile& acc, int64_t depth = 32) {
  return dot(a.load({0, k}, {acc.shape()[0], depth}), b.load({0, k}, {acc.shape()[1], depth}).t(), acc);
}

Body matmul(int rows, int columns, int depth) {
  return [=](View a, View b, View out, View) {
    Tile acc = zeros({rows, columns});
    for (Tile k : range(0, a.extent(1), depth)) acc = step(a, b, k, acc, depth);
    out.store({0, 0}, acc);
  };
}

/// Attention without the softmax, so that it is exact.
Body attention(int rows, int size) {
  return [=](View a, View b, View out, View) {
    const Tile query = a.load({0, 0}, {rows, size});
    Tile acc = zeros({rows, size}), total = zeros({rows, 1});
    for (Tile j : range(0, b.extent(0), 48)) {
      const Tile s = dot(query, b.load({j, 0}, {48, size}).t()), p = clamp(s - s.max(1), -8, 0);
      total = total * 2 + p.sum(1);
      acc = dot(p.to(a.dtype()), a.load({j, 0}, {48, size}), acc * -1);
    }
    out.store({0, 0}, acc + total);
  };
}

TEST_P(Pipelines, AnyNumberOfStages) {
  for (int stages = 1; stages <= 5; ++stages) check({.stages = stages}, matmul(128, 32, 16));
  for (int stages : {1, 3}) check({.stages = stages}, attention(64, 32));
}

TEST_P(Pipelines, AnyNumberOfWarps) {
  for (int warps : {4, 6, 8, 12, 16, 20}) check({.out_dtype = f16, .warps = warps}, matmul(128, 128, 32));
  for (int warps : {4, 12, 16}) check({.warps = warps}, attention(128, 64));
  check({.warps = 12}, matmul(64, 192, 32));
}

TEST_P(Pipelines, HeadSizes) {
  for (int size : {32, 48, 80, 96, 160, 256}) {
    check({.a = {100, size}, .b = {100, size}, .out = {60, size}, .out_dtype = bf16}, attention(64, size));
  }
}

TEST_P(Pipelines, ColumnMajorOperands) {
  check({.column_major = true}, matmul(128, 48, 32));
  check({.column_major = true}, matmul(64, 24, 48));
  check({.column_major = true, .warps = 8}, matmul(64, 128, 16));
  check({.column_major = true}, attention(64, 96));
}

TEST_P(Pipelines, WideAndTallProducts) {
  const Setting wide = {.a = {64, 32}, .b = {504, 32}, .out = {64, 504}, .out_dtype = f16};
  check(wide, matmul(64, 512, 16));
  check(wide, matmul(64, 264, 16));
  check({.a = {64, 32}, .b = {504, 32}, .out = {64, 504}, .column_major = true, .warps = 4}, matmul(64, 320, 16));
  check({.a = {320, 32}, .b = {16, 32}, .out = {320, 16}, .out_dtype = f16}, matmul(320, 16, 16));
  check({.a = {320, 32}, .b = {16, 32}, .out = {320, 16}, .column_major = true}, matmul(320, 16, 16));
}

TEST_P(Pipelines, NestedLoopsOfAnyLengthWithARingAtEachLevel) {
  for (int stages : {0, 1}) {
    check({.out = {12, 64, 32}, .out_dtype = f16, .programs = 2, .stages = stages},
          [](View a, View b, View out, View table) {
            for (Tile i : range(program_id(0), 12, 2)) {
              const Tile held = a.load({8 * i, 0}, {64, 32});
              Tile acc = step(a, b, 16 * i, zeros({64, 32}));
              for (Tile k : range(table.at({i}))) acc = dot(held, b.load({k, 16 * k}, {32, 32}), acc);
              out(i, all, all).store({0, 0}, acc);
            }
          });
  }
}

TEST_P(Pipelines, RingsUnderBranches) {
  check({}, [](View a, View b, View out, View table) {
    Tile acc = zeros({128, 32});
    for (Tile i : range(12)) {
      const Tile choice = table.at({i}), shared = b.load({i, 0}, {32, 32});
      when(
          choice > 1, [&] { acc = step(a, b, 16 * choice, acc); },
          [&] { when(choice != 0, [&] { acc = dot(a.load({choice, 8}, {128, 32}), shared, acc); }); });
    }
    exit_if(table.at({1}) != 0);
    out.store({0, 0}, step(b, a, 0, acc));
  });
}

TEST_P(Pipelines, CarriedOffsetsAndLoopsThatCountDown) {
  check({}, [](View a, View b, View out, View table) {
    Tile acc = zeros({64, 32}), k = full({}, -16, i64), other = full({}, 32, i64);
    for (Tile i : range(7, -1, -1)) {
      acc = step(a, b, k, acc);
      when(table.at({i}) > 0, [&] { k += 24; });
      std::swap(k, other);
    }
    for ([[maybe_unused]] Tile i : range(3)) {
      acc = step(a, b, other, acc);
      other += 8;
    }
    out.store({0, 0}, acc);
  });
}

TEST_P(Pipelines, LoadsSteeredByWhatAProducerCannotKnow) {
  check({}, [](View a, View b, View out, View table) {
    Tile acc = zeros({64, 32}), turn = full({}, 0, i64);
    for (Tile k : range(0, 96, 32)) {
      acc = step(a, b, k, acc);
      acc = step(a, b, acc.max().to(i64) % 4 * 16, acc);
    }
    repeat_while([&] { return table.at({turn}) >= 0; }, [&] { acc = step(a, b, 16 * (turn += 1), acc); });
    out.store({0, 0}, acc);
  });
}

TEST_P(Pipelines, OffsetsFarOutsideReadZeros) {
  check({}, [](View a, View b, View out, View table) {
    Tile acc = zeros({64, 32});
    for (Tile i : range(12)) {
      const Tile far = table.at({i}).to(i64) * (int64_t{1} << 32);
      acc = dot(a.load({far, 0}, {64, 96}), b.load({0, far}, {96, 32}), acc);
      acc = dot(a.load({0, INT64_MAX - 7}, {64, 96}), b.load({0, 0}, {96, 32}), acc);
    }
    out.store({0, 0}, acc);
  });
}

TEST_P(Pipelines, ABufferOutlastsAProductThatIsStillInFlight) {
  check({.out = {3, 128, 128}}, [](View a, View b, View out, View table) {
    const Tile computed = abs(b.load({0, 0}, {32, 128}));
    Tile acc = zeros({128, 128}), sum = a.load({0, 0}, {1, 192}).sum();
    for (Tile k : range(table.at({0}))) {
      acc = dot(a.load({0, 32 * k}, {128, 32}), computed, acc);
      sum += b.load({k, 0}, {1, 192}).sum();
    }
    out(0, all, all).store({0, 0}, a.load({0, 0}, {128, 128}).flip(0));
    out(1, all, all).store({0, 0}, acc + sum);
  });
}

TEST_P(Pipelines, CarriedAndRepeatedOperands) {
  check({}, [](View a, View b, View out, View) {
    Tile x = a.load({0, 0}, {64, 64});
    for (Tile k : range(3)) {
      const Tile y = b.load({k, 0}, {64, 64});
      x = clamp(dot(x, x.t(), dot(y, y)) + dot(y.t(), x), -2, 2).to(f16);
    }
    out.store({0, 0}, x);
  });
}

TEST_P(Pipelines, ProductsWithAndWithoutTensorCoresShareAnAccumulator) {
  check({}, [](View a, View b, View out, View) {
    Tile acc = zeros({100, 40});
    for (Tile k : range(0, 96, 32)) acc = step(a, b, k, step(a, b, k, acc), 7);
    out.store({0, 0}, acc - acc.sum(0));
  });
}

TEST_P(Pipelines, ProductsLeaveAtAnyOffset) {
  const Setting setting = {.out = {12, 100, 104}, .out_dtype = bf16, .programs = 12};
  auto product = [](View a, View b) { return step(a, b, 0, zeros({64, 96})); };
  check(setting, [&](View a, View b, View out, View table) {
    const Tile i = program_id(0);
    out(i, all, all).store({9 * table.at({i}), 4 * table.at({11 - i})}, product(a, b));
  });
  check(setting, [&](View a, View b, View out, View table) {
    const Tile i = program_id(0), begin = 8 * table.at({i});
    out(i, all, all).slice(0, begin, 50 + 6 * i).slice(1, 8 * (i % 2), 20 * i).store({0, 0}, product(a, b));
  });
  check(setting, [&](View a, View b, View out, View table) {
    const Tile i = program_id(0), far = max(table.at({i}).to(i64), 0) | (INT64_MAX - 7);
    out.slice(0, 2, 9)(i - 2, all, all).store({0, where(i % 2 == 0, far, 0)}, product(a, b));
  });
}

TEST_P(Pipelines, OperandsComeFromAnySlice) {
  for (bool column_major : {false, true}) {
    check({.out = {12, 64, 32}, .column_major = column_major, .programs = 12},
          [=](View a, View b, View out, View table) {
            const Tile i = program_id(0), begin = 8 * table.at({i}), offset = 8 * table.at({11 - i});
            Tile acc = zeros({64, 32});
            auto sliced = [&](const View& whole) { return whole.slice(column_major ? 1 : 0, begin, begin + 7 * i); };
            for (Tile k : range(0, 64, 32))
              acc = dot(sliced(a).load({offset, k + offset}, {64, 32}), sliced(b).load({offset, k}, {32, 32}).t(), acc);
            out(i, all, all).store({0, 0}, acc);
          });
  }
}

TEST_P(Pipelines, ProductsAreAddedAtAnyOffset) {
  for (auto [rows, columns] : {std::pair(128, 32), {64, 128}}) {
    check({.out = {2, 100, 104}, .programs = 12, .warps = 8},
          [rows = rows, columns = columns](View a, View b, View out, View table) {
            const Tile i = program_id(0);
            for (Tile k : range(2)) {
              const View part = out(k, all, all).slice(0, 3 * k, 100 - 5 * i);
              part.atomic_add({9 * table.at({i}), 2 * table.at({11 - i})}, step(a, b, 16 * k, zeros({rows, columns})));
            }
          });
  }
}

TEST_P(Pipelines, ShortRowsComeWithTheOperands) {
  check({}, [](View a, View b, View out, View table) {
    Tile acc = zeros({128, 40});
    for (Tile k : range(7)) {
      acc = step(a, b, 16 * k, acc) * b(table.at({k}), all).load({32 * k}, {40});
      acc += a(k, all).load({8 * k}, {128}).unsqueeze(1);
    }
    out.store({0, 0}, acc);
  });
}

TEST_P(Pipelines, AProductLeavesTheGapsBetweenRowsAlone) {
  check({.out = {50, 43}, .out_strides = {48, 1}, .out_dtype = f16}, matmul(64, 64, 64));
}

TEST_P(Pipelines, AProductReadsNothingOfTheGapsBetweenRows) {
  check({.a = {50, 43}, .b = {60, 43}, .in_strides = {48, 1}}, matmul(64, 64, 64));
}

TEST_P(Pipelines, IndependentProductsRunTogether) {
  for (auto [rows, stages] : {std::pair(64, 0), {128, 0}, {128, 1}, {192, 2}, {256, 0}}) {
    check({.programs = 3, .stages = stages}, [rows = rows](View a, View b, View out, View) {
      const Tile query = a.load({0, 0}, {rows, 64});
      Tile acc = zeros({rows, 64}), p = full({rows, 48}, 1, f16);
      for (Tile j : range(0, program_id(0) * 70, 48)) {
        const Tile s = dot(query, b.load({j, 0}, {48, 64}).t());
        acc = dot(p, a.load({j, 64}, {48, 64}), acc) * -1;
        p = clamp(s - s.max(1), -8, 0).to(f16);
      }
      out.store({0, program_id(0) * 64}, acc + p.sum(1));
    });
  }
}

TEST_P(Pipelines, ARunningSumTimesInfinityIsInfinite) {
  check({}, [](View a, View, View out, View) {
    Tile total = full({4, 1}, 1);
    for (Tile j : range(0, 2, 1)) total = total * where(j == 0, inf, 1) + a.load({0, j * 64}, {4, 64}).sum(1);
    out.store({0, 0}, total);
  });
}

TEST_P(Pipelines, TheLastOfOverlappingProductsStays) {
  for (int rows : {64, 24}) {
    check({.out_dtype = f16}, [=](View a, View b, View out, View table) {
      for (Tile i : range(6)) out.store({rows * (table.at({i}) % 2), 0}, step(a, b, 16 * i, zeros({64, 64})));
    });
  }
}

TEST_P(Pipelines, LargeTilesPassBetweenThreadsInPieces) {
  check({.out = {4, 192, 192}, .out_dtype = f64, .warps = 12}, [](View a, View b, View out, View) {
    const Tile x = a.load({0, 0}, {100, 130}).to(f64), y = b.load({0, 0}, {100, 130}).to(f64);
    out(0, all, all).store({0, 0}, x.t());
    out(1, all, all).store({0, 0}, x.reshape({130, 100}) + y.t());
    out(2, all, all).store({0, 0}, concat({x.slice(1, 1, 130, 3), y.flip(1)}, 1));
    out(3, all, all).store({0, 0}, dot(x, y.slice(0, 0, 20).t()));
  });
}

TEST_P(Pipelines, LoopsWithoutProductsTakeStages) {
  auto rows = [](View a, View b, View out, View table) {
    Tile total = zeros({3, 200}), skipped = table.at({1});
    for (Tile i : range(program_id(0) * 3, a.extent(0) + 5, num_programs(0) * 3)) {
      const Tile top = a.load({i, -8}, {3, 200}).max(1), scale = b.load({i + skipped, 5}, {3, 1});
      out.store({i, 0}, top * scale);
      when(i % 2 == 0, [&] { total += b.slice(1, 2, 150).load({i, 0}, {3, 200}); });
      total += a.load({i, -8}, {3, 200}) * top + b.load({i, 0}, {3, 200}, 1) - b.load({1, 8}, {3, 200});
      skipped += 1;
    }
    out.store({144 + 3 * program_id(0), 0}, total);
  };
  for (int stages : {2, 3, 7}) {
    check({.out = {156, 200}, .programs = 4, .stages = stages}, rows);
    check({.out = {156, 200}, .dtype = f32, .programs = 2, .warps = 3, .stages = stages}, rows);
    check({.a = {4, 190}, .out = {156, 200}, .column_major = true, .stages = stages}, rows);
  }
}

TEST_P(Pipelines, DeepNestsOfLoopsCompile) {
  check({}, [](View a, View, View out, View table) {
    const Tile trips = table.at({5});
    const std::function<void(int)> nest = [&](int depth) {
      for (Tile i : range(trips)) {
        out.scatter({i, depth}, out.at({0, depth + 1}) + a.at({i, depth}));
        if (depth > 0) nest(depth - 1);
      }
    };
    nest(60);
  });
}

TEST_P(Pipelines, EmptySlicesStayEmptyAtTheEndsOfTheIntegers) {
  check({}, [](View a, View, View out, View table) {
    const Tile one = table.at({5}).to(i64), most = one * INT64_MAX, least = -most - 1;
    out.store({0, 0}, a.slice(1, 0, least).load({0, one}, {4, 8}, 3));
    out.store({4, 0}, a.slice(1, most, -5).load({0, 0}, {4, 8}, 3));
    out.store({8, 0}, a.slice(1, -one, 9).slice(1, 0, least).load({0, 0}, {4, 8}, 3));
    out.store({12, 0}, a.slice(1, most, most).load({0, 1000}, {4, 8}, 3));
  });
}

}  // namespace
}  // namespace inlay::test
