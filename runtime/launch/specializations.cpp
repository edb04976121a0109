#include "launch/specializations.h"

#include <inlay/error.h>

#include <algorithm>
#include <bit>

#include "cache/bundles.h"
#include "cache/modules.h"
#include "launch/print_buffers.h"
#include "support/kernel_error.h"
#include "support/system.h"
#include "toolchain/compiler.h"

namespace inlay::runtime {
namespace {

size_t first_slot(Signature signature, size_t places) {
  uint64_t hash = 0;
  for (uint64_t word : signature) hash = (std::rotl(hash, 29) + word) * 0x9E3779B97F4A7C15;  // Fibonacci hashing.
  return hash >> (64 - std::countr_zero(places));
}

// Without a compiler, a bundled kernel that assumes less of its tensors is better than none.
Replayed replay_for(Driver& driver, const KernelName& kernel, const Invocation& invocation, Signature signature,
                    const Launch& launch) {
  Replayed exact = replay(kernel, invocation, signature, launch);
  if (driver.facts.is_host || has_compiler() || is_bundled(exact.kernel, driver.facts.target)) return exact;
  for (const std::vector<ViewKind>& kinds : weaker_bundled_kinds(exact.kernel, driver.facts.target)) {
    Replayed weaker = replay(kernel, invocation, signature, launch, kinds);
    if (is_bundled(weaker.kernel, driver.facts.target)) return weaker;
  }
  return exact;
}

}  // namespace

Module& Specialization::load_once() {
  const std::lock_guard lock(loading);
  if (!module) {
    module = module_for(*driver, traced, code_key);
    traced = {};
    ready.store(module.get(), std::memory_order_release);
  }
  return *module;
}

Specialization& Specializations::find_or_trace(Signature signature, const Launch& launch, const Invocation& invocation,
                                               Driver& driver) {
  if (Specialization* found = find(signature, invocation)) return *found;

  const std::lock_guard lock(tracing_);
  if (Specialization* found = find(signature, invocation)) return *found;
  std::shared_ptr<const void> keys = invocation.copy_keys();
  if (!invocation.has_keys(keys.get())) {
    fail_in_kernel(kernel.name,
                   Error("a constant argument is not equal to its own copy, as a struct with a NaN in it is not"));
  }
  if (driver.facts.checks != Checks::none) check_loops(kernel, invocation, signature);
  auto [traced, trace] = replay_for(driver, kernel, invocation, signature, launch);
  traced.keeps_lines = is_switched_on("INLAY_LINE_INFO");
  std::vector<uint64_t> print_slots = driver.print_buffers->enter(trace->reports());

  Specialization& added = all_.emplace_back();
  added.signature.assign(signature.begin(), signature.end());
  added.keys = std::move(keys);
  added.driver = &driver;
  added.code_key = kernel_key(traced, driver.compiler_target(), driver.facts.checks);
  for (size_t tensor = 0; tensor < traced.tensors.size(); ++tensor) added.may_write.push_back(trace->may_write(tensor));
  added.print_slots = std::move(print_slots);
  added.traced = std::move(traced);
  publish(added);
  return added;
}

Specialization* Specializations::find(Signature signature, const Invocation& invocation) const {
  const Table* table = table_.load(std::memory_order_acquire);
  if (!table) return nullptr;
  for (size_t place = first_slot(signature, table->size());; place = (place + 1) & (table->size() - 1)) {
    Specialization* at = (*table)[place].load(std::memory_order_acquire);
    if (!at || (std::ranges::equal(at->signature, signature) && invocation.has_keys(at->keys.get()))) return at;
  }
}

void Specializations::publish(Specialization& added) {
  auto insert = [](Table& table, Specialization& entry) {
    size_t place = first_slot(entry.signature, table.size());
    while (table[place].load(std::memory_order_relaxed)) place = (place + 1) & (table.size() - 1);
    table[place].store(&entry, std::memory_order_release);
  };
  if (!tables_.empty() && 2 * all_.size() <= tables_.back().size()) return insert(tables_.back(), added);
  Table& larger = tables_.emplace_back(std::bit_ceil(4 * all_.size()));
  for (Specialization& entry : all_) insert(larger, entry);
  table_.store(&larger, std::memory_order_release);
}

}  // namespace inlay::runtime
