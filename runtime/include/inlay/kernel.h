// A C++ lambda that runs on a device.
#pragma once

#include <inlay/exit_safe.h>
#include <inlay/inspect.h>
#include <inlay/launch.h>
#include <inlay/location.h>
#include <inlay/parameter.h>

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

namespace inlay {

namespace runtime {

/// One call of a kernel, with the types of its arguments hidden.
class Invocation {
 public:
  virtual void pack(Call& call) const = 0;
  virtual void trace(Replay& replay) const = 0;
  virtual std::shared_ptr<const void> copy_keys() const = 0;
  virtual bool has_keys(const void* keys) const = 0;

 protected:
  ~Invocation() = default;
};

/// The specializations of one kernel.
class Specializations;
std::shared_ptr<Specializations> make_specializations(std::string name, Location at, const void* code);
void launch(Specializations& specializations, const Launch& launch, const Invocation& invocation);
TracedKernel trace(const Specializations& specializations, const Target& target, const Launch& launch,
                   const Invocation& invocation);

/// An address that is particular to a function's code. Null if what the function does also depends on its captures.
template <class Function>
const void* code_of([[maybe_unused]] const Function& function) {
  if constexpr (std::is_pointer_v<Function>) return reinterpret_cast<const void*>(function);
  return std::is_empty_v<Function> ? reinterpret_cast<const void*>(&code_of<Function>) : nullptr;
}

template <class Function>
struct SignatureOf;
template <class Result, class... P>
struct SignatureOf<std::function<Result(P...)>> {
  static_assert(std::is_void_v<Result>, "a kernel returns nothing: store its results through a View");
  using type = void(std::remove_cvref_t<P>...);
};

}  // namespace runtime

template <class Signature>
class Kernel;

/// A C++ lambda that runs on a device. The first call of each specialization traces the lambda, and compiles it or
/// finds it in the cache. Later calls only launch it. Copies of a kernel share their specializations.
///
/// A kernel does nothing until it is called, so it can be a global. A global one stays usable while the process exits.
///
///     Kernel scale("scale", [](View x, Tile factor, int width) {
///       Tile i = program_id(0) * width;
///       x.store({i}, factor * x.load({i}, {width}));
///     });
///     scale({.grid = {cdiv(n, 1024)}}, x, 0.5f, 1024);
///
/// | Parameter            | Argument                         | Specializes on                                |
/// | -------------------- | -------------------------------- | --------------------------------------------- |
/// | `View`               | `Tensor`                         | dtype, rank, the unit stride, and alignment   |
/// | `AnyView`            | `Tensor`                         | dtype and rank                                |
/// | `Tile`               | a C++ number                     | `bool`, integer, `float` or `double`          |
/// | `optional`, `vector` | the same, one element, `nullopt` | presence or length, then as above             |
/// | anything else        | itself                           | its value                                     |
template <class... P>
class Kernel<void(P...)> {
  template <class T>
  using Parameter = runtime::Parameter<T>;
  using Body = std::function<void(P&...)>;

 public:
  template <class Function>
  Kernel(std::string name, Function body, Location at = Location::current())
      : state_(std::shared_ptr<const State>(
            new State{runtime::make_specializations(std::move(name), at, runtime::code_of(body)), std::move(body)})) {}

  /// Runs the kernel on its tensors' device, in the order of `launch.stream`, and does not wait for it.
  void operator()(const Launch& launch, const typename Parameter<P>::Argument&... arguments) const {
    const State& state = state_.get<State>();
    runtime::launch(*state.specializations, launch, Bound(state.body, arguments...));
  }

  /// Traces a call as a device of `target` would, and runs nothing. The tensors may be anywhere, and no grid is needed.
  TracedKernel trace(const Target& target, const Launch& launch,
                     const typename Parameter<P>::Argument&... arguments) const {
    const State& state = state_.get<State>();
    return runtime::trace(*state.specializations, target, launch, Bound(state.body, arguments...));
  }

 private:
  struct State {
    std::shared_ptr<runtime::Specializations> specializations;
    Body body;
  };

  class Bound final : public runtime::Invocation {
   public:
    explicit Bound(const Body& body, const typename Parameter<P>::Argument&... arguments)
        : body_(body), arguments_(arguments...) {}

    void pack(runtime::Call& call) const override {
      std::apply([&](const auto&... argument) { (Parameter<P>::pack(call, argument), ...); }, arguments_);
    }
    void trace(runtime::Replay& replay) const override {
      auto make_all = [&](const auto&... argument) {
        InOrder{body_, Parameter<P>::make(runtime::next_parameter(replay), argument)...};
      };
      std::apply(make_all, arguments_);
    }
    std::shared_ptr<const void> copy_keys() const override {
      auto copy = [](const auto&... argument) { return new Keys(typename Parameter<P>::Key(argument)...); };
      return std::shared_ptr<const Keys>(std::apply(copy, arguments_));
    }
    bool has_keys(const void* keys) const override {
      return has_keys(*static_cast<const Keys*>(keys), std::index_sequence_for<P...>());
    }

   private:
    using Keys = std::tuple<typename Parameter<P>::Key...>;

    /// Braces fix the order in which the parameters are made, which a plain call would not.
    struct InOrder {
      InOrder(const Body& body, P... parameters) { body(parameters...); }
    };

    template <size_t... I>
    bool has_keys([[maybe_unused]] const Keys& keys, std::index_sequence<I...>) const {
      return (runtime::same_constant(std::get<I>(keys), std::get<I>(arguments_)) && ...);
    }

    const Body& body_;
    std::tuple<const typename Parameter<P>::Argument&...> arguments_;
  };

  runtime::ExitSafe state_;
};

template <class Function>
Kernel(std::string, Function body) -> Kernel<typename runtime::SignatureOf<decltype(std::function(body))>::type>;

}  // namespace inlay
