#include "sharding/agreement.h"

#include <inlay/error.h>

namespace inlay::ops {

// A message is a letter that says whether it is an error, its text, and zeros.
std::vector<std::string> agree(Communicator& communicator, const std::function<std::string()>& work) {
  constexpr size_t message_bytes = 1024;
  std::string own;
  try {
    own = "+" + work();
  } catch (const std::exception& error) {
    own = std::string("-") + error.what();
  }
  own.resize(message_bytes - 1);
  own.push_back('\0');

  const std::string all = communicator.gather(own);
  std::vector<std::string> statements;
  for (int rank = 0; rank < communicator.ranks(); ++rank) {
    statements.emplace_back(&all.at(rank * message_bytes + 1));
    if (all[rank * message_bytes] == '-') throw Error("on rank " + std::to_string(rank) + ": " + statements.back());
  }
  return statements;
}

void require_equal(const std::string& op, const std::vector<std::string>& statements) {
  for (size_t rank = 1; rank < statements.size(); ++rank) {
    if (statements[rank] == statements[0]) continue;
    throw Error(op + ": the ranks disagree: rank 0 has " + statements[0] + ", and rank " + std::to_string(rank) +
                " has " + statements[rank]);
  }
}

}  // namespace inlay::ops
