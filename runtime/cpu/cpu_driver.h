// The CPU as a device. Its work is done by the time the call returns, which is one way of keeping stream order.
#pragma once

#include "driver.h"

namespace inlay::runtime {

class CpuDriver : public Driver {
 public:
  /// `reported` is what ops choose their tiles by. The code is made for the host, whatever that says.
  CpuDriver(const Target& reported, int cores, bool stands_in = false, Checks checks = Checks::none);

  void* allocate(size_t bytes, Memory memory) override;
  void free(void* address, Memory memory) override;
  void release_freed() override;

  Queue& default_queue() override { return *default_queue_; }
  std::shared_ptr<Queue> create_queue() override;
  std::shared_ptr<Queue> borrow_queue(void* native) override;
  void synchronize() override {}

  const Target& compiler_target() const override { return host_; }
  std::string binary_identity() override;
  Built build(const std::string& image, const Plan& plan) override { return {load(image, plan), image}; }
  std::unique_ptr<Module> load(const std::string& binary, const Plan& plan) override;

 private:
  const Target host_ = Target::parse("cpu");
  const std::shared_ptr<Queue> default_queue_;
};

/// The calling thread's scratch memory, at least `bytes` of it. Null if that cannot be had.
void* scratch_of_thread(size_t bytes);

}  // namespace inlay::runtime
