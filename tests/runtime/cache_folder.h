// Runs the sample program with a cache of its own.
#pragma once

#include <gtest/gtest.h>

#include <sstream>

#include "support/process.h"

namespace inlay::test {

using Words = std::vector<std::string>;

class CacheFolder {
 protected:
  /// Runs the sample program with the log on. `prefix` holds settings, and may end in a wrapper such as timeout(1).
  Finished sample(const Words& arguments, const Words& prefix = {}) const {
    Words command = {"-u", "INLAY_CACHE_SIZE", "INLAY_LOG=1", "INLAY_DEVICE=" + device_name,
                     "INLAY_CACHE_DIR=" + cache};
    command.insert(command.end(), prefix.begin(), prefix.end());
    command.push_back(sibling("sample_program"));
    command.insert(command.end(), arguments.begin(), arguments.end());
    return run(command);
  }

  /// What the log says of each kernel, as "compiled" or "cached", and "warning" for each of those.
  Words outcomes(const Words& arguments, const Words& prefix = {}) const {
    const Finished finished = sample(arguments, prefix);
    EXPECT_EQ(finished.status, 0) << finished.err;
    Words words;
    std::istringstream lines(finished.err);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("inlay: ")) words.push_back(line.substr(7, line.find_first_of(" :", 7) - 7));
    }
    return words;
  }

  std::string only_entry() const { return entries + "/" + list_folder(entries).at(0); }

  TemporaryDirectory folder;
  std::string device_name = "cpu";
  std::string cache = folder / "a cache; $HOME", entries = cache + "/kernels";
};

}  // namespace inlay::test
