// Calls the user's code to learn which kernels it launches and which tensors it writes, without running the kernels.
#pragma once

#include <inlay/tensor.h>

#include <functional>
#include <set>
#include <span>
#include <tuple>
#include <vector>

namespace inlay::runtime {

class Queue;
struct Specialization;

class DryRun {
 public:
  /// Keeps the kernel alive too.
  using Launched = std::shared_ptr<Specialization>;

  /// With `will_perform`, the kernels are going to run, and what they write is saved as well.
  explicit DryRun(bool will_perform) : will_perform_(will_perform) {}

  /// The one whose work this thread is in, if any.
  static DryRun* current();

  /// Gives the kernels that `work` launches, each once.
  std::vector<Launched> run(const std::function<void()>& work);

  /// Calls `work` as if no dry run were going on.
  static void outside(const std::function<void()>& work);

  /// Gives the tensors that were there before their old elements back.
  void undo() const;

  void note_launch(Launched launched, std::span<const Tensor* const> tensors, Queue& queue);
  void note_allocation(const Tensor& tensor) { made_.insert(tensor.storage().get()); }

  /// Of a tensor that a kernel reaches by its address.
  void note_reach(const Tensor& tensor, Queue& queue);

  /// Comes before a fill or a copy, and gives whether to go on with that. A graph would repeat it, so there it is
  /// dropped.
  bool note_write(const Tensor& tensor, Queue& queue);

 private:
  struct Original {
    Tensor tensor, elements;
    Stream stream;
  };
  using Window = std::tuple<const void*, DType, std::vector<int64_t>>;

  const bool will_perform_;
  std::vector<Launched> launched_;
  std::set<const Specialization*> is_launched_;
  std::set<const Storage*> made_;
  std::set<Window> saved_;
  std::vector<Original> originals_;
};

}  // namespace inlay::runtime
