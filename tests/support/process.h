// Running other programs, for what only shows between processes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/system.h"

namespace inlay::test {

using runtime::TemporaryDirectory;

struct Finished {
  int status = 0;
  std::string out, err;
};

/// Runs `command` under env(1), so it may begin with `-u NAME` and then `NAME=VALUE`.
Finished run(const std::vector<std::string>& command);

/// The path of a program in the same folder as this one.
std::string sibling(const std::string& name);

/// Sets a variable of this process for as long as it lives.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

std::string read_file(const std::string& path);
void write_file(const std::string& path, const std::string& contents);

/// The names in a folder, sorted.
std::vector<std::string> list_folder(const std::string& path);

int occurrences(const std::string& text, const std::string& part);

}  // namespace inlay::test
