// Checked mode: each fault is reported with its line, its program and its values, and right kernels pass.
#include <gmock/gmock.h>

#include "cpu/checked_driver.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using runtime::Checks;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Device checked(Checks checks = Checks::faults) {
  static auto* faults = new runtime::CheckedDriver(Checks::faults);
  static auto* with_nan = new runtime::CheckedDriver(Checks::faults_and_nan);
  return Device(checks == Checks::faults ? *faults : *with_nan);
}

std::string at_line(int line) { return __FILE__ ":" + std::to_string(line) + ": in kernel "; }

TEST(Checked, PointerPastATensorIsStoppedBeforeItWrites) {
  const int line = __LINE__ + 1;
  const Kernel fill("fill", [](View out) { store(out.data() + program_id(1) * 4 + arange(4), 7); });
  const Tensor whole = Tensor::zeros({8}, i32, checked());
  EXPECT_EQ(error_of([&] { fill({.grid = {1, 2}}, whole.slice(0, 0, 6)); }),
            at_line(line) +
                "'fill': store out of bounds: argument 1 has the shape [6] and the strides [1], and the pointer's " +
                "offset is 6, at element [2] of the tile, in program [0, 1, 0]");
  EXPECT_THAT(whole.to_vector<int>(), ElementsAre(7, 7, 7, 7, 7, 7, 0, 0));
  fill({.grid = {1, 2}}, whole);
  EXPECT_THAT(whole.to_vector<int>(), Each(7));
}

TEST(Checked, PointerMustReachAnElementOfItsOwnTensor) {
  const Kernel read("read", [](View x, Tile offset, View out) { out.store({}, load(x.data() + offset)); });
  const Tensor matrix = Tensor::zeros({4, 6}, f32, checked()), out = Tensor::zeros({}, f32, checked());
  const Tensor left = matrix.slice(1, 0, 4);
  const Tensor backwards = Tensor::borrow(matrix.select(0, 3).data(), {4, 2}, {-6, 1}, f32, checked());
  for (int offset : {0, 3, 6, 21}) read({.grid = {1}}, left, offset, out);
  for (int offset : {-1, 4, 11, 22, 1 << 30}) {
    EXPECT_THAT(
        error_of([&] { read({.grid = {1}}, left, offset, out); }),
        HasSubstr(
            "load out of bounds: argument 1 has the shape [4, 4] and the strides [6, 1], and the pointer's offset is " +
            std::to_string(offset) + ", in program [0, 0, 0]"));
  }
  for (int offset : {1, -18, -5}) read({.grid = {1}}, backwards, offset, out);
  for (int offset : {2, -19, -4}) error_of([&] { read({.grid = {1}}, backwards, offset, out); });
  error_of([&] { read({.grid = {1}}, matrix.slice(0, 0, 0), 0, out); });
}

TEST(Checked, PointerFromANumberMustReachALivingOrBorrowedTensor) {
  const Kernel count("count", [](Tile address, Tile length) {
    View::from(pointer(i32, address), {length}, {1}).atomic_add({0}, full({8}, 1, i32));
  });
  auto run = [&](const void* address, int length) {
    count({.grid = {1}, .stream = Stream::default_of(checked())}, reinterpret_cast<intptr_t>(address), length);
  };
  Tensor x = Tensor::zeros({5}, i32, checked());
  const void* address = x.data();
  run(address, 5);
  EXPECT_THAT(error_of([&] { run(address, 6); }),
              AllOf(HasSubstr("atomic out of bounds: no tensor"), HasSubstr("element [5]")));
  x = {};
  error_of([&] { run(address, 1); });

  static int own[8];
  error_of([&] { run(own, 1); });
  Tensor::borrow(own + 3, {3}, {1}, i32, checked());
  Tensor::borrow(own, {4}, {1}, i32, checked());
  run(own, 6);
  error_of([&] { run(own, 7); });
}

TEST(Checked, MaskedLanesAndBoxesPastTheEdgeAreNoFault) {
  const Kernel copy("copy", [](View x, View y) {
    const Tile i = arange(64);
    y.store({-2}, load(x.data() + i, i < 3) + x.load({0}, {64}));
    print("{}", x.at({100}));
  });
  const Tensor x = Tensor::from(std::vector{1, 2, 3}, {3}, checked()), y = Tensor::zeros({2}, i32, checked());
  copy({.grid = {1}}, x, y);
  EXPECT_THAT(y.to_vector<int>(), ElementsAre(6, 0));
}

