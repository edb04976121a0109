// Which executable or shared library an address belongs to.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace inlay::runtime {

struct LoadedObject {
  uintptr_t base = 0;         ///< What the loader added to the addresses in its file.
  std::string_view build_id;  ///< The linker's hash of its contents. Empty if it has none.
};

/// Nothing for an address that is not code or static data, such as one on a stack or the heap.
std::optional<LoadedObject> object_at(const void* address);

}  // namespace inlay::runtime
