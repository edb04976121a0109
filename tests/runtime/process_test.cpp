// Living in a long-running process: forks, exits, signals, plugins, and the state of its threads.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "runtime/cache_folder.h"
#include "support/device_test.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace inlay::test {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

namespace fs = std::filesystem;

const Launch one = {.grid = {1}};

/// Whether `work` gives true in a forked child, and does not hang there.
bool holds_in_child(const std::function<bool()>& work) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    ::_exit(work() ? 0 : 1);
  }
  int status = 1;
  ::waitpid(child, &status, 0);
  return status == 0;
}

TEST(Process, ForkedChildFindsNoLockHeld) {
  const Tensor x = Tensor::zeros({1}, i32, Device::cpu());
  const Kernel shared("forked", [](View out, int) {
    check(out.extent(0) == 1, "there must be one element");
    out.store({0}, 7);
  });
  const std::jthread busy([&](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i) shared(one, x.clone(), i);
  });
  for (int i = 1; i <= 20; ++i) {
    ASSERT_TRUE(holds_in_child([&] {
      const Tensor own = x.clone();
      shared(one, own, -i);
      return own.to_vector<int>()[0] == 7;
    }));
  }
}

TEST(Process, ForkedChildFinishesAWarming) {
  const ScopedVariable no_cache("INLAY_CACHE_SIZE", "0"), threads("INLAY_CPU_THREADS", "1");
  const Tensor x = Tensor::zeros({1}, i32, Device::cpu());
  const Kernel set("warmed_across_fork", [](View out, int value) { out.store({0}, value); });
  std::optional<Warming> warming(std::in_place, [&] {
    for (int value = 0; value < 6; ++value) set(one, x, value);
  });
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  for (const bool waits : {true, false}) {
    EXPECT_TRUE(holds_in_child([&] {
      set(one, x, 0);
      if (waits) warming->wait();
      warming.reset();
      set(one, x, 5);
      return x.to_vector<int>()[0] == 5;
    }));
  }
}

TEST(Process, UnloadedPluginsKernelsAreDestroyed) {
  const Tensor x = Tensor::zeros({1}, i32, Device::cpu());
  const int64_t held = Device::cpu().memory_use().held;
  for (int load = 0; load < 3; ++load) {
    void* plugin = ::dlopen(sibling("../lib/libsample_plugin.so").c_str(), RTLD_NOW);
    ASSERT_NE(plugin, nullptr) << ::dlerror();
    reinterpret_cast<void (*)(const Tensor&)>(::dlsym(plugin, "add_one"))(x);
    EXPECT_GT(Device::cpu().memory_use().held, held);
    ::dlclose(plugin);
    EXPECT_EQ(Device::cpu().memory_use().held, held);
  }
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(3));
}

TEST(Process, StaticKernelThatIsResetIsDestroyed) {
  static std::optional<Kernel<void(View)>> kernel;
  const auto captured = std::make_shared<int>(1);
  kernel.emplace("reset", [captured](View x) { x.store({0}, *captured); });
  (*kernel)(one, Tensor::empty({1}, i32, Device::cpu()));
  kernel.reset();
  EXPECT_EQ(captured.use_count(), 1);
}

TEST(Process, KernelsIgnoreTheCallersFloatingPointMode) {
  const ScopedVariable threads("INLAY_CPU_THREADS", "3");
  const Kernel scale("scale_subnormals",
                     [](View x) { x.store({program_id(0), 0}, x.load({program_id(0), 0}, {1, 64}) * 0.5f); });
  // Half of 5 lies between 2 and 3, and goes to the even one. The rounding mode would make it 3, and flushing 0.
  const Tensor bits = Tensor::full({4096, 64}, 5, i32, Device::cpu());
  std::fenv_t before;
  std::fegetenv(&before);
  std::fesetround(FE_UPWARD);
#ifdef __x86_64__
  _mm_setcsr(_mm_getcsr() | 0x8040);
#endif
  scale({.grid = {4096}}, bits.bitcast(f32));
  const Tensor filled = Tensor::full({1}, 1 + 0x1p-20, f16, Device::cpu());
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetenv(&before);
  EXPECT_THAT(bits.to_vector<int>(), Each(2));
  EXPECT_THAT(filled.to_vector<float>(), ElementsAre(1));
}

int64_t resident_bytes() {
  int64_t pages = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident;
  return resident * ::sysconf(_SC_PAGESIZE);
}

TEST(Process, ShrinksWhenMemoryIsReleased) {
  constexpr int64_t bytes = 64 << 10, count = 1024;  // Small enough for the heap, and not for a mapping each.
  std::vector<Tensor> burst(count + 1);
  for (Tensor& tensor : burst) tensor = Tensor::full({bytes}, 1, u8, Device::cpu());
  const int64_t full = resident_bytes();
  burst.erase(burst.begin(), burst.end() - 1);
  Device::cpu().release_memory();
  EXPECT_LT(resident_bytes(), full - bytes * count / 2);
}

class OwnProcess : public ::testing::Test, protected CacheFolder {};

TEST_F(OwnProcess, GlobalKernelsAndTunersServeOtherThreadsDuringExit) {
  const Finished finished = sample({"--exit-while-serving"});
  EXPECT_EQ(finished.status, 0) << finished.err;
}

TEST_F(OwnProcess, SignalsAreLeftToTheProgramsThreads) {
  EXPECT_EQ(sample({"--wait-for-signal"}, {"INLAY_CPU_THREADS=3"}).status, 0);
}

TEST_F(OwnProcess, CodeOfAReplacedCompilerIsNotStoredAsTheNewOnes) {
  const std::string own = folder / "lib", compiler = own + "/libinlay_compiler.so";
  fs::create_directory(own);
  fs::copy_file(sibling("../lib/libinlay.so"), own + "/libinlay.so");
  fs::create_symlink(sibling("../lib/libinlay_compiler.so"), compiler);
  fs::copy_file(compiler, own + "/new");
  fs::last_write_time(own + "/new", fs::last_write_time(compiler) + std::chrono::hours(1));
  const Words prefix = {"LD_PRELOAD=" + own + "/libinlay.so"};
  EXPECT_THAT(outcomes({"2", "--rename", own + "/new", compiler, "3"}, prefix), ElementsAre("compiled", "compiled"));
  EXPECT_THAT(outcomes({"3"}, prefix), ElementsAre("compiled"));
  EXPECT_THAT(outcomes({"3"}, prefix), ElementsAre("cached"));
}

}  // namespace
}  // namespace inlay::test
