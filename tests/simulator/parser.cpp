// Reads PTX text into a Module: places variables, numbers registers, resolves labels, and spells out calls.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstring>
#include <unordered_map>

#include "decoder.h"
#include "module.h"

namespace simulator {
namespace {

struct Token {
  std::string_view text;
  int line;
};

/// Dots and `::` are part of a word, so an opcode with all its modifiers is one token.
std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  int line = 1;
  while (!text.empty()) {
    const auto through = [&](std::string_view end) { return std::min(text.find(end, 1), text.size()) + end.size(); };
    const bool comment = text.starts_with("//") || text.starts_with("/*");
    size_t size = 0;
    if (comment) size = through(text[1] == '/' ? "\n" : "*/");
    if (text[0] == '"') size = through("\"");
    for (const bool word = size == 0; word && size < text.size(); ++size) {
      if (text.substr(size, 2) == "::") {
        ++size;
      } else if (!std::isalnum(uint8_t(text[size])) && !std::strchr("_$%.", text[size])) {
        break;
      }
    }
    const std::string_view piece = text.substr(0, std::max<size_t>(size, 1));
    if (!comment && !std::isspace(uint8_t(piece[0]))) tokens.push_back({piece, line});
    line += int(std::ranges::count(piece, '\n'));
    text.remove_prefix(piece.size());
  }
  return tokens;
}

class Parser {
 public:
  Parser(Module& module, std::string_view text) : module_(module), tokens_(tokenize(text)) {}

  void parse() {
    scopes_.push_back({{{"_", fixed::sink}, {"%laneid", fixed::laneid}, {"%warpid", fixed::warpid}}});
    for (const auto& [name, first] : {std::pair{"%tid.", fixed::tid},
                                      {"%ntid.", fixed::ntid},
                                      {"%ctaid.", fixed::ctaid},
                                      {"%nctaid.", fixed::nctaid}})
      for (int axis = 0; axis < 3; ++axis) scopes_[0].names[std::string(name) + "xyz"[axis]] = first + axis;
    while (at_ < tokens_.size()) statement();
    for (const Use& use : scopes_[0].unresolved) fail("'" + use.name + "' is not defined", use.line);
    module_.dynamic_shared_start = round_up(module_.dynamic_shared_start, dynamic_alignment_);
    for (Register name : dynamic_shared_) module_.constants[name] = module_.dynamic_shared_start;
  }

 private:
  /// A name met before its label.
  struct Use {
    std::string name;
    Register holder;
    int line;
  };

  struct Scope {
    std::unordered_map<std::string, Register> names;
    std::unordered_map<std::string, uint64_t> labels;
    std::vector<Use> unresolved;
  };

  int line() const { return tokens_[std::min(at_, tokens_.size() - 1)].line; }
  [[noreturn]] void fail(const std::string& why, int line) const { throw Violation(module_.quote(line) + ": " + why); }
  std::string_view peek(size_t ahead = 0) const {
    return at_ + ahead < tokens_.size() ? tokens_[at_ + ahead].text : "";
  }

  std::string next() {
    if (at_ == tokens_.size()) fail("the text ends early", line());
    return std::string(tokens_[at_++].text);
  }

  bool accept(std::string_view text) { return peek() == text && ++at_; }

  void expect(std::string_view text) {
    if (!accept(text)) fail("expected '" + std::string(text) + "'", line());
  }

  /// An integer, or the bits of a float written `0f...` or `0d...`.
  uint64_t number() {
    if (accept("-")) return -number();
    std::string text = next();
    if (text.ends_with('U')) text.pop_back();
    const bool hex = text.size() > 2 && text[0] == '0' && std::strchr("xXfFdD", text[1]);
    const char* end = text.data() + text.size();
    uint64_t value = 0;
    if (std::from_chars(text.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10).ptr != end)
      fail("'" + text + "' is not a number", line());
    return value;
  }

  Register fresh_constant(uint64_t value) {
    module_.constants[module_.registers] = value;
    return module_.registers++;
  }

  Register literal(uint64_t value) {
    const auto [entry, is_new] = literals_.try_emplace(value);
    return is_new ? entry->second = fresh_constant(value) : entry->second;
  }

