// A call of CUDA C++ carries its source in the IR, with an entry point that takes and gives whole registers.
#include <inlay/cuda_function.h>

#include "values.h"

namespace inlay {

using namespace detail;

namespace {

std::string_view cpp_type(DType dtype) {
  switch (dtype) {
    case boolean: return "bool";
    case i8: return "signed char";
    case u8: return "unsigned char";
    case i16: return "short";
    case i32: return "int";
    case u32: return "unsigned";
    case i64: return "long long";
    case u64: return "unsigned long long";
    case f64: return "double";
    default: return "float";
  }
}

DType in_register(DType dtype) { return size_of(dtype) >= 4 ? dtype : is_float(dtype) ? f32 : i32; }

}  // namespace

CudaFunction::CudaFunction(std::string name, DType result, std::string source)
    : name_(std::move(name)), source_(std::move(source)), result_(result) {}

Tile CudaFunction::call(const Tiles& arguments, Location at) const {
  const Operation operation("CudaFunction", at);
  if (source_.find('\0') != std::string::npos) fail("the source of '", name_, "' has a null byte");
  Values values;
  for (const Tile& argument : arguments) values.push_back(materialize(numeric(argument.value())));
  const Shape shape = common_shape(values);

  std::string parameters, passed;
  for (size_t i = 0; i < values.size(); ++i) {
    const DType dtype = values[i].dtype;
    write(parameters, i > 0 ? ", " : "", cpp_type(in_register(dtype)), " inlay_", i);
    write(passed, i > 0 ? ", " : "", "(", cpp_type(dtype), ")inlay_", i);
    values[i] = coerce(values[i], in_register(dtype), shape);
  }
  const Value result = type(in_register(result_), shape);
  const std::string source = text(source_, "\nextern \"C\" __device__ ", cpp_type(result.dtype), " inlay_call(",
                                  parameters, ") { return (", cpp_type(result_), ")", name_, "(", passed, "); }\n");
  return Tile(convert(emit(result, "tile.call ", Quoted{name_}, " in ", Quoted{source}, "(", values, ") : (",
                           TypesOf{values}, ") -> ", TypeOf{result}),
                      result_));
}

}  // namespace inlay
