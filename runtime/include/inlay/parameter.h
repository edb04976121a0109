// How each kind of a kernel's parameter takes its argument. Programs use this only through `Kernel`.
//
// A call *packs* its arguments: values go into slots, and what a specialization depends on goes into a signature.
// If the signature is new, it is *replayed* to make the lambda's parameters. For each parameter type P,
// `Parameter<P>` has:
//
//   Argument   what the call operator takes
//   pack       adds an argument to the call
//   make       gives the parameter, reading as much of the signature as `pack` wrote
//   Key        what is kept of the argument to compare later ones with, if it does not fit in the signature
#pragma once

#include <inlay/constant_hash.h>
#include <inlay/scalar.h>
#include <inlay/tensor.h>
#include <inlay/tile.h>
#include <inlay/view.h>

#include <concepts>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace inlay::runtime {

class Call;
void pack_tensor(Call& call, const Tensor& tensor, bool by_layout);
void pack_scalar(Call& call, Scalar scalar);
void pack_word(Call& call, uint64_t word);
ConstantHash& constant_hash(Call& call);

class Replay;
Replay& next_parameter(Replay& replay);
View make_view(Replay& replay);
Tile make_tile(Replay& replay);
uint64_t make_word(Replay& replay);
void describe_constant(Replay& replay, const std::string& text);

/// The key of an argument that the signature says all about.
struct NoKey {
  template <class T>
  explicit NoKey(const T&) {}
};

template <class T>
concept FloatList = std::floating_point<typename T::value_type> && requires(const T& list) { list[list.size()]; };

/// `==`, except that floats are compared by their bits, also in a list, a pair or an optional.
template <class Kept, class T>
bool same_constant(const Kept& a, const T& b) {
  if constexpr (std::is_same_v<Kept, NoKey>) {
    return true;
  } else if constexpr (std::is_floating_point_v<T>) {
    return Scalar(a).bits == Scalar(b).bits;
  } else if constexpr (requires { requires std::same_as<T, std::optional<typename T::value_type>>; }) {
    return a && b ? same_constant(*a, *b) : !a && !b;
  } else if constexpr (requires { requires std::same_as<T, std::pair<decltype(b.first), decltype(b.second)>>; }) {
    return same_constant(a.first, b.first) && same_constant(a.second, b.second);
  } else if constexpr (FloatList<T>) {
    bool same = a.size() == b.size();
    for (size_t i = 0; same && i < a.size(); ++i) same = same_constant(a[i], b[i]);
    return same;
  } else {
    return a == b;
  }
}

/// A constant.
template <class P>
struct Parameter {
  static_assert(!std::is_pointer_v<P>, "a kernel's parameter cannot be a pointer: pass a Tensor to a View");
  static_assert(!std::is_same_v<P, Tensor>, "a kernel takes a Tensor through a parameter of type View");
  static_assert(
      std::copy_constructible<P> && requires(const P& value) { value == value; },
      "a kernel's constant parameter must be copyable and comparable with ==");

  static constexpr bool is_word = std::is_arithmetic_v<P> || std::is_enum_v<P>;
  static constexpr bool is_text = std::is_same_v<P, std::string> || std::is_same_v<P, std::string_view>;
  using Argument = P;
  using Key =
      std::conditional_t<is_word, NoKey, std::conditional_t<std::is_same_v<P, std::string_view>, std::string, P>>;

  static void pack([[maybe_unused]] Call& call, [[maybe_unused]] const P& value) {
    if constexpr (std::is_enum_v<P>) pack_word(call, static_cast<uint64_t>(value));
    if constexpr (std::is_arithmetic_v<P>) pack_word(call, Scalar(value).bits);
    if constexpr (is_text) pack_word(call, std::hash<P>()(value));
    if constexpr (!is_word && !is_text) hash_constant(constant_hash(call), value);
  }
  static P make([[maybe_unused]] Replay& replay, const P& value) {
    if constexpr (is_word || is_text) make_word(replay);
    if constexpr (std::is_enum_v<P>) describe_constant(replay, std::to_string(static_cast<int64_t>(value)));
    if constexpr (std::is_arithmetic_v<P>) describe_constant(replay, std::to_string(value));
    if constexpr (is_text) describe_constant(replay, std::string(value));
    return value;
  }
};

/// Whether a parameter's value arrives at run time.
template <class P>
inline constexpr bool is_traced = std::is_same_v<P, Tile> || std::is_same_v<P, View> || std::is_same_v<P, AnyView>;
template <class P>
inline constexpr bool is_traced<std::optional<P>> = is_traced<P>;
template <class P>
inline constexpr bool is_traced<std::vector<P>> = is_traced<P>;

