// The encoder's public face: checks a batch, takes its padding off, and puts it back.
#include <inlay/ops/encoder.h>

#include <algorithm>

#include "encoder/layers.h"
#include "packing/starts.h"

namespace inlay::ops {
namespace {

using namespace encoding;

/// Checks what needs no look at the values, and those too if the host is to count the tokens. Gives the packed rows.
int64_t admit(Arguments& arguments, const Model& model, Batch& batch, const EncodeOptions& options) {
  auto check = [&](const char* name, const std::optional<Tensor>& tensor, bool is_like_ids, bool is_integer = true) {
    if (!tensor) return;
    Arguments anywhere = arguments.on_any_device();
    Arguments& own = options.max_tokens ? arguments : anywhere;
    is_integer ? own.integers(name, *tensor) : own.placed(name, *tensor);
    if (is_like_ids) own.exactly(name, *tensor, batch.ids.shape(), tensor->dtype());
    if (std::ranges::max(tensor->shape()) > max_tokens || tensor->elements() > max_tokens)
      arguments.refuse(name + (", " + to_string(*tensor)) + ", has over 2^31 - 1 places");
  };
  check("ids", batch.ids, false);
  check("token_types", batch.token_types, true);
  check("mask", batch.mask, true, false);
  check("lengths", batch.lengths, false);
  if (!options.max_tokens) return check_and_upload(arguments, model, batch, options.stream);
  arguments.in_range("max_tokens", static_cast<double>(*options.max_tokens), 0, max_tokens + 1);
  return *options.max_tokens;
}

}  // namespace

Encoder Encoder::load(const std::string& folder, const EncoderLoadOptions& options) {
  if (options.dtype != f32 && options.dtype != f16 && options.dtype != bf16)
    Arguments("Encoder::load").refuse("dtype must be f32, f16 or bf16, not " + to_string(options.dtype));
  const auto model = std::make_shared<const Model>(folder, options);
  warm_up(*model);
  model->device.synchronize();
  return Encoder(model);
}

Tensor Encoder::forward(const Tensor& ids, const std::optional<Tensor>& mask, const EncodeOptions& options) const {
  Arguments arguments("Encoder::forward", model_->device);
  arguments.ranked("ids", ids, 2, "[batch, length]");
  Batch batch = {.ids = ids, .token_types = options.token_types, .mask = mask};
  const Stream& stream = options.stream;
  const PackingOptions room = {admit(arguments, *model_, batch, options), stream};
  const int64_t sequences = ids.shape()[0], length = ids.shape()[1];
  const Tensor out = arguments.result("out", options.out, {sequences, length, width()}, model_->dtype, stream);

  const Packing packing =
      mask ? Packing::of_mask(*batch.mask, room)
           : Packing::of_lengths(Tensor::full({sequences}, length, i32, model_->device, stream), length, room);
  Tokens tokens(*model_, packing.starts, *room.max_tokens, stream);
  tokens.fill_in(*model_, batch, packing.rows, stream);
  return unpack(run_layers(*model_, tokens, stream), packing, {.stream = stream, .out = out});
}

PackedStates Encoder::forward_packed(const Tensor& ids, const Tensor& lengths, const EncodeOptions& options) const {
  Arguments arguments("Encoder::forward_packed", model_->device);
  arguments.ranked("ids", ids, 1, "[tokens]");
  arguments.ranked("lengths", lengths, 1, "[batch]");
  Batch batch = {.ids = ids, .token_types = options.token_types, .lengths = lengths};
  const Stream& stream = options.stream;
  const int64_t rows = admit(arguments, *model_, batch, options), most = std::min(rows, ids.elements());
  if (options.out) arguments.result("out", options.out, {rows, width()}, model_->dtype, stream);

  Tokens tokens(*model_, starts_within(*batch.lengths, most, most, stream), rows, stream);
  tokens.fill_in(*model_, batch, std::nullopt, stream);
  const Tensor hidden = run_layers(*model_, tokens, stream);
  if (options.out) options.out->copy_from(hidden, stream);
  return {options.out.value_or(hidden), tokens.starts};
}

int64_t Encoder::width() const { return model_->config.width; }
int64_t Encoder::vocabulary() const { return model_->config.vocabulary; }

std::optional<int64_t> Encoder::max_length() const {
  const Config& config = model_->config;
  if (config.positions == 0) return std::nullopt;
  return config.positions - (config.padding_id ? *config.padding_id + 1 : 0);
}

}  // namespace inlay::ops
