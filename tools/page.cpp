// Puts the kernels into page.html as JSON, which its script only ever shows as text.
#include "page.h"

#include <nlohmann/json.hpp>

#include "files.h"

namespace inlay::tool {
namespace {

constexpr std::string_view page_template =
#include "page.html.inc"
    ;

// With no `<` in it, nothing can end the script element that holds it.
std::string script_safe(const nlohmann::json& json) {
  std::string safe;
  for (const char c : json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {
    if (c == '<') {
      safe += "\\u003c";
    } else {
      safe += c;
    }
  }
  return safe;
}

}  // namespace

std::string page_of(const std::vector<Dumped>& kernels, const Target& target) {
  using nlohmann::json;
  json data = {{"target", target.name}, {"kernels", json::array()}, {"sources", json::array()}};
  std::map<std::string, size_t> source_numbers;
  for (const Dumped& kernel : kernels) {
    json stages = json::array();
    for (const Stage& stage : kernel.stages) {
      if (!is_text(stage)) continue;
      json origins = json::array();
      for (const Stage::Origin& origin : stage.origins) {
        const auto [source, is_new] = source_numbers.try_emplace(origin.file, source_numbers.size());
        if (is_new) data["sources"].push_back({{"path", origin.file}, {"lines", read_source_lines(origin.file)}});
        origins.push_back({origin.first, source->second, origin.line});
      }
      stages.push_back({{"file", stage.file}, {"text", stage.contents}, {"origins", std::move(origins)}});
    }
    data["kernels"].push_back({{"name", kernel.name}, {"arguments", kernel.arguments}, {"stages", std::move(stages)}});
  }
  constexpr std::string_view place = "DATA";
  return std::string(page_template).replace(page_template.find(place), place.size(), script_safe(data));
}

}  // namespace inlay::tool
