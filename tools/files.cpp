#include "files.h"

#include <inlay/error.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace inlay::tool {

namespace fs = std::filesystem;

std::optional<std::string> read_text(const std::string& path) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path)) return std::nullopt;
  std::string text(std::istreambuf_iterator<char>(file), {});
  return text.starts_with(byte_order_mark) ? text.substr(byte_order_mark.size()) : text;
}

std::vector<std::string> read_source_lines(const std::string& path) {
  std::error_code ignored;
  std::istringstream text(fs::is_regular_file(path, ignored) ? read_text(path).value_or("") : "");
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line.substr(0, line.size() - line.ends_with('\r')));
  return lines;
}

// A link goes on leading to the file, and the file keeps its permissions.
void write_whole(const std::string& path, std::string_view bytes) {
  std::error_code failure;
  const fs::file_status old = fs::status(path, failure);
  const bool replaces = old.type() == fs::file_type::not_found || fs::is_regular_file(old);  // Not a pipe or a device.
  fs::path target = path;
  while (replaces && fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);

  const std::string written = replaces ? target.string() + ".partial-" + std::to_string(::getpid()) : path;
  std::ofstream file(written, std::ios::binary);
  if (fs::is_regular_file(old))
    fs::permissions(written, old.permissions(), failure);  // Not every file system has them.
  file << bytes;
  file.close();
  failure = file ? std::error_code() : std::error_code(errno, std::generic_category());
  if (file && replaces) fs::rename(written, target, failure);
  if (file && !failure) return;
  if (replaces) std::remove(written.c_str());
  throw Error("cannot write " + path + ": " + failure.message());
}

}  // namespace inlay::tool
