// Hopper's mbarriers and bulk tensor copies (TMA).
//
// A load counts toward its mbarrier only when somebody waits for it, and a store reaches global memory only at a
// `wait_group` without `.read`, or when the block ends. shared_memory.h says how early accesses are caught.
#include <algorithm>
#include <cstring>
#include <utility>

#include "decoder.h"
#include "machine.h"
#include "tensor_map.h"

namespace simulator {
namespace {

constexpr int64_t mbarrier_limit = (1 << 20) - 1;
constexpr uint32_t chunk_bytes = 16;

/// What stands in the bytes of an mbarrier, whose state is kept elsewhere.
constexpr uint64_t intact = 0xFFBA'FFBA'FFBA'FFBA;

/// The low half of a generic shared address is the shared address, so one reading serves both.
uint32_t shared_address(Warp& warp, const Operand& operand) {
  return warp[operand.registers[0]][warp.lane] + operand.offset;
}

Mbarrier& find_mbarrier(const Place& place) {
  const auto found = place.block.mbarriers.find(place.address);
  if (found == place.block.mbarriers.end())
    throw Violation("no mbarrier is initialized at " + std::to_string(place.address));
  // A warp of another block is no agent here, so its access is checked but leaves no trace.
  Warp& warp = place.warp;
  const Access remote{Access::atomic, found->second.agent, 0, warp.instruction->line, /*is_generic=*/true};
  SharedMemory& shared = place.block.shared;
  const std::byte* bytes = &place.block == warp.block
                               ? shared.access(place.address, 8, warp.stamp(Access::atomic), warp.clock)
                               : shared.access(place.address, 8, remote, place.clock());
  if (std::memcmp(bytes, &intact, 8) != 0) throw Violation("the mbarrier was overwritten");
  return found->second;
}

Mbarrier& find_mbarrier(Warp& warp, const Operand& operand) {
  return find_mbarrier({warp, shared_address(warp, operand)});
}

/// Adds what a warp has done so far to an mbarrier's present phase.
void release(const Place& place, Mbarrier& barrier) {
  if (&place.block == place.warp.block) return place.warp.release(barrier.arrivals);
  barrier.arrivals.join(place.clock());
  ++place.warp.clock.time[place.warp.index];
}

void take_mbarrier_modifiers(Decoder& d) {
  d.ignore_ordering();
  d.ignore({"shared", "shared::cta", "shared::cluster"});
  d.require(d.take("b64"));
}

void complete_if_due(Mbarrier& barrier) {
  if (barrier.pending != 0 || barrier.transaction_bytes != 0) return;
  if (barrier.bytes_in_flight) throw Violation("an mbarrier's phase ends before its copies: expect_tx is too small");
  barrier.pending = barrier.expected;
  barrier.arrivals.time[barrier.agent] = ++barrier.phase;
  barrier.completed = barrier.arrivals;
}

Action initialize(Decoder& d) {
  take_mbarrier_modifiers(d);
  return [place = d.operand(0), count = d.reg(1)](Warp& warp) {
    Block& block = *warp.block;
    warp.each([&](int lane) {
      const uint32_t address = shared_address(warp, place), expected = warp[count][lane];
      if (expected < 1 || expected > mbarrier_limit) throw Violation("an mbarrier's count is out of range");
      if (block.next_mbarrier_agent == agent::count) throw Violation("more mbarriers than the simulator can follow");
      const auto agent = uint8_t(block.next_mbarrier_agent++);
      std::memcpy(block.shared.access(address, 8, warp.stamp(Access::write), warp.clock), &intact, 8);
      block.mbarriers[address] = {agent, expected, expected};
    });
  };
}

Action invalidate(Decoder& d) {
  take_mbarrier_modifiers(d);
  return [place = d.operand(0)](Warp& warp) {
    warp.each([&](int) {
      if (find_mbarrier(warp, place).bytes_in_flight) throw Violation("the mbarrier has copies in flight");
      warp.block->mbarriers.erase(shared_address(warp, place));
    });
  };
}

Action expect_bytes(Decoder& d) {
  take_mbarrier_modifiers(d);
  return [place = d.operand(0), bytes = d.reg(1)](Warp& warp) {
    warp.each([&](int lane) { find_mbarrier(warp, place).transaction_bytes += uint32_t(warp[bytes][lane]); });
  };
}

Action arrive(Decoder& d) {
  take_mbarrier_modifiers(d);
  const bool expects = d.take("expect_tx"), counts = !expects && d.operands() > 2;
  return [=, state = d.reg(0), place = d.operand(1), amount = expects || counts ? d.reg(2) : fixed::sink](Warp& warp) {
    warp.each([&](int lane) {
      Mbarrier& barrier = find_mbarrier(warp, place);
      if (expects) barrier.transaction_bytes += uint32_t(warp[amount][lane]);
      barrier.pending -= counts ? uint32_t(warp[amount][lane]) : 1;
      if (barrier.transaction_bytes > mbarrier_limit) throw Violation("expect_tx is out of range");
      if (barrier.pending < 0) throw Violation("more arrivals than the mbarrier's phase expects");
      warp[state][lane] = barrier.phase;
      release({warp, shared_address(warp, place)}, barrier);
      complete_if_due(barrier);
    });
  };
}

/// Without `.noinc`, it only keeps the present phase from ending before the warp's copies so far have landed.
Action arrive_after_copies(Decoder& d) {
  take_mbarrier_modifiers(d);
  return [place = d.operand(0)](Warp& warp) {
    warp.each(
        [&](int) { find_mbarrier(warp, place).arrivals.time[agent::copies + warp.index] = warp.pending.copy_time; });
    ++warp.pending.copy_time;
  };
}

/// `try_wait` may block for as long as it likes, and here blocks until it succeeds, so that deadlocks show.
Action wait(Decoder& d) {
  take_mbarrier_modifiers(d);
  d.ignore({"parity"});
  return [done = d.reg(0), place = d.operand(1), parity = d.reg(2)](Warp& warp) {
    const Mbarrier* previous = nullptr;
    warp.each([&](int lane) {
      if (warp.stalled) return;
      Mbarrier& barrier = find_mbarrier(warp, place);
      const auto is_open = [&] { return barrier.phase % 2 == warp[parity][lane] % 2; };
      if (is_open() && barrier.pending == 0 && barrier.bytes_in_flight) {
        barrier.transaction_bytes -= std::exchange(barrier.bytes_in_flight, 0);
        complete_if_due(barrier);
      }
      if (!is_open() && std::exchange(previous, &barrier) != &barrier) warp.clock.join(barrier.completed);
      if (!is_open()) return;
      warp.stall([&] {
        return "phase " + std::to_string(barrier.phase) + " of the mbarrier at " +
               std::to_string(shared_address(warp, place)) + ", which lacks " + std::to_string(barrier.pending) +
               " arrivals and " + std::to_string(barrier.transaction_bytes - barrier.bytes_in_flight) + " bytes";
      });
    });
    if (!warp.stalled) warp.each([&](int lane) { warp[done][lane] = 1; });
  };
}

TensorMap read_map(Warp& warp, const Operand& operand) {
  const uint64_t address = warp[operand.registers[0]][warp.lane] + operand.offset;
  TensorMap map;
  std::memcpy(&map, warp.memory(address, TensorMap::alignment, Access::read), TensorMap::alignment);
  std::memcpy(reinterpret_cast<std::byte*>(&map) + TensorMap::alignment,
              warp.memory(address + TensorMap::alignment, TensorMap::alignment, Access::read),
              sizeof map - TensorMap::alignment);
  if (map.tag != TensorMap::valid) throw Violation("the operand is not a tensor map");
  return map;
}

/// Calls `visit(shared bytes, global bytes, size)` for each 16 bytes of a box. `size` is how many lie in the tensor.
template <class Visit>
void for_each_chunk(Warp& warp, const TensorMap& map, const Operand& source, const Place& place, const Access& access,
                    Visit visit) {
  const uint32_t shared = place.address;
  const Clock clock = place.clock();
  if (source.registers.size() != map.rank + 1U) throw Violation("the tensor map has rank " + std::to_string(map.rank));
  if (shared % 128) throw Violation("a bulk copy's shared address must be a multiple of 128");
  std::array<int64_t, TensorMap::max_rank> origin{};
  uint32_t rows = 1;
  for (int axis = 0; axis < map.rank; ++axis) {
    origin[axis] = int32_t(warp[source.registers[axis + 1]][warp.lane]);
    if (origin[axis] < 0 && access.kind == Access::read) throw Violation("a bulk store has a negative coordinate");
    if (axis > 0) rows *= map.box[axis];
  }
  const int64_t first = origin[0] * map.element_bytes, end = int64_t(map.extents[0]) * map.element_bytes;
  if (first % chunk_bytes) throw Violation("a bulk copy's innermost offset must be a multiple of 16 bytes");
  // A row narrower than the swizzle still takes a whole span.
  const uint32_t row_bytes = map.box[0] * map.element_bytes, pitch = std::max<uint32_t>(row_bytes, map.swizzle_bytes);
  for (uint32_t row = 0; row < rows; ++row) {
    uint64_t address = map.address;
    bool inside = true;
    for (uint32_t axis = 1, rest = row; axis < map.rank; rest /= map.box[axis++]) {
      const uint64_t index = origin[axis] + rest % map.box[axis];
      inside &= index < map.extents[axis];
      address += index * map.byte_strides[axis];
    }
    for (uint32_t offset = 0; offset < row_bytes; offset += chunk_bytes) {
      const int64_t at = first + offset, size = inside && at >= 0 ? std::clamp<int64_t>(end - at, 0, chunk_bytes) : 0;
      // An H100 writes the whole chunk.
      if (size % chunk_bytes && access.kind == Access::read)
        throw Violation("the tensor's edge cuts a bulk store's chunk");
      const uint32_t chunk = swizzled(shared + row * pitch + offset, map.swizzle_bytes);
      visit(place.block.shared.access(chunk, chunk_bytes, access, clock),
            size ? warp.global(address + at, size) : nullptr, size);
    }
  }
}

/// `block` has the upper bits of the addresses in the block that is to get the box.
void load_box(Warp& warp, const std::vector<Operand>& operands, uint32_t block) {
  Mbarrier& barrier = find_mbarrier({warp, block | shared_address(warp, operands[2])});
  const TensorMap map = read_map(warp, operands[1]);
  const Access access{Access::write, barrier.agent, barrier.phase + 1, warp.instruction->line};
  for_each_chunk(warp, map, operands[1], {warp, block | shared_address(warp, operands[0])}, access,
                 [&](std::byte* to, std::byte* from, size_t size) {
                   std::memset(to, map.fills_nan ? 0xFF : 0, chunk_bytes);
                   std::copy_n(from, size, to);
                   barrier.bytes_in_flight += chunk_bytes;
                 });
}

void store_box(Warp& warp, const std::vector<Operand>& operands, bool adds) {
  if (adds && !read_map(warp, operands[0]).holds_f32) throw Violation("the simulator adds only through a map of f32");
  BulkStore& store = warp.pending.stores.emplace_back(BulkStore{warp.lane, ++warp.pending.bulk_stores, adds});
  const Access access{Access::read, uint8_t(agent::stores + warp.index), store.time, warp.instruction->line};
  for_each_chunk(warp, read_map(warp, operands[0]), operands[0], {warp, shared_address(warp, operands[1])}, access,
                 [&](std::byte* from, std::byte* to, size_t size) {
                   if (size)
                     std::copy_n(from, size, store.chunks.emplace_back(BulkStore::Chunk{to, size}).data.begin());
                 });
}

Action copy_tensor(Decoder& d, bool adds) {
  const bool loads = !adds && d.take("mbarrier::complete_tx::bytes");
  d.require(adds == d.take("add"));
  d.require((loads || d.take("bulk_group")) && d.take("global") && d.choose({"shared::cta", "shared::cluster"}) >= 0);
  d.require(d.choose({"1d", "2d", "3d", "4d", "5d"}) + 2U == d.operand(loads).registers.size() &&
            d.operands() >= 2U + loads);
  d.ignore({"tile", "L2::cache_hint"});
  const bool multicasts = loads && d.take("multicast::cluster");
  const Register blocks = multicasts ? d.reg(3) : fixed::sink;
  return [=](Warp& warp) {
    const std::vector<Operand>& operands = warp.instruction->operands;
    warp.each([&](int lane) {
      if (!multicasts) return loads ? load_box(warp, operands, 0) : store_box(warp, operands, adds);
      for (uint16_t rest = warp[blocks][lane]; rest; rest &= rest - 1)
        load_box(warp, operands, (std::countr_zero(rest) + 1) << rank_shift);
    });
  };
}

/// Like a bulk load, `st.async` counts toward an mbarrier of the block that it writes to. It also releases there.
Action store_async(Decoder& d) {
  d.require(d.take("shared::cluster") && d.take("mbarrier::complete_tx::bytes"));
  return [bytes = d.type().bytes(), to = d.operand(0), value = d.reg(1), mbarrier = d.operand(2)](Warp& warp) {
    warp.each([&](int lane) {
      const Place place(warp, shared_address(warp, to)), counter(warp, shared_address(warp, mbarrier));
      if (&place.block != &counter.block) throw Violation("the mbarrier of st.async is in another block than its data");
      Mbarrier& barrier = find_mbarrier(counter);
      const Access access{Access::write, barrier.agent, barrier.phase + 1, warp.instruction->line, /*is_generic=*/true};
      std::memcpy(place.block.shared.access(place.address, bytes, access, place.clock()), &warp[value][lane], bytes);
      barrier.bytes_in_flight += bytes;
      release(counter, barrier);
    });
  };
}

void commit_stores(Warp& warp) {
  for (BulkStore& store : warp.pending.stores) store.commits += int(warp.active >> store.lane & 1);
}

void write_out(const BulkStore& store) {
  for (const BulkStore::Chunk& chunk : store.chunks) {
    auto words = std::bit_cast<std::array<float, 4>>(chunk.data);
    for (size_t i = 0; store.adds && i < words.size(); ++i) words[i] += reinterpret_cast<const float*>(chunk.to)[i];
    std::memcpy(chunk.to, &words, chunk.size);
  }
}

Action wait_for_stores(Decoder& d) {
  return [reads_only = d.take("read"), allowed = int(d.constant(0))](Warp& warp) {
    const auto is_due = [&](const BulkStore& store) {
      return warp.active >> store.lane & 1 && store.commits > allowed;
    };
    std::deque<BulkStore>& stores = warp.pending.stores;
    for (BulkStore& store : stores) {
      store.has_read |= is_due(store);
      if (is_due(store) && !reads_only) write_out(store);
    }
    if (!reads_only) std::erase_if(stores, is_due);
    const auto unread = std::ranges::find(stores, false, &BulkStore::has_read);
    warp.clock.time[agent::stores + warp.index] = unread == stores.end() ? warp.pending.bulk_stores : unread->time - 1;
  };
}

Action prefetch(Decoder& d) {
  if (d.take("global") && d.take("L2")) {
    return [from = d.operand(0)](Warp& warp) {
      warp.each([&](int lane) { warp.global(warp[from.registers[0]][lane] + from.offset, 1); });
    };
  }
  d.require(d.take("tensormap"));
  d.ignore({"param", "const"});
  return [map = d.operand(0)](Warp& warp) { warp.each([&](int) { read_map(warp, map); }); };
}

}  // namespace

void arrive_after(Warp& warp, const Operand& mbarrier, int agent, uint32_t time) {
  Mbarrier& barrier = find_mbarrier(warp, mbarrier);
  if (--barrier.pending < 0) throw Violation("more arrivals than the mbarrier's phase expects");
  barrier.arrivals.time[agent] = std::max(barrier.arrivals.time[agent], time);
  warp.release(barrier.arrivals);
  complete_if_due(barrier);
}

void retire_copies(Block& block) {
  for (const auto& [address, barrier] : block.mbarriers)
    if (barrier.bytes_in_flight)
      throw Violation("exit with a bulk load in flight on the mbarrier at " + std::to_string(address));
  for (const Warp& warp : block.warps) {
    for (const BulkStore& store : warp.pending.stores) {
      if (!store.has_read)
        throw Violation("exit with a bulk store of warp " + std::to_string(warp.index) + " in flight");
      write_out(store);
    }
  }
}

Rules copy_engine_rules() {
  return {
      {"mbarrier.init", initialize},
      {"mbarrier.inval", invalidate},
      {"mbarrier.expect_tx", expect_bytes},
      {"mbarrier.arrive", arrive},
      {"cp.async.mbarrier.arrive", arrive_after_copies},
      {"mbarrier.try_wait", wait},
      {"st.async", store_async},
      {"cp.async.bulk.tensor", [](Decoder& d) { return copy_tensor(d, false); }},
      {"cp.reduce.async.bulk.tensor", [](Decoder& d) { return copy_tensor(d, true); }},
      {"cp.async.bulk.commit_group", [](Decoder&) { return commit_stores; }},
      {"cp.async.bulk.wait_group", wait_for_stores},
      {"prefetch", prefetch},
  };
}

}  // namespace simulator
