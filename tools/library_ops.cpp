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

/// With `backward`, the forward pass's results are only allocated.
void call_norm(const LibraryOp& op, Device device) {
  const DType dtype = dtype_option(op, "dtype");
  const Tensor x = Tensor::empty({number(op, "rows"), number(op, "width")}, dtype, device);
  const Tensor weight = Tensor::empty({number(op, "width")}, dtype, device);
  const ops::NormOptions options = option<bool>(op, "fused")
                                       ? ops::NormOptions{.dropout = 0.1, .input_bias = weight, .residual = x}
                                       : ops::NormOptions{};
  const bool is_rms = op.name == "rms_norm";
  if (!option<bool>(op, "backward")) {
    is_rms ? ops::rms_norm(x, weight, options) : ops::layer_norm(x, weight, weight, options);
    return;
  }
  const Tensor per_row = Tensor::empty({number(op, "rows")}, f32, device);
  const ops::NormResult saved = {.mean = per_row, .rstd = per_row, .sum = x};
  is_rms ? ops::rms_norm_backward(x, x, weight, saved, options)
         : ops::layer_norm_backward(x, x, weight, weight, saved, options);
}

LibraryOp norm(const std::string& name) {
  return {name,
          "ops::" + name + ", with its weights",
          {{"dtype", "f16, bf16 or f32", std::string("bf16")},
           {"rows", "Rows", 32768},
           {"width", "Elements in a row", 1024},
           {"fused", "With a bias, dropout and a residual before it", false},
           {"backward", "The backward pass instead", false}},
          call_norm};
}

template <class Rule>
void call_optimizer(const LibraryOp& op, Device device) {
  const Tensor parameter = Tensor::empty({number(op, "elements")}, dtype_option(op, "dtype"), device);
  const Tensor gradient = Tensor::empty(parameter.shape(), dtype_option(op, "gradient-dtype"), device);
  ops::Optimizer({parameter}, Rule{}).step({gradient}, {.max_grad_norm = option<bool>(op, "clip") ? 1.0 : 0.0});
}

template <class Rule>
LibraryOp optimizer(const std::string& name) {
  return {name,
          "A step of ops::Optimizer with this rule's defaults",
          {{"dtype", "Of the parameter: f16, bf16 or f32", std::string("f32")},
           {"gradient-dtype", "Of the gradient, likewise", std::string("f32")},
           {"elements", "In the parameter", 1 << 20},
           {"clip", "Clip by the global norm", false}},
          call_optimizer<Rule>};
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
      norm("layer_norm"),
      norm("rms_norm"),
      optimizer<ops::SGD>("sgd"),
      optimizer<ops::Adam>("adam"),
      optimizer<ops::AdamW>("adamw"),
      optimizer<ops::RMSprop>("rmsprop"),
      optimizer<ops::Adagrad>("adagrad"),
      optimizer<ops::Lion>("lion"),
      optimizer<ops::AdEMAMix>("ademamix"),
      optimizer<ops::LAMB>("lamb"),
      optimizer<ops::LARS>("lars"),
  };
}

}  // namespace inlay::tool
