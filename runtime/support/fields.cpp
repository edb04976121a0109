// Length-prefixed fields, and xxHash, which is compiled in so that libinlay needs no other library.
#include "support/fields.h"

#include <inlay/error.h>

#include <cstdint>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace inlay::runtime {

constexpr size_t length_bytes = 8;

std::string join_fields(std::initializer_list<std::string_view> fields) {
  size_t size = 0;
  for (std::string_view field : fields) size += length_bytes + field.size();
  std::string bytes;
  bytes.reserve(size);
  for (std::string_view field : fields) {
    for (size_t i = 0; i < length_bytes; ++i) bytes += static_cast<char>(uint64_t{field.size()} >> (8 * i));
    bytes += field;
  }
  return bytes;
}

std::string_view take_field(std::string_view& bytes) {
  if (bytes.size() < length_bytes) throw Error("it is cut short");
  uint64_t length = 0;
  for (size_t i = 0; i < length_bytes; ++i) length |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  if (length > bytes.size() - length_bytes) throw Error("it is cut short");
  const std::string_view field = bytes.substr(length_bytes, length);
  bytes.remove_prefix(length_bytes + length);
  return field;
}

std::string digest(std::string_view bytes) {
  XXH128_canonical_t hash;
  XXH128_canonicalFromHash(&hash, XXH3_128bits(bytes.data(), bytes.size()));
  std::string text;
  for (unsigned char byte : hash.digest) {
    text += "0123456789abcdef"[byte >> 4];
    text += "0123456789abcdef"[byte & 15];
  }
  return text;
}

}  // namespace inlay::runtime
