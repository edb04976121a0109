// The lessons that are slow or wrong: the tools name the line and the cause, as docs/debugging.md shows.
#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tools/command.h"

namespace inlay::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Mistakes : public Command {
 protected:
  std::string checked(const std::string& program) const {
    const Finished finished = run({"INLAY_CHECK=1", "INLAY_DEVICE=cpu", "INLAY_CACHE_SIZE=0", sibling(program)});
    EXPECT_EQ(finished.status, 1);
    return finished.err;
  }
};

TEST_F(Mistakes, Overrun) {
  EXPECT_THAT(checked("overrun"),
              AllOf(HasSubstr("overrun.cpp:10: in kernel 'add': load out of bounds: "),
                    HasSubstr(" has the shape [10001] and the strides [1], and the pointer's offset is 10001, at "
                              "element [785] of the tile, in program [9, 0, 0]")));
}

TEST_F(Mistakes, LostUpdate) {
  EXPECT_THAT(
      checked("lost_update"),
      HasSubstr("lost_update.cpp:10: in kernel 'bias_gradient': two programs write one element without atomics"));
}

TEST_F(Mistakes, OddStride) {
  const std::string text = output({"explain", "--target", "sm_90a", "--", sibling("odd_stride")});
  const auto kernels =
      nlohmann::json::parse(output({"explain", "--target", "sm_90a", "--json", "--", sibling("odd_stride")}));
  const nlohmann::json& linear =
      kernels.back().at("kernel") == "linear" ? kernels.back() : kernels.at(kernels.size() - 2);
  std::vector<std::string> missed;
  for (const nlohmann::json& remark : linear.at("remarks")) {
    EXPECT_THAT(text, HasSubstr(remark.at("subject").get<std::string>() + ": " + remark.at("text").get<std::string>()));
    if (!remark.at("missed")) continue;
    const std::string said = remark.at("text");
    missed.push_back(said.substr(0, said.find(',')));
    EXPECT_EQ(remark.at("line"), 13) << remark;
    EXPECT_THAT(said, AllOf(HasSubstr("since the stride of "), HasSubstr(" is not a multiple of 16 bytes")));
    EXPECT_EQ(remark.at("remedy"), "pad its rows to a multiple of 8 elements");
  }
  EXPECT_THAT(missed, ElementsAre("no TMA", "no cp.async", "no vectors of 16 bytes"));
  EXPECT_THAT(text, HasSubstr("A program has " + linear.at("threads").dump() + " threads and " +
                              linear.at("shared_bytes").dump()));
}

}  // namespace
}  // namespace inlay::test
