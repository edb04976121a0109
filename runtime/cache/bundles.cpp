#include "cache/bundles.h"

#include <inlay/bundle.h>
#include <inlay/error.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "support/fork.h"
#include "targets/targets.h"
#include "targets/view_kind.h"
#include "toolchain/compiler.h"

namespace inlay::runtime {
namespace {

using Entries = std::vector<const BundledKernel*>;

class LoadedBundles {
 public:
  /// Loads the bundles of `INLAY_BUNDLE`, once, and gives what went wrong.
  static const std::string& problem() {
    const ForkGuard guard;
    static const auto* text = new std::string(load_named());
    return *text;
  }

  /// With those. If one cannot be loaded, each call throws.
  static LoadedBundles& complete() {
    if (!problem().empty()) throw Error(problem());
    return instance();
  }

  static LoadedBundles& instance() {
    const ForkGuard guard;
    static auto* bundles = new LoadedBundles;
    return *bundles;
  }

  void add(std::unique_ptr<BundleFile> file) {
    const std::lock_guard lock(mutex_);
    for (const BundledKernel& kernel : file->kernels()) {
      by_key_[kernel.key].push_back(&kernel);
      by_name_[kernel.name].push_back(&kernel);
      targets_.insert(kernel.target);
    }
    files_.push_back(std::move(file));
  }

  bool has_copy_of(std::string_view bytes) {
    const std::lock_guard lock(mutex_);
    return std::ranges::any_of(files_, [&](const auto& file) { return file->is_copy_of(bytes); });
  }

  bool is_empty() {
    const std::lock_guard lock(mutex_);
    return files_.empty();
  }

  bool has_target(std::string_view name) {
    const std::lock_guard lock(mutex_);
    return targets_.contains(name);
  }

  Entries with_key(std::string_view key) { return look_up(by_key_, key); }
  Entries with_name(std::string_view name) { return look_up(by_name_, name); }

 private:
  using Index = std::unordered_map<std::string_view, Entries>;

  static std::string load_named() try {
    const std::string paths = environment("INLAY_BUNDLE") + ":";
    for (size_t begin = 0, end = 0; (end = paths.find(':', begin)) != std::string::npos; begin = end + 1) {
      if (end > begin) bundle::load(paths.substr(begin, end - begin));
    }
    return "";
  } catch (const Error& error) {
    return std::string("INLAY_BUNDLE: ") + error.what();
  }

  Entries look_up(const Index& index, std::string_view word) {
    const std::lock_guard lock(mutex_);
    const auto found = index.find(word);
    return found == index.end() ? Entries() : found->second;
  }

  Mutex mutex_;
  std::vector<std::unique_ptr<BundleFile>> files_;
  Index by_key_, by_name_;
  std::set<std::string_view> targets_;
};

/// The targets whose code a device can run, the newest first.
std::vector<Target> runnable_on(const Target& device) {
  std::vector<Target> targets = Target::all();
  std::erase_if(targets, [&](const Target& code) { return !runs_code_of(device, code); });
  std::ranges::reverse(targets);
  return targets;
}

// A plan that cannot be read is left for the loading to report.
bool fits(const BundledKernel& kernel, const Target& device) try {
  const Plan plan = parse_plan(kernel.plan);
  return plan.shared_bytes <= device.shared_bytes && plan.threads <= device.max_threads;
} catch (const Error&) {
  return true;
}

int promises_of(const std::vector<ViewKind>& kinds) {
  int count = 0;
  for (const ViewKind& kind : kinds)
    count += (kind.unit_axis >= 0) + kind.address_aligned + kind.strides_aligned + kind.extent_aligned + kind.mappable;
  return count;
}

}  // namespace

Entries bundled_for(const TracedKernel& kernel, const Target& device) {
  if (device.is_cpu() || (kernel.keeps_lines && has_compiler()) || LoadedBundles::complete().is_empty()) return {};
  const Entries all = LoadedBundles::complete().with_key(trace_key(kernel));
  Entries usable;
  for (const Target& target : runnable_on(device)) {
    for (const BundledKernel* entry : all) {
      if (entry->target == target.name && fits(*entry, device)) usable.push_back(entry);
    }
  }
  return usable;
}

bool is_in_a_bundle(const TracedKernel& kernel) {
  LoadedBundles& bundles = LoadedBundles::instance();
  return LoadedBundles::problem().empty() && !bundles.is_empty() && !bundles.with_key(trace_key(kernel)).empty();
}

std::vector<std::vector<ViewKind>> weaker_bundled_kinds(const TracedKernel& kernel, const Target& device) {
  const std::vector<Target> targets = runnable_on(device);
  std::set<std::string_view> seen;
  std::vector<std::vector<ViewKind>> found;
  for (const BundledKernel* entry : LoadedBundles::complete().with_name(kernel.name)) {
    if (std::ranges::count(targets, entry->target, &Target::name) == 0 || !seen.insert(entry->kinds).second) continue;
    std::vector<ViewKind> kinds = kinds_from_text(entry->kinds);
    if (kinds != kernel.tensors && std::ranges::equal(kinds, kernel.tensors, serves)) found.push_back(std::move(kinds));
  }
  std::ranges::sort(found, std::greater(), promises_of);
  return found;
}

Target deployed_target(const Target& own) {
  if (has_compiler() || !LoadedBundles::problem().empty()) return own;
  for (const Target& target : runnable_on(own)) {
    const bool is_within = target.shared_bytes <= own.shared_bytes && target.max_threads <= own.max_threads;
    if (is_within && LoadedBundles::instance().has_target(target.name)) return target;
  }
  return own;
}

}  // namespace inlay::runtime

namespace inlay::bundle {

using namespace runtime;

void load(const std::string& path) { LoadedBundles::instance().add(std::make_unique<BundleFile>(path)); }

void load_bytes(std::string_view bytes) {
  if (LoadedBundles::instance().has_copy_of(bytes)) return;
  LoadedBundles::instance().add(std::make_unique<BundleFile>(BundleFile::InMemory{bytes}));
}

}  // namespace inlay::bundle
