// What the tracer prints: the conventions that the compiler relies on.
#include <gmock/gmock.h>

#include <thread>

#include "dsl/traced.h"

namespace inlay::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

TEST(Ir, ArgumentsAreFlatScalarsWithTheirFacts) {
  Trace trace("scale");
  const View x = trace.view_parameter({f16, 2, 1, true, true, true, true});
  const Tile factor = trace.scalar_parameter(f32);
  x.store({0, 0}, x.load({0, 0}, {1, 8}) * factor);
  EXPECT_EQ(trace.finish(),
            "func.func @scale_kernel(%0: i64 {tile.multiple = 16}, %1: i64 {tile.extent}, "
            "%2: i64 {tile.extent, tile.multiple = 8}, %3: i64 {tile.multiple = 8}, %4: i64, %7: f32) {"
            R"(
  %5 = arith.constant 1 : i64
  %6 = tile.view %0, [%1, %2], [%3, %5] {mappable, origin = 0} : !tile.view<2, f16>
  %8 = arith.constant 0 : i64
  %9 = arith.constant 0 : i64
  %10 = arith.constant 0.0 : f16
  %11 = tile.load %6[%8, %9], %10 : !tile.view<2, f16> -> tensor<1x8xf16>
  %12 = arith.extf %11 : tensor<1x8xf16> to tensor<1x8xf32>
  %13 = tile.splat %7 : tensor<1x8xf32>
  %14 = arith.mulf %12, %13 : tensor<1x8xf32>
  %15 = arith.constant 0 : i64
  %16 = arith.constant 0 : i64
  %17 = arith.truncf %14 : tensor<1x8xf32> to tensor<1x8xf16>
  tile.store %6[%15, %16], %17 : !tile.view<2, f16>, tensor<1x8xf16>
  return
}
)");
}

TEST(Ir, ANameBecomesAnIdentifier) {
  auto header = [](const std::string& name) { return Trace(name).finish(); };
  EXPECT_THAT(header("exp"), StartsWith("func.func @exp_kernel("));
  EXPECT_THAT(header("a/b \"%1\"\n"), StartsWith("func.func @a_b___1___kernel("));
  EXPECT_THAT(header("2d"), StartsWith("func.func @k2d_kernel("));
  EXPECT_THAT(header("_Z3exp"), StartsWith("func.func @k_Z3exp_kernel("));
  EXPECT_THAT(header(""), StartsWith("func.func @k_kernel("));
  EXPECT_LT(header(std::string(10000, 'a')).size(), 200);
}

TEST(Ir, LocationsAreLeftOutOfTheKeyAndStayText) {
  Trace trace("k");
  program_id(0, {"a \"%7\"\\\n.cpp", 12});
  EXPECT_THAT(trace.finish(), Not(HasSubstr("loc(")));
  EXPECT_THAT(trace.with_locations(), HasSubstr(R"(tile.program_id 0 loc("a \22\257\22\5C\0A.cpp":12:1))"));
}

TEST(Ir, OnlyAssignedVariablesAreCarried) {
  Trace trace("k");
  Tile total = trace.scalar_parameter(i64);
  const Tile start = total;
  for (Tile j : range(0, start, 2)) total += start * j;
  EXPECT_EQ(trace.finish(), R"(func.func @k_kernel(%0: i64) {
  %1 = arith.constant 0 : i64
  %2 = arith.constant 2 : i64
  %8 = scf.for %3 = %1 to %0 step %2 iter_args(%6 = %0) -> (i64) : i64 {
    %5 = arith.muli %0, %3 : i64
    %7 = arith.addi %6, %5 : i64
    scf.yield %7 : i64
  }
  return
}
)");
}

TEST(Ir, ControlFlowIsScf) {
  const std::string ir = traced([](View x, Tile n) {
    exit_if(n < 0);
    when(n > 3, [&] { x = x.slice(0, 1, n); });
    repeat_while([&] { return n > 1; }, [&] { n /= 2; });
    x.store({n, n}, 1);
  });
  EXPECT_THAT(ir, ContainsRegex("= scf.if %[0-9]+ -> \\(!tile.view<2, f32>\\)"));
  EXPECT_THAT(ir, ContainsRegex("= scf.while \\(%[0-9]+ = %[0-9]+\\) : \\(i64\\) -> \\(i64\\)"));
  EXPECT_THAT(ir, ContainsRegex("\n    tile.store [^\n]*\n  }\n  return"));
}

