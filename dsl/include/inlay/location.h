// A line of the user's source, for error messages and dumps.
#pragma once

namespace inlay {

/// As a default argument, `Location::current()` is the caller's line. It rests on built-ins, because
/// `std::source_location` is missing where clang is older than 15.
struct Location {
  const char* file = nullptr;
  int line = 0;

  static constexpr Location current(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

}  // namespace inlay
