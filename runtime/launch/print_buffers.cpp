#include "launch/print_buffers.h"

#include <inlay/error.h>

#include <bit>
#include <charconv>
#include <cstdio>

#include "driver.h"

namespace inlay::runtime {
namespace {

constexpr int64_t line_words = journal::words - journal::first_line;

std::string element_text(int64_t word, const Report::Type& type) {
  char buffer[32];
  auto digits = [&](auto... number) {
    return std::string(buffer, std::to_chars(buffer, std::end(buffer), number...).ptr);
  };
  if (type.is_pointer) return "0x" + digits(static_cast<uint64_t>(word), 16);
  if (type.dtype == boolean) return word != 0 ? "true" : "false";
  if (!is_float(type.dtype)) return type.dtype == u64 ? digits(static_cast<uint64_t>(word)) : digits(word);
  const auto real = std::bit_cast<double>(word);
  return type.dtype == f64 ? digits(real) : digits(static_cast<float>(real));
}

/// Takes the elements of the axes from `axis` on: "[[1, 2], [3, 4]]".
std::string tile_text(const int64_t*& next, const Report::Type& type, int axis = 0) {
  if (axis == type.shape.rank()) return element_text(*next++, type);
  std::string text = "[";
  for (int64_t i = 0; i < type.shape[axis]; ++i) text += (i > 0 ? ", " : "") + tile_text(next, type, axis + 1);
  return text + "]";
}

}  // namespace

std::vector<uint64_t> PrintBuffers::enter(const std::vector<Report>& reports) {
  if (reports.empty()) return {};
  const std::lock_guard lock(mutex_);
  if (!memory_) {
    queue_ = driver_.create_queue();
    auto* memory = static_cast<int64_t*>(driver_.allocate(journal::words * sizeof(int64_t), Memory::device));
    if (!memory) throw Error(driver_.facts.name + " has no memory left for print and check");
    clear(memory);
    memory_ = memory;
  }
  reports_.insert(reports_.end(), reports.begin(), reports.end());
  return {reinterpret_cast<uintptr_t>(memory_.load()), 1 + reports_.size() - reports.size()};
}

void PrintBuffers::deliver() {
  if (!memory_) return;
  const std::lock_guard lock(mutex_);
  std::vector<int64_t> head = read(0, journal::first_line);
  if (head[journal::failure] == 0 && head[journal::used] == 0) return;

  driver_.synchronize();  // Other streams may be in the middle of a line.
  head = read(0, journal::first_line);
  std::string text = lines_of(read(journal::first_line, std::min(head[journal::used], line_words)));
  if (head[journal::used] > line_words) {
    text += "inlay: lines were dropped: print holds " + std::to_string(line_words) +
            " elements between two synchronizations\n";
  }
  clear(memory_);
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);

  if (head[journal::failure] == 0) return;
  const int64_t* ids = &head[journal::failed_program];
  throw Error(reports_.at(head[journal::failure] - 1).pieces[0] + ", in program " +
              to_string(Shape{ids[0], ids[1], ids[2]}));
}

std::vector<int64_t> PrintBuffers::read(int64_t first, int64_t count) {
  std::vector<int64_t> words(count);
  if (count > 0) queue_->download(words.data(), memory_ + first, count * sizeof(int64_t));
  return words;
}

void PrintBuffers::clear(int64_t* memory) {
  queue_->fill(memory, 0, sizeof(int64_t), journal::first_line);
  queue_->synchronize();
}

std::string PrintBuffers::lines_of(std::span<const int64_t> words) const {
  std::string text;
  while (!words.empty()) {
    const Report& report = reports_.at(words[0] - 1);
    size_t length = 1;
    for (const Report::Type& type : report.tiles) length += type.shape.elements();
    if (length > words.size()) break;

    const int64_t* next = words.data() + 1;
    for (size_t i = 0; i < report.tiles.size(); ++i) text += report.pieces[i] + tile_text(next, report.tiles[i]);
    text += report.pieces.back();
    if (!report.pieces.back().ends_with('\n')) text += '\n';
    words = words.subspan(length);
  }
  return text;
}

}  // namespace inlay::runtime
