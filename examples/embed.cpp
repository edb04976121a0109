// Sentence embeddings and their similarities, from a Hugging Face folder and token ids, on any device.
//
//   embed all-MiniLM-L6-v2 "101 1037 4937 102" "101 1996 18401 102"
#include <inlay/inlay.h>
#include <inlay/ops.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <sstream>

using namespace inlay;

namespace {

/// As a tokenizer prints them, with or without commas and brackets.
std::vector<int64_t> parse_ids(const std::string& sentence) {
  std::string spaced = sentence;
  std::ranges::replace_if(spaced, [](char letter) { return letter == ',' || letter == '[' || letter == ']'; }, ' ');
  std::istringstream words(spaced + " ");
  std::vector<int64_t> ids;
  for (int64_t id = 0; words >> id;) ids.push_back(id);
  if (!words.eof()) throw Error("'" + sentence + "' is not a list of token ids");
  return ids;
}

void print_rows(const char* title, const Tensor& matrix, int64_t most_columns) {
  const int64_t columns = std::min(matrix.shape()[1], most_columns);
  std::printf("%s\n", title);
  for (int64_t row = 0; row < matrix.shape()[0]; ++row) {
    std::printf("%4" PRId64 ":", row);
    for (float value : matrix.select(0, row).slice(0, 0, columns).to_vector<float>()) std::printf(" %7.4f", value);
    std::printf("%s\n", columns < matrix.shape()[1] ? " ..." : "");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 3) {
    std::fprintf(stderr, "usage: embed FOLDER \"ID ID ...\"...\n");
    return 2;
  }
  std::vector<std::vector<int64_t>> sequences;
  for (int i = 2; i < argc; ++i) sequences.push_back(parse_ids(argv[i]));
  const size_t length = std::ranges::max(sequences, {}, std::ranges::size).size();
  std::vector<int64_t> ids, mask;
  for (const std::vector<int64_t>& sequence : sequences) {
    for (size_t i = 0; i < length; ++i) {
      ids.push_back(i < sequence.size() ? sequence[i] : 0);
      mask.push_back(i < sequence.size());
    }
  }

  const Device device = Device::best();
  const auto encoder = ops::Encoder::load(argv[1], {.dtype = device.target().has_matrix(f16) ? f16 : f32});
  auto on_host = [&](const std::vector<int64_t>& list) {
    return Tensor::from(list, {sequences.size(), length}, Device::cpu());
  };
  const Tensor sentences = encoder.embed(on_host(ids), on_host(mask), {.normalize = true});

  print_rows("embeddings", sentences, 8);
  print_rows("similarities", ops::linear(sentences, sentences), argc);
} catch (const Error& error) {
  std::fprintf(stderr, "embed: %s\n", error.what());
  return 1;
}
