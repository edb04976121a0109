// Loads, stores and atomics, and the checks on every address that they use.
#include <algorithm>
#include <cstring>
#include <sstream>
#include <utility>

#include "decoder.h"
#include "machine.h"

namespace simulator {
namespace {

[[noreturn]] void refuse(const char* problem, uint64_t address, uint64_t size) {
  std::ostringstream text;
  text << problem << " access of " << size << " bytes at address 0x" << std::hex << address;
  throw Violation(text.str());
}

bool contains(const Variable& range, uint64_t address, uint64_t size) {
  return address - range.address < range.size && size <= range.size - (address - range.address);
}

Variable allocation_before(const Allocations& allocations, uint64_t address) {
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return {};
  --found;
  return {found->first, found->second};
}

/// Takes the state space, and gives the window that its addresses count from; 0 if they are generic as they stand.
uint64_t take_space(Decoder& d) {
  if (d.choose({"shared", "shared::cta", "shared::cluster"}) >= 0) return window::shared;
  d.ignore({"global", "const", "param", "param::entry", "param::func"});
  return d.take("local") ? window::local : 0;
}

/// An address operand in its state space.
struct Address {
  Address(Decoder& d, size_t index) : space(take_space(d)), base(d.reg(index)), offset(d.operand(index).offset) {
    d.require(d.operand(index).is_address);
    d.ignore_ordering();
    d.ignore({"nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1::evict_normal", "L1::evict_first", "L1::evict_last",
              "L1::no_allocate", "L2::cache_hint", "L2::64B", "L2::128B", "L2::256B"});
  }

  uint64_t of(Warp& warp, int lane) const {
    const uint64_t address = warp[base][lane] + offset;
    return space ? space + uint32_t(address) : address;
  }

