// Reading the user's sources, and writing results.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace inlay::tool {

/// Without a byte-order mark. Nothing if the file cannot be read.
std::optional<std::string> read_text(const std::string& path);

/// Without their ends, of either kind. None if the path, which comes from the IR, is no regular file.
std::vector<std::string> read_source_lines(const std::string& path);

/// If that fails, any file that was there stays as it was.
void write_whole(const std::string& path, std::string_view bytes);

}  // namespace inlay::tool
