// Named tensors in a file, in the safetensors format.
#pragma once

#include <inlay/tensor.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace inlay {

/// An open file. Every error names it, and the tensor if one is at fault.
///
///     Safetensors::save("model.safetensors", {{"weight", weight}, {"bias", bias}});
///     Tensor again = Safetensors("model.safetensors").read("weight", device);
class Safetensors {
 public:
  using Metadata = std::map<std::string, std::string>;

  /// Reads the header, and checks it against the size of the file.
  explicit Safetensors(const std::string& path);

  const Metadata& metadata() const;

  /// In alphabetical order.
  std::vector<std::string> names() const;
  bool contains(const std::string& name) const;

  /// A new tensor, copied straight from the mapped file. One of a dtype that inlay lacks is an error only here, so the
  /// file's others can be read.
  Tensor read(const std::string& name, Device device = Device::best()) const;

  /// The tensors may have any strides and devices, which this waits for. The file appears whole or not at all, and
  /// an earlier one at `path` stays until then.
  static void save(const std::string& path, const std::map<std::string, Tensor>& tensors,
                   const Metadata& metadata = {});

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

}  // namespace inlay
