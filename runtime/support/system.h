// The operating system's services that the runtime uses: environment, files, libraries and processes.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace inlay::runtime {

/// Empty if the variable is not set.
std::string environment(const char* name);

/// Whether the variable is set to anything but 0.
bool is_switched_on(const char* name);

/// Throws "cannot ACTION: " and what `errno` says.
[[noreturn]] void fail_with_errno(const std::string& action);

/// `text` with its control characters replaced, so that it stays on its line.
std::string printable(std::string_view text);

/// A kind of warning. The first of its messages is printed, on one line, and the others are not.
class Warning {
 public:
  void operator()(const std::string& message);

 private:
  std::atomic_flag given_;
};

class File {
 public:
  /// `flags` are those of open(2). By default, a new file is private to its user.
  File(std::string path, int flags, unsigned mode = 0600);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  size_t size() const;

  /// Gives how many bytes there were, which is fewer only at the file's end.
  size_t read(void* to, size_t bytes, size_t offset) const;
  std::string read_all() const;
  void write(std::string_view bytes) const;
  int descriptor() const { return descriptor_; }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  int descriptor_;
};

/// Some of a file's bytes, to be read where the system caches them.
class Mapping {
 public:
  Mapping(const File& file, size_t offset, size_t bytes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  const void* data() const { return pages_ + lead_; }

 private:
  size_t lead_, length_;
  char* pages_ = nullptr;
};

/// Lets `write` fill a new file, which then takes the place of any at `path` in one step. If anything fails, `path` is
/// as it was.
void replace_file(const std::string& path, const std::function<void(const File&)>& write);

/// Tells one build of a file from another without opening it. Empty if there is no such file.
std::string file_identity(const std::string& path);

/// The same for a shared library. If it is open as a `Library`, this is the identity of the file that was opened, even
/// if another has taken its place since.
std::string library_identity(const std::string& path);

/// The folder that libinlay is in, with a slash at its end.
const std::string& library_folder();

class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

/// A shared library, which stays open until the process ends.
class Library {
 public:
  explicit Library(const std::string& name);

  template <class Function>
  void find(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  void* address_of(const char* symbol) const;

  void* handle_;
};

using Variables = std::vector<std::pair<std::string, std::string>>;

/// Runs `command` without a shell, with `variables` added to the environment and both of its outputs sent to the
/// descriptor `output`. Gives its exit status, or 128 plus the signal that ended it.
int run_process(const std::vector<std::string>& command, int output, const Variables& variables = {});

}  // namespace inlay::runtime
