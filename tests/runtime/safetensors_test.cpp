// Safetensors files: ours, those of Python's library, and damaged ones.
#include <inlay/safetensors.h>

#include <filesystem>
#include <random>

#include "support/array.h"
#include "support/device_test.h"
#include "support/process.h"

namespace inlay::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class SafetensorsFile : public ::testing::Test {
 protected:
  static std::string with_header(const std::string& header, const std::string& data = "") {
    const uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
  }

  /// What follows the path in the message.
  std::string refusal(const std::string& contents) const {
    write_file(path, contents);
    return error_of([&] { Safetensors{path}; }).substr(path.size() + 1);
  }

  TemporaryDirectory folder;
  const std::string path = folder / "model.safetensors";
  const Tensor one = Tensor::full({1}, 1, f32, Device::cpu());
};

using SafetensorsOnDevice = DeviceTest;
INLAY_ON_EACH_DEVICE(SafetensorsOnDevice);

TEST_P(SafetensorsOnDevice, EveryDtypeAndShapeComesBack) {
  std::map<std::string, Tensor> tensors = {{"empty", Tensor::empty({0, 3}, f32, device())},
                                           {"scalar \"\u00e9\"", Tensor::full({}, 7, i64, device())}};
  for (DType dtype : all_dtypes)
    tensors[to_string(dtype)] = Filled(Array::whole({3}, 0, 1, 5), dtype, device()).tensor().clone();
  tensors["transposed"] = Filled(Array::counting({2, 3}), f32, device()).tensor().clone().transposed(0, 1);
  const TemporaryDirectory folder;
  Safetensors::save(folder / "file", tensors, {{"note", "a\nb"}});

  const Safetensors file(folder / "file");
  EXPECT_EQ(file.metadata(), (Safetensors::Metadata{{"note", "a\nb"}}));
  EXPECT_EQ(file.names().size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    const Tensor read = file.read(name, device());
    EXPECT_EQ(to_string(read) + read.device().name(), to_string(tensor) + device().name());
    EXPECT_TRUE(matches(Array(read), Array(tensor))) << name;
  }
}

TEST_F(SafetensorsFile, OfPythonsLibraryIsRead) {
  write_file(path,
             with_header(R"({"__metadata__":{"format":"pt"},"ids":{"dtype":"U16","shape":[1],"data_offsets":[0,2]},)"
                         R"("w":{"dtype":"BF16","shape":[1,2],"data_offsets":[2,6]}}   )",
                         "\1\0\x80\x3f\0\xc0"s));
  const Safetensors file(path);
  EXPECT_TRUE(matches(Array(file.read("w", Device::cpu())), {{1, 2}, {1, -2}}));
  EXPECT_EQ(error_of([&] { file.read("ids"); }), path + " has 'ids' as 'U16', which inlay lacks");
  EXPECT_EQ(error_of([&] { file.read("x"); }), path + " has no tensor 'x'");
}

TEST_F(SafetensorsFile, CutAnywhereIsTruncated) {
  Safetensors::save(path, {{"a", one}, {"b", one}});
  const std::string whole = read_file(path);
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_TRUE(refusal(whole.substr(0, size)).starts_with("is truncated")) << size;
  EXPECT_EQ(refusal(whole + "!"), "is damaged: it goes on after its last tensor");
}

TEST_F(SafetensorsFile, OfAnotherKindIsNamed) {
  EXPECT_EQ(refusal("version https://git-lfs.github.com/spec/v1\n"),
            "is a Git LFS pointer: `git lfs pull` fetches the file");
  EXPECT_EQ(refusal("PK\3\4 and so on"), "is a zip archive or a pickle, as from torch.save, and not safetensors");
  EXPECT_EQ(refusal("<!doctype html>"), "is not a safetensors file");
  EXPECT_EQ(error_of([&] { Safetensors{folder / "none"}; }),
            "cannot open " + folder / "none" + ": No such file or directory");
  EXPECT_EQ(error_of([&] { Safetensors{folder / ""}; }), "cannot read " + folder / "" + ": Is a directory");
}

TEST_F(SafetensorsFile, WithABadHeaderIsDamaged) {
  auto of = [&](const std::string& shape, const std::string& offsets) {
    return refusal(
        with_header(R"({"a":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}", "12345678"));
  };
  EXPECT_EQ(of("[3]", "[0,8]"), "is damaged: the shape of 'a' does not match its number of bytes");
  EXPECT_EQ(of("[4294967296,4294967296]", "[0,0]"), "is damaged: the shape of 'a' does not match its number of bytes");
  EXPECT_EQ(of("[-2]", "[0,8]"), "is damaged: 'a' lacks a valid dtype, shape or data_offsets");
  EXPECT_EQ(of("[2]", "[8,0]"), "is damaged: 'a' lacks a valid dtype, shape or data_offsets");
  EXPECT_EQ(of("[1]", "[4,8]"), "is damaged: 'a' does not start where the tensor before ends");
  EXPECT_EQ(of(std::string(100000, '['), ""), "is damaged: its header is nested too deeply");
  EXPECT_EQ(refusal(with_header(std::string("{}\0 ", 4))), "is damaged: its header is not a JSON object");
  EXPECT_EQ(refusal(with_header("{no")), "is damaged: its header is not a JSON object");
  EXPECT_EQ(refusal(with_header(R"({"__metadata__":{"a":1}})")), "is damaged: its metadata are not all text");
}

