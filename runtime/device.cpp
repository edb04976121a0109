// Finds devices, each back end's when they are first asked for.
#include <inlay/device.h>
#include <inlay/error.h>

#include <charconv>
#include <mutex>

#include "driver.h"
#include "launch/print_buffers.h"
#include "memory/memory_pool.h"
#include "support/system.h"

namespace inlay {
namespace {

struct BackendKind {
  const char* name;
  runtime::Drivers (*discover)();
  std::once_flag once = {};
  const Backend* found = nullptr;

  const Backend& open() {
    std::call_once(once, [this] {
      Backend backend = {.name = name};
      try {
        for (std::unique_ptr<runtime::Driver>& driver : discover()) backend.devices.emplace_back(*driver.release());
      } catch (const Error& error) {
        backend.problem = error.what();
      }
      found = new Backend(std::move(backend));
    });
    return *found;
  }
};

// In order of preference. Initialized before any code runs and never destroyed, so globals may use devices.
constinit BackendKind backend_kinds[] = {
    {"cuda", runtime::discover_cuda},
    {"level_zero", runtime::discover_level_zero},
    {"cpu", runtime::discover_cpu},
};

Device choose_best() {
  if (const std::string name = runtime::environment("INLAY_DEVICE"); !name.empty()) {
    try {
      return Device::parse(name);
    } catch (const Error& error) {
      throw Error(std::string("INLAY_DEVICE: ") + error.what());
    }
  }
  for (BackendKind& kind : backend_kinds) {
    if (!kind.open().devices.empty()) return kind.open().devices.front();
  }
  return Device::cpu();
}

}  // namespace

runtime::Driver::Driver(Facts facts)
    : facts(std::move(facts)),
      pool(std::make_unique<MemoryPool>(*this)),
      print_buffers(std::make_unique<PrintBuffers>(*this)) {}
runtime::Driver::~Driver() = default;

Device Device::best() {
  static const Device device = [] {
    const Device best = choose_best();
    if (!best.is_cpu() && runtime::is_switched_on("INLAY_CHECK"))
      runtime::Warning()("INLAY_CHECK checks only the CPU, and the default is " + best.name() +
                         ": set INLAY_DEVICE=cpu");
    return best;
  }();
  return device;
}

Device Device::parse(std::string_view name) {
  const std::string absent = "there is no device '" + std::string(name) + "': ";
  const size_t colon = name.find(':');
  size_t index = 0;
  if (colon != std::string_view::npos) {
    const char* end = name.data() + name.size();
    const auto [stop, failure] = std::from_chars(name.data() + colon + 1, end, index);
    if (failure != std::errc() || stop != end) throw Error(absent + "a number must follow the colon");
  }
  std::string kinds;
  for (BackendKind& kind : backend_kinds) {
    kinds += (kinds.empty() ? "" : ", ") + std::string(kind.name);
    if (name.substr(0, colon) != kind.name) continue;
    const Backend& backend = kind.open();
    if (backend.devices.empty()) throw Error(absent + backend.problem);
    if (index >= backend.devices.size()) throw Error(absent + "the last is " + backend.devices.back().name());
    return backend.devices[index];
  }
  throw Error(absent + "the kinds of device are " + kinds);
}

Device Device::cpu() {
  static const Device device = parse("cpu");
  return device;
}

std::vector<Device> Device::all() {
  std::vector<Device> devices;
  for (const Backend& backend : Backend::all())
    devices.insert(devices.end(), backend.devices.begin(), backend.devices.end());
  return devices;
}

const std::string& Device::name() const { return driver_->facts.name; }
const std::string& Device::model() const { return driver_->facts.model; }
const Target& Device::target() const { return driver_->facts.target; }
int Device::cores() const { return driver_->facts.cores; }
bool Device::is_cpu() const { return driver_->facts.is_host; }
void Device::release_memory() const { driver_->pool->trim(0); }

MemoryUse Device::memory_use() const { return driver_->pool->take_use(); }

void Device::synchronize() const {
  driver_->pool->return_foreign();  // Takes the fences, which the wait then passes.
  driver_->synchronize();
  driver_->pool->return_foreign();
  driver_->print_buffers->deliver();
}

std::vector<Backend> Backend::all() {
  std::vector<Backend> backends;
  for (BackendKind& kind : backend_kinds) backends.push_back(kind.open());
  return backends;
}

}  // namespace inlay
