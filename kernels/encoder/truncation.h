// Cuts long sequences of ids as the model's tokenizer would have.
#pragma once

#include <inlay/tensor.h>

#include <optional>

namespace inlay::ops::encoding {

/// A tokenizer cuts the text and keeps the special tokens around it:
///
///     [CLS] a b c d [SEP]   with a length of 4 becomes   [CLS] a b [SEP]
struct Truncation {
  int64_t length;
  int64_t leading = 1, trailing = 1;  ///< The numbers of special tokens, which together are not over `length`.
  bool cuts_left = false;
};

/// Reads how the tokenizer in `folder` truncates. `length` is the limit, which several files may have had a say in.
Truncation read_truncation(const std::string& folder, int64_t length);

/// If a padded batch has more columns than the limit, replaces it by one on the host that has just so many.
void truncate(Tensor& ids, std::optional<Tensor>& mask, const Truncation& truncation);

}  // namespace inlay::ops::encoding
