// `inlay bundle`: compiles kernels ahead of time, or lists a bundle.
#include <inlay/bundle.h>

#include <cstdio>

#include "commands.h"
#include "files.h"

namespace inlay::tool {
namespace {

// A source file that loads the bundle when its program starts.
std::string as_source(std::string_view bytes) {
  constexpr size_t line_length = 110;
  std::string source = "// Made by `inlay bundle`.\n#include <inlay/bundle.h>\n\nstatic const char bytes[] =\n\"";
  size_t line_start = source.size();
  for (const unsigned char byte : bytes) {
    if (byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\' && byte != '?') {
      source += static_cast<char>(byte);
    } else {
      source += {'\\', char('0' + (byte >> 6)), char('0' + (byte >> 3 & 7)), char('0' + (byte & 7))};
    }
    if (source.size() - line_start >= line_length) line_start = source.append("\"\n\"").size();
  }
  // The priority puts it ahead of the program's own globals, which may use a device.
  return source +
         "\";\n\n[[gnu::constructor(101)]] static void load() {\n"
         "  inlay::bundle::load_bytes({bytes, sizeof bytes - 1});\n}\n";
}

}  // namespace

int make_bundle(const Subject& subject, const BundleRequest& request) {
  std::vector<bundle::ForTarget> contents;
  for (const std::string& name : request.targets) {
    contents.push_back({parse_target(name)});
    if (name == "cpu") throw UsageError("a bundle is for GPUs: code for the cpu needs the compiler library anyway");
  }
  Problems problems;
  size_t count = 0;
  for (auto& [target, kernels] : contents) {
    kernels = collect(subject, target, problems);
    if (problems.status() != 0) return problems.status();
    count += kernels.size();
  }
  const std::string bytes = bundle::make(contents);
  write_whole(request.out, request.out.ends_with(".cpp") ? as_source(bytes) : bytes);
  std::printf("%s: %zu %s, %.1f KiB\n", request.out.c_str(), count, count == 1 ? "entry" : "entries",
              double(bytes.size()) / 1024);
  return 0;
}

int list_bundle(const std::string& path) {
  Problems problems;
  const std::vector<bundle::Entry> entries = bundle::entries(path);
  std::printf("%-7s %-11s %9s  %s\n", "TARGET", "CODE", "KIB", "KERNEL");
  for (const bundle::Entry& entry : entries) {
    const char* code = !entry.target.starts_with("sm_") ? "SPIR-V" : entry.has_binary ? "cubin, PTX" : "PTX";
    std::printf("%-7s %-11s %9.1f  %s %s\n", entry.target.c_str(), code, double(entry.bytes) / 1024,
                entry.kernel.c_str(), entry.arguments.c_str());
    if (!entry.damage.empty()) problems.report(entry.kernel + " for " + entry.target + ": " + entry.damage);
  }
  return problems.status();
}

}  // namespace inlay::tool
