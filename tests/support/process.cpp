// Runs a program with its two outputs in two files.
#include "support/process.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>

namespace inlay::test {

Finished run(const std::vector<std::string>& command) {
  const TemporaryDirectory folder;
  const runtime::File out(folder / "out", O_RDWR | O_CREAT);
  std::vector<std::string> wrapped = {"/bin/sh", "-c", R"(exec env "$@" 2> "$0")", folder / "err"};
  wrapped.insert(wrapped.end(), command.begin(), command.end());
  const int status = runtime::run_process(wrapped, out.descriptor());
  return {status, out.read_all(), read_file(folder / "err")};
}

std::string sibling(const std::string& name) {
  return std::filesystem::canonical("/proc/self/exe").parent_path() / name;
}

ScopedVariable::ScopedVariable(const char* name, const std::string& value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  ::setenv(name, value.c_str(), 1);
}

ScopedVariable::~ScopedVariable() { before_ ? ::setenv(name_, before_->c_str(), 1) : ::unsetenv(name_); }

std::string read_file(const std::string& path) { return runtime::File(path, O_RDONLY).read_all(); }

void write_file(const std::string& path, const std::string& contents) {
  runtime::File(path, O_WRONLY | O_CREAT | O_TRUNC).write(contents);
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path)) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + part.size())) ++count;
  return count;
}

}  // namespace inlay::test
