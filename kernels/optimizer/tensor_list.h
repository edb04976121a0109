// The list of the tensors that take part in a step, for kernels that give each tensor one program.
#pragma once

#include "optimizer/table.h"

namespace inlay::ops {

/// On the device, a list is `i64[tensors, list_columns]`. `steps_address` is 0 unless the caller keeps the count.
enum class ListColumn { number, first_piece, end_piece, steps_address };
constexpr int list_columns = 4;

inline void add_to_list(std::vector<int64_t>& list, const ParameterEntry& entry) {
  list.insert(list.end(),
              {entry.number, entry.first_piece, entry.end_piece(), entry.steps ? address_of(*entry.steps) : 0});
}

/// In a kernel: an entry of this program's row.
inline Tile own_entry(const View& list, ListColumn column) {
  return list.at({program_id(0), static_cast<int>(column)});
}

}  // namespace inlay::ops
