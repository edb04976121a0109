// Finds loops that change C++ state, which happens once while tracing and not in each iteration at run time.
//
// A trace that is asked to records each loop's body twice. A body that depends on such state records something else the
// second time, or uses other variables. Code after the loop that depends on it differs from that of a plain trace.
#pragma once

#include <initializer_list>

#include "region.h"
#include "text.h"

namespace inlay::detail {

class RetraceCheck {
 public:
  /// Before the loop's first region is opened.
  RetraceCheck() : start_(recorder().mark()) { recorder().has_loops = true; }

  /// Once the regions are closed: whether they are to be dropped and traced again. Throws if the two traces differ.
  bool again(std::initializer_list<const Region*> regions, const Values& results = {});

 private:
  Recorder::Mark start_;
  Block first_;
  bool in_second_ = false;
};

}  // namespace inlay::detail
