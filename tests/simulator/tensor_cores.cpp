// Hopper's warpgroup products (wgmma) on 16-bit floats. Each warp computes its own 16 of the 64 rows.
//
// The result is computed at issue, but stays off limits until the `wait_group` that covers it: its registers may only
// be copied or accumulated into, and the shared memory that it reads may not be written.
#include <algorithm>
#include <cstring>

#include "decoder.h"
#include "machine.h"

namespace simulator {
namespace {

constexpr int depth = 16, warp_rows = 16, max_columns = 256;

int tensor_core_agent(const Warp& warp) { return agent::tensor_cores + warp.index / warpgroup_warps; }

/// `values[k][i]` is the operand's element at step k of the contracted axis and i of the other.
using Matrix = std::array<std::array<float, max_columns>, depth>;

/// An operand in shared memory, made of core matrices of 8 rows of 16 bytes.
struct Descriptor {
  Descriptor(uint64_t bits, bool mn_major)
      : start((bits & 0x3FFF) << 4),
        leading((bits >> 16 & 0x3FFF) << 4),
        stride((bits >> 32 & 0x3FFF) << 4),
        span(std::array{0, 128, 64, 32}[bits >> 62]),
        mn_major(mn_major) {
    if (bits >> 49 & 7) throw Violation("the simulator knows no matrix descriptor with a base offset");
  }

  /// The address of the 16 bytes that start at element (i, k), by the canonical layouts of the PTX manual.
  uint32_t chunk(uint32_t i, uint32_t k) const {
    if (!span) return start + i / 8 * stride + k / 8 * leading + (mn_major ? k : i) % 8 * 16;
    if (!mn_major) return swizzled(start + i / 8 * stride + i % 8 * span + 2 * k, span);
    return swizzled(start + 2 * i / span * leading + 2 * i % span + k / 8 * stride + k % 8 * span, span);
  }

  uint32_t start, leading, stride, span;
  bool mn_major;
};

const std::vector<float>& values_of(Type type) {
  const auto tabulate = [](std::string_view name) {
    std::vector<float> values(1 << 16);
    const Type type = *Type::parse(name);
    for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = float(type.decode(bits));
    return values;
  };
  static const std::vector<float> f16 = tabulate("f16"), bf16 = tabulate("bf16");
  return type.mantissa == 10 ? f16 : bf16;
}

/// Element `index` of a lane's fragment of the accumulator or of A.
int fragment_row(int lane, int index) { return lane / 4 + index / 2 % 2 * 8; }
int fragment_column(int lane, int index) { return index / 4 * 8 + lane % 4 * 2 + index % 2; }

struct Product {
  void read(Warp& warp, const Descriptor& from, int first, int count, Matrix& to) const {
    const Access access{Access::read, uint8_t(tensor_core_agent(warp)), warp.pending.wgmmas, warp.instruction->line};
    const int along_i = from.mn_major, along_k = !from.mn_major;
    for (int i = 0; i < count; i += along_i ? 8 : 1) {
      for (int k = 0; k < depth; k += along_k ? 8 : 1) {
        std::array<uint16_t, 8> chunk;
        std::memcpy(chunk.data(), warp.block->shared.access(from.chunk(first + i, k), 16, access, warp.clock), 16);
        for (int j = 0; j < 8; ++j) to[k + j * along_k][i + j * along_i] = values[chunk[j]];
      }
    }
  }

  void read_fragments(Warp& warp, Matrix& to) const {
    for (int lane = 0; lane < warp_size; ++lane)
      for (int i = 0; i < 8; ++i)
        to[fragment_column(lane, i)][fragment_row(lane, i)] = values[uint16_t(warp[a[i / 2]][lane] >> i % 2 * 16)];
  }

