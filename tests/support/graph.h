// A CUDA graph, made as a program outside inlay would make it.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "cuda/api.h"
#include "support/system.h"

namespace inlay::test {

/// Captures what `work` puts in a stream, in the strictest mode.
class Graph {
 public:
  Graph(void* stream, const std::function<void()>& work) : stream_(stream) {
    void* graph = nullptr;
    call("cuStreamBeginCapture_v2", stream, 0);
    EXPECT_NO_THROW(work());
    call("cuStreamEndCapture", stream, &graph);
    call("cuGraphInstantiateWithFlags", &executable_, graph, 0ULL);
    call("cuGraphDestroy", graph);
  }
  ~Graph() { EXPECT_NO_THROW(call("cuGraphExecDestroy", executable_)); }

  void replay() const { call("cuGraphLaunch", executable_, stream_); }

 private:
  template <class... Arguments>
  static void call(const char* symbol, Arguments... arguments) {
    runtime::cuda::Result (*function)(Arguments...) = nullptr;
    runtime::Library("libcuda.so.1").find(symbol, function);
    runtime::cuda::check(function(arguments...), symbol);
  }

  void *stream_, *executable_ = nullptr;
};

}  // namespace inlay::test
