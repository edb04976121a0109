#include "encoder/settings.h"

#include <inlay/error.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

namespace inlay::ops::encoding {
namespace {

using nlohmann::json;

constexpr uintmax_t max_file_bytes = 64 << 20;
constexpr size_t max_shown = 80;

std::string read_text(const std::string& path) {
  std::error_code problem;
  const uintmax_t bytes = std::filesystem::file_size(path, problem);
  if (problem) throw Error("cannot read " + path + ": " + problem.message());
  if (bytes > max_file_bytes) throw Error(path + " has more than 64 MiB");
  std::string text(bytes, '\0');
  if (!std::ifstream(path, std::ios::binary).read(text.data(), std::ssize(text)))
    throw Error("cannot read " + path + ": " + std::generic_category().message(errno));
  return text;
}

/// The parser skips a UTF-8 byte-order mark by itself.
json parse(const std::string& text) {
  const bool is_big_endian = text.starts_with("\xFE\xFF");
  if (!is_big_endian && !text.starts_with("\xFF\xFE")) return json::parse(text);
  std::u16string wide;
  auto byte = [&](size_t at) { return static_cast<uint8_t>(text[at ^ size_t{is_big_endian}]); };
  for (size_t at = 2; at + 1 < text.size(); at += 2) wide += static_cast<char16_t>(byte(at) | byte(at + 1) << 8);
  return json::parse(wide);
}

std::string one_of(const std::vector<std::string>& choices) {
  std::string text;
  for (const std::string& choice : choices) text += (text.empty() ? "\"" : ", \"") + choice + "\"";
  return choices.size() > 1 ? "one of " + text : text;
}

}  // namespace

Settings::Settings(const std::string& path) : path_(path) {
  const std::string text = read_text(path);
  if (text.starts_with("version https://git-lfs"))
    throw Error(path + " is a Git LFS pointer: `git lfs pull` fetches the file");
  try {
    object_ = std::make_shared<json>(parse(text));
  } catch (const json::exception& error) {
    const std::string reason = error.what();
    throw Error(path + " is not JSON: " + reason.substr(reason.find(' ') + 1, 2 * max_shown));
  }
  if (!object_->is_object()) throw Error(path + " is not a JSON object");
}

const json& Settings::at(const std::string& key) const {
  static const json absent;
  const auto found = object_->find(key);
  return found == object_->end() ? absent : *found;
}

void Settings::refuse(const std::string& key, const std::string& wanted) const {
  const json& value = at(key);
  if (value.is_null()) throw Error(path_ + " has no " + key + ", which must be " + wanted);
  const bool is_nested = value.is_structured() && std::ranges::any_of(value, &json::is_structured);
  const std::string shown = is_nested ? value.type_name() : value.dump(-1, ' ', true).substr(0, max_shown);
  throw Error(path_ + " has the " + key + " " + shown + ", but it must be " + wanted);
}

int64_t Settings::integer(const std::string& key, int64_t least, int64_t most, std::optional<int64_t> fallback) const {
  const json& value = at(key);
  if (value.is_null() && fallback) return *fallback;
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (number != std::floor(number) || number < static_cast<double>(least) || number > static_cast<double>(most))
    refuse(key, least == most ? std::to_string(least)
                              : "an integer from " + std::to_string(least) + " to " + std::to_string(most));
  return static_cast<int64_t>(number);
}

double Settings::positive(const std::string& key, double fallback) const {
  const json& value = at(key);
  if (value.is_null()) return fallback;
  if (!value.is_number() || value.get<double>() <= 0) refuse(key, "a positive number");
  return value;
}

bool Settings::flag(const std::string& key, bool fallback) const {
  const json& value = at(key);
  if (value.is_null()) return fallback;
  if (!value.is_boolean()) refuse(key, "true or false");
  return value;
}

size_t Settings::choice(const std::string& key, const std::vector<std::string>& choices,
                        const std::optional<std::string>& fallback) const {
  const json& value = at(key);
  const std::string text = value.is_string() ? value.get<std::string>() : value.is_null() ? fallback.value_or("") : "";
  const auto found = std::ranges::find(choices, text);
  if (found == choices.end()) refuse(key, one_of(choices));
  return found - choices.begin();
}

std::vector<bool> Settings::subset(const std::string& key, const std::vector<std::string>& choices) const {
  const json& value = at(key);
  std::vector<bool> present(choices.size());
  for (const json& item : value) {
    if (!item.is_string()) refuse(key, "a list of texts");
    std::istringstream words(item.get<std::string>());
    for (std::string word; std::getline(words, word, '|');) {
      std::erase(word, ' ');
      std::ranges::transform(word, word.begin(), [](unsigned char letter) { return std::tolower(letter); });
      const auto found = std::ranges::find(choices, word);
      if (found == choices.end()) refuse(key, "a list of which each is " + one_of(choices));
      present[found - choices.begin()] = true;
    }
  }
  return present;
}

std::map<std::string, std::string> Settings::texts(const std::string& key) const {
  const json& value = at(key);
  if (!value.is_object() || !std::ranges::all_of(value, &json::is_string)) refuse(key, "an object of texts");
  return value;
}

}  // namespace inlay::ops::encoding
