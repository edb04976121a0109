// `inlay flags`: what compiles and links a C++ program against the prefix that this command is in.
#include <filesystem>
#include <iostream>

#include "commands.h"

namespace inlay::tool {

int print_flags() {
  const std::string prefix = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path();
  std::cout << "-std=c++20\n-I" << prefix << "/include\n-L" << prefix << "/lib\n-Wl,-rpath," << prefix
            << "/lib\n-linlay\n";
  if (!std::cout.flush()) throw Error("cannot write to standard output");
  return 0;
}

}  // namespace inlay::tool
