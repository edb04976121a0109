// The command calls tensors by the names that they have in the user's source.
#include "parameter_names.h"

#include <gmock/gmock.h>
#include <inlay/inlay.h>

#include "support/process.h"

namespace inlay::test {
namespace {

using ::testing::ElementsAre;

TEST(ParameterNames, ComeFromTheSourceWhereTheyCan) {
  const TemporaryDirectory folder;
  const std::string path = folder / "source.cpp";
  write_file(path,
             "Kernel k(\"k\", [](View old) {});\r\n"
             "Kernel k(\r\n"
             "    \"k\", [&](const View& x, std::optional<View> bias /* or, none */,  // a, b\r\n"
             "            std::pair<int, int> tile, const inlay::View&, [[maybe_unused]] View w_2) {\r\n"
             "});\r\n");
  auto names = [&](const char* kernel, int line, int count) {
    return tool::parameter_names(kernel, {path, line, count});
  };
  for (int line : {2, 5}) EXPECT_THAT(names("k", line, 5), ElementsAre("x", "bias", "tile", "", "w_2"));
  EXPECT_THAT(names("k", 1, 1), ElementsAre("old"));
  EXPECT_THAT(names("k", 5, 2), ElementsAre("", ""));
  EXPECT_THAT(names("other", 900, 1), ElementsAre(""));
  EXPECT_THAT(tool::parameter_names("k", {"absent.cpp", 1, 1}), ElementsAre(""));
}

TEST(ParameterNames, ReplaceTheNumbersInTheIr) {
  const TemporaryDirectory folder;
  write_file(folder / "source.cpp", "Kernel k(\"k\", [](int n, std::vector<View> parts, View, View out) {});");
  const Kernel kernel("k", [](int, std::vector<View>, View, View) {});
  const Tensor x = Tensor::empty({1}, f32, Device::cpu());
  TracedKernel traced = kernel.trace(Target::parse("cpu"), {}, 0, {x, x}, x, x);
  EXPECT_EQ(traced.declaration.file, __FILE__);
  traced.declaration.file = folder / "source.cpp";
  traced.declaration.line = 1;
  tool::name_parameters(traced);
  for (const std::string name : {"parts[0]", "parts[1]", "argument 3", "out"})
    EXPECT_EQ(occurrences(traced.located_ir(), "name = \"" + name + "\""), 1) << name;
}

}  // namespace
}  // namespace inlay::test
