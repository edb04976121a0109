// The memory cache of loaded modules, and what happens on a miss.
#include "modules.h"

#include <inlay/error.h>

#include <chrono>
#include <cstdio>
#include <map>
#include <mutex>

#include "compiler.h"
#include "disk_cache.h"
#include "fields.h"
#include "system.h"

namespace inlay::runtime {
namespace {

struct Loaded {
  std::mutex mutex;
  std::shared_ptr<Module> module;
};

class MemoryCache {
 public:
  std::shared_ptr<Loaded> entry(Driver& driver, const std::string& key) {
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= next_sweep_) sweep();
    std::shared_ptr<Loaded>& entry = entries_[{&driver, key}];
    if (!entry) entry = std::make_shared<Loaded>();
    return entry;
  }

 private:
  static constexpr size_t sweep_interval = 512;

  // A GPU's modules stay, even when no kernel has them any more: a queued launch or a captured graph still may.
  void sweep() {
    std::erase_if(entries_, [](const auto& item) {
      const auto& [key, entry] = item;
      return key.first->facts.is_host && entry.use_count() == 1 && entry->module.use_count() <= 1;
    });
    next_sweep_ = entries_.size() + sweep_interval;
  }

  std::mutex mutex_;
  std::map<std::pair<Driver*, std::string>, std::shared_ptr<Loaded>> entries_;
  size_t next_sweep_ = sweep_interval;
};

std::unique_ptr<Module> load_from_disk(Driver& driver, const std::string& disk_key) {
  const std::optional<CachedKernel> cached = find_on_disk(disk_key);
  try {
    return cached ? driver.load(cached->binary, Plan::parse(cached->plan)) : nullptr;
  } catch (const Error&) {
    return nullptr;  // Compiling again either helps or gives the real error.
  }
}

std::unique_ptr<Module> compile_and_store(Driver& driver, const TracedKernel& kernel, const std::string& disk_key) {
  Compiled compiled;
  Driver::Built built;
  try {
    compiled = compile(kernel, driver.compiler_target());
    if (compiled.error.empty()) built = driver.build(compiled.image, Plan::parse(compiled.plan));
  } catch (const Error& error) {
    fail_in_kernel(kernel.name, error.what());
  }
  if (!compiled.error.empty()) throw Error(compiled.error);
  store_on_disk(disk_key, {kernel.name, driver.compiler_target().name, compiled.plan, std::move(built.binary)});
  return std::move(built.module);
}

}  // namespace

std::shared_ptr<Module> module_for(Driver& driver, const TracedKernel& kernel) {
  if (std::unique_ptr<Module> substitute = driver.intercept(kernel)) return substitute;

  const auto start = std::chrono::steady_clock::now();
  const Target& target = driver.compiler_target();
  const std::string key = kernel_key(kernel, target);

  static auto* memory_cache = new MemoryCache;  // Never destroyed: at exit, the drivers may be gone already.
  const std::shared_ptr<Loaded> loaded = memory_cache->entry(driver, key);
  const std::lock_guard lock(loaded->mutex);
  bool compiled = false;
  if (!loaded->module) {
    const std::string disk_key = digest(join_fields({key, compiler_identity(target), driver.binary_identity()}));
    loaded->module = load_from_disk(driver, disk_key);
    compiled = !loaded->module;
    if (compiled) loaded->module = compile_and_store(driver, kernel, disk_key);
  }

  if (const std::string log = environment("INLAY_LOG"); !log.empty() && log != "0") {
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    std::fprintf(stderr, "inlay: %s %s for %s in %.2f ms, key %.12s\n", compiled ? "compiled" : "cached",
                 printable(kernel.name).c_str(), target.name.c_str(), time.count(), key.c_str());
  }
  return loaded->module;
}

void fail_in_kernel(const std::string& name, const std::string& message) {
  throw Error("in kernel '" + name + "': " + message);
}

}  // namespace inlay::runtime
