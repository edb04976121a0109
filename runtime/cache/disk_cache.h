// Compiled kernels on disk, one file for each. docs/deployment.md describes the format.
//
// A cache that cannot be used is never an error: it costs one warning, and then compilations.
#pragma once

#include <optional>
#include <string>

#include "support/system.h"

namespace inlay::runtime {

struct CachedKernel {
  std::string name, target, plan, binary;
};

/// `key` is a digest. A damaged entry is not found.
std::optional<CachedKernel> find_on_disk(const std::string& key);

/// Readers see the old entry or the new one, whole, even if this process is killed.
void store_on_disk(const std::string& key, const CachedKernel& kernel);

/// A set of digests, in one small file, of the traces whose loops have passed the retrace check. It may forget any.
bool has_passed_retrace(const std::string& key);
void note_passed_retrace(const std::string& key);

/// Held while an entry is made, so that other processes wait for it instead of making it too. Nothing but time depends
/// on it: where it cannot be had, the work goes on without.
class DiskLock {
 public:
  explicit DiskLock(const std::string& key);
  DiskLock(const DiskLock&) = delete;
  DiskLock& operator=(const DiskLock&) = delete;
  ~DiskLock();

 private:
  bool set(short type) const;

  std::optional<File> file_;
  int64_t offset_ = 0;
};

}  // namespace inlay::runtime
