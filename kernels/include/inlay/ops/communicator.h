// What ranks that share an op need of a communication library. <inlay/ops/mpi.h> and <inlay/ops/nccl.h> have two.
#pragma once

#include <inlay/tensor.h>

#include <functional>
#include <memory>
#include <span>
#include <string>

namespace inlay::ops {

/// The collectives that sharded ops use. All ranks make the same calls in the same order, each from one thread at a
/// time.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int ranks() const = 0;

  /// A blocking all-gather. Every rank passes the same number of bytes, and gets those of all ranks in order.
  virtual std::string gather(const std::string& own) = 0;

  /// Starts an all-reduce, which replaces a contiguous tensor of floats by its sum over the ranks. It follows the work
  /// that is in `stream` now. Neither the host nor the stream waits.
  virtual void start_sum(const Tensor& tensor, const Stream& stream) = 0;

  /// Makes later work in `stream` come after all the sums that were started.
  virtual void finish_sums(const Stream& stream) = 0;

  /// Calls `work`. If that throws on any rank, this throws its message on all, so that none goes on and waits for ever.
  ///
  ///     communicator.together([&] { cache.emplace(options); });
  void together(const std::function<void()>& work);
};

/// A base for libraries with a blocking all-reduce in the host's memory. It makes those calls on another thread.
class HostCommunicator : public Communicator {
 public:
  /// Without `may_use_thread`, each sum is made by the caller of `start_sum`, and nothing overlaps it.
  explicit HostCommunicator(bool may_use_thread = true);
  ~HostCommunicator() override;

  void start_sum(const Tensor& tensor, const Stream& stream) final;

  /// Waits on the host, and throws the first error of a sum.
  void finish_sums(const Stream& stream) final;

  /// Replaces the values by their sums over the ranks, and blocks until that is done.
  virtual void sum(std::span<float> values) = 0;

 private:
  struct Sums;
  std::unique_ptr<Sums> sums_;
};

}  // namespace inlay::ops
