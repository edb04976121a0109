// Attention on the ranks of `mpirun`, each of which runs these tests.
#include <gmock/gmock.h>
#include <inlay/ops.h>
#include <inlay/ops/mpi.h>

#include <chrono>
#include <thread>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

Tensor noise(const Shape& shape, DType dtype, unsigned seed) {
  const Array array = Array::noise(shape, dtype, seed);
  return Tensor::from(array.values, shape).to(dtype);
}

struct Problem {
  Problem(int64_t batch, int64_t queries, int64_t keys, int64_t key_heads, DType dtype = f32)
      : q(noise({batch, queries, 8, 16}, dtype, 1)),
        k(noise({batch, keys, key_heads, 16}, dtype, 2)),
        v(noise(k.shape(), dtype, 3)),
        weight(noise({24, 8 * 16}, dtype, 4)),
        bias(noise({24}, dtype, 5)) {}

  Array on_one_rank(bool causal) const {
    const Tensor attended = ops::attention(q, k, v, {.causal = causal}).out;
    return Array(ops::linear(attended.reshape({q.shape()[0], q.shape()[1], 8 * 16}), weight, bias));
  }

  Tensor sharded(ops::Communicator& communicator, ops::ShardedAttentionOptions options) const {
    const auto shard = ops::HeadShard::of(communicator, 8, k.shape()[2]);
    options.bias = bias;
    return ops::sharded_attention(communicator, shard.of_queries(q), shard.of_keys(k), shard.of_keys(v),
                                  shard.of_weight(weight), options);
  }

  Tensor q, k, v, weight, bias;
};

class Sharding : public ::testing::Test {
 protected:
  bool is_last() const { return world.rank() == world.ranks() - 1; }
  std::string on_last() const { return "on rank " + std::to_string(world.ranks() - 1) + ": "; }

  ops::MpiCommunicator world{MPI_COMM_WORLD};
};

TEST_F(Sharding, MatchesOneRankHoweverTheQueriesAreCut) {
  for (const Problem& problem :
       {Problem(1, 70, 70, 4), Problem(3, 21, 50, 2), Problem(2, 30, 9, 1), Problem(2, 0, 9, 8)}) {
    for (bool causal : {false, true}) {
      for (int tiles : {0, 2, 7, 1000})
        EXPECT_TRUE(matches(Array(problem.sharded(world, {.causal = causal, .tiles = tiles})),
                            problem.on_one_rank(causal), {.absolute = 2e-5}));
    }
  }
  const Problem narrow(2, 40, 40, 4, f16);
  EXPECT_TRUE(matches(Array(narrow.sharded(world, {.tiles = 4, .compares = false})), narrow.on_one_rank(false),
                      {.absolute = 4e-3}));
}

TEST_F(Sharding, TakesItsKeysFromACacheThatSpills) {
  const Problem problem(2, 60, 600, 4);
  const auto shard = ops::HeadShard::of(world, 8, 4);
  ops::KvCache cache({.batch = 2,
                      .capacity = 600,
                      .heads = shard.key_end - shard.key_begin,
                      .size = 16,
                      .dtype = f32,
                      .budget = 128 << 10});
  EXPECT_LT(cache.device_capacity(), 500);
  cache.append(shard.of_keys(problem.k), shard.of_keys(problem.v));
  const Tensor got =
      ops::sharded_attention(world, shard.of_queries(problem.q), cache, shard.of_weight(problem.weight),
                             {.causal = true, .bias = problem.bias, .tiles = 3, .stream = Stream::create()});
  EXPECT_TRUE(matches(Array(got), problem.on_one_rank(true), {.absolute = 2e-5}));
}

/// Its first sum lasts until the last element of the result has been computed, or for a minute.
struct SlowCommunicator : ops::MpiCommunicator {
  using MpiCommunicator::MpiCommunicator;

  void sum(std::span<float> values) override {
    for (int waits = 0; is_first && !work_went_on && waits < 60'000; ++waits) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      work_went_on = !std::isnan(*last);
    }
    is_first = false;
    MpiCommunicator::sum(values);
  }

  const volatile float* last = nullptr;
  bool is_first = true, work_went_on = false;
};

TEST_F(Sharding, WorkGoesOnWhileASumIsOnItsWay) {
  const Problem problem(1, 70, 70, 4);
  const Tensor out = Tensor::pinned({1, 70, 24}, f32);
  out.fill(NAN);
  out.device().synchronize();
  SlowCommunicator slow(MPI_COMM_WORLD);
  slow.last = static_cast<float*>(out.data()) + out.elements() - 1;
  problem.sharded(slow, {.tiles = 4, .out = out});
  EXPECT_TRUE(slow.work_went_on);
  EXPECT_TRUE(matches(Array(out), problem.on_one_rank(false), {.absolute = 2e-5}));
}

TEST_F(Sharding, EveryRankGetsTheErrorAndCanGoOn) {
  EXPECT_THAT(error_of([&] { ops::HeadShard::of(world, 9, 3); }),
              HasSubstr("9 heads on 3 key heads do not divide among"));
  EXPECT_THAT(error_of([&] { ops::HeadShard::of(world, 12, 3); }), HasSubstr("do not divide among"));
  EXPECT_THAT(error_of([&] { ops::HeadShard::of(world, is_last() ? 7 : 8, 1); }), HasSubstr("the ranks disagree"));
  auto make_cache = [&] { ops::KvCache({.capacity = 9, .heads = 1, .size = 16, .budget = is_last() ? 100 : 1 << 20}); };
  EXPECT_THAT(error_of([&] { world.together(make_cache); }), HasSubstr(on_last() + "KvCache: a budget of 100 bytes"));

  const Problem problem(1, 70, 70, 4), shorter(1, 69, 70, 4);
  EXPECT_THAT(error_of([&] { (is_last() ? shorter : problem).sharded(world, {}); }),
              AllOf(HasSubstr("the ranks disagree: rank 0 has q f32[1, 70, "), HasSubstr("has q f32[1, 69, ")));
  EXPECT_THAT(error_of([&] { problem.sharded(world, {.causal = is_last()}); }), HasSubstr("the ranks disagree"));
  EXPECT_THAT(error_of([&] { problem.sharded(world, {.scale = is_last() ? 1e-9 : 2e-9}); }),
              HasSubstr("the ranks disagree"));
  const Tensor weight = is_last() ? problem.weight.slice(1, 0, 5) : problem.weight;
  EXPECT_THAT(error_of([&] { ops::sharded_attention(world, problem.q, problem.k, problem.v, weight); }),
              HasSubstr(on_last() + "linear: weight"));
  const Tensor square = Tensor::zeros({128, 128}, f32), out = is_last() ? problem.q : problem.q.clone();
  EXPECT_THAT(error_of([&] {
                ops::sharded_attention(world, problem.q, problem.k, problem.v, square,
                                       {.out = out.reshape({1, 70, 128})});
              }),
              HasSubstr(on_last() + "sharded_attention: out overlaps q"));
  EXPECT_TRUE(matches(Array(problem.sharded(world, {})), problem.on_one_rank(false), {.absolute = 2e-5}));
}

}  // namespace
}  // namespace inlay::test

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
  ::testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
