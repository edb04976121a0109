// The disk cache, as separate processes see it.
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <sstream>
#include <thread>

#include "support/device_test.h"
#include "support/process.h"

namespace inlay::test {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;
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

class Cache : public ::testing::Test, protected CacheFolder {};

class DeviceCache : public DeviceTest, protected CacheFolder {
 protected:
  DeviceCache() { device_name = GetParam(); }
};
INLAY_ON_EACH_DEVICE(DeviceCache);

TEST_P(DeviceCache, SecondProcessCompilesNothing) {
  EXPECT_THAT(sample({"3", "--libraries"}).out, HasSubstr("libinlay_compiler"));
  const Finished second = sample({"3", "--libraries"});
  EXPECT_EQ(second.status, 0);
  EXPECT_THAT(second.err, HasSubstr("inlay: cached scale "));
  EXPECT_THAT(second.err, Not(HasSubstr("compiled")));
  EXPECT_EQ(occurrences(second.out, "libinlay_compiler") > 0, device().is_cpu());
}

TEST_P(DeviceCache, ChangedCaptureRunsNewCode) {
  EXPECT_EQ(outcomes({"3"}), Words({"compiled"}));
  EXPECT_EQ(outcomes({"4", "3"}), Words({"compiled", "cached"}));
}

TEST_P(DeviceCache, ForkedChildMayBeTheFirstToUseTheDevice) {
  EXPECT_THAT(outcomes({"--fork", "3"}, {"INLAY_CPU_THREADS=4"}), SizeIs(3));
}

TEST_P(DeviceCache, AssemblerIsPartOfTheKeyAndTheDriverStandsInForIt) {
  if (!device().name().starts_with("cuda")) GTEST_SKIP() << "this is about CUDA";
  const std::string ptxas = folder / "broken ptxas";
  const Words broken = {"INLAY_PTXAS=" + ptxas};
  write_file(ptxas, "#!/bin/sh\necho \"$@\" > \"$0.arguments\"; exit 1\n");
  ASSERT_EQ(::chmod(ptxas.c_str(), 0700), 0);
  EXPECT_EQ(outcomes({"3"}, broken), Words({"warning", "compiled"}));
  EXPECT_THAT(read_file(ptxas + ".arguments"), HasSubstr("--gpu-name sm_"));
  EXPECT_EQ(outcomes({"3"}, broken), Words({"cached"}));
  write_file(ptxas, "#!/bin/sh\n");
  EXPECT_EQ(outcomes({"3"}, broken), Words({"warning", "compiled"}));
  EXPECT_EQ(outcomes({"3"}, {"INLAY_PTXAS="}), Words({"compiled"}));
}

TEST_P(DeviceCache, OlderCudaTargetCanBeForced) {
  if (!device().name().starts_with("cuda")) GTEST_SKIP() << "this is about CUDA";
  EXPECT_THAT(sample({"3"}, {"INLAY_CUDA_TARGET=sm_70"}).out, HasSubstr(" as sm_70"));
  EXPECT_THAT(sample({"3"}, {"INLAY_CUDA_TARGET=pvc"}).err, HasSubstr("whose code does not run on sm_"));
}

TEST_F(Cache, NewCompilerCompilesAgainAndAMissingOneIsAClearError) {
  const std::string libraries = sibling("../lib/"), compiler = folder / "libinlay_compiler.so";
  const Words preload = {"LD_PRELOAD=" + folder / "libinlay.so"};
  write_file(folder / "libinlay.so", read_file(libraries + "libinlay.so"));
  outcomes({"3"});
  const Finished without = sample({"3"}, preload);
  EXPECT_EQ(without.status, 3);
  EXPECT_THAT(without.err, HasSubstr("in kernel 'scale': the compiler library cannot be opened: " + compiler));
  ASSERT_EQ(::symlink((libraries + "libinlay_compiler.so").c_str(), compiler.c_str()), 0);
  EXPECT_EQ(outcomes({"3"}, preload), Words({"compiled"}));
}

TEST_F(Cache, CpuProgramOpensNoGpuDriver) {
  const std::string libraries = sample({"3", "--libraries"}).out;
  EXPECT_THAT(libraries, HasSubstr("libinlay.so"));
  EXPECT_THAT(libraries, Not(HasSubstr("libcuda")));
  EXPECT_THAT(libraries, Not(HasSubstr("libze_loader")));
}

TEST_F(Cache, EqualKernelsShareOneCompilationWithoutTheDisk) {
  EXPECT_EQ(outcomes({"3", "3"}, {"INLAY_CACHE_SIZE=0"}), Words({"compiled", "cached"}));
  EXPECT_THAT(list_folder(folder / ""), IsEmpty());
}

TEST_F(Cache, PrintsNothingUnasked) { EXPECT_EQ(sample({"3"}, {"INLAY_LOG="}).err, ""); }

TEST_F(Cache, DamagedEntryIsCompiledAgain) {
  outcomes({"3"});
  const std::string path = only_entry(), good = read_file(path);
  auto flipped = [&](size_t at) { return good.substr(0, at) + char(good[at] ^ 0x10) + good.substr(at + 1); };
  for (const std::string& bad : {std::string(), good.substr(0, 28), good.substr(0, good.size() - 1), good + "x",
                                 flipped(3), flipped(30), flipped(good.size() / 2), flipped(good.size() - 1)}) {
    write_file(path, bad);
    EXPECT_EQ(outcomes({"3"}), Words({"compiled"}));
  }
  EXPECT_EQ(outcomes({"3"}), Words({"cached"}));
}

TEST_F(Cache, EntryUnderAnotherKernelsNameIsNotRun) {
  outcomes({"3"});
  const std::string three = read_file(only_entry());
  std::remove(only_entry().c_str());
  outcomes({"4"});
  write_file(only_entry(), three);
  EXPECT_EQ(outcomes({"4"}), Words({"compiled"}));
}

TEST_F(Cache, SixteenProcessesShareAnEmptyCacheWhileSomeAreKilled) {
  std::vector<std::jthread> threads;
  threads.reserve(16);
  for (int i = 0; i < 16; ++i) {
    threads.emplace_back([this, i] {
      if (i % 4 == 0) {
        sample({"3", "4"}, {"timeout", "--signal=KILL", std::to_string(0.02 + 0.04 * i)});
      } else {
        EXPECT_THAT(outcomes({"3", "4"}), SizeIs(2));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(outcomes({"3", "4"}), Words({"cached", "cached"}));
}

TEST_F(Cache, UnusableFolderCostsOneWarning) {
  const Words expected = {"warning", "compiled", "compiled"};
  write_file(folder / "file", "");
  EXPECT_EQ(outcomes({"3", "4"}, {"INLAY_CACHE_DIR=" + folder / "file/cache"}), expected);
  EXPECT_EQ(outcomes({"3", "4"}, {"env", "-u", "INLAY_CACHE_DIR", "-u", "XDG_CACHE_HOME", "-u", "HOME"}), expected);
}

TEST_F(Cache, FullDiskCostsOneWarningAndLeavesNothing) {
  const Words small_files = {"sh", "-c", R"(trap '' XFSZ; ulimit -f 1; exec "$0" "$@")"};
  EXPECT_EQ(outcomes({"3", "4"}, small_files), Words({"warning", "compiled", "compiled"}));
  EXPECT_THAT(list_folder(entries), IsEmpty());
}

TEST_F(Cache, FolderThatOthersCanWriteIsNotTrusted) {
  outcomes({"3"});
  ASSERT_EQ(::chmod(entries.c_str(), 0777), 0);
  EXPECT_EQ(outcomes({"3"}), Words({"warning", "compiled"}));
}

TEST_F(Cache, DefaultsFollowXdg) {
  outcomes({"3"}, {"INLAY_CACHE_DIR=", "XDG_CACHE_HOME=" + folder / "xdg"});
  EXPECT_THAT(list_folder(folder / "xdg/inlay/kernels"), SizeIs(1));
  outcomes({"3"}, {"INLAY_CACHE_DIR=", "XDG_CACHE_HOME=", "HOME=" + folder / "home"});
  EXPECT_THAT(list_folder(folder / "home/.cache/inlay/kernels"), SizeIs(1));
}

TEST_F(Cache, EvictsTheLeastRecentlyUsed) {
  outcomes({"11"});
  const std::string limit = "INLAY_CACHE_SIZE=" + std::to_string(read_file(only_entry()).size() * 2.7 / 1024) + "K";
  for (const char* factor : {"13", "11", "19"}) outcomes({factor}, {limit});
  EXPECT_EQ(outcomes({"11", "19", "13"}), Words({"cached", "cached", "compiled"}));
}

TEST_F(Cache, MalformedSizeWarnsAndUsesTheDefault) {
  EXPECT_EQ(outcomes({"3"}, {"INLAY_CACHE_SIZE=lots"}), Words({"warning", "compiled"}));
  EXPECT_EQ(outcomes({"3"}, {"INLAY_CACHE_SIZE=1GiB"}), Words({"cached"}));
}

TEST_P(DeviceCache, KernelNameStaysText) {
  const Words arguments = {"--name", "../a \"b\"\n$(c) \xC3\xA9", "3"};
  EXPECT_EQ(outcomes(arguments), Words({"compiled"}));
  EXPECT_EQ(outcomes(arguments), Words({"cached"}));
  EXPECT_EQ(list_folder(cache), Words({"kernels"}));
}

}  // namespace
}  // namespace inlay::test
