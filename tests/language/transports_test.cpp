// Loads that are not just boxes for a product: gathered, dequantized, used twice or sliced. Each takes the transport
// that it can, by a producer, by the loop's own threads, or through registers.
#include "against_cpu.h"

namespace inlay::test {
namespace {

using Transports = AgainstCpu;
INLAY_ON_EACH_DEVICE(Transports);

/// Sums `term` over the columns of `a`, 32 at a time.
Body summing(Shape shape, const std::function<Tile(View a, View b, View table, Tile k, Tile acc)>& term) {
  return [=](View a, View b, View out, View table) {
    Tile acc = zeros(shape);
    for (Tile k : range(0, a.extent(1), 32)) acc = term(a, b, table, k, acc);
    out.store({0, 0}, acc);
  };
}

Tile box(const View& x, const Tile& k, int64_t rows) { return x.load({0, k}, {rows, 32}); }

/// Rows of which some are outside the tensor.
Tile rows_from(const View& table, int64_t count) { return (table.gather({arange(count) % 12}) * 23).unsqueeze(1); }

TEST_P(Transports, GatheredOperands) {
  for (int warps : {2, 4, 8}) {
    check({.warps = warps}, summing({128, 64}, [](View a, View b, View table, Tile k, Tile acc) {
            return dot(a.gather({rows_from(table, 128), k + arange(32)}), box(b, k, 64).t(), acc);
          }));
  }
  check({.stages = 2}, summing({16, 64}, [](View a, View b, View table, Tile k, Tile acc) {
          return dot(a.gather({rows_from(table, 16), k + arange(32)}, 2),
                     b.gather({rows_from(table, 64), k + arange(32)}).t(), acc);
        }));
}

TEST_P(Transports, AMaskMayCutAVector) {
  check({}, summing({64, 32}, [](View a, View b, View table, Tile k, Tile acc) {
          const Tile row = arange(64).unsqueeze(1), column = k + arange(32);
          return dot(a.gather({row, column}, 1, column < 100 + table.at({0}) + row), box(b, k, 32).t(), acc);
        }));
}

TEST_P(Transports, AddressesThatChangeWithATable) {
  for (int warps : {2, 4}) {
    check({.warps = warps}, summing({64, 32}, [](View a, View b, View table, Tile k, Tile acc) {
            const Tile rows = table.gather({(k / 32 + arange(64)) % 12}).unsqueeze(1) * 16 + arange(64).unsqueeze(1);
            return dot(a.gather({rows, k + arange(32)}), b.load({8 * table.at({k / 32}), k}, {32, 32}).t(), acc);
          }));
  }
}

TEST_P(Transports, PointersThatAdvanceAndWrapFromEitherSideOfZero) {
  check({.a = {64, 96}, .b = {100, 48}, .out = {2, 64, 64}, .out_dtype = f16, .programs = 2},
        [](View a, View b, View out, View table) {
          const Tile along = arange(32), row = arange(64).unsqueeze(1);
          const Tile column = (table.at({4 + program_id(0)}) * 64 + arange(64)) % b.extent(1);
          Tile from_a = a.data() + (row * a.stride(0) + along);
          Tile from_b = b.data() + ((along.unsqueeze(1) + 2) * b.stride(0) + column), acc = zeros({64, 64});
          for (Tile k : range(0, 88, 32)) {
            acc = dot(load(from_a, along < 88 - k), load(from_b, along.unsqueeze(1) < 88 - k), acc);
            from_a += 32;
            from_b += 32 * b.stride(0);
          }
          store(out.select(0, program_id(0)).data() + (row * 64 + arange(64)), acc);
        });
}

TEST_P(Transports, DequantizedOperandsOnEitherSide) {
  auto weights = [](View b, Tile k, int64_t rows, DType dtype) {
    const Tile bytes = b.load({0, k / 2}, {rows, 16}).bitcast(u8).unsqueeze(2);
    const Tile levels = concat({bytes & 15, bytes >> 4}, 2).reshape({rows, 32}).to(i8) - 8;
    return levels * b.load({0, k / 64}, {rows, 1}).to(dtype);
  };
  for (DType dtype : {f16, bf16}) {
    for (int rows : {16, 128}) {
      check({.dtype = i8}, summing({rows, 64}, [&](View a, View b, View, Tile k, Tile acc) {
              return dot(box(a, k, rows).to(dtype), weights(b, k, 64, dtype).t(), acc);
            }));
    }
    check({.dtype = dtype}, summing({16, 64}, [&](View a, View b, View, Tile k, Tile acc) {
            return dot(box(a, k, 16), (box(b, k, 64) * b.load({0, 3}, {64, 1})).t(), acc);
          }));
  }
}

TEST_P(Transports, CodesThatReachPastTheirTable) {
  check({}, summing({64, 64}, [](View a, View b, View table, Tile k, Tile acc) {
          const Tile weights = table.gather({box(b, k, 64).to(i32) & 15}).to(f16);
          return dot(box(a, k, 64), weights.t(), acc);
        }));
}

TEST_P(Transports, BlockScales) {
  check({.dtype = bf16}, summing({128, 64}, [](View a, View b, View table, Tile k, Tile acc) {
          return acc +
                 dot(box(a, k, 128), box(b, k, 64).t()) * (a.load({k / 32, 0}, {1, 128}).t() * table.at({k / 32}));
        }));
}

TEST_P(Transports, BoxesThatAreUsedTwiceOrReshaped) {
  for (int warps : {2, 4}) {
    check({.warps = warps}, summing({64, 32}, [](View a, View b, View, Tile k, Tile acc) {
            const Tile x = box(a, k, 64);
            return dot(x, box(b, k, 32).t(), acc + x);
          }));
    check({.a = {2, 4, 20, 96}, .b = {2, 40, 96}, .warps = warps}, [](View a, View b, View out, View) {
      Tile acc = zeros({64, 32});
      for (Tile k : range(0, 96, 32)) {
        acc = dot(a.load({1, 0, 8, k}, {1, 4, 16, 32}).reshape({64, 32}),
                  b.load({1, 8, k}, {1, 32, 32}).reshape({32, 32}).t(), acc);
      }
      out.store({0, 0}, acc);
    });
  }
}

TEST_P(Transports, KIsSlicedInTheKernel) {
  for (int warps : {2, 4}) {
    check({.out = {4, 64, 32}, .programs = 4, .warps = warps}, [](View a, View b, View out, View table) {
      const Tile begin = table.at({program_id(0) + 2}) * 8, end = begin + 70 + table.at({program_id(0)});
      const View x = a.slice(1, begin, end), w = b.slice(1, begin, end).slice(0, 3, 30);
      Tile acc = zeros({64, 32});
      for (Tile k : range(-32, 96, 32)) acc = dot(box(x, k, 64), box(w, k, 32).t(), acc);
      out.select(0, program_id(0)).store({0, 0}, acc);
    });
  }
}

TEST_P(Transports, OffsetsThatAreAlignedInSomePrograms) {
  check({.out = {4, 64, 32}, .programs = 4}, [](View a, View b, View out, View) {
    const Tile begin = program_id(0) * 12;
    const View w = b.slice(1, begin, begin + 70);
    Tile acc = zeros({64, 32});
    for (Tile k : range(0, 96, 32)) acc = dot(box(a, begin + k + k / 64, 64) * 2, box(w, k, 32).t(), acc);
    out.select(0, program_id(0)).store({0, 0}, acc);
  });
}

TEST_P(Transports, PointersThatAreBoxesInSomePrograms) {
  check({.a = {3, 80, 96}, .b = {96, 48}, .out = {6, 64, 32}, .programs = 6}, [](View a, View b, View out, View) {
    const Tile id = program_id(0), along = arange(32), row = id % 3 * 12 + arange(64).unsqueeze(1);
    // The last programs take every other row of `b`, or rows that reach across the ends of its own.
    const Tile pitch = where(id == 5, 2, 1) * b.stride(0), skip = where(id == 4, 24, 8);
    Tile acc = zeros({64, 32});
    for (Tile k : range(0, 96, 32)) {
      const Tile left = load(a.select(0, id / 2).data() + (row * a.stride(1) + k + along), row < a.extent(1));
      acc = dot(left, load(b.data() + (along.unsqueeze(1) * pitch + skip + along) + k / 4 * b.stride(0)), acc);
    }
    out.select(0, id).store({0, 0}, acc);
  });
}

TEST_P(Transports, EpiloguesInBranchesThatUpdateTheirResult) {
  check({.out = {3, 100, 72}, .programs = 3}, [](View a, View b, View out, View table) {
    const View own = out.select(0, program_id(0));
    when(program_id(0) != 1, [&] {
      Tile acc = zeros({128, 64});
      for (Tile k : range(0, a.extent(1), 32)) acc = dot(box(a, k, 128), box(b, k, 64).t(), acc);
      own.store({-8, 16}, own.load({-8, 16}, {128, 64}) + acc + a.load({20, 140}, {128, 64}) - acc.max(0));
    });
    table.store({program_id(0)}, box(a, 0, 64).sum().to(i32));  // Needs scratch memory, with or without the branch.
  });
}

TEST_P(Transports, RowsThatDoNotFillAWarpgroup) {
  for (int rows : {8, 24, 96}) {
    for (DType dtype : {f16, f32}) {
      check({.out_dtype = dtype}, summing({rows, 128}, [&](View a, View b, View, Tile k, Tile acc) {
              return dot(box(a, k, rows), box(b, k, 128).t(), acc);
            }));
    }
  }
}

TEST_P(Transports, StridesOfFourBytesAndFillsOtherThanZero) {
  for (int stride : {193, 194, 196}) {
    check({.a = {60, 190}, .b = {30, 190}, .in_strides = {stride, 1}},
          summing({64, 32}, [](View a, View b, View, Tile k, Tile acc) {
            return dot(a.load({0, k}, {64, 32}, 1), box(b, k, 32).t(), acc);
          }));
  }
}

TEST_P(Transports, OperandsWhoseElementsComeOneByOne) {
  check({.a = {130, 191}, .b = {250, 191}, .out = {128, 256}, .warps = 8},
        summing({128, 256}, [](View a, View b, View table, Tile k, Tile acc) {
          return dot(a.load({table.at({9}), k - 1}, {128, 32}), box(b, k, 256).t(), acc);
        }));
  check({.a = {136, 191}, .b = {250, 191}, .out = {128, 256}, .warps = 8},
        summing({128, 256}, [](View a, View b, View table, Tile k, Tile acc) {
          return dot(a.gather({rows_from(table, 128), k + arange(32)}, 1), box(b, k, 256).t(), acc);
        }));
  check({.a = {136, 191}, .b = {136, 191}}, summing({64, 32}, [](View a, View b, View table, Tile k, Tile acc) {
          return dot(a.gather({rows_from(table, 64), k + arange(32)}, 1), box(b, k, 32).t(), acc);
        }));
}

TEST_P(Transports, AnAcquireInAnOuterLoopLeavesTheCopiesToTheInnerOne) {
  check({.out = {2, 64, 32}}, [](View a, View b, View out, View table) {
    for (Tile i : range(2)) {
      const Tile row = table.atomic_add({i}, zeros({1}, i32), MemoryOrder::acquire).sum();
      Tile acc = zeros({64, 32});
      for (Tile k : range(0, a.extent(1), 32)) acc = dot(a.load({row, k}, {64, 32}), box(b, k, 32).t(), acc);
      out.select(0, i).store({0, 0}, acc);
    }
  });
}

TEST_P(Transports, LoopsWithoutProducts) {
  for (int stages : {0, 3}) {
    check({.dtype = f32, .stages = stages}, summing({16, 32}, [](View a, View b, View table, Tile k, Tile acc) {
            const Tile rows = table.gather({(arange(16) + k / 32) % 12}).unsqueeze(1);
            when(table.at({k / 32}) > 0, [&] { acc += b.at({k, 1}); });
            return acc * -1 + a.gather({rows, k + arange(32)}) + b.load({k, 0}, {32, 16}).t() + box(a, 0, 1);
          }));
  }
}

TEST_P(Transports, BatchesOfProducts) {
  for (const Shape& shape : {Shape{8, 16, 16}, Shape{3, 32, 48}, Shape{1, 64, 64}, Shape{2, 48, 16}}) {
    check({.a = {8, 60, 64}, .b = {8, 60, 64}, .out = {8, 60, 60}, .warps = 4}, [&](View a, View b, View out, View) {
      Tile acc = zeros(shape);
      for (Tile k : range(0, 64, 32)) {
        const Tile x = a.load({0, 0, k}, {shape[0], shape[1], 32});
        acc = dot(x, b.load({0, k, 0}, {shape[0], 32, shape[2]}), acc);
        acc = dot(x * 2, b.load({0, 0, k}, {shape[0], shape[2], 32}).permute({0, 2, 1}), acc);
      }
      out.store({0, 0, 0}, acc);
    });
  }
}

TEST_P(Transports, AtomicsAddVectors) {
  for (DType dtype : {f16, bf16, f32}) {
    check({.out = {136, 70}, .out_strides = {72, 1}, .dtype = dtype, .out_dtype = dtype, .programs = 2},
          [](View a, View, View out, View table) {
            out.scatter_add({rows_from(table, 16), arange(128)}, a.load({0, 0}, {16, 128}));
          });
  }
}

}  // namespace
}  // namespace inlay::test
