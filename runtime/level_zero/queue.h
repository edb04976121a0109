// Ordered streams on Level Zero's command lists, whose commands may otherwise run in any order.
//
// A barrier follows each command. On a borrowed list or queue another precedes it, for the owner's commands, and the
// one that follows signals an event, because the owner may destroy the queue before the runtime asks about it again.
#pragma once

#include <deque>
#include <optional>

#include "level_zero/events.h"

namespace inlay::runtime::level_zero {

class OrderedQueue final : public Queue {
 public:
  /// Someone else's immediate command list or, with the ordinal of its group, command queue.
  struct Borrowed {
    void* handle;
    std::optional<uint32_t> ordinal;
    auto operator<=>(const Borrowed&) const = default;
  };

  OrderedQueue(Driver& driver, EventStore& events);
  OrderedQueue(Driver& driver, EventStore& events, Borrowed borrowed);
  ~OrderedQueue() override;

  void upload(void* to, const void* from, size_t bytes) override;
  void download(void* to, const void* from, size_t bytes) override;
  void copy(void* to, const void* from, size_t bytes) override;
  void fill(void* to, uint64_t pattern, size_t pattern_bytes, size_t count) override;
  void launch(ze_kernel_handle_t kernel, const ze_group_count_t& groups);

  std::shared_ptr<Marker> record(bool timed) override;
  void wait(const std::shared_ptr<Marker>& marker) override;
  void synchronize() override { record(false)->synchronize(); }
  std::shared_ptr<Marker> fence() override;
  void* native() const override { return owned_ ? owned_.get() : borrowed_.handle; }

 private:
  using List = Owned<ze_command_list_handle_t, &Api::destroy_list>;
  enum class Mark { none, plain, timed };

  /// `append` takes a command list. `needed` is kept until its command is done.
  template <typename Append>
  std::shared_ptr<Marker> submit(const char* action, Append append, Mark mark = Mark::none,
                                 std::shared_ptr<void> needed = nullptr);

  EventStore& events_;
  List owned_;
  Borrowed borrowed_{};

  std::mutex mutex_;
  std::shared_ptr<Marker> last_marker_;
  std::shared_ptr<void> last_list_;
  std::deque<std::pair<std::shared_ptr<Marker>, std::shared_ptr<void>>> kept_;  ///< Each until its marker is done.
};

}  // namespace inlay::runtime::level_zero
