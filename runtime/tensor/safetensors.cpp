// A file is the length of its header in 8 bytes, the header in JSON, and the tensors' bytes without gaps:
//
//   {"__metadata__": {"format": "pt"}, "bias": {"dtype": "F32", "shape": [768], "data_offsets": [0, 3072]}}
#include <fcntl.h>
#include <inlay/error.h>
#include <inlay/safetensors.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/system.h"

namespace inlay {
namespace {

using nlohmann::json;
using runtime::File;
using runtime::printable;

constexpr size_t length_bytes = sizeof(uint64_t), max_header_bytes = 100'000'000;
constexpr int max_header_depth = 8;
constexpr const char* metadata_key = "__metadata__";

/// In the order of `all_dtypes`.
constexpr std::string_view dtype_names[] = {"BOOL", "I8",      "U8",      "I16", "I32",  "U32", "I64",
                                            "U64",  "F8_E4M3", "F8_E5M2", "F16", "BF16", "F32", "F64"};
static_assert(std::size(dtype_names) == std::size(all_dtypes));

struct Entry {
  std::string dtype;
  std::vector<uint64_t> shape;
  uint64_t begin = 0, end = 0;
};

std::optional<DType> dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(dtype_names, name);
  return found == std::end(dtype_names) ? std::nullopt : std::optional(all_dtypes[found - dtype_names]);
}

std::string quoted_name(const std::string& name) { return "'" + printable(name.substr(0, 200)) + "'"; }

/// What else people have under such a name, by its first bytes.
std::string describe_stranger(std::string_view start) {
  if (start.starts_with("version https://git-lfs")) return "is a Git LFS pointer: `git lfs pull` fetches the file";
  if (start.starts_with("PK\3\4") || start.starts_with("\x80\x02"))
    return "is a zip archive or a pickle, as from torch.save, and not safetensors";
  return "is not a safetensors file";
}

// The parser could tell this to a callback, but with one it takes time in the square of the number of tensors.
bool is_too_deep(std::string_view text) {
  int depth = 0;
  bool is_quoted = false;
  for (size_t i = 0; i < text.size() && depth <= max_header_depth; ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') is_quoted = !is_quoted;
    if (!is_quoted) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  return depth > max_header_depth;
}

bool is_list_of_sizes(const json& list) {
  return list.is_array() && std::ranges::all_of(list, &json::is_number_unsigned);
}

std::optional<Entry> parse_entry(const json& entry) {
  if (!entry.contains("dtype") || !entry.contains("shape") || !entry.contains("data_offsets")) return std::nullopt;
  const json &dtype = entry["dtype"], &shape = entry["shape"], &offsets = entry["data_offsets"];
  if (!dtype.is_string() || !is_list_of_sizes(shape) || !is_list_of_sizes(offsets) || offsets.size() != 2 ||
      offsets[0].get<uint64_t>() > offsets[1].get<uint64_t>())
    return std::nullopt;
  return Entry{dtype, shape, offsets[0], offsets[1]};
}

bool fills_its_bytes(const Entry& entry, DType dtype) {
  uint64_t bytes = size_of(dtype);
  for (uint64_t extent : entry.shape) {
    if (extent > Tensor::max_extent || __builtin_mul_overflow(bytes, extent, &bytes)) return false;
  }
  return bytes == entry.end - entry.begin;
}

size_t bytes_of(const Tensor& tensor) { return tensor.elements() * size_of(tensor.dtype()); }

}  // namespace

struct Safetensors::Contents {
  // Opening a pipe would otherwise wait for a writer.
  explicit Contents(const std::string& path) : path(path), file(path, O_RDONLY | O_NONBLOCK) {
    const json header = read_header();
    for (const auto& [name, value] : header.items())
      name == metadata_key ? add_metadata(value) : add_entry(name, value);
    check_extents();
  }

  [[noreturn]] void refuse(const std::string& problem) const { throw Error(path + " " + problem); }

  json read_header() {
    std::string start(32, '\0');
    start.resize(file.read(start.data(), start.size(), 0));
    if (start.size() <= length_bytes) refuse("is truncated: it has only " + std::to_string(start.size()) + " bytes");
    uint64_t length = 0;
    start.copy(reinterpret_cast<char*>(&length), length_bytes);
    const bool starts_object = start.find_first_not_of(" \t\r\n", length_bytes) == start.find('{', length_bytes);
    if (length > max_header_bytes || !starts_object) refuse(describe_stranger(start));
    data_start = length_bytes + length;
    if (data_start > file.size()) refuse("is truncated: it ends inside its header");

    std::string text(length, '\0');
    file.read(text.data(), length, length_bytes);
    if (is_too_deep(text)) refuse("is damaged: its header is nested too deeply");
    json header =
        text.find('\0') == std::string::npos ? json::parse(text, nullptr, false) : json();  // It would stop at a null.
    if (!header.is_object()) refuse("is damaged: its header is not a JSON object");
    return header;
  }

