// A traced loop that changes C++ state is an error on any device, whatever the caches hold.
#include <gmock/gmock.h>

#include "support/device_test.h"
#include "support/process.h"

namespace inlay::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

const Launch one = {.grid = {1}};

std::string at_line(int line) { return __FILE__ ":" + std::to_string(line) + ": in kernel "; }

using Retrace = DeviceTest;
INLAY_ON_EACH_DEVICE(Retrace);

TEST_P(Retrace, ABodyThatDependsOnItsOwnChangesIsRefused) {
  const Tensor x = Tensor::zeros({8}, f32, device());
  const int line = __LINE__ + 3;
  const Kernel toggle("toggle", [](View x) {
    int buffer = 0;
    for (Tile i : range(4)) {
      x.store({buffer}, i);
      buffer ^= 1;
    }
  });
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(error_of([&] { toggle(one, x); }),
                AllOf(StartsWith(at_line(line) + "'toggle': range: this loop changes C++ state"),
                      HasSubstr("line " + std::to_string(line + 1) + " does something else")));
  }
  EXPECT_THAT(error_of([&] { toggle.trace(device().target(), {}, x); }), HasSubstr("changes C++ state"));

  const Kernel swap("swap", [](View x) {
    Tiles front = {zeros({8})}, back = {zeros({8})};
    Tile n = full({}, 3, i32);
    repeat_while([&] { return n > 0; },
                 [&] {
                   back[0] = front[0] + 1;
                   std::swap(front, back);
                   n -= 1;
                 });
    x.store({0}, front[0]);
  });
  EXPECT_THAT(error_of([&] { swap(one, x); }), HasSubstr("repeat_while: this loop changes C++ state"));

  const Kernel walk("walk", [](View x) {
    const Tiles parts = {zeros({8})};
    size_t next = 0;
    for (Tile i : range(4)) x.store({i}, parts.at(next++));
  });
  EXPECT_THAT(error_of([&] { walk(one, x); }), HasSubstr("a traced loop changes C++ state"));
  EXPECT_THAT(x.to_vector<float>(), ::testing::Each(0));
}

TEST_P(Retrace, CodeAfterALoopThatDependsOnItsChangesIsRefused) {
  const int line = __LINE__ + 4;
  const Kernel count("count", [](View x) {
    int iterations = 0;
    for ([[maybe_unused]] Tile i : range(x.extent(0))) ++iterations;
    x.store({0}, iterations);
  });
  EXPECT_THAT(error_of([&] { count(one, Tensor::zeros({8}, f32, device())); }),
              StartsWith(at_line(line) + "'count': a traced loop changes C++ state"));
}

TEST_P(Retrace, StateThatTheKernelDoesNotDependOnIsNoError) {
  int calls = 0, visits = 0;
  const Kernel kernel("harmless", [&](View x) {
    Tile total = full({}, 0);
    for (Tile i : range(3)) {
      ++visits;
      std::vector<Tile> own(2);
      for (int unrolled = 0; unrolled < 2; ++unrolled) own[unrolled] = i + unrolled;
      total += own[0] + own[1];
      check(total >= 0, "the total is negative");
    }
    x.store({0}, total);
    x.store({1}, ++calls);  // Differs at each trace, through no fault of the loop's.
  });
  const Tensor x = Tensor::zeros({2}, f32, device());
  kernel(one, x);
  EXPECT_THAT(x.to_vector<float>(), ElementsAre(9, 1));
}

TEST(RetraceCost, GrowsWithTheDepthOfLoopsAndNotExponentially) {
  constexpr int depth = 40;
  int visits = 0;
  const Kernel nest("nest", [&](View x) {
    const std::function<void(int)> descend = [&](int level) {
      if (level == depth) return ++visits, x.store({0}, x.at({0}) + load(pointer(f32, x.data()) + 1));
      for ([[maybe_unused]] Tile i : range(1)) descend(level + 1);
    };
    descend(0);
  });
  const Tensor x = Tensor::from(std::vector<float>{0, 5}, {2}, Device::cpu());
  nest(one, x);
  EXPECT_THAT(x.to_vector<float>(), ElementsAre(5, 5));
  EXPECT_LE(visits, depth + 2);
}

int traces = 0;

template <int step>
void sum_into(View x) {
  ++traces;
  int place = 0;
  for (Tile i : range(4)) {
    x.store({place}, x.at({place}) + i);
    place += step;
  }
}

TEST(RetraceCost, TheSameCodeIsCheckedOnceAndOtherCodeWithTheSameIrAgain) {
  const TemporaryDirectory folder;
  const ScopedVariable cache("INLAY_CACHE_DIR", folder / "cache"), size("INLAY_CACHE_SIZE", "1G");
  const Tensor x = Tensor::zeros({4}, f32, Device::cpu());
  auto traces_of_new_kernel = [&] {
    traces = 0;
    Kernel("sum", sum_into<0>)(one, x);
    return traces;
  };
  EXPECT_EQ(traces_of_new_kernel(), 2);
  EXPECT_EQ(traces_of_new_kernel(), std::getenv("INLAY_CHECK") ? 2 : 1);
  EXPECT_THAT(error_of([&] { Kernel("sum", sum_into<1>)(one, x); }), HasSubstr("changes C++ state"));
}

}  // namespace
}  // namespace inlay::test
