#include "sources.h"

#include <utility>

namespace inlay::detail {

int Sources::add(std::vector<int> alternatives) {
  alternatives_.push_back(std::move(alternatives));
  return static_cast<int>(alternatives_.size()) - 1;
}

std::vector<bool> Sources::find_written() const {
  std::vector<bool> is_written(alternatives_.size());
  for (std::vector<int> pending = written_; !pending.empty();) {
    const int node = pending.back();
    pending.pop_back();
    if (node == unknown) {
      is_written.assign(is_written.size(), true);
      break;
    }
    if (is_written[node]) continue;
    is_written[node] = true;
    pending.insert(pending.end(), alternatives_[node].begin(), alternatives_[node].end());
  }
  return is_written;
}

}  // namespace inlay::detail
