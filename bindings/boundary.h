// What crosses between C and C++: pointers that may be null, names, and exceptions.
#pragma once

#include <inlay/c.h>
#include <inlay/dlpack.h>
#include <inlay/error.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace inlay::bindings {

/// Keeps the message of the exception that is being handled.
InlayStatus note_failure() noexcept;

template <class Action>
InlayStatus guarded(const Action& action) noexcept {
  try {
    action();
    return INLAY_OK;
  } catch (...) {
    return note_failure();
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (!pointer) throw Error(std::string(name) + " is null");
  return *pointer;
}

/// Copies a caller's struct, whose first field is its size, over the `size` zeros at `own`.
void read_sized(const void* given, void* own, size_t size, const char* name);

/// A struct of options as this release declares it. Fields that the caller's header lacked are zero.
template <class Options>
Options options_at(const Options* given, const char* name) {
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): a device type of 0 asks for the default.
  Options own = {};
  read_sized(&required(given, name), &own, sizeof own, name);
  return own;
}

/// A field for which zero means the default, unless its `has_` flag is set.
template <class T>
std::optional<T> if_given(T value, bool has_value) {
  return has_value || value != 0 ? std::optional(value) : std::nullopt;
}

template <class T>
std::span<const T> list_of(const T* first, int count, const char* name) {
  if (count < 0) throw Error(std::string("the number of ") + name + " is negative");
  return {count > 0 ? &required(first, name) : nullptr, static_cast<size_t>(count)};
}

Tensor tensor_of(const DLTensor* tensor, const char* name);
std::optional<Tensor> maybe(const DLTensor* tensor);
Stream stream_of(void* native, Device device);

/// The place of `name` among the `choices`, which a refusal lists.
size_t choose(const char* what, const char* name, const std::vector<std::string>& choices);

}  // namespace inlay::bindings
