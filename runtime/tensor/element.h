// Converts elements on the host by the language's rules, so that filling and reading a tensor compile nothing.
#pragma once

#include <inlay/dtype.h>
#include <inlay/scalar.h>

#include <cstddef>
#include <cstdint>

namespace inlay::runtime {

/// The bits of `value` as an element of `dtype`. Throws if it is an integer that does not fit.
uint64_t element_bits(Scalar value, DType dtype);

void convert_elements(void* to, DType to_dtype, const void* from, DType from_dtype, size_t count);

}  // namespace inlay::runtime
