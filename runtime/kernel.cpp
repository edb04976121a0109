// A kernel's call: pack the arguments, find their specialization, launch it.
//
// Once the specialization exists, this allocates nothing, and takes a lock only for `print` and `check`.
#include <inlay/error.h>
#include <inlay/kernel.h>

#include <array>
#include <atomic>
#include <deque>
#include <mutex>

#include "call.h"
#include "modules.h"
#include "storage.h"

namespace inlay::runtime {
namespace {

using Signature = std::span<const uint64_t>;

struct Specialization {
  std::vector<uint64_t> signature;
  std::shared_ptr<const void> keys;
  Specialization* next = nullptr;  // In its bucket.
  std::vector<uint64_t> journal_slots;

  std::atomic<Module*> ready = nullptr;
  std::mutex loading;
  TracedKernel traced;  // Until it is ready, so that a compilation that failed can be tried again.
  std::shared_ptr<Module> module;

  Module& load(Driver& driver) {
    if (Module* loaded = ready.load(std::memory_order_acquire)) return *loaded;
    const std::lock_guard lock(loading);
    if (!module) {
      module = module_for(driver, traced);
      traced = {};
      ready.store(module.get(), std::memory_order_release);
    }
    return *module;
  }
};

// Gives the number of programs.
int64_t check(const Launch& launch) {
  if (!launch.grid.given) throw Error("the launch has no grid");
  if (launch.warps < 0 || launch.stages < 0) {
    throw Error("warps and stages cannot be negative: " + std::to_string(launch.warps) + " and " +
                std::to_string(launch.stages));
  }
  const auto [x, y, z] = launch.grid.sizes;
  int64_t programs = 0;
  if (x >= 0 && y >= 0 && z >= 0) {
    if (x == 0 || y == 0 || z == 0) return 0;
    const bool overflows = __builtin_mul_overflow(x, y, &programs) || __builtin_mul_overflow(programs, z, &programs);
    if (!overflows && programs <= Grid::max_programs) return programs;
  }
  throw Error("a grid's sizes cannot be negative, and their product is at most 2^31 - 1: " + to_string(Shape{x, y, z}));
}

}  // namespace

class Specializations {
 public:
  Specializations(std::string name, Location at) : name_(std::move(name)), at_(at) {}

  /// The reference lasts as long as the kernel.
  Specialization& find_or_trace(Signature signature, const Launch& launch, const Invocation& invocation,
                                Driver& driver) {
    std::atomic<Specialization*>& bucket = bucket_of(signature);
    if (Specialization* found = find(bucket, signature, invocation)) return *found;

    const std::lock_guard lock(tracing_);
    if (Specialization* found = find(bucket, signature, invocation)) return *found;
    std::shared_ptr<const void> keys = invocation.copy_keys();
    if (!invocation.has_keys(keys.get())) {
      fail_in_kernel(name_, "a constant argument is not equal to its own copy, as a struct with a NaN in it is not");
    }
    const auto trace = std::make_shared<Trace>(name_, at_);
    Replay replay = {*trace, signature};
    invocation.trace(replay);
    TracedKernel traced = {name_, trace->finish(), launch.warps, launch.stages,
                           [trace] { return trace->with_locations(); }};
    std::vector<uint64_t> journal_slots = driver.journal.enter(trace->reports());

    Specialization& added = all_.emplace_back();
    added.signature.assign(signature.begin(), signature.end());
    added.keys = std::move(keys);
    added.journal_slots = std::move(journal_slots);
    added.traced = std::move(traced);
    added.next = bucket.load(std::memory_order_relaxed);
    bucket.store(&added, std::memory_order_release);
    return added;
  }

  const std::string& name() const { return name_; }

 private:
  static constexpr int bucket_bits = 6;

  std::atomic<Specialization*>& bucket_of(Signature signature) {
    uint64_t hash = 0;
    for (uint64_t word : signature) hash = (hash + word) * 0x9E3779B97F4A7C15;  // Fibonacci hashing.
    return buckets_[hash >> (64 - bucket_bits)];
  }

  static Specialization* find(const std::atomic<Specialization*>& bucket, Signature signature,
                              const Invocation& invocation) {
    for (Specialization* at = bucket.load(std::memory_order_acquire); at; at = at->next) {
      if (std::ranges::equal(at->signature, signature) && invocation.has_keys(at->keys.get())) return at;
    }
    return nullptr;
  }

  const std::string name_;
  const Location at_;
  std::array<std::atomic<Specialization*>, 1 << bucket_bits> buckets_ = {};
  std::recursive_mutex tracing_;  // A lambda may call its own kernel.
  std::deque<Specialization> all_;
};

std::shared_ptr<Specializations> make_specializations(std::string name, Location at) {
  return std::make_shared<Specializations>(std::move(name), at);
}

void launch(Specializations& kernel, const Launch& launch, const Invocation& invocation) {
  Call call;
  Queue* queue = nullptr;
  try {
    const int64_t programs = check(launch);
    invocation.pack(call);
    queue = &launch.stream.queue(call.driver ? Device(*call.driver) : launch.stream.device());
    if (programs == 0) return;
  } catch (const Error& error) {
    fail_in_kernel(kernel.name(), error.what());
  }

  call.signature.push_back(reinterpret_cast<uintptr_t>(&queue->driver));
  call.signature.push_back(uint64_t(launch.warps) << 32 | uint64_t(launch.stages));
  Specialization& found = kernel.find_or_trace(call.signature.items(), launch, invocation, queue->driver);
  Module& module = found.load(queue->driver);

  std::shared_lock<std::shared_mutex> journal;
  if (!found.journal_slots.empty()) journal = queue->driver.journal.keep_open();
  std::ranges::copy(found.journal_slots, call.slots.grow(found.journal_slots.size()));
  std::ranges::copy(launch.grid.sizes, call.slots.grow(3));
  try {
    Access access(*queue);
    for (const Tensor* tensor : call.tensors.items()) access.add(tensor->storage());
    module.launch(*queue, call.slots.items().data());
  } catch (const Error& error) {
    fail_in_kernel(kernel.name(), error.what());
  }
}

}  // namespace inlay::runtime
