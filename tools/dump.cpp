// `inlay dump`: collects kernels, compiles them for a target, and prints their stages or writes them to folders.
#include <inlay/inspect.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <iterator>

#include "commands.h"

namespace inlay::tool {
namespace {

namespace fs = std::filesystem;

// What the compiler's messages call the text that it was given.
constexpr std::string_view unnamed_source = "<ir>";

struct Dumped {
  std::string label;
  std::vector<Stage> stages;
};

Target parse_target(const std::string& name) try { return Target::parse(name); } catch (const Error& error) {
  throw UsageError(error.what());
}

TracedKernel read_kernel(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file || fs::is_directory(path)) throw UsageError("cannot read " + path.string());
  return {.name = path.stem(), .ir = {std::istreambuf_iterator<char>(file), {}}};
}

ProgramTrace collect(const DumpRequest& request, const Target& target) {
  if (request.op) return {trace_kernels(target, [&](Device device) { request.op->call(*request.op, device); })};
  if (!request.file.empty()) return {{read_kernel(request.file)}};
  return trace_program(target, request.program);
}

bool is_text(const Stage& stage) { return stage.contents.find('\0') == std::string::npos; }

// "03-layouts.mlir" is "layouts", and "kernel.ptx" is "ptx".
std::string short_name(const Stage& stage) {
  const size_t dash = stage.file.find('-'), dot = stage.file.rfind('.');
  return dash == std::string::npos ? stage.file.substr(dot + 1) : stage.file.substr(dash + 1, dot - dash - 1);
}

// Kernels need not all pass through the same stages, so one of them having it is enough.
void keep_stage(std::vector<Dumped>& kernels, const std::string& wanted) {
  std::string names;
  bool found = false;
  for (Dumped& kernel : kernels) {
    for (const Stage& stage : kernel.stages) {
      const std::string item = " " + short_name(stage) + ",";
      if (names.find(item) == std::string::npos) names += item;
    }
    std::erase_if(kernel.stages,
                  [&](const Stage& stage) { return stage.file != wanted && short_name(stage) != wanted; });
    found |= !kernel.stages.empty();
  }
  if (found || names.empty()) return;
  names.pop_back();
  throw UsageError("there is no stage '" + wanted + "'; the stages are" + names);
}

void keep_last_text(std::vector<Dumped>& kernels) {
  for (Dumped& kernel : kernels) {
    std::erase_if(kernel.stages, std::not_fn(is_text));
    if (!kernel.stages.empty()) kernel.stages.erase(kernel.stages.begin(), kernel.stages.end() - 1);
  }
}

void write_folders(const std::vector<Dumped>& kernels, const fs::path& out) {
  for (const Dumped& kernel : kernels) {
    const fs::path folder = out / kernel.label;
    fs::create_directories(folder);
    for (const Stage& stage : kernel.stages) {
      std::ofstream file(folder / stage.file, std::ios::binary);
      if (!(file << stage.contents << std::flush)) throw Error("cannot write " + (folder / stage.file).string());
    }
    std::cout << folder.string() << "\n";
  }
}

// One stage is printed bare, so that it can be piped. Several each get a heading.
void print(const std::vector<Dumped>& kernels) {
  size_t count = 0;
  for (const Dumped& kernel : kernels) count += kernel.stages.size();
  for (const Dumped& kernel : kernels) {
    for (const Stage& stage : kernel.stages) {
      if (!is_text(stage) && (count > 1 || ::isatty(STDOUT_FILENO)))
        throw UsageError(stage.file + " is binary: use --out");
      if (count > 1) std::cout << "// ----- " << kernel.label << "/" << stage.file << "\n";
      std::cout << stage.contents << (is_text(stage) && !stage.contents.ends_with('\n') ? "\n" : "");
    }
  }
}

}  // namespace

int dump(const DumpRequest& request) {
  const Target target = parse_target(request.target);
  const ProgramTrace trace = collect(request, target);

  bool failed = false;
  auto report = [&](const std::string& problem) {
    std::cerr << "inlay: " << problem << "\n";
    failed = true;
  };
  if (trace.status != 0) report(request.program[0] + " ended with status " + std::to_string(trace.status));
  if (trace.kernels.empty()) report("no kernel was launched");

  // What a failed compilation got through is dumped too: that is when it is wanted most.
  std::vector<Dumped> kernels;
  for (const TracedKernel& kernel : trace.kernels) {
    Stages compiled = compile_stages(kernel, target);
    if (!request.file.empty() && compiled.error.starts_with(unnamed_source)) {
      compiled.error.replace(0, unnamed_source.size(), request.file);
    }
    if (!compiled.error.empty()) report(compiled.error);
    kernels.push_back({kernel.label(target), std::move(compiled.stages)});
  }

  if (!request.stage.empty()) keep_stage(kernels, request.stage);
  if (request.stage.empty() && request.out.empty()) keep_last_text(kernels);
  if (request.out.empty()) {
    print(kernels);
  } else {
    write_folders(kernels, request.out);
  }
  if (!std::cout.flush()) report("cannot write to standard output");
  return failed ? 1 : 0;
}

}  // namespace inlay::tool
