// Host memory, queues that do their work at once, and launches spread over threads.
#include "cpu/cpu_driver.h"

#include <inlay/error.h>
#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "cpu/thread_pool.h"
#include "support/processor.h"
#include "support/threads.h"
#include "toolchain/compiler.h"

namespace inlay::runtime {
namespace {

// Far more than a core's own caches hold. A server's shared one can be so large that filling it would take too long.
constexpr int64_t flushed_cache_bytes = 16 << 20;

void* allocate_aligned(size_t bytes) {
  void* address = nullptr;
  if (::posix_memalign(&address, 256, bytes) != 0) return nullptr;
  // With small pages, the faults of a new tensor's first use take longer than most kernels. This is only advice.
  constexpr uintptr_t huge_page = 2 << 20;
  const uintptr_t begin = (reinterpret_cast<uintptr_t>(address) + huge_page - 1) / huge_page * huge_page;
  const uintptr_t end = (reinterpret_cast<uintptr_t>(address) + bytes) / huge_page * huge_page;
  if (begin < end) ::madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  return address;
}

class CpuMarker final : public Marker {
 public:
  bool done() override { return true; }
  void synchronize() override {}
  double seconds_since(Marker& start) override {
    return std::chrono::duration<double>(time_ - static_cast<CpuMarker&>(start).time_).count();
  }

 private:
  std::chrono::steady_clock::time_point time_ = std::chrono::steady_clock::now();
};

class CpuQueue final : public Queue {
 public:
  using Queue::Queue;

  void upload(void* to, const void* from, size_t bytes) override { copy(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override { copy(to, from, bytes); }
  void copy(void* to, const void* from, size_t bytes) override { std::memcpy(to, from, bytes); }
  void fill(void* to, uint64_t pattern, size_t pattern_bytes, size_t count) override {
    std::memcpy(to, &pattern, pattern_bytes);
    repeat_start(to, pattern_bytes, pattern_bytes * count);
  }

  std::shared_ptr<Marker> record(bool) override { return std::make_shared<CpuMarker>(); }
  void wait(const std::shared_ptr<Marker>&) override {}
  void synchronize() override {}
  void* native() const override { return nullptr; }
};

/// Threads claim runs of programs in order. The runs are short enough to even out programs of unequal length.
///
/// An unordered kernel's programs are first cut into a share for each thread, which finishes its own before it helps
/// with the others. From one launch to the next, a thread then meets the same data, which its core's caches may still
/// hold.
class CpuLaunch final : public SharedWork {
 public:
  CpuLaunch(InlayCpuEntry entry, const uint64_t* slots, const Plan& plan, int64_t programs, int threads)
      : entry_(entry),
        slots_(slots),
        run_(std::max<int64_t>(programs / (16 * threads), 1)),
        scratch_bytes_(plan.scratch_bytes),
        shares_(plan.is_unordered ? threads : 1) {
    for (int64_t i = 0; i < std::ssize(shares_); ++i) {
      shares_[i].next = programs * i / std::ssize(shares_);
      shares_[i].end = programs * (i + 1) / std::ssize(shares_);
    }
  }

  void join(int thread) noexcept override {
    void* scratch = scratch_of_thread(scratch_bytes_);
    if (!scratch) return;
    const DefaultFloatMode mode;
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(thread + i) % shares_.size()];
      for (int64_t first = 0; (first = share.next.fetch_add(run_, std::memory_order_relaxed)) < share.end;)
        entry_(slots_, first, std::min(first + run_, share.end), scratch);
    }
  }

  bool ran() const { return shares_.front().next > 0; }

 private:
  /// Each has a cache line to itself.
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  InlayCpuEntry entry_;
  const uint64_t* slots_;
  int64_t run_;
  size_t scratch_bytes_;
  std::vector<Share> shares_;
};

class CpuModule final : public Module {
 public:
  CpuModule(const std::string& image, const Plan& plan) : object_(image, plan.entry), plan_(plan) {}

  void launch(Queue&, const uint64_t* slots) override {
    const uint64_t* grid = slots + plan_.slots;
    const auto programs = static_cast<int64_t>(grid[0] * grid[1] * grid[2]);
    const int threads = static_cast<int>(std::min<int64_t>(threads_, programs));
    CpuLaunch launch(object_.entry(), slots, plan_, programs, threads);
    run_shared(launch, threads - 1);
    if (!launch.ran())
      throw Error("cpu is out of memory: its tiles need " + std::to_string(plan_.scratch_bytes) + " bytes");
  }

 private:
  LinkedObject object_;
  Plan plan_;
  int threads_ = usable_threads();
};

}  // namespace

void* scratch_of_thread(size_t bytes) {
  thread_local struct Scratch {
    void* address = nullptr;
    size_t bytes = 0;
    ~Scratch() {
      std::free(std::exchange(address, nullptr));
      bytes = 0;  // A global's destructor may launch after this one has run.
    }
  } scratch;
  if (!scratch.address || scratch.bytes < bytes) {
    std::free(scratch.address);
    scratch.bytes = std::max<size_t>(bytes, 1);
    scratch.address = allocate_aligned(scratch.bytes);
  }
  return scratch.address;
}

CpuDriver::CpuDriver(const Target& reported, int cores, bool stands_in, Checks checks)
    : Driver({.name = "cpu",
              .model = processor_model(),
              .target = reported,
              .cores = cores,
              .is_host = true,
              .stands_in = stands_in,
              .checks = checks,
              .cache_bytes = flushed_cache_bytes}),
      default_queue_(std::make_shared<CpuQueue>(*this)) {}

void* CpuDriver::allocate(size_t bytes, Memory) { return allocate_aligned(bytes); }
void CpuDriver::free(void* address, Memory) { std::free(address); }
void CpuDriver::release_freed() { ::malloc_trim(0); }

std::shared_ptr<Queue> CpuDriver::create_queue() { return std::make_shared<CpuQueue>(*this); }

std::shared_ptr<Queue> CpuDriver::borrow_queue(void* native) {
  if (native) throw Error("Stream::borrow: the cpu has no native streams");
  return default_queue_;
}

std::string CpuDriver::binary_identity() { return processor_features(); }

std::unique_ptr<Module> CpuDriver::load(const std::string& binary, const Plan& plan) {
  return std::make_unique<CpuModule>(binary, plan);
}

}  // namespace inlay::runtime
