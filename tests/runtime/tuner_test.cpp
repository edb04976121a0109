// Tuning, timing and warming.
#include <gmock/gmock.h>

#include <thread>

#include "support/device_test.h"
#include "support/graph.h"

namespace inlay::test {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const Kernel add("add", [](View x, View step, int width) {
  const Tile first = program_id(0) * width;
  x.store({first}, x.load({first}, {width}) + step.at({}));
});

class Tuning : public DeviceTest {
 protected:
  // No earlier process has left a winner under it.
  static std::string fresh_name() {
    return "test " + std::to_string(std::chrono::system_clock::now().time_since_epoch().count());
  }

  Tensor counters() const { return Tensor::zeros({256}, i32, device()); }
  void increment(const Tensor& x, int width, const Stream& stream = {}) const {
    add({.grid = {cdiv(x.elements(), width)}, .stream = stream}, x, Tensor::full({}, 1, i32, device(), stream), width);
  }
};
INLAY_ON_EACH_DEVICE(Tuning);

TEST_P(Tuning, UpdatesInPlaceExactlyOnceAndTunesOnceForEachKey) {
  const Tuner<int> tuner(fresh_name(), {32, 64, 256});
  const Tensor x = counters();
  int calls = 0;
  auto run = [&](int key) {
    calls = 0;
    tuner(device(), {key, x.dtype()}, [&](int width) { increment(x, width), ++calls; });
    return calls;
  };
  EXPECT_GT(run(1), 3);
  EXPECT_THAT(x.to_vector<int>(), Each(1));
  EXPECT_EQ(run(1), 1);
  EXPECT_GT(run(2), 3);
  EXPECT_THAT(x.to_vector<int>(), Each(3));
}

TEST_P(Tuning, ThoseThatWaitLose) {
  const Tensor x = counters();
  auto launch = [&](int width) {
    increment(x, width);
    if (width == 64) return;
    device().synchronize();  // Or the device might reach the starting event only after the sleep.
    std::this_thread::sleep_for(200ms);
  };
  EXPECT_EQ(Tuner<int>(fresh_name(), {32, 64, 128})(device(), {}, launch), 64);
}

TEST_P(Tuning, RestoresWhateverIsWritten) {
  const Kernel bump("bump", [](View table) {
    const Tile place = pointer(i32, table.at({0}));
    store(place, load(place) + 1);
  });
  const Tensor x = counters(), copy = counters(), reached = Tensor::zeros({1}, i32, device());
  const Tensor table = Tensor::from(std::vector{reinterpret_cast<int64_t>(reached.data())}, {1}, device());
  const Tensor columns = x.reshape({128, 2});
  Tuner<int>(fresh_name(), {32, 64})(device(), {}, [&](int width) {
    columns.select(1, 0).copy_from(copy.slice(0, 0, 128));
    increment(x, width);
    copy.copy_from(x);
    bump({.grid = {1}}, table);
    reached.keep_alive();
  });
  EXPECT_THAT(x.to_vector<int>(), Each(1));
  EXPECT_THAT(copy.to_vector<int>(), Each(1));
  EXPECT_THAT(reached.to_vector<int>(), ElementsAre(1));
}

TEST_P(Tuning, SkipsWhatDoesNotFit) {
  const Tensor x = counters(), one = Tensor::full({}, 1, i32, device());
  auto launch = [&](std::pair<int, int> choice) { add({.grid = {1}, .warps = choice.second}, x, one, choice.first); };
  std::vector<std::pair<int, int>> unfit = {{1 << 30, 0}, {256, -1}};
  if (!device().is_cpu()) unfit.emplace_back(256, 4096);
  const Tuner<std::pair<int, int>> hopeless("hopeless", unfit);
  EXPECT_THAT(error_of([&] { hopeless(device(), {}, launch); }),
              AllOf(HasSubstr("tuning 'hopeless': no candidate works"), HasSubstr("in kernel 'add'")));
  EXPECT_THAT(x.to_vector<int>(), Each(0));

  unfit.emplace_back(256, 1);
  EXPECT_EQ(Tuner(fresh_name(), unfit)(device(), {}, launch), std::pair(256, 1));
  EXPECT_THAT(x.to_vector<int>(), Each(1));
  EXPECT_THAT(error_of([&] { Tuner<int>("empty", {})(device(), {}, [](int) {}); }), HasSubstr("no candidates"));
}

TEST_P(Tuning, AnyOtherExceptionLeavesTheTensorsAsTheyWere) {
  const Tensor x = counters();
  int calls = 0;
  auto launch = [&](int width) {
    increment(x, width);
    if (++calls == 4) throw std::logic_error("the user's own");
  };
  EXPECT_THROW(Tuner<int>(fresh_name(), {32, 64})(device(), {}, launch), std::logic_error);
  EXPECT_THAT(x.to_vector<int>(), Each(0));
}

TEST_P(Tuning, TwoThreadsTuneOneKernel) {
  const Tuner<int> tuner(fresh_name(), {32, 64, 128});
  const Tensor tensors[] = {counters(), counters()};
  auto tune = [&](const Tensor& x) {
    const Stream stream = Stream::create(device());
    tuner(stream, {}, [&](int width) { increment(x, width, stream); });
  };
  {
    const std::jthread first(tune, tensors[0]), second(tune, tensors[1]);
  }
  for (const Tensor& x : tensors) EXPECT_THAT(x.to_vector<int>(), Each(1));
}

TEST_P(Tuning, ACandidateMayUseATuner) {
  const Tuner<int> outer(fresh_name(), {1, 2}), inner(fresh_name(), {32, 64});
  const Tensor x = counters();
  outer(device(), {}, [&](int key) { inner(device(), {key}, [&](int width) { increment(x, width); }); });
  EXPECT_THAT(x.to_vector<int>(), Each(1));
}

TEST_P(Tuning, AGraphGetsOneCandidateOnce) {
  if (!device().name().starts_with("cuda")) GTEST_SKIP() << "this is about CUDA";
  const Stream stream = Stream::create(device());
  const Tensor x = counters(), before = counters();
  const Graph graph(stream.native(), [&] {
    Tuner<int>(fresh_name(), {1 << 30, 32, 64})(stream, {}, [&](int width) {
      before.copy_from(x, stream);
      increment(x, width, stream);
    });
  });
  for (int replay = 0; replay < 2; ++replay) graph.replay();
  EXPECT_THAT(x.to_vector<int>(), Each(2));
  EXPECT_THAT(before.to_vector<int>(), Each(1));
}

TEST_P(Tuning, MeasureCountsItsRunsAndOrdersItsFigures) {
  const Tensor x = counters();
  int prepared = 0;
  const TimingOptions options = {
      .stream = Stream::default_of(device()), .seconds = 0, .least_runs = 4, .prepare = [&] { ++prepared; }};
  const Timing timing = measure([&] { increment(x, 256); }, options);
  EXPECT_EQ(timing.runs, 4);
  EXPECT_EQ(prepared, 5);
  EXPECT_THAT(x.to_vector<int>(), Each(5));
  EXPECT_GT(timing.fastest, 0);
  EXPECT_GE(timing.median, timing.fastest);
  EXPECT_GE(timing.spread, 0);
  EXPECT_THAT(error_of([] { measure([] {}, {.least_runs = 0}); }), HasSubstr("least_runs must be positive"));
}

TEST_P(Tuning, WarmingChangesNoTensorAndALaunchMayOvertakeIt) {
  const Tensor x = counters();
  const Warming warming([&] {
    x.fill(9);
    for (int width : {8, 16, 24, 40}) increment(x, width);
  });
  increment(x, 40);
  warming.wait();
  EXPECT_TRUE(warming.done());
  EXPECT_THAT(x.to_vector<int>(), Each(1));
}

TEST_P(Tuning, WarmingKeepsItsErrorsAndItsKernels) {
  const Tensor x = counters();
  const Warming warming([&] {
    const CudaFunction absent("absent", f32, "");
    const Kernel local("local", [&](View y) { y.store({0}, absent(y.at({0}))); });
    local({.grid = {1}}, x);
  });
  EXPECT_THAT(error_of([&] { warming.wait(); }), HasSubstr("in kernel 'local'"));
}

}  // namespace
}  // namespace inlay::test
