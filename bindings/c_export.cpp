// Calls of users' functions.
#include <inlay/export.h>
#include <inlay/footprint.h>

#include <algorithm>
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

namespace {

struct ExportCall {
  ExportCall(int count, const InlayArgument* arguments, void* native) {
    std::optional<Device> device;
    for (const InlayArgument& argument : list_of(arguments, count, "arguments")) {
      Export::Argument& value = values.emplace_back();
      if (argument.kind == INLAY_INTEGER) value = argument.integer;
      if (argument.kind == INLAY_REAL) value = argument.real;
      if (argument.kind != INLAY_TENSOR) continue;
      const Tensor& tensor = value.emplace<Tensor>(tensor_of(argument.tensor, "a tensor"));
      if (!device) device = tensor.device();
    }
    if (device) stream = stream_of(native, *device);
  }

  std::vector<Export::Argument> values;
  Stream stream;
};

}  // namespace

InlayStatus inlay_call(const void* symbol, int count, const InlayArgument* arguments, void* stream) {
  return guarded([&] {
    const ExportCall call(count, arguments, stream);
    Export::at(symbol).call(call.stream, call.values);
  });
}

InlayStatus inlay_call_tracking_writes(const void* symbol, int count, const InlayArgument* arguments, bool* written,
                                       void* stream) {
  return guarded([&] {
    std::fill_n(written, list_of(written, count, "written").size(), false);
    const ExportCall call(count, arguments, stream);
    auto on_write = [&](const Tensor& target) {
      const Footprint footprint(target);
      for (int i = 0; i < count; ++i) {
        const auto* given = std::get_if<Tensor>(&call.values[i]);
        if (given && !written[i]) written[i] = footprint.overlaps(Footprint(*given));
      }
    };
    watch_writes(on_write, [&] { Export::at(symbol).call(call.stream, call.values); });
  });
}
