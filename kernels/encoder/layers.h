// From packed tokens to their last hidden states.
#pragma once

#include "encoder/tokens.h"

namespace inlay::ops::encoding {

/// Gives `[rows, width]`.
Tensor run_layers(const Model& model, const Tokens& tokens, const Stream& stream);

/// Launches, on no tokens, every kernel that `run_layers` chooses from, so that no later batch waits for the compiler.
void warm_up(const Model& model);

}  // namespace inlay::ops::encoding
