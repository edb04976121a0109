// Sharded attention through NCCL, with a rank in a thread of its own for each GPU there is.
#include <inlay/ops.h>
#include <inlay/ops/nccl.h>

#include <bit>
#include <thread>

#include "support/array.h"
#include "support/device_test.h"
#include "support/graph.h"

namespace inlay::test {
namespace {

void run_rank(ncclComm_t handle, Device device) {
  ops::NcclCommunicator communicator(handle);
  auto noise = [&](const Shape& shape, unsigned seed) {
    return Tensor::from(Array::noise(shape, bf16, seed).values, shape, device).to(bf16);
  };
  const Tensor q = noise({2, 300, 8, 64}, 1), k = noise({2, 300, 2, 64}, 2), v = noise(k.shape(), 3),
               weight = noise({96, 512}, 4);
  const Array want(ops::linear(ops::attention(q, k, v, {.causal = true}).out.reshape({2, 300, 512}), weight));

  const auto shard = ops::HeadShard::of(communicator, 8, 2);
  const Stream stream = Stream::create(device);
  const Tensor out = Tensor::full(want.shape, NAN, bf16, device);
  auto attend = [&](bool compares) {
    ops::sharded_attention(communicator, shard.of_queries(q), shard.of_keys(k), shard.of_keys(v),
                           shard.of_weight(weight),
                           {.causal = true, .tiles = 4, .compares = compares, .stream = stream, .out = out});
  };
  attend(true);
  EXPECT_TRUE(matches(Array(out), want, {.absolute = 0.06, .relative = 0.01}));
  EXPECT_EQ(error_of([&] { communicator.together([] { throw Error("no"); }); }), "on rank 0: no");
  if (communicator.ranks() > 1) return;  // A capture in the strictest mode would disturb the other threads.

  out.fill(NAN, stream);
  const Graph graph(stream.native(), [&] { attend(false); });
  graph.replay();
  EXPECT_TRUE(matches(Array(out), want, {.absolute = 0.06, .relative = 0.01}));
}

TEST(Nccl, RanksMatchOneDevice) {
  std::vector<Device> gpus = Device::all();
  std::erase_if(gpus, [](Device device) { return !device.name().starts_with("cuda"); });
  if (gpus.empty()) GTEST_SKIP() << "there is no CUDA device";
  std::vector<ncclComm_t> handles(std::bit_floor(std::min<size_t>(gpus.size(), 8)));
  ASSERT_EQ(ncclCommInitAll(handles.data(), static_cast<int>(handles.size()), nullptr), ncclSuccess);
  std::vector<std::jthread> threads(handles.size());
  for (size_t rank = 0; rank < handles.size(); ++rank)
    threads[rank] = std::jthread([&, rank] { EXPECT_NO_THROW(run_rank(handles[rank], gpus[rank])); });
  threads.clear();
  for (ncclComm_t handle : handles) ncclCommDestroy(handle);
}

}  // namespace
}  // namespace inlay::test
