// A JSON file of a model's folder. Every error names the file and the key.
#pragma once

#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

namespace inlay::ops::encoding {

/// A key that is null counts as absent. One without a fallback must be there.
class Settings {
 public:
  explicit Settings(const std::string& path);

  int64_t integer(const std::string& key, int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
  double positive(const std::string& key, double fallback) const;
  bool flag(const std::string& key, bool fallback) const;

  /// Which of `choices` the text is.
  size_t choice(const std::string& key, const std::vector<std::string>& choices,
                const std::optional<std::string>& fallback = {}) const;

  /// For each of `choices`, whether it is in the list, which may be written as "a|b".
  std::vector<bool> subset(const std::string& key, const std::vector<std::string>& choices) const;

  std::map<std::string, std::string> texts(const std::string& key) const;

  /// `wanted` completes "but it must be".
  [[noreturn]] void refuse(const std::string& key, const std::string& wanted) const;

 private:
  const nlohmann::json& at(const std::string& key) const;

  std::string path_;
  std::shared_ptr<const nlohmann::json> object_;
};

}  // namespace inlay::ops::encoding
