// A user's program, for the tests that need a process of their own. It fails if a result is wrong.
//
//   sample_program [--name NAME] [--fork] [--libraries] FACTOR...
//
// For each factor, a kernel that captures it scales a tensor. --fork does that in a child, after the parent has used
// the CPU; --libraries prints the process's memory map at the end.
#include <inlay/inlay.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iostream>

using namespace inlay;

namespace {

bool scales(const std::string& name, int factor, Device device) {
  Kernel scale(name, [factor](View x) { x.store({program_id(0)}, factor * x.load({program_id(0)}, {1})); });
  Tensor x = Tensor::full({64}, 2, i32, device);
  scale({.grid = {64}}, x);
  return x.to_vector<int>() == std::vector<int>(64, 2 * factor);
}

}  // namespace

int main(int argc, char** argv) try {
  std::string name = "scale";
  bool libraries = false;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    if (argument == "--name") {
      name = argv[++i];
    } else if (argument == "--libraries") {
      libraries = true;
    } else if (argument == "--fork") {
      if (!scales(name, 100, Device::cpu())) return 1;
      if (int status = 0; fork() != 0) return wait(&status) > 0 && status == 0 ? 0 : 1;
      alarm(120);
      if (!scales(name, 101, Device::cpu())) return 1;
    } else if (!scales(name, std::stoi(argument), Device::best())) {
      return 1;
    }
  }
  std::cout << "ran on " << Device::best().name() << " as " << Device::best().target().name << "\n";
  if (libraries) std::cout << std::ifstream("/proc/self/maps").rdbuf();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 3;
}
