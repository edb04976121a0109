// A fixture that runs a test once on each kind of device.
//
//     using Softmax = test::DeviceTest;
//     INLAY_ON_EACH_DEVICE(Softmax);
//
//     TEST_P(Softmax, RowsSumToOne) { Tensor x = Tensor::zeros({2, 3}, f32, device()); ... }
//
// The tests are named like On/Softmax.RowsSumToOne/cuda. If `INLAY_DEVICE` is set, they run on that device alone, and
// fail if it is absent; otherwise an absent device's tests are skipped, with the reason.
#pragma once

#include <gtest/gtest.h>
#include <inlay/inlay.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace inlay::test {

class DeviceTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;
  Device device() const { return *device_; }

 private:
  std::optional<Device> device_;
};

std::vector<std::string> device_names();
std::string device_label(const ::testing::TestParamInfo<std::string>& info);

/// The message of the `Error` that `action` throws; a test failure if it throws none.
std::string error_of(const std::function<void()>& action);

}  // namespace inlay::test

#define INLAY_ON_EACH_DEVICE(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::ValuesIn(::inlay::test::device_names()), ::inlay::test::device_label)
