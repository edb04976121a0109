// MPI as a communicator. It is all in this header, so it is built with the program's own MPI, and inlay needs none.
#pragma once

#include <inlay/error.h>
#include <inlay/ops/communicator.h>
#include <mpi.h>

#include <algorithm>

namespace inlay::ops {

/// A communicator over MPI. Sums overlap other work if MPI was started with `MPI_THREAD_SERIALIZED` or more. They are
/// made in `f32`, in the host's memory, wherever the tensors are.
///
///     ops::MpiCommunicator communicator(MPI_COMM_WORLD);
class MpiCommunicator : public HostCommunicator {
 public:
  /// The program goes on owning `communicator`.
  explicit MpiCommunicator(MPI_Comm communicator) : HostCommunicator(allows_threads()), communicator_(communicator) {
    check(MPI_Comm_rank(communicator, &rank_));
    check(MPI_Comm_size(communicator, &ranks_));
  }

  int rank() const override { return rank_; }
  int ranks() const override { return ranks_; }

  std::string gather(const std::string& own) override {
    std::string all(own.size() * ranks_, '\0');
    const int size = static_cast<int>(own.size());
    check(MPI_Allgather(own.data(), size, MPI_BYTE, all.data(), size, MPI_BYTE, communicator_));
    return all;
  }

  void sum(std::span<float> values) override {
    constexpr size_t most = size_t{1} << 30;  // MPI counts in `int`.
    for (size_t count = 0; !values.empty(); values = values.subspan(count)) {
      count = std::min(values.size(), most);
      check(MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(count), MPI_FLOAT, MPI_SUM, communicator_));
    }
  }

 private:
  static bool allows_threads() {
    int is_started = 0, level = 0;
    check(MPI_Initialized(&is_started));
    if (!is_started) throw Error("MpiCommunicator: MPI has not been started");
    check(MPI_Query_thread(&level));
    return level >= MPI_THREAD_SERIALIZED;
  }

  static void check(int result) {
    if (result == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    MPI_Error_string(result, text, &length);
    throw Error(std::string("MPI failed: ") + text);
  }

  MPI_Comm communicator_;
  int rank_ = 0, ranks_ = 0;
};

}  // namespace inlay::ops
