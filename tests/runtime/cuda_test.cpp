// Living in someone else's CUDA program: their streams, their graphs.
#include <gmock/gmock.h>

#include <thread>

#include "cuda/api.h"
#include "runtime/slow_producer.h"
#include "support/device_test.h"
#include "support/graph.h"
#include "support/process.h"

namespace inlay::test {
namespace {

using runtime::cuda::api;
using runtime::cuda::check;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Cuda : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    if (!device().name().starts_with("cuda")) GTEST_SKIP() << "this is about CUDA";
    device().synchronize();  // Makes the context current.
  }

  static CUstream_st* new_stream(unsigned flags = runtime::cuda::stream_non_blocking) {
    CUstream_st* stream = nullptr;
    check(api.create_stream(&stream, flags), "make a stream");
    return stream;
  }
  Tensor make(const Stream& stream = {}) { return Tensor::zeros({SlowProducer::size}, i32, device(), stream); }
};
INLAY_ON_EACH_DEVICE(Cuda);

TEST_P(Cuda, APtxasThatFailsCostsOneWarning) {
  const Finished finished = run({"INLAY_PTXAS=/bin/false", "INLAY_CACHE_SIZE=0", "INLAY_DEVICE=" + device().name(),
                                 sibling("sample_program"), "2", "3"});
  EXPECT_EQ(finished.status, 0);
  EXPECT_EQ(occurrences(finished.err, "inlay: warning: "), 1) << finished.err;
  EXPECT_THAT(finished.err, HasSubstr("since ptxas could not: /bin/false ended with status 1"));
}

TEST_P(Cuda, OneKernelHasAModuleOnEachGpu) {
  const Finished finished =
      run({"INLAY_SIMULATOR_DEVICES=2", "INLAY_LOG=1", sibling("sample_program"), "--all-devices"});
  EXPECT_EQ(finished.status, 0) << finished.err;
  const std::string listed = run({"INLAY_SIMULATOR_DEVICES=2", sibling("inlay"), "devices"}).out;
  EXPECT_EQ(occurrences(finished.err, " for sm_"), occurrences(listed, "target sm_"));
}

TEST_P(Cuda, TheThreadKeepsItsContextWhichIsThePrimaryOne) {
  CUctx_st *primary = nullptr, *current = nullptr;
  check(api.retain_primary_context(&primary, std::stoi(device().name().substr(sizeof "cuda"))), "get the context");
  std::jthread([&] {
    EXPECT_THAT(make().to_vector<int>(), Each(0));
    check(api.current_context(&current), "tell the context");
  }).join();
  EXPECT_EQ(current, primary);
}

TEST_P(Cuda, WorkOnABorrowedStreamFollowsItsProducer) {
  const SlowProducer produce(device());
  CUstream_st* native = new_stream();
  const Tensor x = make();
  produce(x, 7, Stream::borrow(native, device()));
  const Stream again = Stream::borrow(native, device());
  EXPECT_EQ(again.native(), native);
  const Tensor y = x.clone(again).clone(again);  // The first clone is scratch memory, dropped at once.
  const Tensor other = make();
  EXPECT_THAT(y.to_vector<int>(), Each(7));
  EXPECT_THAT(other.to_vector<int>(), Each(0));
  check(api.destroy_stream(native), "destroy a stream");
}

TEST_P(Cuda, BorrowedStreamMayBeDestroyedWhileItsTensorsLive) {
  const SlowProducer produce(device());
  CUstream_st* native = new_stream();
  device().release_memory();
  const Stream stream = Stream::borrow(native, device());
  Tensor x = make(stream);
  produce(x, 7, stream);
  check(api.destroy_stream(native), "destroy a stream");
  x = {};
  EXPECT_THAT(make().to_vector<int>(), Each(0));
  device().release_memory();
}

TEST_P(Cuda, ThePerThreadStreamIsAnotherQueueInEachThread) {
  void* const handle = reinterpret_cast<void*>(runtime::cuda::per_thread_stream);
  const SlowProducer produce(device());
  const Stream stream = Stream::borrow(handle, device());
  const runtime::Queue* const mine = &stream.queue(device());
  EXPECT_EQ(&Stream::borrow(handle, device()).queue(device()), mine);
  const Tensor made_here = make(stream);
  produce(made_here, 7, stream);
  produce(make(stream), 8, stream);  // Dropped at once, and written late.
  std::jthread([&] {
    EXPECT_NE(&stream.queue(device()), mine);
    EXPECT_EQ(&stream.queue(device()), &Stream::borrow(handle, device()).queue(device()));
    const Tensor fresh = make(stream), copy = made_here.clone(stream);
    EXPECT_THAT(fresh.to_vector<int>(), Each(0));
    EXPECT_THAT(copy.to_vector<int>(), Each(7));
  }).join();
}

