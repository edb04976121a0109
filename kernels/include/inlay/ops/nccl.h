// NCCL as a communicator. It is all in this header, so it is built with the program's own NCCL, and inlay needs none.
#pragma once

#include <inlay/error.h>
#include <inlay/ops/communicator.h>
#include <nccl.h>

namespace inlay::ops {

/// A communicator over NCCL. Sums run in a stream of their own, in the tensors' dtype.
///
///     ops::NcclCommunicator communicator(nccl_comm);
class NcclCommunicator : public Communicator {
 public:
  /// `communicator` must be a blocking one. The program goes on owning it.
  explicit NcclCommunicator(ncclComm_t communicator)
      : communicator_(communicator),
        rank_(ask(ncclCommUserRank)),
        ranks_(ask(ncclCommCount)),
        stream_(Stream::create(Device::parse("cuda:" + std::to_string(ask(ncclCommCuDevice))))) {}

  int rank() const override { return rank_; }
  int ranks() const override { return ranks_; }

  std::string gather(const std::string& own) override {
    const auto size = static_cast<int64_t>(own.size());
    const Tensor sent = Tensor::from_bytes(own.data(), own.size(), {size}, u8, stream_.device(), stream_);
    const Tensor all = Tensor::empty({size * ranks_}, u8, stream_.device(), stream_);
    const Tensor read = Tensor::pinned(all.shape(), u8, stream_.device(), stream_);
    check(ncclAllGather(sent.data(), all.data(), own.size(), ncclUint8, communicator_, native()));
    read.copy_from(all, stream_);
    stream_.synchronize();
    return {static_cast<const char*>(read.data()), own.size() * ranks_};
  }

  void start_sum(const Tensor& tensor, const Stream& stream) override {
    const DType dtype = tensor.dtype();
    if (tensor.device() != stream_.device() || !tensor.is_contiguous() ||
        (dtype != f32 && dtype != f16 && dtype != bf16))
      throw Error("NcclCommunicator: " + to_string(tensor) + " must be contiguous floats on " +
                  stream_.device().name());
    stream_.wait(stream.on(stream_.device()).record());
    const ncclDataType_t type = dtype == f32 ? ncclFloat32 : dtype == f16 ? ncclFloat16 : ncclBfloat16;
    check(ncclAllReduce(tensor.data(), tensor.data(), tensor.elements(), type, ncclSum, communicator_, native()));
    tensor.keep_alive(stream_);
    has_sums_ = true;
  }

  void finish_sums(const Stream& stream) override {
    if (has_sums_) stream.on(stream_.device()).wait(stream_.record());
    has_sums_ = false;
  }

 private:
  static void check(ncclResult_t result) {
    if (result != ncclSuccess) throw Error(std::string("NCCL failed: ") + ncclGetErrorString(result));
  }

  int ask(ncclResult_t (*query)(ncclComm_t, int*)) const {
    int answer = 0;
    check(query(communicator_, &answer));
    return answer;
  }

  cudaStream_t native() const { return static_cast<cudaStream_t>(stream_.native()); }

  ncclComm_t communicator_;
  int rank_, ranks_;
  Stream stream_;
  bool has_sums_ = false;
};

}  // namespace inlay::ops
