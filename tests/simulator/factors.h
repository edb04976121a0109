// The elements that tensor cores multiply.
#pragma once

#include <bit>
#include <map>
#include <mutex>
#include <vector>

#include "types.h"

namespace simulator {

class Factors {
 public:
  explicit Factors(Type type) : type_(type), values_(type.bits <= 16 ? &tabulated(type) : nullptr) {}

  int bytes() const { return type_.bytes(); }
  int per_word() const { return 4 / bytes(); }

  /// Element `index` of a run of words, given the word that holds it. `tf32` drops the last 13 bits.
  float in_word(uint64_t word, int index) const {
    if (!values_) return std::bit_cast<float>(uint32_t(word) & 0xFFFF'E000);
    return (*values_)[type_.truncate(word >> index % per_word() * type_.bits)];
  }

  bool multiply(const Factors& other, Type sums) const {
    return type_.bits == other.type_.bits && (type_.bits == 8 || type_.mantissa == other.type_.mantissa) &&
           sums.bits == 32 && sums.is_float() == type_.is_float() && sums.is_float() == other.type_.is_float();
  }

  /// Adds one instruction's products, which a float holds exactly if they are integers. Sums of 8-bit floats keep
  /// 13 bits of fraction, as the hardware's do.
  uint32_t accumulate(uint64_t sum, float products) const {
    if (!type_.is_float()) return uint32_t(sum) + uint32_t(int32_t(products));
    const auto bits = std::bit_cast<uint32_t>(std::bit_cast<float>(uint32_t(sum)) + products);
    return type_.bits == 8 ? bits & 0xFFFF'FC00 : bits;
  }

 private:
  static const std::vector<float>& tabulated(Type type) {
    static std::mutex mutex;
    static std::map<std::pair<int, int>, std::vector<float>> tables;
    const std::lock_guard lock(mutex);
    std::vector<float>& values = tables[{type.kind, type.mantissa}];
    for (uint64_t bits = values.size(); bits < 1ULL << type.bits; ++bits)
      values.push_back(type.is_float() ? float(type.decode(bits)) : float(int64_t(type.extend(bits))));
    return values;
  }

  Type type_;
  const std::vector<float>* values_;
};

}  // namespace simulator