// A parser that is quadratic in the tensors takes minutes over this.
TEST_F(SafetensorsFile, MayHaveAHundredThousandTensorsWithBracketsInTheirNames) {
  std::map<std::string, Tensor> tensors;
  for (int i = 0; i < 100'000; ++i) tensors["[[\"{\\" + std::to_string(i)] = one;
  Safetensors::save(path, tensors);
  EXPECT_EQ(Safetensors(path).names().size(), tensors.size());
}

TEST_F(SafetensorsFile, DamagedAtRandomIsReadOrRefused) {
  const Tensor matrix = Tensor::zeros({2, 3}, f16, Device::cpu());
  Safetensors::save(path, {{"a", one}, {"b", matrix}, {"c", matrix.slice(0, 0, 0)}}, {{"format", "pt"}});
  const std::string whole = read_file(path);
  const std::string pieces[] = {
      "-",    "0",       "9",   "18446744073709551615", "1e9", ".5", "[", "]", "{", "}", ",", "\"", "null",
      "BOOL", "\\u0000", "\xff"};
  std::mt19937 random(1);
  int accepted = 0;
  const std::string asked = runtime::environment("INLAY_TEST_FUZZ");
  const int rounds = asked.empty() ? 3000 : std::stoi(asked);
  for (int round = 0; round < rounds; ++round) {
    std::string header = whole.substr(8, whole.size() - 24);
    for (unsigned edits = 1 + random() % 3; edits > 0; --edits) {
      const size_t at = random() % header.size(), dropped = random() % 3;
      header.replace(at, dropped, random() % 4 == 0 ? "" : pieces[random() % std::size(pieces)]);
    }
    std::string contents = with_header(header, whole.substr(whole.size() - 16));
    if (random() % 4 == 0) contents[random() % contents.size()] = static_cast<char>(random());
    write_file(path, contents);
    try {
      const Safetensors file(path);
      int64_t bytes = 0;
      for (const std::string& name : file.names()) {
        const Tensor tensor = file.read(name, Device::cpu());
        bytes += tensor.elements() * size_of(tensor.dtype());
      }
      ASSERT_EQ(bytes, 16) << header;
      ++accepted;
    } catch (const Error& error) {
      ASSERT_TRUE(std::string_view(error.what()).starts_with(path)) << error.what();
    }
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, rounds / 2);
}

TEST_F(SafetensorsFile, CutAfterItIsOpenedIsTruncated) {
  Safetensors::save(path, {{"a", one}});
  const Safetensors file(path);
  fs::resize_file(path, 8);
  EXPECT_EQ(error_of([&] { file.read("a"); }), path + " was truncated before 'a' was read");
}

TEST_F(SafetensorsFile, StaysWholeWhenSavingFails) {
  Safetensors::save(path, {{"a", one}});
  const std::string before = read_file(path);
  EXPECT_EQ(error_of([&] { Safetensors::save(path, {{"b", Tensor()}}); }),
            "cannot write " + path + ": 'b' was never assigned");
  EXPECT_EQ(error_of([&] { Safetensors::save(path, {{"\xff", one}}); }),
            "cannot write " + path + ": names and metadata must be UTF-8");
  // No memory can hold the second tensor, which is found when the first has been written.
  EXPECT_THROW(Safetensors::save(path, {{"a", one}, {"b", one.broadcast({1LL << 30, 1LL << 29})}}), Error);
  EXPECT_EQ(read_file(path), before);
  EXPECT_EQ(list_folder(folder / ""), std::vector{"model.safetensors"s});
  EXPECT_EQ(error_of([&] { Safetensors::save(folder / "", {}); }),
            "cannot write " + folder / "" + ": it is not a regular file");
}

TEST_F(SafetensorsFile, KeepsItsLinksAndPermissions) {
  Safetensors::save(path, {});
  const fs::perms permissions = fs::perms::owner_read | fs::perms::owner_write | fs::perms::group_read;
  fs::permissions(path, permissions);
  fs::create_symlink(path, folder / "latest");
  Safetensors::save(folder / "latest", {{"a", one}});
  EXPECT_TRUE(Safetensors(path).contains("a"));
  EXPECT_EQ(fs::status(path).permissions(), permissions);
}

}  // namespace
}  // namespace inlay::test