  uint64_t space;
  Register base;
  int64_t offset;
};

/// The registers of an operand that is a vector, or a scalar.
const std::vector<Register>& take_vector(Decoder& d, size_t index) {
  d.require(d.operand(index).registers.size() == 1U << (d.choose({"v2", "v4", "v8"}) + 1));
  return d.operand(index).registers;
}

uint64_t read(const std::byte* from, int bytes) {
  uint64_t value = 0;
  std::memcpy(&value, from, bytes);
  return value;
}

/// Shared memory has 32 banks of one word, and serves together as many lanes as fill them once.
void check_banks(Warp& warp, const Address& address, size_t size) {
  if (!warp.block->launch.forbids_bank_conflicts || address.space != window::shared) return;
  const int together = warp_size / std::max<int>(int(size) / 4, 1);
  std::map<std::pair<int, uint64_t>, uint64_t> words;
  warp.each([&](int lane) {
    const uint64_t word = address.of(warp, lane) / 4;
    if (words.try_emplace({lane / together, word % warp_size}, word).first->second != word)
      throw Violation("bank conflict");
  });
}

Action load(Decoder& d) {
  return [address = Address(d, 1), to = take_vector(d, 0), type = d.type()](Warp& warp) {
    check_banks(warp, address, type.bytes() * to.size());
    warp.each([&](int lane) {
      const int bytes = type.bytes();
      const std::byte* from = warp.memory(address.of(warp, lane), bytes * to.size(), Access::read);
      for (size_t i = 0; i < to.size(); ++i) warp[to[i]][lane] = type.extend(read(from + i * bytes, bytes));
    });
  };
}

Action store(Decoder& d) {
  const std::vector<Register>& from = take_vector(d, 1);
  const size_t bytes = d.type().bytes(), size = bytes * from.size();
  d.require(size <= 16);
  return [=, address = Address(d, 0)](Warp& warp) {
    check_banks(warp, address, size);
    warp.each([&](int lane) {
      std::array<std::byte, 24> data;
      for (size_t i = 0; i < from.size(); ++i) std::memcpy(&data[i * bytes], &warp[from[i]][lane], 8);
      std::memcpy(warp.memory(address.of(warp, lane), size, Access::write, data.data()), data.data(), size);
    });
  };
}

/// `cp.async` copies at once, but its bytes stay off limits until a `wait_group` or an mbarrier covers it.
Action copy_async(Decoder& d) {
  d.require(d.take("global") && d.operands() == 4);
  return [to = Address(d, 0), from = d.operand(1), size = d.constant(2), given = d.reg(3)](Warp& warp) {
    check_banks(warp, to, size);
    const Access access{Access::write, uint8_t(agent::copies + warp.index), warp.pending.copy_time,
                        warp.instruction->line};
    warp.pending.last_copy = access.time;
    warp.each([&](int lane) {
      const uint64_t source = warp[from.registers[0]][lane] + from.offset, bytes = uint32_t(warp[given][lane]);
      if (bytes > size) throw Violation("cp.async is given more bytes than it copies");
      if (source % size) refuse("misaligned", source, size);
      std::byte* place = warp.block->shared.access(uint32_t(to.of(warp, lane)), size, access, warp.clock);
      std::memset(place, 0, size);
      if (bytes > 0) std::memcpy(place, warp.global(source, bytes), bytes);
    });
  };
}

void commit_copies(Warp& warp) { warp.pending.copy_groups.push_back(warp.pending.copy_time++); }

Action wait_for_copies(Decoder& d) {
  return [allowed = uint32_t(d.constant(0))](Warp& warp) {
    uint32_t& known = warp.clock.time[agent::copies + warp.index];
    for (std::deque<uint32_t>& groups = warp.pending.copy_groups; groups.size() > allowed; groups.pop_front())
      known = std::max(known, groups.front());
  };
}

/// Copies between a caller's and a callee's parameters, which are local memory.
Action pass(Decoder& d) {
  return [to = d.constant(0), from = d.constant(1), size = d.constant(2)](Warp& warp) {
    warp.each([&](int) {
      for (uint64_t i = 0; i < size; ++i)
        *warp.memory(to + i, 1, Access::write) = *warp.memory(from + i, 1, Access::read);
    });
  };
}

Action convert_address(Decoder& d) {
  const uint64_t space = take_space(d), shift = d.take("to") ? -space : space;
  d.require(d.type().bits == 64);
  return lanewise([shift](uint64_t address) { return address + shift; }, d.reg(0), d.reg(1));
}

enum class Update { add, min, max, bit_and, bit_or, bit_xor, exchange, compare_and_swap };

uint64_t updated(Update update, Type type, uint64_t old, uint64_t b, uint64_t c) {
  const bool less = type.is_signed() ? int64_t(type.extend(old)) < int64_t(type.extend(b)) : old < type.truncate(b);
  switch (update) {
    case Update::min: return less ? old : b;
    case Update::max: return less ? b : old;
    case Update::bit_and: return old & b;
    case Update::bit_or: return old | b;
    case Update::bit_xor: return old ^ b;
    case Update::exchange: return b;
    case Update::compare_and_swap: return old == type.truncate(b) ? c : old;
    case Update::add: break;
  }
  if (!type.is_float()) return old + b;
  uint64_t sum = 0;
  for (int shift = 0; shift < 8 * type.bytes(); shift += type.bits)
    sum |= type.encode(type.decode(old >> shift) + type.decode(b >> shift)) << shift;
  return sum;
}

Action atomic(Decoder& d, bool returns) {
  const int choice = d.choose({"add", "min", "max", "and", "or", "xor", "exch", "cas"});
  const Type type = d.type();
  d.require(choice == 0 || (choice > 0 && !type.is_float()));
  d.ignore({"noftz"});
  const Register to = returns ? d.reg(0) : fixed::sink, c = d.reg(d.operands() - 1);
  const std::vector<Register>& values = take_vector(d, returns + 1);
  d.require(values.size() == 1 || (!returns && type.is_float()));
  return [=, address = Address(d, returns)](Warp& warp) {
    warp.each([&](int lane) {
      std::byte* place = warp.memory(address.of(warp, lane), type.bytes() * values.size(), Access::atomic);
      for (Register b : values) {
        const uint64_t old = read(place, type.bytes()),
                       value = updated(Update(choice), type, old, warp[b][lane], warp[c][lane]);
        std::memcpy(std::exchange(place, place + type.bytes()), &value, type.bytes());
        warp[to][lane] = old;
      }
    });
  };
}

/// `ldmatrix` and `stmatrix`: lane 8 m + r points at row r of matrix m, of which lane 4 r + c holds the pair c.
Action move_matrices(Decoder& d, bool stores) {
  const std::vector<Register>& matrices = d.operand(stores).registers;
  d.require(d.take("sync") && d.take("m8n8") && d.take("b16") && matrices.size() == size_t(d.number_after("x")));
  return [=, address = Address(d, !stores), transposed = d.take("trans")](Warp& warp) {
    const auto element = [&](int lane, int column) {
      const int row = lane % 8, major = transposed ? column : row, minor = transposed ? row : column;
      return reinterpret_cast<std::byte*>(&warp[matrices[lane / 8]][4 * major + minor / 2]) + minor % 2 * 2;
    };
    check_banks(warp, address, 16);
    std::array<uint64_t, warp_size> rows;
    for (int lane = 0; lane < warp_size; ++lane) rows[lane] = address.of(warp, lane);
    for (int& lane = warp.lane = 0; lane < 8 * int(matrices.size()); ++lane) {
      if (rows[lane] - window::shared >= window::size) throw Violation("a matrix must be in shared memory");
      std::array<std::byte, 16> row;
      if (!stores) std::memcpy(row.data(), warp.memory(rows[lane], 16, Access::read), 16);
      for (int i = 0; i < 8; ++i)
        std::memcpy(stores ? &row[2 * i] : element(lane, i), stores ? element(lane, i) : &row[2 * i], 2);
      if (stores) std::memcpy(warp.memory(rows[lane], 16, Access::write, row.data()), row.data(), 16);
    }
    warp.lane = 0;
  };
}

}  // namespace

bool is_allocated(const Allocations& allocations, uint64_t address, uint64_t size) {
  return contains(allocation_before(allocations, address), address, size);
}

std::byte* Warp::global(uint64_t address, uint64_t size) {
  if (block->launch.starts_early && !pending.has_awaited_kernels) throw Violation("access before griddepcontrol.wait");
  Variable& last = block->last_allocation;
  if (!contains(last, address, size)) last = allocation_before(block->launch.allocations, address);
  if (!contains(last, address, size)) refuse("out-of-bounds", address, size);
  return reinterpret_cast<std::byte*>(address);
}

std::byte* Warp::memory(uint64_t address, uint32_t size, Access::Kind kind, const void* data) {
  if (address - window::shared < window::size)
    return block->shared.access(uint32_t(address), size, stamp(kind), clock, data);
  if (address & (size - 1)) refuse("misaligned", address, size);
  const uint32_t local_bytes = block->module.local_bytes;
  if (contains({window::local, local_bytes}, address, size)) return &local[lane * local_bytes + uint32_t(address)];
  std::vector<std::byte>& parameters = block->launch.parameters;
  if (kind == Access::read && contains({window::parameters, parameters.size()}, address, size))
    return &parameters[uint32_t(address)];
  return global(address, size);
}

Rules access_rules() {
  return {
      {"ld", load},
      {"ldu", load},
      {"st", store},
      {"cp.async", copy_async},
      {"cp.async.commit_group", [](Decoder&) { return commit_copies; }},
      {"cp.async.wait_group", wait_for_copies},
      {"pass", pass},
      {"cvta", convert_address},
      {"atom", [](Decoder& d) { return atomic(d, true); }},
      {"red", [](Decoder& d) { return atomic(d, false); }},
      {"ldmatrix", [](Decoder& d) { return move_matrices(d, false); }},
      {"stmatrix", [](Decoder& d) { return move_matrices(d, true); }},
  };
}

}  // namespace simulator
