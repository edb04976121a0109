// A user's function in a shared library, for Python and C to call.
#pragma once

#include <inlay/inlay.h>

#include <functional>
#include <optional>
#include <span>
#include <variant>

namespace inlay {

/// Makes a function in a shared library callable from Python and C. The function takes the caller's `Stream`, and then
/// any of `Tensor`, `std::optional<Tensor>` and C++ numbers.
///
///     extern "C" const Export scale;
///     const Export scale([](Stream stream, Tensor x, float factor) {
///       const int64_t programs = cdiv(x.elements(), 1024);
///       scale_kernel({.grid = {programs}, .stream = stream}, x, factor);
///     });
///
/// The declaration stands on a line of its own because g++ 12 would give the lambda's variables C linkage too.
///
/// Python calls that as `inlay.load("scale.so").scale(x, 2)`, and bumps the version of each PyTorch tensor that the
/// function writes by a kernel, an op, `fill` or `copy_from`. Declare any other write by `Tensor::mark_written`.
class Export {
 public:
  using Argument = std::variant<std::monostate, Tensor, int64_t, double>;

  template <class Function>
  explicit Export(Function function) : body_(untyped(std::function(std::move(function)))) {}

  /// Gives the `Export` at an address from `dlsym`, and throws if it is something else. It reads 8 bytes there.
  static const Export& at(const void* symbol);

  /// Calls the function. Throws if the arguments do not fit the parameters.
  void call(const Stream& stream, std::span<const Argument> arguments) const { body_(stream, arguments); }

 private:
  using Body = std::function<void(const Stream&, std::span<const Argument>)>;
  static constexpr uint64_t own_tag = 0x3174'726f'7078'4569;

  static void check_count(size_t given, size_t wanted);
  [[noreturn]] static void refuse(size_t index, const char* wanted);

  template <class T>
  static T take(std::span<const Argument> arguments, size_t index) {
    const auto* tensor = std::get_if<Tensor>(&arguments[index]);
    const auto* integer = std::get_if<int64_t>(&arguments[index]);
    const auto* real = std::get_if<double>(&arguments[index]);
    if constexpr (std::is_same_v<T, Tensor>) {
      if (!tensor) refuse(index, "a tensor");
      return *tensor;
    } else if constexpr (std::is_same_v<T, std::optional<Tensor>>) {
      if (integer || real) refuse(index, "a tensor or none");
      return tensor ? T(*tensor) : std::nullopt;
    } else if constexpr (std::is_floating_point_v<T>) {
      if (!integer && !real) refuse(index, "a number");
      return real ? static_cast<T>(*real) : static_cast<T>(*integer);
    } else {
      static_assert(std::is_integral_v<T>, "after its Stream, an Export takes tensors and numbers");
      if (!integer || static_cast<int64_t>(static_cast<T>(*integer)) != *integer ||
          (std::is_unsigned_v<T> && *integer < 0))
        refuse(index, "an integer that its parameter can hold");
      return static_cast<T>(*integer);
    }
  }

  template <class First, class... P>
  static Body untyped(std::function<void(First, P...)> function) {
    static_assert(std::is_same_v<std::remove_cvref_t<First>, Stream>, "an Export's first parameter is a Stream");
    return [function](const Stream& stream, std::span<const Argument> arguments) {
      check_count(arguments.size(), sizeof...(P));
      [&]<size_t... I>(std::index_sequence<I...>) {
        function(stream, take<std::remove_cvref_t<P>>(arguments, I)...);
      }(std::index_sequence_for<P...>());
    };
  }

  [[maybe_unused]] uint64_t tag_ = own_tag;
  Body body_;
};

}  // namespace inlay
