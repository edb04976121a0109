#include "launch/reports.h"

#include <inlay/error.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <charconv>

namespace inlay::runtime {
namespace {

const Report& find_report(const ReportTable& table, int64_t number) {
  if (const auto next = table.upper_bound(number); next != table.begin()) {
    const auto& [first, numbered] = *std::prev(next);
    if (number - first < std::ssize(numbered->reports)) return numbered->reports[number - first];
  }
  throw Error("a kernel has overwritten the buffer of print and check");
}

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

std::shared_ptr<const NumberedReports> number_reports(const std::vector<Report>& reports) {
  static std::atomic<int64_t> next_number = 1;
  if (reports.empty()) return nullptr;
  return std::make_shared<NumberedReports>(NumberedReports{next_number.fetch_add(std::ssize(reports)), reports,
                                                           !std::ranges::all_of(reports, &Report::is_check)});
}

std::string format_failure(const ReportTable& table, std::span<const int64_t> head) {
  const int64_t* ids = &head[print_buffer::failed_program];
  return find_report(table, head[print_buffer::failure]).pieces[0] + ", in program " +
         to_string(Shape{ids[0], ids[1], ids[2]});
}

std::string format_lines(const ReportTable& table, std::span<const int64_t> words) {
  std::string text;
  while (!words.empty()) {
    const Report& report = find_report(table, words[0]);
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
