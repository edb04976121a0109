// Chooses the devices that tests run on.
#include "support/device_test.h"

#include <cstdlib>

namespace inlay::test {

namespace {

std::string chosen_device() {
  const char* name = std::getenv("INLAY_DEVICE");
  return name ? name : "";
}

}  // namespace

void DeviceTest::SetUp() {
  try {
    device_ = Device::parse(GetParam());
  } catch (const Error& error) {
    if (!chosen_device().empty()) FAIL() << error.what();
    GTEST_SKIP() << error.what();
  }
}

// A fault in work that nothing waited for belongs to this test, not the next.
void DeviceTest::TearDown() {
  if (device_) device_->synchronize();
}

std::vector<std::string> device_names() {
  if (!chosen_device().empty()) return {chosen_device()};
  return {"cpu", "cuda", "level_zero"};
}

std::string device_label(const ::testing::TestParamInfo<std::string>& info) {
  return info.param.substr(0, info.param.find(':'));
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  ADD_FAILURE() << "no inlay::Error was thrown";
  return "";
}

}  // namespace inlay::test
