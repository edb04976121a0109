// The disk cache, as separate processes see it.
#include <gmock/gmock.h>
#include <inlay/cache.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <thread>

#include "runtime/cache_folder.h"
#include "support/device_test.h"
#include "support/fields.h"
#include "support/mutation.h"

namespace inlay::test {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;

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

TEST_F(Cache, ProcessesThatStartTogetherCompileEachKernelOnce) {
  std::atomic<int> compiled = 0;
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads)
    thread = std::jthread([&] { compiled += std::ranges::count(outcomes({"3", "4", "5"}), "compiled"); });
  threads.clear();
  EXPECT_EQ(compiled, 3);
}

// The cache has room for a third of the kernels.
TEST_F(Cache, SixteenProcessesOutlastKillsTruncationsAndFlippedBytes) {
  outcomes({"2"});
  const std::string limit = "INLAY_CACHE_SIZE=" + std::to_string(8 * read_file(only_entry()).size());
  std::atomic<int> damaged = 0;
  const std::jthread vandal([&](const std::stop_token& stop) {
    for (std::mt19937 engine(1); !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
      const Words names = list_folder(entries);
      if (names.empty()) continue;
      const std::string path = entries + "/" + names[engine() % names.size()];
      const auto place = static_cast<off_t>(engine() % 1000);
      if (engine() % 2 == 0) {
        damaged += ::truncate(path.c_str(), place) == 0;
      } else {
        std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
        const int byte = file.seekg(place).get();
        damaged += static_cast<bool>(file.seekp(place).put(static_cast<char>(~byte)));
      }
    }
  });
  std::vector<std::jthread> threads(16);
  for (unsigned seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([&, seed] {
      const Words arguments = {"--churn", std::to_string(seed)};
      const std::string moment = std::to_string(0.05 + std::mt19937(seed)() % 1000 * 0.002);
      EXPECT_THAT(sample(arguments, {limit, "timeout", "--signal=KILL", moment}).status,
                  ::testing::AnyOf(0, 128 + SIGKILL));
      EXPECT_THAT(outcomes(arguments, {limit, "timeout", "250"}), SizeIs(1000));
    });
  }
  threads.clear();
  EXPECT_GT(damaged, 0);
}

TEST_F(Cache, ReaderOfEntriesTakesAnyBytes) {
  outcomes({"3"});
  const std::string path = only_entry(), good = read_file(path);
  const size_t header = good.find('\n') + 1, body = header + 8 + 32;
  const ScopedVariable directory("INLAY_CACHE_DIR", cache);
  int accepted = 0;
  for (unsigned seed = 0; seed < mutation_rounds(); ++seed) {
    // Half of them get a checksum that is right, and so reach the fields.
    const std::string fields = mutated(good.substr(body), seed);
    const bool is_sealed = seed % 2 == 0;
    const std::string bytes = is_sealed
                                  ? good.substr(0, header) + runtime::join_fields({runtime::digest(fields)}) + fields
                                  : mutated(good, seed);
    write_file(path, bytes);
    const bool is_accepted = cache::entries().at(0).damage.empty();
    EXPECT_TRUE(is_sealed || is_accepted == (bytes == good)) << seed;
    accepted += is_accepted;
  }
  EXPECT_GT(accepted, 0);
}

TEST_P(DeviceCache, SecondProcessTunesNothing) {
  EXPECT_EQ(outcomes({"--tune", "0"}), Words({"compiled", "compiled", "compiled", "tuned"}));
  EXPECT_EQ(outcomes({"--tune", "0"}), Words({"cached"}));
  EXPECT_THAT(outcomes({"--name", "changed", "--tune", "0"}), ::testing::Contains("tuned"));
}

TEST_F(Cache, LongTuningShowsProgressOnATerminalAlone) {
  EXPECT_EQ(sample({"--tune", "0.4"}, {"INLAY_LOG=", "INLAY_CACHE_SIZE=0"}).err, "");
  const Words on_terminal = {"INLAY_CACHE_SIZE=0", "python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"};
  EXPECT_THAT(sample({"--tune", "0.4"}, on_terminal).out, HasSubstr("\rinlay: tuning scale: timed 2 of 3"));
}

TEST_P(DeviceCache, LineInformationIsPartOfTheKey) {
  EXPECT_EQ(outcomes({"3"}), Words({"compiled"}));
  EXPECT_EQ(outcomes({"3"}, {"INLAY_LINE_INFO=1"}), Words({"compiled"}));
  EXPECT_EQ(outcomes({"3"}, {"INLAY_LINE_INFO=1"}), Words({"cached"}));
}

TEST_P(DeviceCache, ExitIsCleanWithGlobalsAndWorkInTheBackground) {
  const Finished finished = sample({"--exit"}, {"INLAY_LOG="});
  EXPECT_EQ(finished.status, 0);
  EXPECT_EQ(finished.err, "");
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
  ASSERT_EQ(::chmod(entries.c_str(), 0700), 0);
  ASSERT_EQ(::chmod(cache.c_str(), 0777), 0);
  EXPECT_EQ(outcomes({"3"}), Words({"warning", "compiled"}));
  ASSERT_EQ(::chmod(cache.c_str(), 0775), 0);
  EXPECT_EQ(outcomes({"3"}), Words({"cached"}));
}

TEST_F(Cache, NewFoldersAndEntriesArePrivate) {
  outcomes({"3"}, {"sh", "-c", R"(umask 0; exec "$0" "$@")"});
  for (const std::string& path : {cache, entries, only_entry(), cache + "/locks"}) {
    struct stat status = {};
    ASSERT_EQ(::stat(path.c_str(), &status), 0);
    EXPECT_EQ(status.st_mode & 077, 0U) << path;
  }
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
  EXPECT_EQ(list_folder(cache), Words({"kernels", "locks"}));
}

}  // namespace
}  // namespace inlay::test
