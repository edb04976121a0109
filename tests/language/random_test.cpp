// A quick run of random programs on each device, and the checks of the machinery that makes and shrinks them.
#include <gmock/gmock.h>

#include <set>

#include "random/elements.h"
#include "random/forms.h"
#include "random/generator.h"
#include "random/runner.h"
#include "random/shrinker.h"
#include "support/device_test.h"

namespace inlay::fuzz {
namespace {

using ::testing::HasSubstr;

using RandomPrograms = test::DeviceTest;
INLAY_ON_EACH_DEVICE(RandomPrograms);

TEST_P(RandomPrograms, AgreeWithTheEvaluator) {
  const Stream stream = Stream::default_of(device());
  auto fails = [&](const Program& program, const Evaluation& expected) {
    return run(program, expected, stream).has_value();
  };
  for (int seed = 0; seed < 60; ++seed) {
    const auto [program, expected] = generate(seed);
    const std::optional<Disagreement> wrong = run(program, expected, stream);
    ASSERT_FALSE(wrong) << "seed " << seed << ": " << wrong->what << "\nshrunk:\n" << listing(shrink(program, fails));
  }
}

int count(const Program& program, Op op) {
  int found = 0;
  for_each_statement(program.body, [&](const Statement& statement) { found += statement.op == op; });
  return found;
}

Case first_with(Op op) {
  for (int seed = 0;; ++seed) {
    Case found = generate(seed);
    if (count(found.program, op) > 0 && count(found.program, Op::loop) > 0) return found;
  }
}

TEST(RandomProgram, AWrongElementIsReported) {
  auto [program, expected] = generate(0);
  const Parameter& last = program.parameters.back();
  expected.memories.back()[last.origin] = 99;
  const std::optional<Disagreement> wrong = run(program, expected, Stream::default_of(Device::cpu()));
  ASSERT_TRUE(wrong);
  EXPECT_THAT(wrong->what, ::testing::AllOf(HasSubstr("1 wrong"), HasSubstr("not 99")));
}

TEST(RandomProgram, ShrinksToTheOperationThatFails) {
  const Program small = shrink(first_with(Op::concat).program, [](const Program& program, const Evaluation&) {
    return count(program, Op::concat) > 0;
  });
  EXPECT_EQ(count(small, Op::concat), 1) << listing(small);
  EXPECT_EQ(count(small, Op::loop), 0) << listing(small);
  EXPECT_LE(small.parameters.size(), 3) << listing(small);
  EXPECT_THAT(listing(small), ::testing::ContainsRegex(R"(Tile v[0-9]+ = concat\(\{v[0-9]+, v[0-9]+\}, [0-3]\);)"));
}

TEST(RandomProgram, ResultsThatMayDifferAreRecognized) {
  EXPECT_THROW(binary(Op::multiply, 4097, 4097, f32), Unspecified);
  EXPECT_THROW(binary(Op::divide, -128, -1, i8), Unspecified);
  EXPECT_THROW(require_exact_sum({0.5, 1}, 100), Unspecified);
  EXPECT_EQ(binary(Op::floordiv, -36, 5, i32), -8);
}

}  // namespace
}  // namespace inlay::fuzz
