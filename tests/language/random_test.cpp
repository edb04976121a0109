// Random programs must give on each device what a plain evaluator gives. To try others:
//
//     INLAY_TEST_SEEDS="1000 2000" bin/language_test --gtest_filter='*Random*'
#include <array>
#include <cstdlib>
#include <deque>
#include <sstream>

#include "language/random_program.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using RandomPrograms = DeviceTest;
INLAY_ON_EACH_DEVICE(RandomPrograms);

/// The compiler's choice, or any that leaves a thread few enough elements for its code to build quickly.
int warps_for(const RandomProgram& program, unsigned seed, Device device) {
  constexpr int most_per_thread = 32;
  int warps = std::array{0, 1, 4, 0, 2, 8, 0, 16}[seed % 8];
  while (warps > 0 && warps * device.target().lanes * most_per_thread < program.largest_tile()) warps *= 2;
  return at_most(warps, device);
}

void check(unsigned seed, Device device) {
  const RandomProgram program(seed);
  const int warps = warps_for(program, seed, device), index = seed % 3 == 0 ? 2 : 1;
  SCOPED_TRACE("seed " + std::to_string(seed) + ", " + std::to_string(warps) + " warps\n" + program.listing());

  // The rows of the first two inputs are aligned, and those of the third are not.
  const Shape shapes[] = {{90, 136}, {140, 72}, {70, 75}};
  Evaluated want = {{}, index};
  std::deque<Filled> inputs;
  std::deque<Guarded> outputs;
  std::vector<Tensor> input_tensors, output_tensors;
  for (int i = 0; i < 3; ++i) {
    want.inputs.push_back(Array::whole(shapes[i], -RandomProgram::input_bound, RandomProgram::input_bound, i));
    input_tensors.push_back(inputs.emplace_back(want.inputs[i], RandomProgram::input_dtypes[i], device).tensor());
  }
  for (const auto& result : program.results())
    output_tensors.push_back(outputs.emplace_back(result.shape, result.dtype, device).tensor());

  const Kernel kernel("random_program", [&](std::vector<View> views, std::vector<View> results, Tile first_index) {
    Traced state = {views, first_index};
    program.trace(state);
    for (size_t i = 0; i < results.size(); ++i)
      results[i].store(Tiles(results[i].rank(), 0), state.registers.at(program.results()[i].id));
  });
  ASSERT_NO_THROW(kernel({.grid = {1}, .warps = warps}, input_tensors, output_tensors, index));
  program.evaluate(want);
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(matches(inputs[i], want.inputs[i])) << "input " << i;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const int id = program.results()[i].id;
    EXPECT_TRUE(matches(outputs[i], want.registers.at(id))) << "r" << id;
  }
}

TEST_P(RandomPrograms, AgreeWithTheEvaluator) {
  unsigned first = 0, end = 24;
  if (const char* seeds = std::getenv("INLAY_TEST_SEEDS")) std::istringstream(seeds) >> first >> end;
  ASSERT_LT(first, end);
  for (unsigned seed = first; seed < end; ++seed) check(seed, device());
}

}  // namespace
}  // namespace inlay::test
