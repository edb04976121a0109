// `inlay cache list`, `verify` and `clear`.
#include <inlay/cache.h>

#include <cstdio>
#include <ctime>

#include "commands.h"

namespace inlay::tool {
namespace {

std::string local_time(std::time_t seconds) {
  std::tm parts = {};
  char text[32] = "";
  if (::localtime_r(&seconds, &parts)) std::strftime(text, sizeof text, "%Y-%m-%d %H:%M", &parts);
  return text;
}

std::string count_entries(size_t count) { return std::to_string(count) + (count == 1 ? " entry" : " entries"); }

}  // namespace

int list_cache() {
  const std::vector<cache::Entry> entries = cache::entries();
  if (!entries.empty()) std::printf("%-16s  %9s  %-7s %s\n", "LAST USED", "KIB", "TARGET", "KERNEL");
  double total = 0;
  for (const cache::Entry& entry : entries) {
    std::printf("%-16s  %9.1f  %-7s %s\n", local_time(entry.last_used).c_str(), double(entry.bytes) / 1024,
                entry.target.c_str(), entry.damage.empty() ? entry.kernel.c_str() : "(damaged)");
    total += double(entry.bytes);
  }
  std::printf("%s, %.1f MiB, in %s\n", count_entries(entries.size()).c_str(), total / (1 << 20),
              cache::directory().c_str());
  return 0;
}

int verify_cache() {
  const std::vector<cache::Entry> entries = cache::entries();
  int damaged = 0;
  for (const cache::Entry& entry : entries) {
    if (entry.damage.empty()) continue;
    std::printf("%s: %s\n", entry.path.c_str(), entry.damage.c_str());
    ++damaged;
  }
  std::printf("%s, %d damaged%s\n", count_entries(entries.size()).c_str(), damaged,
              damaged ? "; such a kernel is compiled again when it is next needed" : "");
  return damaged ? 1 : 0;
}

int clear_cache() {
  std::printf("Removed %s from %s\n", count_entries(cache::clear()).c_str(), cache::directory().c_str());
  return 0;
}

}  // namespace inlay::tool
