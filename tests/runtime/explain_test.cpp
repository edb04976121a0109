// What the compiler says of its decisions, and how a kernel's stages lead back to its lines.
#include <gmock/gmock.h>
#include <inlay/explain.h>
#include <inlay/inlay.h>

#include <sstream>

#include "support/process.h"
#include "targets/architectures.h"

namespace inlay::test {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::Not;

Tensor empty(const Shape& shape, DType dtype = bf16) { return Tensor::empty(shape, dtype, Device::cpu()); }

/// A line for each remark, which starts with "!" if it is of a missed path. Subjects lose their tensors.
template <class... P>
std::string remarks(const char* name, const Launch& launch, const Kernel<void(P...)>& kernel,
                    const auto&... arguments) {
  const Target target = Target::parse(name);
  const Explanation explanation = explain(kernel.trace(target, launch, arguments...), target);
  EXPECT_EQ(explanation.error, "");
  std::string text;
  for (const Remark& remark : explanation.remarks)
    text += (remark.missed ? "!" : "") + remark.subject.substr(0, remark.subject.find(' ')) + ": " + remark.text + "\n";
  return text;
}

enum class Twist { none, fill, scaled, reused, written, data_dependent, short_depth, few_rows, small };

const Kernel product("product", [](View a, View b, View c, Twist twist) {
  const int columns = twist == Twist::small ? 16 : 64, rows = twist == Twist::few_rows ? 16 : columns;
  const int depth = twist == Twist::short_depth ? 24 : 32;
  Tile sums = zeros({rows, columns});
  for (Tile k : range(0, a.extent(1), depth)) {
    const Tile row = twist == Twist::data_dependent ? sums.max().to(i64) : 0;
    Tile right = b.load({row, k}, {columns, depth}, twist == Twist::fill ? 1 : 0);
    if (twist == Twist::scaled) right = right * 2;
    if (twist == Twist::reused) sums += right.max();
    sums = dot(a.load({0, k}, {rows, depth}), right.t(), sums);
    if (twist == Twist::written) b.store({0, 0}, sums);
  }
  c.store({0, 0}, sums);
});

std::string product_remarks(const char* target, Twist twist, const Tensor& b = empty({64, 128})) {
  return remarks(target, {}, product, empty({64, 128}, b.dtype()), b, empty({64, 64}), twist);
}

TEST(Explain, OnlyTheLoopsAfterTheSixteenthDoNotRunAhead) {
  const Kernel sums("sums", [](View x) {
    Tile sum = zeros({1024});
    for (int row = 0; row < 17; ++row) {
      for (Tile j : range(0, x.extent(1), 1024)) sum += x(row, all).load({j}, {1024});
    }
    x.store({0, 0}, sum);
  });
  const Target target = Target::parse("sm_80");
  const std::vector<Remark> said = explain(sums.trace(target, {}, empty({17, 4096})), target).remarks;
  EXPECT_THAT(said, Contains(Field(&Remark::text, HasSubstr("cp.async"))));
  EXPECT_THAT(said, Contains(Field(&Remark::text, HasSubstr("16 earlier loops"))).Times(1));
}

TEST(Explain, AProductOnEachTarget) {
  EXPECT_THAT(product_remarks("sm_90a", Twist::none),
              AllOf(HasSubstr("load: TMA"), HasSubstr("dot: wgmma"), HasSubstr("store: TMA"), Not(HasSubstr("!"))));
  EXPECT_THAT(product_remarks("sm_80", Twist::none), AllOf(HasSubstr("load: cp.async"), HasSubstr("dot: mma.sync"),
                                                           HasSubstr("store: vectors of"), Not(HasSubstr("!"))));
  EXPECT_THAT(product_remarks("sm_75", Twist::none),
              AllOf(HasSubstr("!dot: no tensor cores, since those of sm_75 do not accumulate bf16"),
                    HasSubstr("dot: multiply-adds")));
  EXPECT_THAT(product_remarks("pvc", Twist::none), HasSubstr("dot: XMX"));
  EXPECT_THAT(product_remarks("cpu", Twist::none), AllOf(HasSubstr("load: vectors"), HasSubstr("dot: multiply-adds")));
}

TEST(Explain, AnOperandThatIsComputedOrUsedTwiceIsStillCopied) {
  for (const auto& [target, transport] : {std::pair("sm_90a", "TMA"), {"sm_80", "cp.async"}}) {
    for (Twist twist : {Twist::scaled, Twist::reused}) {
      EXPECT_THAT(product_remarks(target, twist),
                  AllOf(ContainsRegex(std::string("load: ") + transport + "[^\n]*, and on to registers"),
                        Not(HasSubstr("!load"))));
    }
  }
}

TEST(Explain, AMissedConditionCostsOneStep) {
  EXPECT_THAT(product_remarks("sm_90a", Twist::fill),
              AllOf(HasSubstr("!load: no TMA, since its fill is not 0"), HasSubstr("load: cp.async, into")));
  EXPECT_THAT(product_remarks("sm_80", Twist::fill), Not(HasSubstr("!")));
  EXPECT_THAT(product_remarks("sm_90a", Twist::none, empty({64, 129}).slice(1, 0, 128)),
              AllOf(HasSubstr("!load: no cp.async, since the stride of"),
                    HasSubstr("load: an iteration ahead, into registers")));
}

TEST(Explain, ALargeGatherBesideWgmmaSaysOnceWhyItIsNotCopied) {
  const Kernel biased("biased", [](View a, View table, View c) {
    Tile sums = zeros({64, 64});
    for (Tile k : range(0, a.extent(1), 32)) {
      const Tile x = a.load({0, k}, {64, 32});
      sums = dot(x, x.t(), sums) + table.gather({abs(arange(64).unsqueeze(1) - arange(64) + k)});
    }
    c.store({0, 0}, sums);
  });
  const Target target = Target::parse("sm_90a");
  const TracedKernel traced = biased.trace(target, {}, empty({64, 128}), empty({256}, f32), empty({64, 64}));
  EXPECT_THAT(explain(traced, target).remarks,
              Contains(Field(&Remark::text, HasSubstr("no cp.async, since so many copies"))).Times(1));
}

TEST(Explain, EachObstacleToACopyIsNamed) {
  const std::pair<Twist, const char*> twists[] = {{Twist::written, "the kernel may write"},
                                                  {Twist::data_dependent, "its address, or the loops"}};
  for (const auto& [twist, cause] : twists) {
    EXPECT_THAT(product_remarks("sm_90a", twist), HasSubstr(std::string("!load: no TMA, since ") + cause));
    EXPECT_THAT(product_remarks("sm_80", twist), HasSubstr(std::string("!load: no cp.async, since ") + cause));
  }
  const Tensor wide = empty({64, 272});
  const std::pair<Tensor, const char*> tensors[] = {{empty({64, 130}).slice(1, 0, 128), "the stride of"},
                                                    {wide.slice(1, 1, 129), "the address of"},
                                                    {wide.reshape({64, 136, 2}).select(2, 0), "no axis of the box"}};
  for (const auto& [b, cause] : tensors) {
    EXPECT_THAT(product_remarks("sm_90a", Twist::none, b), HasSubstr(std::string("!load: no TMA, since ") + cause));
    EXPECT_THAT(product_remarks("spirv", Twist::none, b),
                HasSubstr(std::string("!load: no vectors of 16 bytes, since ") + cause));
  }
}

TEST(Explain, EachObstacleToTheTensorCoresIsNamed) {
  EXPECT_THAT(product_remarks("sm_90a", Twist::short_depth), HasSubstr("its K, 24, is not a multiple of 16"));
  EXPECT_THAT(product_remarks("sm_90a", Twist::small),
              AllOf(HasSubstr("!dot: no wgmma, since it has 32 rows or fewer"), HasSubstr("dot: mma.sync")));
  EXPECT_THAT(product_remarks("sm_89", Twist::none, empty({64, 128}, f32)), HasSubstr("they would round f32"));
  EXPECT_THAT(product_remarks("pvc", Twist::none, empty({64, 128}, f32)), HasSubstr("!dot: no XMX"));
}

TEST(Explain, AProductOfFewRowsSwapsItsOperands) {
  EXPECT_THAT(product_remarks("sm_90a", Twist::few_rows), AllOf(HasSubstr("dot: transposed, with its operands swapped"),
                                                                HasSubstr("dot: wgmma"), Not(HasSubstr("!dot"))));
}

TEST(Explain, OffsetsReductionsAndIndices) {
  const Kernel rows("rows", [](View x, Tile start, bool promises) {
    const Tile row = x.load({promises ? assume_multiple(start, 8) : start}, {4096});
    x.scatter({arange(4096) * 3}, row - row.max());
  });
  EXPECT_THAT(
      remarks("sm_80", {.warps = 4}, rows, empty({8192}), 0, false),
      AllOf(
          HasSubstr("!load: no vectors of 16 bytes, since the offset along axis 0 is not known to be a multiple of 8"),
          HasSubstr("reduce: in registers, by shuffles across 32 lanes, through shared memory across 4 warps"),
          HasSubstr("!store: no vectors, since the indices")));
  EXPECT_THAT(remarks("sm_80", {}, rows, empty({8192}), 0, true),
              AllOf(HasSubstr("load: vectors of 16 bytes"), Not(HasSubstr("!load"))));
}

TEST(Explain, RegistersSpillsAndOccupancy) {
  if (CudaToolkit::find().ptxas.empty()) GTEST_SKIP() << "there is no ptxas";
  const Kernel hold("hold", [](View x, int width) {
    const Tile row = x.load({0}, {width});
    x.store({0}, row / row.sum());
  });
  const Target target = Target::parse("sm_80");
  const Explanation small = explain(hold.trace(target, {.warps = 4}, empty({8}, f32), 512), target);
  EXPECT_EQ(small.threads, 128);
  ASSERT_TRUE(small.core);
  EXPECT_THAT(small.core->registers, AllOf(::testing::Gt(4), ::testing::Le(32)));
  EXPECT_EQ(small.core->spill_bytes, 0);
  EXPECT_EQ(small.core->occupancy, 1);
  const Explanation large = explain(hold.trace(target, {.warps = 32}, empty({8}, f32), 96 * 1024), target);
  EXPECT_GT(large.core->spill_bytes, 0);
  EXPECT_THAT(large.remarks.back().text, HasSubstr("spill to memory"));
}

TEST(Explain, OccupancyFollowsTheTightestLimit) {
  auto occupancy = [](const char* target, int registers, int threads, int shared_bytes) {
    CoreUse use = {.registers = registers};
    runtime::cuda::find_occupancy(use, Target::parse(target), threads, shared_bytes);
    return std::to_string(use.programs) + " " + use.limit;
  };
  EXPECT_EQ(occupancy("sm_90a", 168, 384, 0), "1 registers");
  EXPECT_EQ(occupancy("sm_90a", 37, 128, 0), "12 registers");
  EXPECT_EQ(occupancy("sm_90a", 32, 128, 113 << 10), "2 shared memory");
  EXPECT_EQ(occupancy("sm_90a", 32, 128, 114 << 10), "1 shared memory");
  EXPECT_EQ(occupancy("sm_86", 32, 32, 0), "16 programs");
  EXPECT_EQ(occupancy("sm_75", 32, 256, 0), "4 threads");
}

TEST(Stages, EachLeadsBackToTheUsersLines) {
  const int line = __LINE__ + 3;
  const Kernel root("root", [](View x) {
    const Tile values = x.load({0}, {256});
    const Tile roots = sqrt(values);
    x.store({0}, roots);
  });
  for (const char* name : {"cpu", "sm_90a", "spirv"}) {
    const Target target = Target::parse(name);
    TracedKernel traced = root.trace(target, {}, empty({256}, f32));
    traced.keeps_lines = true;
    for (const Stage& stage : compile_stages(traced, target).stages) {
      if (stage.file.starts_with("kernel.spv")) continue;
      std::istringstream lines(stage.contents);
      std::string text, from_line;
      auto origin = stage.origins.begin();
      for (int64_t index = 0; std::getline(lines, text); ++index) {
        while (origin != stage.origins.end() && origin->first <= index) ++origin;
        if (origin != stage.origins.begin() && origin[-1].line == line && origin[-1].file == __FILE__)
          from_line += text;
      }
      EXPECT_THAT(from_line, AllOf(HasSubstr("sqrt"), Not(HasSubstr("tile.store")), Not(HasSubstr("st.global"))))
          << name << " " << stage.file;
    }
  }
}

}  // namespace
}  // namespace inlay::test
