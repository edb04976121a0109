// A typical call of each op.
#include "library_ops.h"

#include <inlay/ops.h>

#include <algorithm>

#include "commands.h"

namespace inlay::tool {
namespace {

template <class T>
T option(const LibraryOp& op, const char* name) {
  return std::get<T>(std::ranges::find(op.options, name, &LibraryOp::Option::name)->value);
}

int64_t number(const LibraryOp& op, const char* name) { return option<int64_t>(op, name); }

DType dtype_option(const LibraryOp& op, const char* name) {
  const auto text = option<std::string>(op, name);
  for (DType dtype : {f16, bf16, f32}) {
    if (to_string(dtype) == text) return dtype;
  }
  throw UsageError(op.name + " has no dtype '" + text + "'; its dtypes are f16, bf16, f32");
}

void call_attention(const LibraryOp& op, Device device) {
  auto input = [&](int64_t heads) {
    return Tensor::empty({number(op, "batch"), number(op, "length"), heads, number(op, "size")},
                         dtype_option(op, "dtype"), device);
  };
  const int64_t heads = number(op, "heads"), key_heads = number(op, "key-heads");
  const Tensor keys = input(key_heads > 0 ? key_heads : heads);
  ops::attention(input(heads), keys, keys, {.causal = option<bool>(op, "causal")});
}

void call_layer_norm(const LibraryOp& op, Device device) {
  const DType dtype = dtype_option(op, "dtype");
  const Tensor x = Tensor::empty({number(op, "rows"), number(op, "width")}, dtype, device);
  const Tensor weight = Tensor::empty({number(op, "width")}, dtype, device);
  ops::layer_norm(x, weight, weight);
}

void call_adamw(const LibraryOp& op, Device device) {
  const Tensor parameter = Tensor::empty({number(op, "elements")}, dtype_option(op, "dtype"), device);
  const Tensor gradient = Tensor::empty(parameter.shape(), dtype_option(op, "gradient-dtype"), device);
  ops::Optimizer({parameter}, ops::AdamW{.amsgrad = option<bool>(op, "amsgrad")}).step({gradient});
}

}  // namespace

std::vector<LibraryOp> library_ops() {
  using namespace std::string_literals;
  return {
      {"attention",
       "ops::attention, forward",
       {{"dtype", "f16, bf16 or f32", "bf16"s},
        {"batch", "Sequences", 4},
        {"length", "Queries and keys in each", 4096},
        {"heads", "Query heads", 16},
        {"key-heads", "Key and value heads; 0 is one for each query head", 0},
        {"size", "The head size", 128},
        {"causal", "Hide later keys", false}},
       call_attention},
      {"layer_norm",
       "ops::layer_norm, forward, with weight and bias",
       {{"dtype", "f16, bf16 or f32", "bf16"s}, {"rows", "Rows", 32768}, {"width", "Elements in a row", 1024}},
       call_layer_norm},
      {"adamw",
       "A step of ops::Optimizer with AdamW",
       {{"dtype", "Of the parameter: f16, bf16 or f32", "f32"s},
        {"gradient-dtype", "Of the gradient, likewise", "f32"s},
        {"elements", "In the parameter", 1 << 20},
        {"amsgrad", "Keep the second moment's maximum", false}},
       call_adamw},
  };
}

}  // namespace inlay::tool
