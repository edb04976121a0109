// Calls of users' functions.
#include <inlay/export.h>

#include <cstring>

#include "boundary.h"

using namespace inlay;
using namespace inlay::bindings;

const Export& Export::at(const void* symbol) {
  uint64_t tag = 0;
  if (symbol) std::memcpy(&tag, symbol, sizeof tag);
  if (tag != own_tag) throw Error("the symbol is not an inlay::Export");
  return *static_cast<const Export*>(symbol);
}

void Export::check_count(size_t given, size_t wanted) {
  if (given != wanted)
    throw Error("the function takes " + std::to_string(wanted) + " arguments, not " + std::to_string(given));
}

void Export::refuse(size_t index, const char* wanted) {
  throw Error("argument " + std::to_string(index + 1) + " must be " + wanted);
}

InlayStatus inlay_call(const void* symbol, int count, const InlayArgument* arguments, void* stream) {
  return guarded([&] {
    std::vector<Export::Argument> values;
    std::optional<Device> device;
    for (const InlayArgument& argument : list_of(arguments, count, "arguments")) {
      Export::Argument& value = values.emplace_back();
      if (argument.kind == INLAY_INTEGER) value = argument.integer;
      if (argument.kind == INLAY_REAL) value = argument.real;
      if (argument.kind != INLAY_TENSOR) continue;
      const Tensor& tensor = value.emplace<Tensor>(tensor_of(argument.tensor, "a tensor"));
      if (!device) device = tensor.device();
    }
    Export::at(symbol).call(device ? stream_of(stream, *device) : Stream(), values);
  });
}
