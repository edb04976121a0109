// Strings laid end to end so that they can be told apart again, and their hash.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

namespace inlay::runtime {

/// Each field is its length, as 8 bytes with the lowest first, and then its bytes.
std::string join_fields(std::initializer_list<std::string_view> fields);

/// Takes the first field off `bytes`. Throws if it is cut short.
std::string_view take_field(std::string_view& bytes);

/// XXH3's 128 bits, as 32 hexadecimal digits.
std::string digest(std::string_view bytes);

}  // namespace inlay::runtime
