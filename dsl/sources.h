// Finds which tensor parameters a kernel may write, by following its views and pointers back through loops and
// branches.
#pragma once

#include <vector>

namespace inlay::detail {

/// A graph with a node for each parameter, and one for each place where a variable may hold one of several values.
class Sources {
 public:
  /// Stands for an address that was made from an integer.
  static constexpr int unknown = -1;

  /// A new node, which may be any of `alternatives`. A parameter has none.
  int add(std::vector<int> alternatives = {});

  /// For the value that a loop's next iteration starts with.
  void add_alternative(int node, int alternative) { alternatives_[node].push_back(alternative); }

  void note_write(int node) { written_.push_back(node); }

  /// For each node, whether a write may go through it.
  std::vector<bool> find_written() const;

 private:
  std::vector<std::vector<int>> alternatives_;
  std::vector<int> written_;
};

}  // namespace inlay::detail
