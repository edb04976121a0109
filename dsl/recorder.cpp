// Keeps the lines of a trace, prints them, and words errors.
#include "recorder.h"

#include <inlay/error.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <iterator>

#include "text.h"

namespace inlay::detail {
namespace {

thread_local Recorder* innermost = nullptr;
std::atomic<uint64_t> serials = 0;

}  // namespace

std::string prefix(Location at) { return at.file != nullptr ? text(at.file, ":", at.line, ": ") : ""; }

Recorder::Recorder(std::string_view kernel, Location at) : kernel(kernel), serial(++serials), outer_(innermost) {
  move_to(at);
  innermost = this;
}

void Recorder::stop() {
  for (Recorder** link = &innermost; *link != nullptr; link = &(*link)->outer_) {
    if (*link != this) continue;
    *link = outer_;
    return;
  }
}

Recorder* Recorder::current() { return innermost; }

Recorder* Recorder::find(uint64_t serial) {
  Recorder* found = innermost;
  while (found != nullptr && found->serial != serial) found = found->outer_;
  return found;
}

Value Recorder::define(Value type) {
  type.trace = serial;
  type.id = static_cast<int>(aliases_.size());
  aliases_.push_back(type.id);
  return type;
}

void Recorder::rewind(const Mark& mark) {
  origins_ = mark.origins;
  operations_ = mark.operations;
  reports.resize(mark.reports);
}

void Recorder::move_to(Location place) {
  if (place.file != nullptr) at = {files.try_emplace(place.file, place.file).first->second.c_str(), place.line};
}

void Recorder::append(std::string text) {
  if (++operations_ > max_operations) {
    fail("a kernel may have at most ", max_operations, " operations, and this is number ", operations_,
         ": loop over range() instead of in C++, which unrolls");
  }
  block.push_back({std::move(text), at});
}

void Recorder::append(Block lines) { std::move(lines.begin(), lines.end(), std::back_inserter(block)); }

void Recorder::write_with_names(std::string& out, std::string_view line, const std::function<int(int)>& name) const {
  for (size_t sign = 0; (sign = line.find('%')) != std::string_view::npos;) {
    int id = 0;
    const char* const rest = std::from_chars(line.data() + sign + 1, line.data() + line.size(), id).ptr;
    while (aliases_[id] != id) id = aliases_[id];
    write(out, line.substr(0, sign + 1), name(id));
    line.remove_prefix(rest - line.data());
  }
  out += line;
}

std::string Recorder::print(bool with_locations) const {
  std::string ir;
  constexpr size_t usual_indentation = 8;
  size_t length = 0, depth = 0;
  for (const Line& line : block) length += line.text.size() + usual_indentation;
  ir.reserve(length);
  const std::function<int(int)> same_name = std::identity();
  for (const auto& [line, place, source] : block) {
    if (line.starts_with('}')) --depth;
    ir.append(2 * (line.starts_with('^') ? depth - 1 : depth), ' ');
    write_with_names(ir, line, same_name);
    if (line.ends_with('{')) {
      ++depth;
    } else if (with_locations && place.file != nullptr && !line.starts_with('^')) {
      write(ir, " loc(", Quoted{place.file}, ":", place.line, ":1)");
    }
    ir += '\n';
  }
  return ir;
}

std::string Recorder::describe(std::string_view problem) const {
  return text(prefix(at), "in kernel '", kernel, "': ", operation != nullptr ? text(operation, ": ") : "", problem);
}

void Recorder::defer(std::string_view operation, std::string_view problem, Location at) {
  if (!failed()) deferred_ = text(prefix(at), "in kernel '", kernel, "': ", operation, ": ", problem);
}

void Recorder::throw_if_failed() const {
  if (failed()) throw Error(deferred_);
}

Operation::Operation(const char* name, Location at) {
  if (innermost == nullptr) throw Error(text(prefix(at), name, ": tiles and views can be used only inside a kernel"));
  if (innermost->operation != nullptr) return;
  innermost->throw_if_failed();
  outermost_in_ = innermost;
  innermost->operation = name;
  innermost->move_to(at);
}

Operation::~Operation() {
  if (outermost_in_ != nullptr) outermost_in_->operation = nullptr;
}

}  // namespace inlay::detail
