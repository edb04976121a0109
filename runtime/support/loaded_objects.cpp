// Reads the program headers that the loader has in memory, and so makes no system call.
#include "support/loaded_objects.h"

#include <link.h>

#include <algorithm>
#include <span>

#include "support/fork.h"

namespace inlay::runtime {
namespace {

using Segment = ElfW(Phdr);

std::string_view build_id_in(uintptr_t base, const Segment& segment) {
  if (segment.p_type != PT_NOTE) return {};
  auto padded = [unit = std::max<size_t>(segment.p_align, 4)](size_t bytes) {
    return (bytes + unit - 1) / unit * unit;
  };
  const auto* notes = reinterpret_cast<const char*>(base + segment.p_vaddr);
  for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= segment.p_memsz;) {
    const auto& note = *reinterpret_cast<const ElfW(Nhdr)*>(notes + at);
    const size_t contents = padded(at + sizeof note + note.n_namesz);
    const std::string_view owner(notes + at + sizeof note, note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && owner.starts_with("GNU")) return {notes + contents, note.n_descsz};
    at = padded(contents + note.n_descsz);
  }
  return {};
}

}  // namespace

std::optional<LoadedObject> object_at(const void* address) {
  struct Search {
    uintptr_t address;
    std::optional<LoadedObject> found;
  } search = {reinterpret_cast<uintptr_t>(address), std::nullopt};

  auto visit = [](dl_phdr_info* object, size_t, void* state) {
    auto& [address, found] = *static_cast<Search*>(state);
    const std::span segments(object->dlpi_phdr, object->dlpi_phnum);
    auto holds = [offset = address - object->dlpi_addr](const Segment& segment) {
      return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
    };
    if (std::ranges::none_of(segments, holds)) return 0;
    found = {.base = object->dlpi_addr};
    for (const Segment& segment : segments) {
      if (found->build_id.empty()) found->build_id = build_id_in(found->base, segment);
    }
    return 1;
  };
  const ForkGuard guard;
  ::dl_iterate_phdr(visit, &search);
  return search.found;
}

}  // namespace inlay::runtime
