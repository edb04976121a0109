// Runs the `inlay` command as a user runs it.
#pragma once

#include <gtest/gtest.h>

#include "support/process.h"

namespace inlay::test {

using Words = std::vector<std::string>;

class Command : public ::testing::Test {
 protected:
  Finished run_sibling(const std::string& program, Words arguments) const {
    arguments.insert(arguments.begin(), {"INLAY_DEVICE=" + device, "INLAY_CACHE_SIZE=1G",
                                         "INLAY_CACHE_DIR=" + folder / "cache", sibling(program)});
    return run(arguments);
  }
  Finished inlay(const Words& arguments) const { return run_sibling("inlay", arguments); }

  std::string output(const Words& arguments) const {
    const Finished finished = inlay(arguments);
    EXPECT_EQ(finished.status, 0) << finished.err;
    return finished.out;
  }
  std::string refusal(const Words& arguments, int status = 2) const {
    const Finished finished = inlay(arguments);
    EXPECT_EQ(finished.status, status) << finished.err;
    return finished.err;
  }

  TemporaryDirectory folder;
  std::string device = "cpu", sample = sibling("sample_program");
};

}  // namespace inlay::test