TEST(Ir, DtypesAreConvertedBeforeBroadcasting) {
  const std::string ir = traced([](View x, Tile) { x.store({0, 0}, zeros({4, 8}) + zeros({8}, bf16)); });
  EXPECT_THAT(ir, ContainsRegex("extf [^\n]*tensor<8xf32>\n[^\n]*reshape [^\n]*tensor<1x8xf32>\n[^\n]*broadcast"));
}

TEST(Ir, OnlyFastFunctionsAreApproximate) {
  EXPECT_THAT(traced([](View, Tile n) { exp(n) / rsqrt(n) + tanh(n); }), Not(HasSubstr("fastmath")));
  EXPECT_THAT(traced([](View, Tile n) { fast::rcp(n); }), ContainsRegex("arith.divf [^\n]* fastmath<afn> : f32"));
}

TEST(Ir, EachParameterAndPointerHasItsOwnOrigin) {
  const std::string ir = traced([](View x, Tile n) {
    View::from(x.data() + 1, {2}, {1});
    View::from(pointer(i16, n), {2}, {1});
    View::from(where(n > 0, x.data(), pointer(f32, n)), {2, 2, 2}, {1, 1, 1});
  });
  EXPECT_THAT(ir, HasSubstr("{origin = 0} : !tile.view<1, f32>"));
  EXPECT_THAT(ir, HasSubstr("{origin = 1} : !tile.view<1, i16>"));
  EXPECT_THAT(ir, HasSubstr("] : !tile.view<3, f32>"));
}

/// The origin of each view that is made for pointers, in order, or "-" for one that has none.
std::string origins_of_pointers(const std::function<void(View, Tile)>& body) {
  const std::string ir = traced(body), flag = "{unbounded", attribute = ", origin = ";
  std::string origins;
  for (size_t at = 0; (at = ir.find(flag, at)) != std::string::npos;) {
    at += flag.size();
    origins += ir[at] == '}' ? '-' : ir[at + attribute.size()];
  }
  return origins;
}

TEST(Ir, PointersKeepTheirOriginThroughLoops) {
  auto body = [](View x, Tile n) {
    Tile advancing = x.data() + arange(4), fixed = pointer(f32, n);
    for (Tile i : range(n)) {
      for (Tile j : range(i)) {
        store(fixed + j, load(advancing).sum());
        when(j > 2, [&] { advancing += 4; });
      }
      load(x.data());
    }
    repeat_while([&] { return load(fixed) > 0; }, [&] { fixed += 1; });
    store(advancing, load(fixed));
  };
  EXPECT_EQ(origins_of_pointers(body), "010110");
}

TEST(Ir, PointersLoseTheirOriginIfAnyIterationMayChangeIt) {
  auto body = [](View x, Tile n) {
    Tile a = x.data(), b = a, c = pointer(f32, n), kept = a;
    for (Tile i : range(n)) {
      for (const Tile& each : {a, b, c, kept}) load(each);
      a = b;  // The other origin takes two iterations to get here.
      for (Tile j : range(i)) b = c + j;
      kept = x.data() + i;
    }
    for (const Tile& each : {a, b, c, kept}) load(each);
  };
  EXPECT_EQ(origins_of_pointers(body), "--10--10");
}

TEST(Ir, TracesNestAndRunOnManyThreads) {
  static const Tile shared = 3;
  auto body = [](View x, Tile n) {
    for (Tile j : range(50)) n += j * shared;
    x.store({0, 0}, n);
  };
  const std::string alone = traced(body);
  EXPECT_EQ(traced([&](View x, Tile n) {
              EXPECT_EQ(traced(body), alone);
              body(x, n);
            }),
            alone);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 20; ++i) EXPECT_EQ(traced(body), alone);
    });
  }
}

}  // namespace
}  // namespace inlay::test
