#include "subject.h"

#include <filesystem>
#include <iostream>

#include "commands.h"
#include "files.h"
#include "parameter_names.h"

namespace inlay::tool {
namespace {

TracedKernel read_kernel(const std::string& path) {
  const std::optional<std::string> text = read_text(path);
  if (!text) throw UsageError("cannot read " + path);
  return {.name = std::filesystem::path(path).stem(), .ir = *text};
}

}  // namespace

void Problems::report(const std::string& problem) {
  std::cerr << "inlay: " << problem << "\n";
  any_ = true;
}

Target parse_target(const std::string& name) try { return Target::parse(name); } catch (const Error& error) {
  throw UsageError(error.what());
}

std::vector<TracedKernel> collect(const Subject& subject, const Target& target, Problems& problems) {
  auto call_ops = [&](Device device) {
    for (const LibraryOp& op : subject.ops) op.call(op, device);
  };
  std::vector<TracedKernel> kernels = trace_kernels(target, call_ops, subject.cores);
  if (!subject.file.empty()) kernels.push_back(read_kernel(subject.file));
  if (!subject.program.empty()) {
    const ProgramTrace trace = trace_program(target, subject.program, subject.cores);
    if (trace.status != 0) problems.report(subject.program[0] + " ended with status " + std::to_string(trace.status));
    kernels.insert(kernels.end(), trace.kernels.begin(), trace.kernels.end());
  }
  for (TracedKernel& kernel : kernels) name_parameters(kernel);
  if (kernels.empty()) problems.report("no kernel was launched");
  return kernels;
}

std::string with_file_name(std::string text, const Subject& subject) {
  constexpr std::string_view unnamed = "<ir>";
  return !subject.file.empty() && text.starts_with(unnamed) ? text.replace(0, unnamed.size(), subject.file) : text;
}

}  // namespace inlay::tool
