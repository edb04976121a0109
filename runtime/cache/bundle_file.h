// The bytes of a bundle. docs/deployment.md describes the format.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/system.h"

namespace inlay::runtime {

class BundleFile;

/// An entry of the index, which its text points into.
struct BundledKernel {
  struct Blob {
    size_t offset = 0, size = 0;
    std::string_view checksum;
  };

  /// Throws if it is damaged.
  std::string read(const Blob& blob) const;

  const BundleFile* file;
  std::string_view key, name, target, kinds, arguments, plan;
  Blob image, binary;
};

/// Reads the index at once, and code when it is wanted.
class BundleFile {
 public:
  struct InMemory {
    std::string_view bytes;
  };

  /// Both throw if the index cannot be read.
  explicit BundleFile(const std::string& path);
  explicit BundleFile(InMemory memory);
  BundleFile(const BundleFile&) = delete;
  BundleFile& operator=(const BundleFile&) = delete;

  const std::vector<BundledKernel>& kernels() const { return kernels_; }
  bool is_copy_of(std::string_view bytes) const { return !file_ && memory_ == bytes; }

 private:
  friend BundledKernel;

  void read_index();
  std::string read(size_t offset, size_t size) const;

  std::string name_;
  std::optional<File> file_;
  std::string memory_;  // A copy, since the original may be in a plugin that is unloaded.
  size_t size_, blobs_ = 0;
  std::string index_;
  std::vector<BundledKernel> kernels_;
};

class BundleWriter {
 public:
  /// The blobs of `kernel` are ignored.
  void add(const BundledKernel& kernel, std::string_view image, std::string_view binary);
  std::string bytes() const;

 private:
  std::string index_, blobs_;
};

}  // namespace inlay::runtime
