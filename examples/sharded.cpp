// An attention layer whose heads are divided among processes.
//
//   mpirun -n 4 build/bin/sharded
#include <inlay/ops.h>
#include <inlay/ops/mpi.h>

#include "lesson.h"

using namespace inlay;

void attend(ops::Communicator& communicator) {
  const int length = 1024, heads = 8, key_heads = 4, size = 32, width = heads * size;
  const auto shard = ops::HeadShard::of(communicator, heads, key_heads);

  // Here every rank makes the same whole tensors. In a model, each would hold and compute only its own heads.
  const Tensor q = lesson::noise({1, length, heads, size}, f32), weight = lesson::noise({width, width}, f32);
  const Tensor k = lesson::noise({1, length, key_heads, size}, f32), v = lesson::noise(k.shape(), f32);

  const Tensor y = ops::sharded_attention(communicator, shard.of_queries(q), shard.of_keys(k), shard.of_keys(v),
                                          shard.of_weight(weight), {.causal = true});

  const Tensor attended = ops::attention(q, k, v, {.causal = true}).out.reshape({1, length, width});
  const std::vector<double> alone = ops::linear(attended, weight).to_vector<double>();
  lesson::expect(y, [&](int i) { return alone[i]; }, 1e-3);
  std::printf("rank %d of %d has the heads from %d to %d\n", communicator.rank(), communicator.ranks(),
              int(shard.begin), int(shard.end - 1));
}

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);  // So that a thread may sum while this one works.
  const int status = lesson::run([] {
    ops::MpiCommunicator communicator(MPI_COMM_WORLD);
    attend(communicator);
  });
  MPI_Finalize();
  return status;
}