  void statement() {
    const std::string_view word = peek();
    if (word == ".version" || word == ".target" || word == ".address_size" || word == ".file" || word == ".loc") {
      for (const int first = line(); at_ < tokens_.size() && line() == first;) ++at_;
    } else if (word == ".pragma" || word == ".section") {
      while (next() != (word == ".pragma" ? ";" : "}")) continue;
    } else if (accept(".visible") || accept(".extern") || accept(".weak") || accept(";")) {
      return;
    } else if (word == ".entry" || word == ".func") {
      function();
    } else if (accept(".reg")) {
      registers();
    } else if (word == ".global" || word == ".const" || word == ".shared" || word == ".local" || word == ".param") {
      variable();
    } else if (accept("{")) {
      scopes_.emplace_back();
      while (!accept("}")) statement();
      close_scope();
    } else if (peek(1) == ":") {
      scopes_.back().labels[next()] = module_.code.size();
      expect(":");
    } else {
      instruction();
    }
  }

  void close_scope() {
    const Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const Use& use : scope.unresolved) {
      if (scope.labels.contains(use.name)) {
        module_.constants[use.holder] = scope.labels.at(use.name);
      } else {
        scopes_.back().unresolved.push_back(use);
      }
    }
  }

  void registers() {
    next();
    do {
      const std::string name = next();
      if (accept("<")) {
        for (uint64_t i = 0, count = number(); i < count; ++i)
          scopes_.back().names[name + std::to_string(i)] = module_.registers++;
        expect(">");
      } else {
        scopes_.back().names[name] = module_.registers++;
      }
    } while (accept(","));
  }

  /// `declared` is where a prototype has already put this parameter; `kernel` owns it, if it is a kernel's.
  Variable variable(const Variable* declared = nullptr, const Function* kernel = nullptr) {
    const std::string space = next();
    uint64_t alignment = 1, element = 0;
    for (bool pointee = false; peek().starts_with('.');) {
      const std::string word = next();
      pointee |= word == ".ptr";
      if (const auto type = Type::parse(word.substr(1))) element = type->bytes();
      if (const uint64_t value = word == ".align" ? number() : 1; !pointee)
        alignment = std::max({alignment, value, element});
    }
    const Register name = scopes_.back().names[next()] = fresh_constant(0);
    Variable variable{.size = element};
    for (; accept("["); expect("]")) variable.size *= peek() == "]" ? 0 : number();
    const auto place = [&](uint32_t& used) {
      return (used = round_up(used, alignment) + variable.size) - variable.size;
    };

    if (declared) {
      variable = *declared;
    } else if (kernel) {
      const Variable last = kernel->parameters.empty() ? Variable{window::parameters} : kernel->parameters.back();
      variable.address = round_up(last.address + last.size, alignment);
    } else if (space == ".param" || space == ".local") {
      variable.address = place(module_.local_bytes) + (space == ".param" ? window::local : 0);
    } else if (space == ".shared" && variable.size == 0) {
      dynamic_shared_.push_back(name);
      dynamic_alignment_ = std::max(dynamic_alignment_, alignment);
    } else if (space == ".shared") {
      variable.address = place(module_.dynamic_shared_start);
    } else {
      variable.address = global(variable.size, element);
    }
    module_.constants[name] = variable.address;
    return variable;
  }

  uint64_t global(uint64_t size, uint64_t element) {
    std::vector<std::byte>& bytes = module_.globals.emplace_back(size);
    if (accept("=")) {
      const bool list = accept("{");
      for (uint64_t at = 0; at == 0 || accept(","); at += element) {
        const uint64_t value = number();
        if (at + element > size) fail("too many initial values", line());
        std::memcpy(&bytes[at], &value, element);
      }
      if (list) expect("}");
    }
    return reinterpret_cast<uint64_t>(bytes.data());
  }

  void parameters(std::vector<Variable>& list, const Function* kernel = nullptr) {
    if (!accept("(")) return;
    for (size_t i = 0; !accept(")"); ++i, accept(",")) {
      const Variable parameter = variable(i < list.size() ? &list[i] : nullptr, kernel);
      if (i == list.size()) list.push_back(parameter);
    }
  }

  void function() {
    const bool is_kernel = next() == ".entry";
    size_t name_at = 0;
    if (peek() == "(")
      while (!peek(name_at).empty() && peek(name_at++) != ")") continue;
    Function& function = module_.functions[std::string(peek(name_at))];
    if (!function.module) function = {&module_, is_kernel, module_.registers++, module_.registers++};
    scopes_.emplace_back();
    parameters(function.results);
    next();
    parameters(function.parameters, is_kernel ? &function : nullptr);
    while (peek().starts_with('.')) directive(function);
    if (!accept(";")) {
      module_.constants[function.entry] = module_.code.size();
      function_ = &function;
      statement();
      module_.code.push_back({line(), "trap"});
    }
    close_scope();
  }

