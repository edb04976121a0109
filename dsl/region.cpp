// Variables, and the regions that capture them.
#include "region.h"

#include "values.h"

namespace inlay::detail {
namespace {

bool is_traced(const Value& value) {
  return value.kind == Kind::tile || value.kind == Kind::pointer || value.kind == Kind::view;
}

int innermost_depth(const Recorder& recorder) { return static_cast<int>(recorder.regions.size()); }

}  // namespace

Region::Region(Kind kind)
    : kind(kind),
      trace_(recorder().serial),
      operation_(recorder().operation),
      at_(recorder().at),
      id_(static_cast<int>(recorder().depths.size())) {
  Recorder& trace = recorder();
  check_may_nest();
  trace.regions.push_back(this);
  trace.depths.push_back(innermost_depth(trace));
  block_.swap(trace.block);
}

Region::~Region() {
  Recorder* trace = Recorder::find(trace_);
  if (!open_ || trace == nullptr) return;
  trace->defer(operation_, "a traced loop or branch cannot be left by break, return or an exception", at_);
  leave(*trace);
}

void Region::leave(Recorder& recorder) {
  open_ = false;
  std::erase(recorder.regions, this);
  recorder.depths[id_] = -1;
  block_.swap(recorder.block);
}

void Region::close() {
  Recorder& trace = recorder();
  trace.throw_if_failed();  // A captured variable may be gone.
  if (trace.serial != trace_ || trace.regions.back() != this)
    fail("loops must end in the reverse of the order they began");
  for (Capture& capture : captures_) {
    Variable& variable = *capture.variable;
    capture.after = variable.value_;
    variable.value_ = capture.before;
    variable.region_ = capture.outer_region;
    variable.capture_ = capture.outer_capture;
  }
  leave(trace);
}

Capture* Region::capture(const Variable& variable, Recorder& recorder) {
  for (int depth = recorder.depths[variable.region_]; depth < innermost_depth(recorder); ++depth) {
    Region& region = *recorder.regions[depth];
    const Value before = variable.value_;
    if (region.kind == Kind::loop && is_traced(before) && before.trace == recorder.serial) {
      variable.value_ = recorder.define(before);
      // A later iteration may find another's address here.
      if (has_address(before)) variable.value_.source = recorder.sources.add({before.source});
    }
    // Only a variable that the region assigns to is ever changed through this pointer in a way that shows.
    region.captures_.push_back({.variable = const_cast<Variable*>(&variable),
                                .before = before,
                                .inside = variable.value_,
                                .outer_region = variable.region_,
                                .outer_capture = variable.capture_});
    variable.region_ = region.id_;
    variable.capture_ = static_cast<int>(region.captures_.size()) - 1;
  }
  return variable.capture_ < 0 ? nullptr : &recorder.regions.back()->captures_[variable.capture_];
}

int Region::innermost_id(const Recorder& recorder) {
  return recorder.regions.empty() ? 0 : recorder.regions.back()->id_;
}

Variable::Variable(const Value& value) : value_(value) {
  if (const Recorder* trace = Recorder::current()) {
    trace_ = trace->serial;
    region_ = Region::innermost_id(*trace);
  }
}

Variable::~Variable() {
  Recorder* trace = Recorder::find(trace_);
  if (trace == nullptr) return;
  const int depth = trace->depths[region_];
  if (depth < 0 || (depth == innermost_depth(*trace) && capture_ < 0)) return;
  trace->defer("control flow",
               "a tile or view made before a loop or branch was destroyed inside it; assign to the elements of a "
               "container one by one",
               trace->at);
}

Variable& Variable::operator=(const Variable& other) {
  if (this != &other) assign(other.read());
  return *this;
}

Value Variable::read() const {
  Recorder* trace = Recorder::current();
  if (trace == nullptr || trace->serial != trace_ || trace->failed()) return value_;
  auto unusable = [&](Kind kind) { return Value{.kind = kind, .dtype = value_.dtype, .shape = value_.shape}; };
  const int depth = trace->depths[region_];
  if (depth < 0) return value_.kind == Kind::unset ? value_ : unusable(Kind::escaped);
  if (!is_traced(value_)) return value_;
  if (depth < innermost_depth(*trace) && in_combiner()) return unusable(Kind::captured);
  Region::capture(*this, *trace);
  return value_;
}

void Variable::assign(const Value& value) {
  Recorder* trace = Recorder::current();
  if (trace == nullptr) {
    value_ = value;
    return;
  }
  const Operation operation("assignment", {});
  if (trace_ != trace->serial) {
    if (Recorder::find(trace_) != nullptr) fail("this variable belongs to another kernel, which is still being traced");
    trace_ = trace->serial;
    region_ = 0;
    capture_ = -1;
  } else if (trace->depths[region_] < 0) {
    region_ = Region::innermost_id(*trace);
  }
  Capture* capture = Region::capture(*this, *trace);
  if (capture != nullptr && in_combiner()) fail("a combiner cannot assign to a variable outside it");
  const bool keeps_type = capture != nullptr && capture->before.kind != Kind::unset;
  value_ = keeps_type ? conform(value, capture->before) : value;
  if (capture != nullptr) capture->assigned = true;
}

const Value& Variable::type() const {
  if (value_.kind == Kind::unset) fail("an unset tile or view has no dtype, shape or rank");
  return value_;
}

bool in_combiner() { return !recorder().regions.empty() && recorder().regions.back()->kind == Region::Kind::combiner; }

void check_may_nest() {
  if (in_combiner()) fail("a combiner may hold only elementwise operations on scalars");
  if (innermost_depth(recorder()) + recorder().exits >= Recorder::max_nesting)
    fail("loops, branches and exits may nest at most ", Recorder::max_nesting, " deep");
}

Value conform(const Value& value, const Value& kept) {
  if (kept.kind == Kind::literal) {
    fail("a loop or branch cannot carry a tile that is still the number ", Shown{kept},
         ": give it a shape and a dtype with full()");
  }
  check_usable(kept);
  check_usable(value);
  Value result = value;
  if (value.is_number && kept.kind == Kind::tile) result = broadcast(convert(value, kept.dtype), kept.shape);
  if (result.kind != kept.kind || result.dtype != kept.dtype || result.pointee != kept.pointee ||
      result.shape != kept.shape || result.view_rank != kept.view_rank) {
    fail("a carried ", kept.kind == Kind::view ? "view keeps its rank" : "tile keeps its shape",
         " and dtype: ", Shown{kept}, " cannot become ", Shown{value});
  }
  result.is_number = kept.is_number;
  return result;
}

}  // namespace inlay::detail
