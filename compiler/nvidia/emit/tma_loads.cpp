// Fills a ring's slot by TMA.
#include "nvidia/emit/cuda_threads.h"

namespace inlay::nvidia {

using namespace simt;

void CudaThreads::emit_tma_load(AsyncCopyOp load) {
  const TmaCopy copy(load, indices);
  const BoxAddresses addresses(*this, copy.box, copy.shape);
  llvm::Value *buffer = scalar(load.getBuffer()), *mbarrier = full_mbarrier_of(load.getBuffer());
  const int64_t rows = llvm::product_of(copy.shape) / copy.shape[copy.inner];
  const int64_t panels = llvm::divideCeil(copy.shape[copy.inner] * copy.element_bytes, copy.panels.width);
  // In a ring that the threads fill too, they arrive for TMA.
  const bool arrives = rings_[ring_of(load.getBuffer())].is_filled_by_tma;
  auto copy_panels = [&](bool to_cluster) {
    for (int64_t panel = 0; panel < panels; ++panel) {
      Registers operands{builder.CreateAdd(buffer, builder.getInt32(panel * copy.panels.bytes)), mbarrier,
                         maps_[copy.map_number()], builder.getInt16((1 << cluster_) - 1)};
      operands.append(copy.coordinates(*this, addresses, builder.getInt32(0),
                                       builder.getInt32(panel * copy.panels.width / copy.element_bytes)));
      const size_t rank = operands.size() - 4;
      // For `sm_120`, ptxas turns a copy that might go to another CTA into a system call.
      ptx(llvm::formatv("cp.async.bulk.tensor.{0}d.shared::{1}.global.mbarrier::complete_tx::bytes{2} [$0], [$2, {3}], "
                        "[$1]{4};",
                        rank, instructions_.has_multicast ? "cluster" : "cta", to_cluster ? ".multicast::cluster" : "",
                        operand_list(4, rank), to_cluster ? ", $3" : ""),
          operands);
    }
    return Registers();
  };
  // The CTAs of a cluster take turns to fill a slot for all of them.
  auto multicast = [&] {
    llvm::Value* filler = builder.CreateURem(acquired_slots_[load.getBuffer()], builder.getInt32(cluster_));
    when(builder.CreateICmpEQ(filler, cluster_rank()), [&] { copy_panels(true); });
    return Registers();
  };
  auto issue = [&] {
    const std::string bytes = std::to_string(panels * rows * copy.panels.width);
    if (arrives) {
      ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], " + bytes + ";", mbarrier);
    } else {
      ptx("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [$0], " + bytes + ";", mbarrier);
    }
    llvm::Value* is_multicast = rings_[ring_of(load.getBuffer())].is_multicast;
    branch(is_multicast ? is_multicast : builder.getFalse(), multicast, [&] { return copy_panels(false); });
  };
  auto by_tma = [&] {
    when(is_leader(), issue);
    return Registers();
  };

  // The rare way in, for a box that a slice cuts where no tensor map can: the first warp copies 16 bytes at a time.
  const unsigned inner = copy.inner, outer = 1 - inner;
  auto by_threads = [&] {
    const int64_t chunk = vector_bytes / copy.element_bytes, chunks = copy.shape[inner] / chunk;
    const bool is_alone = producer_threads_ == 1;
    auto body = [&](llvm::Value* cell, const Registers&) {
      ptx(".pragma \"nounroll\";");
      Registers position(2);
      position[outer] = builder.CreateUDiv(cell, builder.getInt32(chunks));
      position[inner] = times(builder.CreateURem(cell, builder.getInt32(chunks)), chunk);
      llvm::Value* size = builder.CreateBinaryIntrinsic(llvm::Intrinsic::smin,
                                                        builder.CreateSub(addresses.axes[inner].end, position[inner]),
                                                        builder.getInt32(chunk));
      const SwizzledAddress to(builder, buffer, copy.panels, position[outer],
                               times(position[inner], copy.element_bytes));
      cp_async(builder.getTrue(), to(), addresses.pointer_to(*this, position), vector_bytes,
               builder.CreateSelect(addresses.contains(*this, position), times(size, copy.element_bytes),
                                    builder.getInt32(0)));
      return Registers();
    };
    when(is_alone ? builder.getTrue() : builder.CreateIsNull(warp_index()), [&] {
      if (!is_alone) sync_warp();
      loop(is_alone ? builder.getInt32(0) : lane_index(), builder.getInt32(rows * chunks),
           builder.getInt32(is_alone ? 1 : warp_lanes), {}, body);
      ptx("cp.async.commit_group; cp.async.wait_group 0;");
      fence_proxies();
      if (!is_alone) sync_warp();
      if (arrives) ptx("@$0 mbarrier.arrive.shared::cta.b64 _, [$1];", {is_leader(), mbarrier});
    });
    return Registers();
  };

  auto starts_late = [&](unsigned axis) {
    return builder.CreateICmpSGT(addresses.axes[axis].begin, builder.getInt32(0));
  };
  auto ends_early = [&](unsigned axis) {
    return builder.CreateICmpSLT(addresses.axes[axis].end, builder.getInt32(copy.shape[axis]));
  };
  llvm::Value* is_cut = copy.is_ragged ? both(starts_late(outer), ends_early(outer)) : builder.getFalse();
  if (Window(copy.box.window).kept(inner).narrowed)
    is_cut = builder.CreateOr(builder.CreateOr(starts_late(inner), ends_early(inner)), is_cut);
  branch(is_cut, by_threads, by_tma);
}

}  // namespace inlay::nvidia
