// One self-contained page with the user's source beside the stages.
#pragma once

#include <inlay/inspect.h>

#include <string>
#include <vector>

namespace inlay::tool {

struct Dumped {
  std::string name, arguments, label;
  std::vector<Stage> stages = {};
};

inline bool is_text(const Stage& stage) { return stage.contents.find('\0') == std::string::npos; }

std::string page_of(const std::vector<Dumped>& kernels, const Target& target);

}  // namespace inlay::tool