TEST(Checked, FalseAssumption) {
  const int line = __LINE__ + 1;
  const Kernel promise("promise", [](View x, Tile step) { x.load({assume_multiple(program_id(0) * step, 8)}, {8}); });
  const Tensor x = Tensor::zeros({64}, f32, checked());
  promise({.grid = {4}}, x, -16);
  EXPECT_EQ(error_of([&] { promise({.grid = {4}}, x, 12); }),
            at_line(line) + "'promise': assume_multiple: 12 is not a multiple of 8, in program [1, 0, 0]");
}

TEST(Checked, EveryIntegerDivisionByZero) {
  const Kernel divide("divide", [](View a, View b, int how) {
    const Tile x = a.load({0}, {3}), y = b.load({0}, {3});
    a.store({0}, how == 0 ? x / y : how == 1 ? x % y : how == 2 ? cdiv(x, y) : how == 3 ? floordiv(x, y) : x / 0);
  });
  for (DType dtype : {i32, u8, i64}) {
    const Tensor a = Tensor::from(std::vector{9, 8, 7}, {3}, checked()).to(dtype);
    const Tensor b = Tensor::from(std::vector{1, 0, 2}, {3}, checked()).to(dtype);
    for (int how = 0; how < 4; ++how) {
      EXPECT_THAT(error_of([&] { divide({.grid = {1}}, a, b, how); }),
                  AllOf(StartsWith(__FILE__), HasSubstr(": 8 is divided by zero, at element [1] of the tile")));
    }
    EXPECT_THAT(error_of([&] { divide({.grid = {1}}, a, b, 4); }), HasSubstr(": 9 is divided by zero"));
  }
}

TEST(Checked, AZeroStepIsNoDivisionByZero) {
  const Kernel loop("loop", [](View x, Tile step) {
    for (Tile i : range(0, 4, step)) x.store({i}, 1);
  });
  const Tensor x = Tensor::zeros({4}, i32, checked());
  loop({.grid = {1}}, x, 0);
  EXPECT_THAT(x.to_vector<int>(), Each(0));
}

TEST(Checked, TwoProgramsWriteOneElement) {
  const int line = __LINE__ + 1;
  const Kernel mark("mark", [](View x, Tile step) { x.store({1, program_id(0) * step}, full({1, 4}, 1, f16)); });
  const Tensor x = Tensor::zeros({16, 2}, f16, checked()).transposed(0, 1);
  for (int again = 0; again < 2; ++again) mark({.grid = {4}}, x, 4);
  EXPECT_EQ(error_of([&] { mark({.grid = {4}}, x, 3); }),
            at_line(line) +
                "'mark': two programs write one element without atomics: program [0, 0, 0] wrote element [1, 3] of "
                "argument 1 " +
                "on line " + std::to_string(line) + ", and it is written again, at element [0, 0] of the tile, in " +
                "program [1, 0, 0]");
}

TEST(Checked, AtomicsLocksAndOneProgramsOwnWritesAreNoRace) {
  const Kernel share("share", [](View lock, View total, View own) {
    own.scatter({program_id(0) + arange(2) * 0}, 1);
    own.store({program_id(0)}, 2);
    total.atomic_add({0}, 1);
    repeat_while([&] { return lock.atomic_compare_swap({}, 0, 1, MemoryOrder::acquire) != 0; }, [] {});
    total.store({1}, total.at({1}) + 1);
    lock.atomic_exchange({}, 0, MemoryOrder::release);
  });
  const Tensor total = Tensor::zeros({2}, i32, checked());
  share({.grid = {5}}, Tensor::zeros({}, i32, checked()), total, Tensor::zeros({5}, i32, checked()));
  EXPECT_THAT(total.to_vector<int>(), Each(5));
}

TEST(Checked, FirstNanOnRequest) {
  const int line = __LINE__ + 3;
  const Kernel normalize("normalize", [](View x) {
    const Tile row = x.load({program_id(0), 0}, {1, 2}).to(f32);
    const Tile centered = row - row.max();
    x.store({program_id(0), 0}, exp(centered));
  });
  auto run = [&](float value, Checks checks) {
    normalize({.grid = {2}}, Tensor::from(std::vector<float>{1, 2, 0.5, value}, {2, 2}, checked(checks)));
  };
  run(inf, Checks::faults);
  run(3, Checks::faults_and_nan);
  EXPECT_EQ(error_of([&] { run(inf, Checks::faults_and_nan); }),
            at_line(line) + "'normalize': the first NaN: a difference gives it, from inf and inf, at element [0, 1] " +
                "of the tile, in program [1, 0, 0]");
  EXPECT_THAT(
      error_of([&] { run(NAN, Checks::faults_and_nan); }),
      StartsWith(at_line(line - 1) + "'normalize': the first NaN: a load of argument 1 gives it, at element [0, 1]"));
}

}  // namespace
}  // namespace inlay::test
