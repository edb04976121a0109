// A stand-in for Intel's matrix instructions, which no CPU runtime has.
#pragma once

namespace inlay::test::level_zero {

/// What the specification of cl_intel_subgroup_matrix_multiply_accumulate says of sub-groups of 16, in OpenCL C.
/// Lane l holds a[m] = A[m][l], b[j] = B[2j][l] | B[2j + 1][l] << 16, and c[m] = C[m][l].
inline constexpr const char* xmx_stand_in = R"(
float from_bf16(ushort bits) { return as_float((uint)bits << 16); }
float from_f16(ushort bits) { return vload_half(0, (const private half*)&bits); }

__attribute__((noinline)) float8 multiply_add(short8 a, int8 b, float8 c, bool is_bf16) {
  _Pragma("nounroll") for (uint k = 0; k < 16; ++k) {
    ushort b_bits = (uint)b[k / 2] >> (k % 2 * 16);
    float b_element = is_bf16 ? from_bf16(b_bits) : from_f16(b_bits);
    ulong2 mine = as_ulong2(a);
    ushort8 column = as_ushort8((ulong2)(sub_group_shuffle(mine.x, k), sub_group_shuffle(mine.y, k)));
    for (uint m = 0; m < 8; ++m) c[m] += (is_bf16 ? from_bf16(column[m]) : from_f16(column[m])) * b_element;
  }
  return c;
}

__attribute__((overloadable)) float8 intel_sub_group_bf16_bf16_matrix_mad_k16(short8 a, int8 b, float8 c) {
  return multiply_add(a, b, c, true);
}

__attribute__((overloadable)) float8 intel_sub_group_f16_f16_matrix_mad_k16(short8 a, int8 b, float8 c) {
  return multiply_add(a, b, c, false);
}
)";

}  // namespace inlay::test::level_zero
