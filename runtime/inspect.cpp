// Collects kernels on a CPU device that reports another target, in this process or in a child.
#include <fcntl.h>
#include <inlay/error.h>
#include <inlay/inspect.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <mutex>
#include <set>

#include "compiler.h"
#include "cpu/cpu_driver.h"
#include "cuda/toolkit.h"
#include "fields.h"
#include "system.h"

namespace inlay {

using namespace runtime;

namespace {

// How `trace_program` tells its child what to report, and where to write its kernels.
constexpr const char *target_variable = "INLAY_TRACE_TARGET", *file_variable = "INLAY_TRACE_FILE";

class IdleModule final : public Module {
  void launch(Queue&, const uint64_t*) override {}
};

class DryDriver final : public CpuDriver {
 public:
  using CpuDriver::CpuDriver;

  std::unique_ptr<Module> intercept(const TracedKernel& kernel) override {
    const std::lock_guard lock(mutex_);
    kernels_.push_back(kernel);
    return std::make_unique<IdleModule>();
  }

  std::vector<TracedKernel> take_kernels() {
    const std::lock_guard lock(mutex_);
    return std::exchange(kernels_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<TracedKernel> kernels_;
};

class ReportingDriver final : public CpuDriver {
 public:
  ReportingDriver(const Target& target, std::string path) : CpuDriver(target), path_(std::move(path)) {}

  // One write appends a whole record, so the program's threads and children may share the file.
  std::unique_ptr<Module> intercept(const TracedKernel& kernel) override {
    const std::string warps = std::to_string(kernel.warps), stages = std::to_string(kernel.stages);
    File(path_, O_WRONLY | O_APPEND).write(join_fields({kernel.name, kernel.ir, warps, stages, kernel.located_ir()}));
    return nullptr;
  }

 private:
  std::string path_;
};

std::vector<TracedKernel> read_reports(std::string_view bytes) {
  std::vector<TracedKernel> kernels;
  auto next = [&] { return std::string(take_field(bytes)); };
  while (!bytes.empty()) {
    kernels.push_back({next(), next(), std::stoi(next()), std::stoi(next()), [located = next()] { return located; }});
  }
  return kernels;
}

std::vector<TracedKernel> distinct(std::vector<TracedKernel> kernels, const Target& target) {
  std::set<std::string> seen;
  std::vector<TracedKernel> firsts;
  for (TracedKernel& kernel : kernels) {
    if (seen.insert(kernel.label(target)).second) firsts.push_back(std::move(kernel));
  }
  return firsts;
}

}  // namespace

Drivers runtime::discover_cpu() {
  Drivers drivers;
  if (const std::string path = environment(file_variable); !path.empty()) {
    drivers.push_back(std::make_unique<ReportingDriver>(Target::parse(environment(target_variable)), path));
  } else {
    drivers.push_back(std::make_unique<CpuDriver>(Target::parse("cpu")));
  }
  return drivers;
}

std::string TracedKernel::label(const Target& target) const {
  std::string safe = name.substr(0, 100);
  std::ranges::replace_if(safe, [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
  return safe + "-" + kernel_key(*this, target).substr(0, 12);
}

std::vector<TracedKernel> trace_kernels(const Target& target, const std::function<void(Device)>& work) {
  // A new device, so that every kernel is traced afresh. Like any other, it lasts as long as the process.
  static std::mutex mutex;
  static auto* drivers = new std::vector<DryDriver*>;
  std::unique_lock lock(mutex);
  DryDriver& driver = *drivers->emplace_back(new DryDriver(target));
  lock.unlock();

  work(Device(driver));
  return distinct(driver.take_kernels(), target);
}

ProgramTrace trace_program(const Target& target, const std::vector<std::string>& command) {
  const TemporaryDirectory folder;
  const File reports(folder / "kernels", O_RDONLY | O_CREAT);
  const Variables variables = {
      {"INLAY_DEVICE", "cpu"}, {target_variable, target.name}, {file_variable, folder / "kernels"}};
  const int status = run_process(command, STDERR_FILENO, variables);
  return {distinct(read_reports(reports.read_all()), target), status};
}

Stages compile_stages(const TracedKernel& kernel, const Target& target) {
  Compiled compiled = compile(kernel, target, true);
  return {std::move(compiled.stages), std::move(compiled.error)};
}

CudaToolkit CudaToolkit::find() { return {cuda::find_ptxas(), cuda::find_libdevice()}; }

std::string assembler_report(const std::string& ptx, const Target& target) {
  return cuda::assemble(ptx, target.name).log;
}

}  // namespace inlay
