#include "cpu/checker.h"

#include <array>
#include <bit>
#include <charconv>
#include <csetjmp>
#include <span>
#include <unordered_map>
#include <utility>

#include "cpu/element_finder.h"
#include "support/kernel_error.h"
#include "support/threads.h"

namespace inlay::runtime {
namespace {

std::string list_text(const auto& numbers) {
  std::string text;
  for (const auto number : numbers) text += (text.empty() ? "" : ", ") + std::to_string(number);
  return "[" + text + "]";
}

std::string digits(auto... number) {
  char buffer[32];
  return {buffer, std::to_chars(buffer, std::end(buffer), number...).ptr};
}

/// The message of a `tile.report`, with its values.
std::string filled_in(std::string text, const uint64_t* words) {
  for (size_t at = 0; (at = text.find('{', at)) != std::string::npos; ++at) {
    const std::string mark = text.substr(at, 3);
    if (mark == "{i}") text.replace(at, 3, digits(static_cast<int64_t>(*words++)));
    if (mark == "{u}") text.replace(at, 3, digits(*words++));
    if (mark != "{f}") continue;
    const auto real = std::bit_cast<double>(*words++);
    text.replace(at, 3, static_cast<float>(real) == real ? digits(static_cast<float>(real)) : digits(real));
  }
  return text;
}

/// Who last stored to each element.
class Writers {
 public:
  struct Writer {
    int32_t program = -1, site = 0;
  };

  Writer& at(uintptr_t address, int64_t bytes) {
    const uintptr_t key = address / page_bytes * page_bytes + bytes;
    if (key != last_key_) {
      last_key_ = key;
      last_ = pages_.try_emplace(key, page_bytes / bytes).first->second.data();
    }
    return last_[address % page_bytes / bytes];
  }

 private:
  static constexpr uintptr_t page_bytes = 512;

  std::unordered_map<uintptr_t, std::vector<Writer>> pages_;  // By their address plus the elements' size.
  uintptr_t last_key_ = 0;
  Writer* last_ = nullptr;
};

class Checker {
 public:
  Checker(CheckedDriver& driver, const Plan& plan, const uint64_t* slots)
      : driver_(driver), plan_(plan), slots_(slots, slots + plan.slots + 3) {
    const InlayChecker hear = [](void* state, int64_t site, const uint64_t* words) {
      auto& checker = *static_cast<Checker*>(state);
      if (!checker.allows(site, words)) std::longjmp(checker.stop_, 1);  // No exception can pass through a kernel.
    };
    slots_.push_back(reinterpret_cast<uintptr_t>(hear));
    slots_.push_back(reinterpret_cast<uintptr_t>(this));
    for (const CheckSite& site : plan.checks) sites_.push_back({site, site.kind == "store", tensor_of(site)});
  }

  void run(InlayCpuEntry entry, void* scratch) {
    const uint64_t* grid = &slots_[plan_.slots];
    if (setjmp(stop_) != 0) std::rethrow_exception(fault_);
    for (; program_ < static_cast<int64_t>(grid[0] * grid[1] * grid[2]); ++program_) {
      has_acquired_ = false;
      entry(slots_.data(), program_, program_ + 1, scratch);
    }
  }

 private:
  struct Site {
    const CheckSite& facts;
    bool stores;
    std::optional<ElementFinder> tensor;
  };

  std::optional<ElementFinder> tensor_of(const CheckSite& site) const {
    if (site.slot < 0) return std::nullopt;
    Shape shape, strides;
    for (int64_t axis = 0; axis < site.rank; ++axis) {
      shape.push_back(static_cast<int64_t>(slots_.at(site.slot + 1 + axis)));
      strides.push_back(static_cast<int64_t>(slots_.at(site.slot + 1 + site.rank + axis)));
    }
    return ElementFinder(slots_.at(site.slot), shape, strides, site.bytes);
  }

  bool allows(int64_t number, const uint64_t* words) noexcept try {
    const Site& site = sites_[number];
    const std::span element(words, site.facts.shape.size());
    const std::string problem = judge(site, words + element.size());
    if (problem.empty()) return true;
    const std::string within = element.empty() ? "" : ", at element " + list_text(element) + " of the tile";
    throw LocatedError(site.facts.file, site.facts.line, problem + within + ", in program " + name_of(program_));
  } catch (...) {
    fault_ = std::current_exception();
    return false;
  }

  std::string judge(const Site& site, const uint64_t* words) {
    if (site.facts.bytes == 0) {
      has_acquired_ |= site.facts.kind == "acquire";
      return filled_in(site.facts.text, words);
    }
    const uintptr_t address = words[0];
    if (!is_in_bounds(site, address)) return site.facts.kind + " out of bounds: " + stray_text(site, address);
    if (!site.stores) return "";

    Writers::Writer& last = writers_.at(address, site.facts.bytes);
    const Writers::Writer earlier = std::exchange(last, {int32_t(program_), int32_t(&site - sites_.data())});
    if (earlier.program < 0 || earlier.program == program_ || has_acquired_) return "";
    return "two programs write one element without atomics: program " + name_of(earlier.program) + " wrote " +
           element_text(site, address) + " on line " + std::to_string(sites_[earlier.site].facts.line) +
           ", and it is written again";
  }

  bool is_in_bounds(const Site& site, uintptr_t address) {
    if (site.tensor) return site.tensor->contains(address);
    if (address < span_.begin || address >= span_.end) span_ = driver_.span_at(address);
    return address >= span_.begin && address < span_.end && span_.end - address >= uintptr_t(site.facts.bytes);
  }

  static std::string stray_text(const Site& site, uintptr_t address) {
    if (!site.tensor) return "no tensor, of inlay's own or borrowed, is at address 0x" + digits(address, 16);
    return site.facts.text + " has the shape " + list_text(site.tensor->shape) + " and the strides " +
           list_text(site.tensor->strides) + ", and the pointer's offset is " +
           digits(static_cast<int64_t>(address - site.tensor->data) / site.facts.bytes);
  }

  static std::string element_text(const Site& site, uintptr_t address) {
    const std::optional<Shape> index = site.tensor ? site.tensor->index_of(address) : std::nullopt;
    return index ? "element " + list_text(*index) + " of " + site.facts.text : "address 0x" + digits(address, 16);
  }

  std::string name_of(uint64_t program) const {
    const uint64_t* grid = &slots_[plan_.slots];
    return list_text(std::array{program % grid[0], program / grid[0] % grid[1], program / grid[0] / grid[1]});
  }

  CheckedDriver& driver_;
  const Plan& plan_;
  std::vector<uint64_t> slots_;
  std::vector<Site> sites_;
  Writers writers_;
  CheckedDriver::Span span_;
  int64_t program_ = 0;
  bool has_acquired_ = false;  // A lock may then order this program's writes after another's.
  std::exception_ptr fault_;
  std::jmp_buf stop_;
};

}  // namespace

void run_checked(CheckedDriver& driver, InlayCpuEntry entry, const Plan& plan, const uint64_t* slots) {
  void* scratch = scratch_of_thread(plan.scratch_bytes);
  if (!scratch) throw Error("cpu is out of memory: its tiles need " + std::to_string(plan.scratch_bytes) + " bytes");
  const DefaultFloatMode mode;
  Checker(driver, plan, slots).run(entry, scratch);
}

}  // namespace inlay::runtime
