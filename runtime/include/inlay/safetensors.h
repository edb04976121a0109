// Named tensors in a file, in the safetensors format.
#pragma once

#include <inlay/tensor.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace inlay {

/// An open safetensors file. Every error names it, and the tensor if one is at fault.
///
///     Safetensors::save("model.safetensors", {{"weight", weight}, {"bias", bias}});
///     Tensor again = Safetensors("model.safetensors").read("weight", device);
class Safetensors {
 public:
  using Metadata = std::map<std::string, std::string>;

  /// Reads the header, and checks it against the size of the file.
  explicit Safetensors(const std::string& path);

  const Metadata& metadata() const;

  /// The tensors' names, in alphabetical order.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;

  /// Copies a tensor from the file to a device. Throws if inlay lacks its dtype; the file's other tensors can still be
  /// read.
  Tensor read(const std::string& name, Device device = Device::best()) const;

  /// Writes tensors of any strides and devices, after waiting for those devices. The file appears whole or not at all,
  /// and an earlier one at `path` stays until then.
  static void save(const std::string& path, const std::map<std::string, Tensor>& tensors,
                   const Metadata& metadata = {});

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace inlay