  void add_metadata(const json& texts) {
    if (texts.is_null()) return;
    if (!texts.is_object() || !std::ranges::all_of(texts, &json::is_string))
      refuse("is damaged: its metadata are not all text");
    metadata = texts.get<Metadata>();
  }

  void add_entry(const std::string& name, const json& value) {
    const std::optional<Entry> entry = parse_entry(value);
    if (!entry) refuse("is damaged: " + quoted_name(name) + " lacks a valid dtype, shape or data_offsets");
    if (const auto dtype = dtype_named(entry->dtype); dtype && !fills_its_bytes(*entry, *dtype))
      refuse("is damaged: the shape of " + quoted_name(name) + " does not match its number of bytes");
    entries[name] = *entry;
  }

  void check_extents() const {
    std::vector<std::tuple<uint64_t, uint64_t, std::string>> extents;
    extents.reserve(entries.size());
    for (const auto& [name, entry] : entries) extents.emplace_back(entry.begin, entry.end, name);
    std::ranges::sort(extents);
    const uint64_t available = file.size() - data_start;
    uint64_t reached = 0;
    for (const auto& [begin, end, name] : extents) {
      if (begin != reached) refuse("is damaged: " + quoted_name(name) + " does not start where the tensor before ends");
      if (end > available) refuse("is truncated: it ends before " + quoted_name(name) + " does");
      reached = end;
    }
    if (reached < available) refuse("is damaged: it goes on after its last tensor");
  }

  std::string path;
  File file;
  uint64_t data_start = 0;
  Metadata metadata;
  std::map<std::string, Entry> entries;
};

Safetensors::Safetensors(const std::string& path) : contents_(std::make_shared<Contents>(path)) {}

const Safetensors::Metadata& Safetensors::metadata() const { return contents_->metadata; }
bool Safetensors::contains(const std::string& name) const { return contents_->entries.contains(name); }

std::vector<std::string> Safetensors::names() const {
  std::vector<std::string> names;
  for (const auto& [name, entry] : contents_->entries) names.push_back(name);
  return names;
}

Tensor Safetensors::read(const std::string& name, Device device) const {
  if (!contains(name)) contents_->refuse("has no tensor " + quoted_name(name));
  const Entry& entry = contents_->entries.at(name);
  const std::optional<DType> dtype = dtype_named(entry.dtype);
  if (!dtype) contents_->refuse("has " + quoted_name(name) + " as " + quoted_name(entry.dtype) + ", which inlay lacks");
  if (entry.shape.size() > Shape::max_rank)
    contents_->refuse("has " + quoted_name(name) + " with more than " + std::to_string(Shape::max_rank) + " axes");
  if (contents_->data_start + entry.end > contents_->file.size())
    contents_->refuse("was truncated before " + quoted_name(name) + " was read");
  const runtime::Mapping bytes(contents_->file, contents_->data_start + entry.begin, entry.end - entry.begin);
  return Tensor::from_bytes(bytes.data(), entry.end - entry.begin, entry.shape, *dtype, device);
}

void Safetensors::save(const std::string& path, const std::map<std::string, Tensor>& tensors,
                       const Metadata& metadata) {
  auto refuse = [&](const std::string& problem) { throw Error("cannot write " + path + ": " + problem); };
  // With the widest dtypes first, every tensor is aligned for a reader that maps the file.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::sort(ordered, {},
                    [](const auto& named) { return std::pair(-size_of(named.second.dtype()), named.first); });

  json header = json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  size_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    if (name == metadata_key) refuse("a tensor cannot be named " + quoted_name(name));
    if (!tensor.defined()) refuse(quoted_name(name) + " was never assigned");
    header[name] = {{"dtype", dtype_names[static_cast<int>(tensor.dtype())]},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {offset, offset + bytes_of(tensor)}}};
    offset += bytes_of(tensor);
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const json::type_error&) {
    refuse("names and metadata must be UTF-8");
  }
  text.append(-text.size() % length_bytes, ' ');
  const uint64_t length = text.size();
  if (length > max_header_bytes) refuse("the header would be longer than the format allows");

  runtime::replace_file(path, [&](const File& file) {
    file.write({reinterpret_cast<const char*>(&length), length_bytes});
    file.write(text);
    for (const auto& [name, tensor] : ordered) {
      const Tensor host = tensor.to(Device::cpu()).contiguous();
      file.write({static_cast<const char*>(host.data()), bytes_of(host)});
    }
  });
}

}  // namespace inlay
