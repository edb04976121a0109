// Lets ranks find out together that one of them cannot go on.
#pragma once

#include <inlay/ops/communicator.h>

#include <vector>

namespace inlay::ops {

/// Calls `work`, and gives what it says on each rank, which is a line or two. If it throws on any, this throws on all.
std::vector<std::string> agree(Communicator& communicator, const std::function<std::string()>& work);

/// Throws unless all say the same.
void require_equal(const std::string& op, const std::vector<std::string>& statements);

}  // namespace inlay::ops
