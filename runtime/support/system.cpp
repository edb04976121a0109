// POSIX calls, with their failures turned into errors.
#include "support/system.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <inlay/error.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <random>
#include <system_error>

#include "support/fork.h"

namespace inlay::runtime {

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

bool is_switched_on(const char* name) {
  const std::string value = environment(name);
  return !value.empty() && value != "0";
}

void fail_with_errno(const std::string& action) {
  const std::string reason = std::generic_category().message(errno);
  throw Error("cannot " + action + ": " + reason);
}

std::string printable(std::string_view text) {
  std::string line(text);
  std::replace_if(line.begin(), line.end(), [](unsigned char c) { return c < ' ' || c == 127; }, '?');
  return line;
}

void Warning::operator()(const std::string& message) {
  if (!given_.test_and_set()) std::fprintf(stderr, "inlay: warning: %s\n", printable(message).c_str());
}

File::File(std::string path, int flags, unsigned mode)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), flags | O_CLOEXEC, mode)) {
  if (descriptor_ < 0) fail_with_errno("open " + path_);
}

File::~File() { ::close(descriptor_); }

size_t File::size() const {
  struct stat status = {};
  if (::fstat(descriptor_, &status) != 0) fail_with_errno("read " + path_);
  return status.st_size;
}

size_t File::read(void* to, size_t bytes, size_t offset) const {
  size_t done = 0;
  while (done < bytes) {
    const ssize_t count = ::pread(descriptor_, static_cast<char*>(to) + done, bytes - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_with_errno("read " + path_);
    if (count > 0) done += count;
  }
  return done;
}

std::string File::read_all() const {
  std::string bytes(size(), '\0');
  bytes.resize(read(bytes.data(), bytes.size(), 0));
  return bytes;
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_with_errno("write " + path_);
    if (count > 0) bytes.remove_prefix(count);
  }
}

Mapping::Mapping(const File& file, size_t offset, size_t bytes)
    : lead_(bytes > 0 ? offset % ::sysconf(_SC_PAGESIZE) : 0), length_(lead_ + bytes) {
  if (bytes == 0) return;
  void* pages = ::mmap(nullptr, length_, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file.descriptor(), offset - lead_);
  if (pages == MAP_FAILED) fail_with_errno("map " + file.path());
  pages_ = static_cast<char*>(pages);
}

Mapping::~Mapping() {
  if (pages_) ::munmap(pages_, length_);
}

void replace_file(const std::string& path, const std::function<void(const File&)>& write) {
  // A link goes on leading to the file, and the file keeps its permissions.
  char resolved[PATH_MAX];
  const std::string target = ::realpath(path.c_str(), resolved) ? resolved : path;
  struct stat old = {};
  const bool exists = ::stat(target.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) throw Error("cannot write " + path + ": it is not a regular file");

  const std::string partial = target + ".partial-" + std::to_string(std::random_device()());
  const File file(partial, O_WRONLY | O_CREAT | O_EXCL, 0666);
  try {
    if (exists) ::fchmod(file.descriptor(), old.st_mode);  // Not every file system has permissions.
    write(file);
    if (::fsync(file.descriptor()) != 0 || ::rename(partial.c_str(), target.c_str()) != 0)
      fail_with_errno("write " + path);
  } catch (...) {
    ::unlink(partial.c_str());
    throw;
  }
}

std::string file_identity(const std::string& path) {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return "";
  return path + " " + std::to_string(status.st_size) + " " + std::to_string(status.st_mtim.tv_sec) + "." +
         std::to_string(status.st_mtim.tv_nsec);
}

const std::string& library_folder() {
  static const std::string* folder = [] {
    static const char in_this_library = 0;
    Dl_info self = {};
    char path[PATH_MAX];
    const bool found = ::dladdr(&in_this_library, &self) && ::realpath(self.dli_fname, path);
    const std::string file = found ? path : "";
    return new std::string(file.substr(0, file.rfind('/') + 1));
  }();
  return *folder;
}

// The loader may know libinlay by a relative path, and the program may change its directory later.
[[maybe_unused]] static const std::string& folder_at_load_time = library_folder();

TemporaryDirectory::TemporaryDirectory() {
  std::string parent = environment("TMPDIR");
  if (parent.empty()) parent = "/tmp";
  path_ = parent + "/inlay-XXXXXX";
  if (!::mkdtemp(path_.data())) fail_with_errno("make a folder in " + parent);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

namespace {

Mutex opening;
std::map<std::string, std::string>& opened_identities() {
  static auto* identities = new std::map<std::string, std::string>;
  return *identities;
}

}  // namespace

std::string library_identity(const std::string& path) {
  const std::lock_guard lock(opening);
  const auto opened = opened_identities().find(path);
  return opened != opened_identities().end() ? opened->second : file_identity(path);
}

Library::Library(const std::string& name) {
  const ForkGuard guard;
  std::string identity = file_identity(name);
  handle_ = ::dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!handle_) throw Error(::dlerror());
  // If the file was replaced just now, there is no telling which one was opened.
  if (identity != file_identity(name)) identity = "unknown " + std::to_string(std::random_device()());
  const std::lock_guard lock(opening);
  opened_identities().try_emplace(name, identity);
}

void* Library::address_of(const char* symbol) const {
  void* address = ::dlsym(handle_, symbol);
  if (!address) throw Error(::dlerror());
  return address;
}

namespace {

std::vector<std::string> environment_with(const Variables& variables) {
  std::vector<std::string> lines;
  for (char** line = environ; line && *line; ++line) lines.emplace_back(*line);
  for (const auto& [name, value] : variables) {
    const std::string prefix = name + "=";
    std::erase_if(lines, [&](const std::string& line) { return line.starts_with(prefix); });
    lines.push_back(prefix + value);
  }
  return lines;
}

std::vector<char*> null_terminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = const_cast<char*>(strings[i].c_str());
  return pointers;
}

}  // namespace

// posix_spawn copies no page tables, so it is as quick in a process that has mapped a GPU as in a small one.
int run_process(const std::vector<std::string>& command, int output, const Variables& variables) {
  if (command.empty()) throw Error("there is no program to run");
  const std::vector<std::string> lines = environment_with(variables);
  const std::vector<char*> arguments = null_terminated(command), settings = null_terminated(lines);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  ::posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawnattr_t attributes;
  sigset_t no_signals;
  ::sigemptyset(&no_signals);
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &no_signals);  // The runtime's threads block them.
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int failure = ::posix_spawnp(&child, arguments[0], &actions, &attributes, arguments.data(), settings.data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) {
    errno = failure;
    fail_with_errno("run " + command[0]);
  }

  // In a program that ignores SIGCHLD, this fails once the child has ended, and the status stays 0.
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace inlay::runtime