TEST_P(Cuda, APinnedSourceMayChangeOnceItsUploadHasReturned) {
  const SlowProducer produce(device());
  const Stream stream = Stream::create(device());
  for (const int count : {16, 1 << 20}) {
    const Tensor pinned = Tensor::pinned({count}, i32, device()), busy = make(stream);
    int* const source = static_cast<int*>(pinned.data());
    std::fill_n(source, count, 1);
    produce(busy, 7, stream);
    const Tensor uploaded = Tensor::from_bytes(source, count * sizeof(int), {count}, i32, device(), stream);
    std::fill_n(source, count, 2);
    const Tensor moved = pinned.on_host().to(device());
    std::fill_n(source, count, 3);
    EXPECT_EQ(std::ranges::count(uploaded.to_vector<int>(), 1), count);
    EXPECT_EQ(std::ranges::count(moved.to_vector<int>(), 2), count);
  }
}

TEST_P(Cuda, ReadingPinnedMemoryOnTheHostWaitsForTheGpu) {
  const SlowProducer produce(device());
  const Kernel refuse("refuse", [](View x) { inlay::check(x.at({0}) != 7, "it is 7"); });
  const Stream stream = Stream::create(device());
  const Tensor pinned = Tensor::pinned({SlowProducer::size}, i32, device()), host = pinned.on_host();
  produce(pinned, 6, stream);
  EXPECT_THAT(host.to_vector<int>(), Each(6));
  produce(pinned, 7, stream);
  refuse({.grid = {1}, .stream = stream}, pinned);
  EXPECT_THAT(error_of([&] { host.to(device()); }), HasSubstr("it is 7"));
}

TEST_P(Cuda, FirstLaunchEverIsCapturedAndReplays) {
  for (const unsigned flags : {runtime::cuda::stream_non_blocking, 0U}) {
    Kernel add("add" + std::to_string(flags),
               [](View x, View y) { x.store({0}, x.load({0}, {2}) + y.load({0}, {2})); });
    CUstream_st* native = new_stream(flags);
    const Tensor total = Tensor::zeros({2}, i32, device());
    Tensor made_inside;
    {
      const Graph graph(native, [&] {
        const Stream stream = Stream::borrow(native, device());
        EXPECT_TRUE(stream.capturing());
        add({.grid = {1}, .stream = stream}, total, Tensor::from(std::vector{1, 10}, {2}, device(), stream));
        made_inside = total.clone(stream);
      });
      EXPECT_THAT(total.to_vector<int>(), ElementsAre(0, 0));

      // These would get the dropped table's memory, were it not the graph's.
      const Tensor others[] = {Tensor::full({2}, -5, i32, device()), Tensor::full({2}, -5, i32, device())};
      device().synchronize();
      for (int i = 0; i < 3; ++i) graph.replay();
      for (const Tensor& other : others) EXPECT_THAT(other.to_vector<int>(), Each(-5));
    }
    EXPECT_THAT(made_inside.to_vector<int>(), ElementsAre(3, 30));
    check(api.destroy_stream(native), "destroy a stream");
  }
}

TEST_P(Cuda, TensorsMayComeAndGoBesideACapture) {
  const Stream stream = Stream::create(device());
  make(stream);
  Tensor result, dropped = make();
  const Graph graph(stream.native(), [&] {
    dropped = {};
    result = Tensor::empty({SlowProducer::size}, i32, device());
    result.fill(7, stream);
    EXPECT_THAT(error_of([&] { stream.synchronize(); }), HasSubstr("while it is captured"));
  });
  graph.replay();
  EXPECT_THAT(result.to_vector<int>(), Each(7));
}

TEST_P(Cuda, ACheckFailsAtEachReplayOfAGraph) {
  const Kernel kernel("captured_check", [](View x) { inlay::check(x.at({0}) != 0, "it is zero"); });
  const Stream stream = Stream::create(device());
  const Tensor x = make(stream);
  const Graph graph(stream.native(), [&] { kernel({.grid = {1}, .stream = stream}, x); });
  stream.synchronize();
  for (int replay = 0; replay < 2; ++replay) {
    graph.replay();
    EXPECT_THAT(error_of([&] { stream.synchronize(); }), HasSubstr("check: it is zero"));
  }
}

}  // namespace
}  // namespace inlay::test