  void directive(Function& function) {
    static const auto& limits =
        *new std::map<std::string, uint32_t Function::*>{{".maxntid", &Function::max_threads},
                                                         {".reqntid", &Function::required_threads},
                                                         {".minnctapersm", &Function::min_blocks},
                                                         {".maxnreg", &Function::max_registers}};
    if (accept(".noreturn")) return;
    const auto limit = limits.find(next());
    if (limit == limits.end()) fail("unknown directive", line());
    for (function.*limit->second = number(); accept(",");) function.*limit->second *= number();
  }

  Register value() {
    if (peek() == "-" || (!peek().empty() && std::isdigit(uint8_t(peek()[0])))) return literal(number());
    const std::string name = next();
    for (size_t depth = scopes_.size(); depth--;)
      if (const auto found = scopes_[depth].names.find(name); found != scopes_[depth].names.end()) return found->second;
    return scopes_.back().unresolved.emplace_back(Use{name, fresh_constant(0), line()}).holder;
  }

  void values(Operand& operand) {
    const bool braced = accept("{");
    do {
      operand.registers.push_back(value());
    } while (accept(braced ? "," : "|"));
    if (braced) expect("}");
  }

  Operand operand() {
    Operand operand{.is_address = accept("["), .negated = accept("!")};
    values(operand);
    if (!operand.is_address) return operand;
    if (accept("+")) operand.offset = int64_t(number());
    if (accept(",")) values(operand);
    expect("]");
    return operand;
  }

  void instruction() {
    Instruction instruction{line()};
    if (!function_) fail("unknown directive", line());
    if (accept("@")) {
      instruction.guard.negated = accept("!");
      instruction.guard.registers = {value()};
    }
    instruction.opcode = next();
    if (instruction.opcode == "call" || instruction.opcode == "call.uni") return call(instruction);
    for (; !accept(";"); accept(",")) instruction.operands.push_back(operand());
    if (instruction.opcode == "ret" && function_->is_kernel) instruction.opcode = "exit";
    if (instruction.opcode == "ret") instruction.operands = {{{function_->link}}};
    module_.code.push_back(std::move(instruction));
  }

  std::vector<Register> arguments() {
    std::vector<Register> list;
    if (accept("("))
      for (; !accept(")"); accept(",")) list.push_back(value());
    accept(",");
    return list;
  }

  /// Arguments and results are copied between the caller's variables and the callee's by `pass to, from, bytes`.
  void call(const Instruction& call) {
    const auto emit = [&](const char* opcode, std::initializer_list<Register> registers) {
      module_.code.push_back({call.line, opcode, call.guard});
      for (Register name : registers) module_.code.back().operands.push_back({{name}});
    };
    const std::vector<Register> results = arguments();
    const auto found = module_.functions.find(next());
    accept(",");
    const std::vector<Register> inputs = arguments();
    if (found == module_.functions.end() || inputs.size() != found->second.parameters.size() ||
        results.size() > found->second.results.size())
      fail("no such function is declared", call.line);
    const Function& callee = found->second;
    for (size_t i = 0; i < inputs.size(); ++i)
      emit("pass", {literal(callee.parameters[i].address), inputs[i], literal(callee.parameters[i].size)});
    emit("mov.b32", {callee.link, literal(module_.code.size() + 2)});
    emit("bra", {callee.entry});
    for (size_t i = 0; i < results.size(); ++i)
      emit("pass", {results[i], literal(callee.results[i].address), literal(callee.results[i].size)});
  }

  Module& module_;
  std::vector<Token> tokens_;
  size_t at_ = 0;
  std::vector<Scope> scopes_;
  std::unordered_map<uint64_t, Register> literals_;
  const Function* function_ = nullptr;
  std::vector<Register> dynamic_shared_;
  uint64_t dynamic_alignment_ = 16;
};

}  // namespace

Module::Module(std::string_view ptx) {
  for (size_t begin = 0, end = 0; begin <= ptx.size(); begin = end + 1) {
    end = std::min(ptx.find('\n', begin), ptx.size());
    const size_t first = std::min(ptx.find_first_not_of(" \t", begin), end);
    lines.emplace_back(ptx.substr(first, end - first));
  }
  Parser(*this, ptx).parse();
  for (Instruction& instruction : code) decode(*this, instruction);
}

std::string Module::quote(int line) const {
  constexpr size_t longest = 160;
  const std::string& text = lines.at(line - 1);
  return "line " + std::to_string(line) + " (`" + text.substr(0, longest) + (text.size() > longest ? "...`)" : "`)");
}

}  // namespace simulator
