// Which wait a failed `check` is thrown at, among threads and streams.
#include <gmock/gmock.h>
#include <malloc.h>

#include <atomic>
#include <thread>

#include "support/device_test.h"

namespace inlay::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Kernel validate("validate", [](View out, Tile value) {
  check(value >= 0, "a value is negative");
  out.store({0}, value);
});

class FailedChecks : public DeviceTest {
 protected:
  Tensor request(int value, const Stream& stream = {}) const {
    const Tensor out = Tensor::empty({1}, i32, device(), stream);
    validate({.grid = {1}, .stream = stream}, out, value);
    return out;
  }

  static void expect_failure(const std::function<void()>& wait) {
    EXPECT_THAT(error_of(wait), HasSubstr("a value is negative"));
    EXPECT_NO_THROW(wait());
  }
};
INLAY_ON_EACH_DEVICE(FailedChecks);

TEST_P(FailedChecks, BelongToTheirStream) {
  const Stream bad = Stream::create(device()), good = Stream::create(device());
  request(-1, bad);
  request(1, good);
  good.synchronize();
  good.record().synchronize();
  std::jthread([&] {
    EXPECT_THAT(request(2, good).to_vector<int>(), ElementsAre(2));
    device().synchronize();
    expect_failure([&] { bad.record().synchronize(); });
  }).join();
}

TEST_P(FailedChecks, InTheDefaultStreamBelongToTheirThread) {
  const Tensor bad = request(-1);
  std::jthread([&] {
    EXPECT_THAT(request(2).to_vector<int>(), ElementsAre(2));
    EXPECT_NO_THROW(Stream::default_of(device()).synchronize());
    EXPECT_NO_THROW(device().synchronize());
  }).join();
  expect_failure([&] { bad.to_vector<int>(); });
}

TEST_P(FailedChecks, AlsoReachWhoeverReadsTheResult) {
  const Tensor bad = request(-1);
  std::jthread([&] { expect_failure([&] { bad.to_vector<int>(); }); }).join();
  expect_failure([&] { device().synchronize(); });
}

TEST_P(FailedChecks, OutliveTheirThreadTheirStreamAndTheirKernel) {
  std::jthread([&] {
    const Kernel brief("brief", [] { check(false, "a value is negative"); });
    brief({.grid = {1}, .stream = Stream::create(device())});
  }).join();
  for (int i = 0; i < 40; ++i) request(i, Stream::create(device()));
  expect_failure([&] { device().synchronize(); });
}

TEST_P(FailedChecks, ManyThreadsEachGetTheirOwn) {
  std::vector<std::jthread> threads(4);
  for (size_t number = 0; number < threads.size(); ++number) {
    threads[number] = std::jthread([&, number] {
      for (int i = 0; i < 20; ++i) {
        const Stream stream = number % 2 == 0 ? Stream::create(device()) : Stream();
        const Tensor out = request(i % 3 == 0 ? -1 : i, stream);
        if (i % 3 == 0) {
          expect_failure([&] { i % 2 == 0 ? device().synchronize() : void(out.to_vector<int>()); });
        } else {
          EXPECT_THAT(out.to_vector<int>(), ElementsAre(i));
        }
      }
    });
  }
}

TEST(CheckingKernel, DoesNotHoldUpAWaitWhileItRuns) {
  const Kernel spin("spin", [](View flags) {
    check(flags.extent(0) == 2, "there must be two flags");
    flags.atomic_exchange({0}, 1);
    repeat_while([&] { return flags.atomic_load({1}, {1}) == 0; }, [] {});
  });
  int flags[2] = {};
  const std::jthread spinner([&] { spin({.grid = {1}}, Tensor::borrow(flags, {2}, {1}, i32, Device::cpu())); });
  while (std::atomic_ref(flags[0]) == 0) std::this_thread::yield();
  EXPECT_THAT(Tensor::full({1}, 7, i32, Device::cpu()).to_vector<int>(), ElementsAre(7));
  Device::cpu().synchronize();
  std::atomic_ref<int>{flags[1]} = 1;
}

TEST(CheckingKernel, LeavesNothingBehindOnceItIsDropped) {
  const Tensor x = Tensor::zeros({1}, f32, Device::cpu());
  auto heap_after = [&](int requests) {
    for (int i = 0; i < requests; ++i) {
      const std::string message = std::string(1000, '.') + std::to_string(i);
      const Kernel kernel("brief", [&](View x) { check(x.at({0}) >= 0, message); });
      kernel({.grid = {1}, .stream = i % 2 == 0 ? Stream::create(Device::cpu()) : Stream()}, x);
    }
    return static_cast<int64_t>(::mallinfo2().uordblks + ::mallinfo2().hblkhd);
  };
  const int64_t warm = heap_after(100);
  EXPECT_LT(heap_after(4000) - warm, 600'000);
}

}  // namespace
}  // namespace inlay::test
