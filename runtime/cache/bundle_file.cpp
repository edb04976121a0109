#include "cache/bundle_file.h"

#include <fcntl.h>
#include <inlay/error.h>

#include <charconv>

#include "support/fields.h"

namespace inlay::runtime {
namespace {

constexpr std::string_view family = "inlay bundle, format ", magic = "inlay bundle, format 1\n";

// The magic, and then fields with a checksum and with the index's size in 20 digits.
constexpr size_t size_digits = 20, head_bytes = magic.size() + 8 + 32 + 8 + size_digits;

size_t take_number(std::string_view& bytes) {
  const std::string_view text = take_field(bytes);
  size_t number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure != std::errc() || end != text.data() + text.size()) throw Error("its index is damaged");
  return number;
}

void check_magic(std::string_view head) {
  if (head.starts_with(magic)) return;
  if (magic.starts_with(head)) throw Error("it is cut short");
  if (head.starts_with("version https://git-lfs")) throw Error("it is a Git LFS pointer: run git lfs pull");
  if (!head.starts_with(family)) throw Error("it is no bundle");
  const std::string_view line = head.substr(0, head.find('\n'));
  if (line.ends_with('\r')) throw Error("its line ends were converted, as if it were text");
  throw Error("it has format " + printable(line.substr(family.size(), 8)) + ", and this release reads format 1");
}

}  // namespace

std::string BundledKernel::read(const Blob& blob) const {
  std::string bytes = file->read(file->blobs_ + blob.offset, blob.size);
  if (digest(bytes) != blob.checksum) throw Error("it is damaged in " + file->name_);
  return bytes;
}

BundleFile::BundleFile(const std::string& path)
    : name_(path), file_(std::in_place, path, O_RDONLY | O_NONBLOCK), size_(file_->size()) {
  read_index();
}

BundleFile::BundleFile(InMemory memory) : name_("the embedded bundle"), memory_(memory.bytes), size_(memory_.size()) {
  read_index();
}

std::string BundleFile::read(size_t offset, size_t size) const {
  if (offset > size_ || size > size_ - offset) throw Error("it is cut short");
  if (!file_) return memory_.substr(offset, size);
  std::string bytes(size, '\0');
  if (file_->read(bytes.data(), size, offset) != size) throw Error("it is cut short");
  return bytes;
}

void BundleFile::read_index() try {
  const std::string head = read(0, std::min(head_bytes, size_));
  check_magic(head);
  std::string_view rest = std::string_view(head).substr(magic.size());
  const std::string_view checksum = take_field(rest);
  index_ = read(head_bytes, take_number(rest));
  if (digest(index_) != checksum) throw Error("its index is damaged");

  blobs_ = head_bytes + index_.size();
  size_t offset = 0;
  rest = index_;
  auto text = [&] { return take_field(rest); };
  auto blob = [&]() -> BundledKernel::Blob {
    const size_t size = take_number(rest);
    if (size > size_ - blobs_ - offset) throw Error("it is cut short");
    return {std::exchange(offset, offset + size), size, text()};
  };
  while (!rest.empty()) kernels_.push_back({this, text(), text(), text(), text(), text(), text(), blob(), blob()});
} catch (const Error& error) {
  throw Error("cannot load " + name_ + ": " + error.what());
}

void BundleWriter::add(const BundledKernel& kernel, std::string_view image, std::string_view binary) {
  index_ += join_fields({kernel.key, kernel.name, kernel.target, kernel.kinds, kernel.arguments, kernel.plan});
  for (std::string_view blob : {image, binary}) {
    index_ += join_fields({std::to_string(blob.size()), digest(blob)});
    blobs_ += blob;
  }
}

std::string BundleWriter::bytes() const {
  std::string size = std::to_string(index_.size());
  size.insert(0, size_digits - size.size(), '0');
  return std::string(magic) + join_fields({digest(index_), size}) + index_ + blobs_;
}

}  // namespace inlay::runtime