/// Reading and writing the signature, for a traced parameter P and any argument that it `takes`.
template <class P>
struct Traced {
  template <class A>
  static constexpr bool takes = std::is_same_v<A, Tensor>;
  static void pack(Call& call, const Tensor& tensor) { pack_tensor(call, tensor, std::is_same_v<P, View>); }
  static P make(Replay& replay) { return P(make_view(replay)); }
};

template <>
struct Traced<Tile> {
  template <class A>
  static constexpr bool takes = std::is_arithmetic_v<A> || std::is_same_v<A, Scalar>;
  static void pack(Call& call, Scalar scalar) { pack_scalar(call, scalar); }
  static Tile make(Replay& replay) { return make_tile(replay); }
};

/// An optional or a vector is a count, and then as many elements.
template <class Element, template <class...> class Holder>
struct TracedElements {
  template <class A>
  static constexpr bool holds_elements = requires {
    requires std::same_as<A, Holder<typename A::value_type>>;
    requires Traced<Element>::template takes<typename A::value_type>;
  };
  template <class A>
  static constexpr bool takes =
      std::is_same_v<A, std::nullopt_t> || holds_elements<A> || Traced<Element>::template takes<A>;

  template <class A>
  static void pack(Call& call, [[maybe_unused]] const A& argument) {
    if constexpr (std::is_same_v<A, std::nullopt_t>) {
      pack_word(call, 0);
    } else if constexpr (!holds_elements<A>) {
      pack_word(call, 1);
      Traced<Element>::pack(call, argument);
    } else if constexpr (requires { argument.has_value(); }) {
      pack_word(call, argument.has_value());
      if (argument) Traced<Element>::pack(call, *argument);
    } else {
      pack_word(call, argument.size());
      for (const typename A::value_type& element : argument) Traced<Element>::pack(call, element);
    }
  }
};

template <class Element>
struct Traced<std::optional<Element>> : TracedElements<Element, std::optional> {
  static std::optional<Element> make(Replay& replay) {
    if (make_word(replay) == 0) return std::nullopt;
    return Traced<Element>::make(replay);
  }
};

template <class Element>
struct Traced<std::vector<Element>> : TracedElements<Element, std::vector> {
  static std::vector<Element> make(Replay& replay) {
    std::vector<Element> elements;
    for (uint64_t left = make_word(replay); left > 0; --left) elements.push_back(Traced<Element>::make(replay));
    return elements;
  }
};

/// Refers to any argument that P takes, for the length of the call, so that nothing is converted or copied.
template <class P>
class ArgumentFor {
 public:
  template <class A>
    requires(Traced<P>::template takes<A>)
  ArgumentFor(const A& argument)
      : argument_(&argument),
        pack_([](Call& call, const void* erased) { Traced<P>::pack(call, *static_cast<const A*>(erased)); }) {}

  void pack(Call& call) const { pack_(call, argument_); }

 private:
  const void* argument_;
  void (*pack_)(Call&, const void*);
};

/// Adds lists in braces: `kernel(launch, {a, b, c})`.
template <class Element>
class ListArgumentFor {
 public:
  template <class A>
    requires std::convertible_to<const A&, ArgumentFor<std::vector<Element>>>
  ListArgumentFor(const A& argument) : whole_(std::in_place, argument) {}
  ListArgumentFor(const std::initializer_list<ArgumentFor<Element>>& list) : list_(&list) {}

  void pack(Call& call) const {
    if (whole_) return whole_->pack(call);
    pack_word(call, list_->size());
    for (const ArgumentFor<Element>& element : *list_) element.pack(call);
  }

 private:
  std::optional<ArgumentFor<std::vector<Element>>> whole_;
  const std::initializer_list<ArgumentFor<Element>>* list_ = nullptr;
};

template <class P>
struct ArgumentOf {
  using type = ArgumentFor<P>;
};
template <class Element>
struct ArgumentOf<std::vector<Element>> {
  using type = ListArgumentFor<Element>;
};

template <class P>
  requires is_traced<P>
struct Parameter<P> {
  using Argument = typename ArgumentOf<P>::type;
  using Key = NoKey;
  static void pack(Call& call, const Argument& argument) { argument.pack(call); }
  static P make(Replay& replay, const Argument&) { return Traced<P>::make(replay); }
};

}  // namespace inlay::runtime
