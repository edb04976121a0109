// Turns what `print` and `check` leave in a print buffer into text. inlay/trace.h says what kernels write.
#pragma once

#include <inlay/trace.h>

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace inlay::runtime {

/// The reports of one specialization. No other report in the process ever has the number of one of them.
struct NumberedReports {
  int64_t first_number;
  std::vector<Report> reports;
  bool has_prints;
};

/// Null if there are none.
std::shared_ptr<const NumberedReports> number_reports(const std::vector<Report>& reports);

/// By their first numbers.
using ReportTable = std::map<int64_t, std::shared_ptr<const NumberedReports>>;

/// The text of the lines in `words`, without a last one that is cut short.
std::string format_lines(const ReportTable& table, std::span<const int64_t> words);

/// The message for the head of a buffer in which a check has failed.
std::string format_failure(const ReportTable& table, std::span<const int64_t> head);

}  // namespace inlay::runtime
