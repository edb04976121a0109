// The command line of `inlay`.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>

#include "commands.h"

namespace inlay::tool {
namespace {

constexpr int usage_status = 2;

constexpr const char* dump_examples = R"(Examples:
  inlay dump --target sm_90a attention --size 64 --causal
  inlay dump --target sm_80 --stage traced layer_norm --width 768
  inlay dump --target spirv --out stages -- ./my_program its arguments
  inlay dump --target cpu stages/softmax-0123456789ab/01-traced.mlir)";

std::string subcommand_names(CLI::App& app) {
  std::string names;
  for (const CLI::App* command : app.get_subcommands({})) names += (names.empty() ? "" : ", ") + command->get_name();
  return names;
}

// CLI11 would only say that a subcommand is required.
void require_subcommand(CLI::App& app) {
  if (!app.get_subcommands().empty() && app.remaining().empty()) return;
  if (!app.get_subcommands().empty()) throw CLI::ExtrasError(app.remaining());
  const std::string problem =
      app.remaining().empty() ? "a command is needed" : "there is no command '" + app.remaining()[0] + "'";
  throw UsageError(problem + "; the commands of '" + app.get_name() + "' are " + subcommand_names(app));
}

void add_op(CLI::App& dump, LibraryOp& op, DumpRequest& request) {
  CLI::App* command = dump.add_subcommand(op.name, op.help)->fallthrough()->group("Ops");
  command->footer("Example:\n  inlay dump --target sm_90a " + op.name + " --dtype f16");
  command->callback([&] { request.op = &op; });
  for (LibraryOp::Option& option : op.options) {
    const std::string name = "--" + option.name;
    if (auto* flag = std::get_if<bool>(&option.value)) {
      command->add_flag(name, *flag, option.help);
    } else if (auto* number = std::get_if<int64_t>(&option.value)) {
      command->add_option(name, *number, option.help)->capture_default_str();
    } else {
      command->add_option(name, std::get<std::string>(option.value), option.help)->capture_default_str();
    }
  }
}

CLI::App* add_dump(CLI::App& app, std::vector<LibraryOp>& ops, DumpRequest& request) {
  CLI::App* dump = app.add_subcommand("dump", "Show what kernels compile to, for a target that need not be present");
  dump->footer(dump_examples)->require_subcommand(0, 1);
  dump->add_option("--target", request.target, "cpu, sm_70 ... sm_90a ..., spirv or pvc")->required();
  dump->add_option("--stage", request.stage, "Only this stage; without --out, the default is the last");
  dump->add_option("--out", request.out, "Write a folder of stages for each kernel here, instead of printing");
  dump->add_option("file", request.file, "A .mlir file, instead of an op or of -- PROGRAM ARGS");
  for (LibraryOp& op : ops) add_op(*dump, op, request);
  return dump;
}

void check_subject(CLI::App& dump, const DumpRequest& request) {
  const std::string choices = "a .mlir file, -- PROGRAM ARGS, or one of the ops: " + subcommand_names(dump);
  if (!request.file.empty() && !request.file.ends_with(".mlir")) {
    throw UsageError("there is no op '" + request.file + "'; dump takes " + choices);
  }
  if (!dump.remaining().empty()) throw CLI::ExtrasError(dump.remaining());
  if ((request.op != nullptr) + !request.file.empty() + !request.program.empty() != 1) {
    throw UsageError("dump takes exactly one of " + choices);
  }
}

int run(int argc, char** argv) {
  CLI::App app("Looks at inlay's devices, kernels and cache.", "inlay");
  app.set_version_flag("--version", INLAY_VERSION);
  app.footer("Example:\n  inlay dump --target sm_90a attention --causal");

  CLI::App* devices = app.add_subcommand("devices", "List the devices, and say why a back end has none");
  devices->footer("Example:\n  INLAY_DEVICE=cpu inlay devices");

  DumpRequest request;
  std::vector<LibraryOp> ops = library_ops();
  CLI::App* dump_command = add_dump(app, ops, request);

  CLI::App* cache = app.add_subcommand("cache", "Look after the disk cache of compiled kernels");
  cache->footer("Example:\n  INLAY_CACHE_DIR=/var/cache/kernels inlay cache verify")->require_subcommand(0, 1);
  const CLI::App* list = cache->add_subcommand("list", "List the entries, the most recently used first");
  const CLI::App* verify = cache->add_subcommand("verify", "Check every entry; the status is 1 if one is damaged");
  cache->add_subcommand("clear", "Remove the entries, and no other file");

  // Set last, so that subcommands do not inherit it. These three report unknown words themselves.
  for (CLI::App* command : {&app, dump_command, cache}) command->allow_extras();
  app.require_subcommand(0, 1);

  char** dashes = std::find(argv + 1, argv + argc, std::string_view("--"));
  if (dashes != argv + argc) request.program.assign(dashes + 1, argv + argc);
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
    require_subcommand(app);
    if (*dump_command) check_subject(*dump_command, request);
    if (*cache) require_subcommand(*cache);
    if (!*dump_command && !request.program.empty()) throw UsageError("only dump takes -- PROGRAM");
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : usage_status;
  }

  if (*devices) return list_devices();
  if (*dump_command) return dump(request);
  return *list ? list_cache() : *verify ? verify_cache() : clear_cache();
}

}  // namespace
}  // namespace inlay::tool

int main(int argc, char** argv) try { return inlay::tool::run(argc, argv); } catch (const std::exception& error) {
  std::cerr << "inlay: " << error.what() << "\n";
  return dynamic_cast<const inlay::tool::UsageError*>(&error) ? inlay::tool::usage_status : 1;
}
