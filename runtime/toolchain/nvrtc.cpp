#include "toolchain/nvrtc.h"

#include <inlay/error.h>

#include <cctype>
#include <memory>
#include <set>

#include "support/system.h"
#include "toolchain/toolkit.h"

namespace inlay::runtime::cuda {
namespace {

constexpr size_t npos = std::string_view::npos;

//===--- NVRTC ---===//

struct Program;

/// Each gives 0 on success.
struct Nvrtc {
  explicit Nvrtc(const Library& library) {
    library.find("nvrtcCreateProgram", create);
    library.find("nvrtcDestroyProgram", destroy);
    library.find("nvrtcCompileProgram", compile);
    library.find("nvrtcGetProgramLogSize", log_size);
    library.find("nvrtcGetProgramLog", log);
    library.find("nvrtcGetPTXSize", ptx_size);
    library.find("nvrtcGetPTX", ptx);
    library.find("nvrtcGetErrorString", describe);
    library.find("nvrtcGetNumSupportedArchs", count_architectures);
    library.find("nvrtcGetSupportedArchs", architectures);
  }

  int (*create)(Program**, const char* source, const char* name, int headers, const char* const*, const char* const*);
  int (*destroy)(Program**);
  int (*compile)(Program*, int count, const char* const* options);
  int (*log_size)(Program*, size_t*);
  int (*log)(Program*, char*);
  int (*ptx_size)(Program*, size_t*);
  int (*ptx)(Program*, char*);
  const char* (*describe)(int);
  int (*count_architectures)(int*);
  int (*architectures)(int*);
};

std::string compile_to_ptx(const Callee& callee, const std::string& architecture) {
  const std::string path = find_nvrtc();
  if (path.empty())
    throw Error("'" + callee.name + "' needs NVRTC: install the CUDA toolkit, or name it in INLAY_NVRTC");
  static const Nvrtc nvrtc{Library(path)};
  auto check = [&](int result) {
    if (result != 0) throw Error("NVRTC failed on '" + callee.name + "': " + nvrtc.describe(result));
  };

  Program* program = nullptr;
  check(nvrtc.create(&program, callee.source.c_str(), callee.name.c_str(), 0, nullptr, nullptr));
  const std::unique_ptr<Program*, int (*)(Program**)> owner(&program, nvrtc.destroy);
  auto text_of = [&](auto size_of, auto get) {
    size_t size = 0;
    check(size_of(program, &size));
    std::string text(size + 1, '\0');
    check(get(program, text.data()));
    return text.substr(0, text.find_last_not_of(std::string_view("\n\0", 2)) + 1);
  };

  // NVRTC may have dropped the target, or not know it yet. The nearest one's PTX is nearly always valid for it too.
  int count = 0;
  check(nvrtc.count_architectures(&count));
  std::vector<int> known(count);
  check(nvrtc.architectures(known.data()));
  const int wanted = std::stoi(architecture);
  int nearest = known.at(0);
  for (int each : known) nearest = each <= wanted ? each : nearest;  // They ascend.

  // Only relocatable code keeps a function that no kernel of the source calls.
  const std::string for_gpu =
      "--gpu-architecture=compute_" + (nearest == wanted ? architecture : std::to_string(nearest));
  const std::string headers = "--include-path=" + path.substr(0, path.rfind('/') + 1) + "../include";
  const char* options[] = {for_gpu.c_str(), headers.c_str(), "--relocatable-device-code=true", "--std=c++20"};
  if (const int result = nvrtc.compile(program, std::size(options), options); result != 0) {
    throw Error("NVRTC cannot compile '" + callee.name + "': " + nvrtc.describe(result) + "\n" +
                text_of(nvrtc.log_size, nvrtc.log));
  }
  return text_of(nvrtc.ptx_size, nvrtc.ptx) + "\n";
}

//===--- PTX as text ---===//

bool is_in_name(unsigned char c) { return std::isalnum(c) || c == '_' || c == '$'; }

/// The word after a directive of the module's head, such as ".version".
std::string_view head_value(std::string_view ptx, const std::string& directive) {
  const size_t at = ptx.find("\n" + directive + " ");
  if (at == npos) throw Error("NVRTC's PTX has no " + directive);
  ptx.remove_prefix(at + directive.size() + 2);
  return ptx.substr(0, ptx.find_first_of(" ,\n"));
}

size_t end_of_head(std::string_view ptx) {
  return ptx.find('\n', head_value(ptx, ".address_size").data() - ptx.data());
}

/// What a line at the top level defines: `.func (.param .b32 result) NAME(`, or `.global .b8 NAME[4] = ...`.
std::string_view defined_by(std::string_view line) {
  if (line.starts_with(".func") && line.find_first_not_of(' ', line.find(' ')) == line.find('(')) {
    line.remove_prefix(line.find(')') + 1);
  } else if (!line.starts_with(".func") && !line.starts_with(".entry") && !line.starts_with(".global") &&
             !line.starts_with(".const") && !line.starts_with(".shared")) {
    return {};
  }
  line = line.substr(0, line.find_first_of("([=;"));
  line = line.substr(0, line.find_last_not_of(' ') + 1);
  return line.substr(line.find_last_of(" \t") + 1);
}

/// A module without its head, in which every definition is private and ends in `suffix`.
std::string made_private(std::string_view ptx, const std::string& suffix) {
  std::string body;
  std::set<std::string_view> defined;
  for (ptx.remove_prefix(end_of_head(ptx)); !ptx.empty();) {
    std::string_view line = ptx.substr(0, ptx.find('\n'));
    ptx.remove_prefix(line.size() + 1);
    for (std::string_view linkage : {".visible ", ".weak "}) {
      if (line.starts_with(linkage)) line.remove_prefix(linkage.size());
    }
    defined.insert(defined_by(line));
    body.append(line) += '\n';
  }

  std::string renamed;
  for (size_t begin = 0, end = 0; begin < body.size(); begin = end) {
    for (end = begin + 1; is_in_name(body[begin]) && is_in_name(body[end]);) ++end;
    const std::string_view word(&body[begin], end - begin);
    renamed += word;
    if (defined.contains(word) && (begin == 0 || (body[begin - 1] != '.' && body[begin - 1] != '%'))) renamed += suffix;
  }
  return renamed;
}

}  // namespace

std::string link(const std::string& kernel, const std::vector<Callee>& callees) {
  std::string ptx = kernel, version(head_value(kernel, ".version")), bodies;
  const std::string architecture(head_value(kernel, ".target").substr(std::string_view("sm_").size()));
  for (size_t i = 0; i < callees.size(); ++i) {
    const std::string suffix = "_" + std::to_string(i), code = compile_to_ptx(callees[i], architecture);
    const std::string theirs(head_value(code, ".version"));
    if (std::pair(theirs.size(), theirs) > std::pair(version.size(), version)) version = theirs;
    bodies += made_private(code, suffix);
    if (const size_t name = ptx.find(" inlay_call" + suffix + "\n"); name != npos) {
      const size_t declaration = ptx.rfind(".extern", name);
      ptx.erase(declaration, ptx.find(';', name) + 1 - declaration);
    }
  }
  ptx.insert(end_of_head(ptx), bodies);
  const std::string_view old = head_value(ptx, ".version");
  return ptx.replace(old.data() - ptx.data(), old.size(), version);
}

}  // namespace inlay::runtime::cuda
