// `inlay dump`: collects kernels, compiles them for a target, and prints their stages or writes them to files.
#include <inlay/inspect.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <iostream>

#include "commands.h"
#include "files.h"
#include "page.h"

namespace inlay::tool {
namespace {

namespace fs = std::filesystem;

// "03-layouts.mlir" is "layouts", and "kernel.ptx" is "ptx".
std::string short_name(const Stage& stage) {
  const size_t dash = stage.file.find('-'), dot = stage.file.rfind('.');
  return dash == std::string::npos ? stage.file.substr(dot + 1) : stage.file.substr(dash + 1, dot - dash - 1);
}

// Kernels need not all pass through the same stages, so one of them having it is enough.
void keep_stage(std::vector<Dumped>& kernels, const std::string& wanted, const Target& target) {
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
  if (target.name.starts_with("sm_")) names += ", sass";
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
    for (const Stage& stage : kernel.stages) write_whole(folder / stage.file, stage.contents);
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

// Unless it is asked for by name, SASS is a bonus that needs NVIDIA's tools.
void add_sass(std::vector<Stage>& stages, const Target& target, const DumpRequest& request) {
  const bool is_named = request.stage == "sass" || request.stage == "kernel.sass";
  const bool wants_all = request.stage.empty() && !(request.out.empty() && request.html.empty());
  if (stages.empty() || stages.back().file != "kernel.ptx") return;
  if (!is_named && (!wants_all || CudaToolkit::find().nvdisasm.empty())) return;
  try {
    stages.push_back(disassemble(stages.back(), target));
  } catch (const Error& error) {
    if (is_named) throw;
    std::cerr << "inlay: there is no SASS: " << error.what() << "\n";
  }
}

}  // namespace

int dump(const Subject& subject, const DumpRequest& request) {
  const Target target = parse_target(request.target);
  Problems problems;

  // What a failed compilation got through is dumped too: that is when it is wanted most.
  std::vector<Dumped> kernels;
  for (TracedKernel& kernel : collect(subject, target, problems)) {
    Dumped dumped = {kernel.name, kernel.arguments, kernel.label(target)};
    kernel.keeps_lines = request.lines || !request.html.empty();
    Stages compiled = compile_stages(kernel, target);
    if (!compiled.error.empty()) problems.report(with_file_name(compiled.error, subject));
    dumped.stages = std::move(compiled.stages);
    add_sass(dumped.stages, target, request);
    for (Stage& stage : dumped.stages) {
      for (Stage::Origin& origin : stage.origins) origin.file = with_file_name(origin.file, subject);
    }
    kernels.push_back(std::move(dumped));
  }

  if (!request.stage.empty()) keep_stage(kernels, request.stage, target);
  if (!request.html.empty()) write_whole(request.html, page_of(kernels, target));
  if (!request.out.empty()) write_folders(kernels, request.out);
  if (request.html.empty() && request.out.empty()) {
    if (request.stage.empty()) keep_last_text(kernels);
    print(kernels);
  }
  if (!std::cout.flush()) problems.report("cannot write to standard output");
  return problems.status();
}

}  // namespace inlay::tool
