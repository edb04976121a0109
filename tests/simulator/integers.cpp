// Moves, and arithmetic on integers, bits and predicates. Operands are extended to 64 bits by the instruction's type.
#include <algorithm>

#include "decoder.h"
#include "machine.h"

namespace simulator {
namespace {

using Word = uint64_t;
using Wide = __int128;

/// The number that the bits stand for.
Wide value(Type type, Word bits) {
  return type.is_signed() ? Wide(int64_t(type.extend(bits))) : Wide(type.truncate(bits));
}
Word low_bits(Word count) { return count >= 64 ? ~0ULL : (1ULL << count) - 1; }

/// A rule for `function(type, operands...)`.
template <size_t arity, class Function>
auto rule(Function function) {
  return [function](Decoder& d) -> Action {
    const Type type = d.type();
    if (type.is_float()) return nullptr;
    d.require(d.operands() == arity + 1);
    const auto scalar = [=](auto... operands) -> Word { return function(type, operands...); };
    const auto packed = [=](auto... operands) -> Word {
      return type.truncate(function(type, operands...)) | Word(function(type, operands >> type.bits...)) << type.bits;
    };
    return [&]<size_t... i>(std::index_sequence<i...>) {
      return type.elements == 1 ? lanewise(scalar, d.reg(0), d.reg(i + 1)...)
                                : lanewise(packed, d.reg(0), d.reg(i + 1)...);
    }(std::make_index_sequence<arity>());
  };
}

Action move(Decoder& d) {
  const Type type = d.type();
  const std::vector<Register>&to = d.operand(0).registers, &from = d.operand(1).registers;
  if (to.size() == 1 && from.size() == 1) return lanewise([](Word a) { return a; }, to[0], from[0]);
  const int width = type.bits / int(to.size() * from.size());
  return [=](Warp& warp) {
    warp.each([&](int lane) {
      Word whole = 0;
      for (size_t i = 0; i < from.size(); ++i)
        whole |= (warp[from[i]][lane] & low_bits(type.bits / from.size())) << i * width;
      for (size_t i = 0; i < to.size(); ++i) warp[to[i]][lane] = whole >> i * width;
    });
  };
}

Action select(Decoder& d) {
  d.type();
  return lanewise([](Word a, Word b, Word c) { return c & 1 ? a : b; }, d.reg(0), d.reg(1), d.reg(2), d.reg(3));
}

Word high_product(Type type, Word a, Word b) { return Word(__uint128_t(value(type, a)) * value(type, b) >> type.bits); }

/// A link of a multi-word sum, whose first term may be half of a product.
Action with_carry(Decoder& d, bool carry_in, bool subtracts, bool multiplies) {
  const bool carry_out = d.take("cc"), high = multiplies && d.choose({"lo", "hi"}) == 1;
  return [=, type = d.type(), to = d.reg(0), a = d.reg(1), b = d.reg(2), last = d.reg(multiplies ? 3 : 2)](Warp& w) {
    w.each([&](int lane) {
      const Word x = w[a][lane], y = w[b][lane];
      const Wide first = type.truncate(high ? high_product(type, x, y) : multiplies ? x * y : x);
      const Wide second = Wide(type.truncate(w[last][lane])) + (carry_in ? w[fixed::carry][lane] & 1 : 0);
      const Wide result = subtracts ? first - second : first + second;
      w[to][lane] = Word(result);
      if (carry_out) w[fixed::carry][lane] = Word(result >> type.bits);
    });
  };
}

Action compare(Decoder& d) {
  const Type type = d.type();
  if (type.is_float()) return nullptr;
  // A bit for each of less, equal and greater.
  constexpr std::array<int, 10> truths = {1, 2, 3, 4, 5, 6, 1, 3, 4, 6};
  const int relation = d.choose({"lt", "eq", "le", "gt", "ne", "ge", "lo", "ls", "hi", "hs"});
  d.require(relation >= 0 && d.operand(0).registers.size() == 1);
  const auto holds = [type, truth = truths[relation]](Word a, Word b) -> Word {
    const Wide x = value(type, a), y = value(type, b);
    return truth >> ((x >= y) + (x > y)) & 1;
  };
  return lanewise(holds, d.reg(0), d.reg(1), d.reg(2));
}

Action convert(Decoder& d) {
  const Type to = d.type(), from = d.type();
  if (to.is_float() || from.is_float()) return nullptr;
  if (!d.take("sat")) return lanewise([=](Word a) { return to.extend(from.extend(a)); }, d.reg(0), d.reg(1));
  const Wide most = low_bits(to.bits - to.is_signed()), least = to.is_signed() ? -most - 1 : 0;
  return lanewise([=](Word a) { return Word(std::clamp(value(from, a), least, most)); }, d.reg(0), d.reg(1));
}

Word extract_field(Type type, Word a, Word position, Word length) {
  const Word field = Word(value(type, a) >> std::min<Word>(position & 0xFF, 64));
  const int bits = std::min(int(length & 0xFF), 64);
  return bits ? Type{type.kind, bits}.extend(field) : 0;
}

Word insert_field(Type, Word field, Word base, Word position, Word length) {
  const Word start = position & 0xFF;
  if (start >= 64) return base;
  const Word mask = low_bits(length & 0xFF) << start;
  return (base & ~mask) | (field << start & mask);
}

Word join(Word low, Word high) { return high << 32 | uint32_t(low); }

Word permute(Type, Word a, Word b, Word selectors) {
  Word result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const auto byte = int8_t(join(a, b) >> 8 * (selectors & 7));
    result |= Word(uint8_t(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

/// Counts of bits are taken either modulo 32 or limited to it.
auto take_count_mode(Decoder& d) {
  return [wraps = d.choose({"wrap", "clamp"}) == 0](Word count) {
    return wraps ? count & 31 : std::min(uint32_t(count), 32U);
  };
}

Action funnel_shift(Decoder& d) {
  return rule<3>([left = d.choose({"l", "r"}) == 0, count = take_count_mode(d)](Type, Word a, Word b, Word c) {
    return join(a, b) >> (left ? 32 - count(c) : count(c));
  })(d);
}

Action extend_field(Decoder& d) {
  return rule<2>([count = take_count_mode(d)](Type t, Word a, Word b) { return extract_field(t, a, 0, count(b)); })(d);
}

Action bit_mask(Decoder& d) {
  return rule<2>([count = take_count_mode(d)](Type, Word a, Word b) { return low_bits(count(b)) << count(a); })(d);
}

Word look_up(Type, Word a, Word b, Word c, Word table) {
  Word result = 0;
  for (int row = 0; row < 8; ++row)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

Word reverse(Type type, Word a) {
  Word result = 0;
  for (int i = 0; i < type.bits; ++i) result = result << 1 | (a >> i & 1);
  return result;
}

}  // namespace

Rules integer_rules() {
  const auto product = rule<2>([](Type t, Word a, Word b) { return t.extend(a) * t.extend(b); });
  const auto product_sum = rule<3>([](Type t, Word a, Word b, Word c) { return t.extend(a) * t.extend(b) + c; });
  const auto chain = [](bool carry_in, bool subtracts, bool multiplies) {
    return [=](Decoder& d) { return with_carry(d, carry_in, subtracts, multiplies); };
  };
  const auto chain_start = [](bool subtracts, auto plain) {
    return [=](Decoder& d) {
      return d.instruction.opcode.find(".cc") == std::string::npos ? plain(d)
                                                                   : with_carry(d, false, subtracts, d.operands() == 4);
    };
  };
  return {
      {"mov", move},
      {"selp", select},
      {"setp", compare},
      {"cvt", convert},
      {"add", chain_start(false, rule<2>([](Type, Word a, Word b) { return a + b; }))},
      {"sub", chain_start(true, rule<2>([](Type, Word a, Word b) { return a - b; }))},
      {"mad", chain_start(false,
                          [=](Decoder& d) -> Action {
                            const int part = d.choose({"hi", "lo", "wide"});
                            if (part != 0) return part < 0 ? nullptr : product_sum(d);
                            return rule<3>([](Type t, Word a, Word b, Word c) { return high_product(t, a, b) + c; })(d);
                          })},
      {"addc", chain(true, false, false)},
      {"subc", chain(true, true, false)},
      {"madc", chain(true, false, true)},
      {"mul.lo", product},
      {"mul.wide", product},
      {"mul.hi", rule<2>(high_product)},
      {"div", rule<2>([](Type t, Word a, Word b) { return t.truncate(b) ? Word(value(t, a) / value(t, b)) : ~0ULL; })},
      {"rem", rule<2>([](Type t, Word a, Word b) { return t.truncate(b) ? Word(value(t, a) % value(t, b)) : ~0ULL; })},
      {"neg", rule<1>([](Type, Word a) { return -a; })},
      {"abs", rule<1>([](Type t, Word a) { return value(t, a) < 0 ? -a : a; })},
      {"min", rule<2>([](Type t, Word a, Word b) { return value(t, a) < value(t, b) ? a : b; })},
      {"max", rule<2>([](Type t, Word a, Word b) { return value(t, a) > value(t, b) ? a : b; })},
      {"min.relu",
       rule<2>([](Type t, Word a, Word b) { return std::max<Wide>(std::min(value(t, a), value(t, b)), 0); })},
      {"max.relu", rule<2>([](Type t, Word a, Word b) { return std::max<Wide>({value(t, a), value(t, b), 0}); })},
      {"not", rule<1>([](Type, Word a) { return ~a; })},
      {"and", rule<2>([](Type, Word a, Word b) { return a & b; })},
      {"or", rule<2>([](Type, Word a, Word b) { return a | b; })},
      {"xor", rule<2>([](Type, Word a, Word b) { return a ^ b; })},
      {"shl", rule<2>([](Type, Word a, Word b) { return uint32_t(b) < 64 ? a << uint32_t(b) : 0; })},
      {"shr", rule<2>([](Type t, Word a, Word b) { return value(t, a) >> std::min(uint32_t(b), 64U); })},
      {"popc", rule<1>([](Type t, Word a) { return std::popcount(t.truncate(a)); })},
      {"clz", rule<1>([](Type t, Word a) { return t.bits - std::bit_width(t.truncate(a)); })},
      {"brev", rule<1>(reverse)},
      {"bfe", rule<3>(extract_field)},
      {"bfi", rule<4>(insert_field)},
      {"prmt", rule<3>(permute)},
      {"lop3", rule<4>(look_up)},
      {"shf", funnel_shift},
      {"szext", extend_field},
      {"bmsk", bit_mask},
  };
}

}  // namespace simulator
