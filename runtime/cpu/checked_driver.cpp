#include "cpu/checked_driver.h"

#include <inlay/footprint.h>

#include "cpu/checker.h"
#include "support/processor.h"
#include "toolchain/compiler.h"

namespace inlay::runtime {
namespace {

class CheckedModule final : public Module {
 public:
  CheckedModule(CheckedDriver& driver, const std::string& image, const Plan& plan)
      : driver_(driver), object_(image, plan.entry), plan_(plan) {}

  void launch(Queue&, const uint64_t* slots) override { run_checked(driver_, object_.entry(), plan_, slots); }

 private:
  CheckedDriver& driver_;
  LinkedObject object_;
  Plan plan_;
};

}  // namespace

CheckedDriver::CheckedDriver(Checks checks) : CpuDriver(Target::parse("cpu"), usable_threads(), false, checks) {}

void* CheckedDriver::allocate(size_t bytes, Memory memory) {
  void* address = CpuDriver::allocate(bytes, memory);
  const std::lock_guard lock(mutex_);
  if (!address) return nullptr;
  const auto begin = reinterpret_cast<uintptr_t>(address);
  owned_[begin] = begin + bytes;
  take_borrowed({begin + 1, begin + bytes - 1});  // What was borrowed here has been freed.
  return address;
}

void CheckedDriver::free(void* address, Memory memory) {
  const std::lock_guard lock(mutex_);
  owned_.erase(reinterpret_cast<uintptr_t>(address));
  CpuDriver::free(address, memory);
}

void CheckedDriver::note_tensor(const Tensor& tensor) {
  const Footprint footprint(tensor);
  const std::lock_guard lock(mutex_);
  if (tensor.storage()) {
    owned_[footprint.begin()] = footprint.end();  // Without what the pool has rounded it up by.
  } else {
    const Span span = take_borrowed({footprint.begin(), footprint.end()});
    borrowed_[span.begin] = span.end;
  }
}

CheckedDriver::Span CheckedDriver::take_borrowed(Span span) {
  for (auto next = borrowed_.upper_bound(span.end);
       next != borrowed_.begin() && std::prev(next)->second >= span.begin;) {
    --next;
    span = {std::min(span.begin, next->first), std::max(span.end, next->second)};
    next = borrowed_.erase(next);
  }
  return span;
}

CheckedDriver::Span CheckedDriver::span_at(uintptr_t address) {
  const std::lock_guard lock(mutex_);
  for (const Spans* spans : {&owned_, &borrowed_}) {
    const auto next = spans->upper_bound(address);
    if (next == spans->begin()) continue;
    if (const auto& [begin, end] = *std::prev(next); end > address) return {begin, end};
  }
  return {};
}

std::unique_ptr<Module> CheckedDriver::load(const std::string& binary, const Plan& plan) {
  return std::make_unique<CheckedModule>(*this, binary, plan);
}

}  // namespace inlay::runtime
