// Views, memory and control flow.
#include "random/evaluator.h"

#include <algorithm>
#include <utility>

#include "random/elements.h"

namespace inlay::fuzz {
namespace {

constexpr int most_turns = 2000;

/// A view: for each of its axes, the indices [begin, end) that exist.
struct Window {
  struct Axis {
    int64_t begin, end, stride;
  };

  size_t parameter = 0;
  int64_t origin = 0;
  std::vector<Axis> axes;
  bool is_empty = false;
};

/// How an atomic combines the old value with the given one.
Op combination(Op op) {
  switch (op) {
    case Op::atomic_add:
    case Op::scatter_add: return Op::add;
    case Op::atomic_max: return Op::max;
    case Op::scatter_min: return Op::min;
    case Op::scatter_xor: return Op::bit_xor;
    default: return Op::copy;
  }
}

class Evaluator {
 public:
  explicit Evaluator(const Program& program) : program_(program) {
    for (const Parameter& parameter : program.parameters) state_.memories.push_back(parameter.memory);
  }

  Evaluation run() {
    for (program_id_ = 0; program_id_ < program_.grid; ++program_id_) run(program_.body);
    return std::move(state_);
  }

 private:
  void run(const Block& block) {
    for (const Statement& s : block) {
      if (s.op == Op::exit_if && scalar(s.operands[0]) != 0) return;
      run(s);
    }
  }

  void run(const Statement& s) {
    switch (s.op) {
      case Op::number: return set(s, s.numbers[0]);
      case Op::argument: return set(s, program_.argument);
      case Op::program_id: return set(s, program_id_);
      case Op::extent: return set(s, views_.at(s.view).is_empty ? 0 : views_.at(s.view).axes[s.axis].end);
      case Op::parameter:
      case Op::rebuilt:
      case Op::narrow:
      case Op::select: views_[s.id] = view(s); return;
      case Op::pointers:
      case Op::advance: state_.tiles[s.id] = {s.type, [&](const Shape& index) { return address(s, index); }}; return;
      case Op::assign:
        if (views_.contains(s.operands[0]))
          views_[s.operands[0]] = views_.at(s.operands[1]);
        else
          state_.tiles[s.operands[0]] = tile(s.operands[1]);
        return;
      case Op::loop: return loop(s);
      case Op::repeat:
        while (scalar(s.operands[0]) > 0) turn(s);
        return;
      case Op::branch: return run(s.blocks[scalar(s.operands[0]) == 0]);
      case Op::exit_if: return;
      default: break;
    }
    std::vector<const Elements*> operands;
    operands.reserve(s.operands.size());
    for (int id : s.operands) operands.push_back(&tile(id));
    state_.tiles[s.id] = s.view >= 0 ? access(s) : compute(s, operands);
  }

  void loop(const Statement& s) {
    const int64_t end = scalar(s.operands[1]), step = scalar(s.operands[2]);
    for (int64_t index = scalar(s.operands[0]); step > 0 ? index < end : step < 0 && index > end; index += step) {
      set(s, index);
      turn(s);
    }
  }

  void turn(const Statement& loop) {
    if (++turns_ > most_turns) throw Unspecified("a loop does not end");
    run(loop.blocks[0]);
  }

  Window view(const Statement& s) const {
    if (s.op == Op::parameter) {
      const Parameter& parameter = program_.parameters[s.numbers[0]];
      Window whole = {static_cast<size_t>(s.numbers[0]), parameter.origin};
      for (int axis = 0; axis < parameter.shape.rank(); ++axis)
        whole.axes.push_back({0, parameter.shape[axis], parameter.strides[axis]});
      return whole;
    }
    Window window = views_.at(s.view);
    if (s.op == Op::rebuilt) return window;
    Window::Axis& axis = window.axes[s.axis];
    const int64_t first = scalar(s.operands[0]);
    window.origin += first * axis.stride;
    if (s.op == Op::narrow) {
      axis = {std::max(axis.begin, first) - first, std::min(axis.end, scalar(s.operands[1])) - first, axis.stride};
    } else {
      window.is_empty |= first < axis.begin || first >= axis.end;
      window.axes.erase(window.axes.begin() + s.axis);
    }
    return window;
  }

  /// A pointer is a position in the memory of its view's parameter.
  Number address(const Statement& s, const Shape& index) const {
    const Window& window = views_.at(s.view);
    if (window.is_empty) throw Unspecified("an empty view has no address");
    if (s.op == Op::advance) return tile(s.operands[0]).at(index) + scalar(s.operands[1]) * window.axes[s.axis].stride;
    Number position = window.origin;
    for (size_t axis = 0; axis < window.axes.size(); ++axis)
      position += tile(s.indices[axis]).at(index) * window.axes[axis].stride;
    return position;
  }

  /// The element that an access reaches from `index` of its tile, or null.
  Number* element(const Statement& s, bool is_box, const Shape& index) {
    const Window& window = views_.at(s.view);
    if (window.is_empty || (!is_box && tile(s.operands[1]).at(index) == 0)) return nullptr;
    Numbers& memory = state_.memories[window.parameter];
    if (s.op == Op::load_at) {
      const Number address = tile(s.operands[2]).at(index);
      if (address < 0 || address >= memory.size()) throw Unspecified("a pointer has left its tensor");
      return &memory[static_cast<size_t>(address)];
    }
    int64_t position = window.origin;
    for (int rank = static_cast<int>(window.axes.size()), axis = 0; axis < rank; ++axis) {
      const auto [begin, end, stride] = window.axes[axis];
      const int64_t at = static_cast<int64_t>(tile(s.indices[axis]).at(index)) +
                         (is_box && rank - axis <= index.rank() ? index[axis - rank] : 0);
      if (at < begin || at >= end) return nullptr;
      position += at * stride;
    }
    return &memory.at(position);
  }

  Elements access(const Statement& s) {
    const bool is_box = s.op == Op::load || s.op == Op::store || is_between(s.op, Op::atomic_add, Op::atomic_exchange);
    const DType dtype = program_.parameters[views_.at(s.view).parameter].dtype;
    const Elements& given = tile(s.operands[0]);
    Shape shape = has_effect(s.op) ? given.type.shape : s.type.shape;
    for (int id : s.uses()) shape = is_box || id == s.view ? shape : broadcast_together(shape, tile(id).type.shape);

    const Op combine = combination(s.op);
    std::map<Number*, Number> scattered;
    return {{Type::tile, dtype, shape}, [&](const Shape& index) -> Number {
              Number* place = element(s, is_box, index);
              const Number value = converted(given.at(index), given.type.dtype, dtype);
              if (!has_effect(s.op)) return place ? *place : value;
              if (!place) return 0;
              if (combine != Op::copy) return std::exchange(*place, binary(combine, *place, value, dtype));
              if (!is_box && !scattered.emplace(place, value).second) throw Unspecified("one of two writes wins");
              return std::exchange(*place, value);
            }};
  }

  const Elements& tile(int id) const { return state_.tiles.at(id); }
  int64_t scalar(int id) const { return static_cast<int64_t>(tile(id).values[0]); }
  void set(const Statement& s, Number value) {
    state_.tiles[s.id] = {s.type, [=](const Shape&) { return value; }};
  }

  const Program& program_;
  Evaluation state_;
  std::map<int, Window> views_;
  int program_id_ = 0, turns_ = 0;
};

}  // namespace

Evaluation evaluate(const Program& program) { return Evaluator(program).run(); }

}  // namespace inlay::fuzz
