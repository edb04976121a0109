// Asks the processor itself: reading /proc/cpuinfo takes milliseconds on a large machine.
#include "support/processor.h"

#include <inlay/error.h>
#include <sched.h>
#include <sys/auxv.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <fstream>
#include <thread>

#include "support/system.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace inlay::runtime {

#ifdef __x86_64__

namespace {

// EAX, EBX, ECX and EDX; zeros if there is no such leaf.
std::array<unsigned, 4> cpuid(unsigned leaf, unsigned part = 0) {
  std::array<unsigned, 4> words = {};
  __get_cpuid_count(leaf, part, &words[0], &words[1], &words[2], &words[3]);
  return words;
}

}  // namespace

std::string processor_model() {
  const std::array<unsigned, 4> brand[4] = {cpuid(0x80000002), cpuid(0x80000003), cpuid(0x80000004), {}};
  std::string name = reinterpret_cast<const char*>(brand);
  name.erase(name.find_last_not_of(' ') + 1);
  return name.erase(0, name.find_first_not_of(' '));
}

// The model, the feature leaves, and how much register state the operating system saves.
std::string processor_features() {
  auto basic = cpuid(1);
  basic[1] = 0;  // It names the core that answered.
  std::string features;
  for (const auto& words : {cpuid(0), basic, cpuid(7), cpuid(7, 1), cpuid(0xD), cpuid(0x80000001)}) {
    for (unsigned word : words) features += std::to_string(word) + " ";
  }
  return features;
}

#else

std::string processor_model() { return reinterpret_cast<const char*>(::getauxval(AT_PLATFORM)); }

std::string processor_features() {
  return processor_model() + " " + std::to_string(::getauxval(AT_HWCAP)) + " " + std::to_string(::getauxval(AT_HWCAP2));
}

#endif

int usable_threads() {
  if (const std::string text = environment("INLAY_CPU_THREADS"); !text.empty()) {
    int threads = 0;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data(), end, threads).ptr == end && threads >= 1 && threads <= 4096) return threads;
    throw Error("INLAY_CPU_THREADS is '" + text + "', not a number from 1 to 4096");
  }
  cpu_set_t allowed;
  int64_t threads =
      ::sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();

  // A container may see every processor of its host, and get the time of only a few.
  int64_t quota = 0, period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    threads = std::min(threads, (quota + period - 1) / period);
  }
  return static_cast<int>(std::max<int64_t>(threads, 1));
}

}  // namespace inlay::runtime
