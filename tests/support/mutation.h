// Damaged copies of a file's bytes, for the fuzzing of readers.
#pragma once

#include <cstdlib>
#include <random>
#include <string>

namespace inlay::test {

/// `INLAY_TEST_MUTATIONS` asks for a longer run.
inline unsigned mutation_rounds() {
  const char* rounds = std::getenv("INLAY_TEST_MUTATIONS");
  return rounds ? std::stoi(rounds) : 2000;
}

/// After one to four changes, each at a place that is likelier near the start.
inline std::string mutated(std::string bytes, unsigned seed) {
  std::mt19937 engine(seed);
  for (unsigned changes = 1 + engine() % 4; changes > 0 && !bytes.empty(); --changes) {
    const size_t reach = 1 + engine() % bytes.size(), at = engine() % reach, length = 1 + engine() % 8;
    switch (engine() % 7) {
      case 0: bytes[at] = static_cast<char>(bytes[at] ^ 1 << engine() % 8); break;
      case 1: bytes[at] = "0123456789-{}[]\",:"[engine() % 18]; break;
      case 2: bytes.replace(at, length, length, '\xFF'); break;
      case 3: bytes.replace(at, length, length, '9'); break;
      case 4: bytes.erase(at, length); break;
      case 5: bytes.insert(at, bytes.substr(engine() % bytes.size(), length)); break;
      default: bytes.resize(reach - 1);
    }
  }
  return bytes;
}

}  // namespace inlay::test
