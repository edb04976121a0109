// The last error of each thread, and the conversions that every C function begins with.
#include "boundary.h"

#include <algorithm>
#include <cstring>
#include <new>

namespace inlay::bindings {
namespace {

thread_local std::string last_error;

InlayStatus note(InlayStatus status, const char* message) noexcept {
  try {
    last_error = message;
    return status;
  } catch (const std::bad_alloc&) {
    last_error.clear();
    return INLAY_OUT_OF_HOST_MEMORY;
  }
}

}  // namespace

InlayStatus note_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return note(INLAY_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return note(INLAY_OUT_OF_HOST_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return note(INLAY_UNEXPECTED, error.what());
  } catch (...) {
    return note(INLAY_UNEXPECTED, "an exception that is no std::exception");
  }
}

void read_sized(const void* given, void* own, size_t size, const char* name) {
  constexpr size_t greatest_size = 4096;
  const size_t stated = *static_cast<const size_t*>(given), given_size = stated != 0 ? stated : size;
  if (given_size <= sizeof stated || given_size > greatest_size || given_size % alignof(size_t) != 0) {
    throw Error(std::string(name) + " has a struct_size of " + std::to_string(stated) +
                "; start it from its initializer in <inlay/c.h>");
  }
  const std::span bytes(static_cast<const char*>(given), given_size);
  const size_t known = std::min(size, given_size);
  if (std::ranges::any_of(bytes.subspan(known), [](char byte) { return byte != 0; }))
    throw Error(std::string(name) + " sets a field that is newer than inlay " + INLAY_VERSION);
  std::memcpy(own, given, known);
}

Tensor tensor_of(const DLTensor* tensor, const char* name) { return borrow_dlpack(required(tensor, name)); }
std::optional<Tensor> maybe(const DLTensor* tensor) {
  return tensor ? std::optional(borrow_dlpack(*tensor)) : std::nullopt;
}
Stream stream_of(void* native, Device device) {
  return native ? Stream::borrow(native, device) : Stream::default_of(device);
}

size_t choose(const char* what, const char* name, const std::vector<std::string>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), &required(name, what));
  if (found != choices.end()) return found - choices.begin();
  std::string list;
  for (const std::string& choice : choices) list += (list.empty() ? "" : ", ") + choice;
  throw Error(std::string("there is no ") + what + " '" + name + "'; there are " + list);
}

}  // namespace inlay::bindings

const char* inlay_last_error() { return inlay::bindings::last_error.c_str(); }
const char* inlay_version() { return INLAY_VERSION; }