  void operator()(Warp& warp) const {
    if (warp.active != ~Mask{0} || (warp.index | (warpgroup_warps - 1)) >= int(warp.block->warps.size()))
      throw Violation("wgmma needs a whole warpgroup");
    if (!warp.pending.wgmma_fenced) throw Violation("no wgmma.fence comes before the first wgmma");
    ++warp.pending.wgmmas;
    const int columns = 2 * int(accumulator.size());
    const bool accumulates = warp.uniform(use_accumulator, 1);
    Matrix left, right;
    if (a.size() == 1) {
      read(warp, {warp.uniform(a[0]), a_mn_major}, warp.index % warpgroup_warps * warp_rows, warp_rows, left);
    } else {
      read_fragments(warp, left);
    }
    read(warp, {warp.uniform(b), b_mn_major}, 0, columns, right);

    std::array<std::array<float, max_columns>, warp_rows> sums;
    for (int row = 0; row < warp_rows; ++row) {
      for (int first = 0; first < columns; first += 8) {
        std::array<float, 8> sum{};
        for (int k = 0; k < depth; ++k)
          for (int j = 0; j < 8; ++j) sum[j] += left[k][row] * right[k][first + j];
        std::ranges::copy(sum, &sums[row][first]);
      }
    }
    for (int i = 0; i < int(accumulator.size()); ++i) {
      Lanes& lanes = warp[accumulator[i]];
      for (int lane = 0; lane < warp_size; ++lane) {
        const float before = accumulates ? std::bit_cast<float>(uint32_t(lanes[lane])) : 0;
        lanes[lane] = std::bit_cast<uint32_t>(before + sign * sums[fragment_row(lane, i)][fragment_column(lane, i)]);
      }
      warp.ready_at[accumulator[i]] = warp.pending.wgmmas;
    }
  }

  const std::vector<float>& values;
  std::vector<Register> accumulator, a;
  Register b, use_accumulator;
  float sign;
  bool a_mn_major, b_mn_major;
};

Action product(Decoder& d) {
  const size_t columns = d.number_after("m64n");
  const Type result = d.type(), input = d.type();
  d.require(result.bits == 32 && result.is_float() && input.bits == 16 && d.type().mantissa == input.mantissa);
  const std::vector<Register>&accumulator = d.operand(0).registers, &a = d.operand(1).registers;
  const bool a_is_shared = a.size() == 1;
  d.require(columns % 8 == 0 && columns <= max_columns && accumulator.size() == columns / 2);
  d.require((a_is_shared || a.size() == 4) && d.operands() == 7U + a_is_shared);
  return Product{.values = values_of(input),
                 .accumulator = accumulator,
                 .a = a,
                 .b = d.reg(2),
                 .use_accumulator = d.reg(3),
                 .sign = float(int64_t(d.constant(4) * d.constant(5))),
                 .a_mn_major = a_is_shared && d.constant(6),
                 .b_mn_major = d.constant(d.operands() - 1) != 0};
}

/// The four warps share one operation, so it is over for one of them only when it is over for all.
Action wait(Decoder& d) {
  return [allowed = d.constant(0)](Warp& warp) {
    std::deque<uint32_t>& groups = warp.pending.wgmma_groups;
    if (groups.size() <= allowed) return;
    const uint32_t time = groups[groups.size() - allowed - 1];
    for (const Warp& other : warp.block->warps)
      if (tensor_core_agent(other) == tensor_core_agent(warp) && other.pending.wgmmas < time)
        return warp.stall([&] { return "warp " + std::to_string(other.index) + " to issue the same wgmma"; });
    groups.erase(groups.begin(), groups.end() - int64_t(allowed));
    warp.pending.wgmmas_awaited = time;
    uint32_t& known = warp.clock.time[tensor_core_agent(warp)];
    known = std::max(known, time);
  };
}

}  // namespace

void check_accumulators(Warp& warp) {
  const std::vector<Operand>& operands = warp.instruction->operands;
  if (operands.empty()) return;
  const std::string& opcode = warp.instruction->opcode;
  // LLVM copies accumulators at the edges of loops, and `ptxas` removes the copies.
  if (opcode.starts_with("mov.") && operands[0].registers.size() == 1 && operands[1].registers.size() == 1) {
    warp.ready_at[operands[0].registers[0]] = warp.ready_at[operands[1].registers[0]];
    return;
  }
  for (size_t i = 1; i < operands.size(); ++i)
    for (Register name : operands[i].registers)
      if (warp.ready_at[name] > warp.pending.wgmmas_awaited)
        throw Violation("a wgmma's result is read before its wait_group");
  for (Register name : operands[0].registers) warp.ready_at[name] = 0;
}

Rules tensor_core_rules() {
  return {
      {"wgmma.mma_async.sync", product},
      {"wgmma.wait_group.sync", wait},
      {"wgmma.fence.sync", [](Decoder&) { return [](Warp& warp) { warp.pending.wgmma_fenced = true; }; }},
      {"wgmma.commit_group.sync",
       [](Decoder&) { return [](Warp& w) { w.pending.wgmma_groups.push_back(w.pending.wgmmas); }; }},
  };
}

}  // namespace simulator
