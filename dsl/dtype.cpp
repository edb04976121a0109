// The names of dtypes.
#include <inlay/dtype.h>

namespace inlay {

std::string to_string(DType dtype) {
  constexpr const char* names[] = {"boolean", "i8",     "u8",     "i16", "i32",  "u32", "i64",
                                   "u64",     "f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"};
  return names[static_cast<int>(dtype)];
}

}  // namespace inlay
