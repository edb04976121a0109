// Device functions in CUDA C++.
#include <gmock/gmock.h>

#include "support/array.h"
#include "support/device_test.h"

namespace inlay::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CudaFunctions : public DeviceTest {
 protected:
  bool is_cuda() const { return device().name().starts_with("cuda"); }
  bool can_run() const { return is_cuda() && !CudaToolkit::find().nvrtc.empty(); }
};
INLAY_ON_EACH_DEVICE(CudaFunctions);

const CudaFunction blend("blend<3>", f32, R"(
  __device__ float weight(int n) { return n % 4; }
  template <int times> __device__ float blend(float x, int n) { return times * x + weight(n); })");

// Its helper has the same name as the other's, and it has a table.
const CudaFunction look_up("look_up", i8, R"(
  __device__ const int table[4] = {-5, 7, 11, -13};
  __device__ __noinline__ int weight(int n) { return table[n & 3]; }
  __device__ int look_up(unsigned char n, bool negate) { return negate ? -weight(n) : weight(n); })");

TEST_P(CudaFunctions, ApplyToEachElementOfTilesThatBroadcast) {
  const Kernel kernel("calls", [](View x, View y) {
    const Tile column = arange(40), v = x.load({0, 0}, {3, 40});
    y.store({0, 0}, blend(blend(v, column), 1).to(f32) + look_up(column.to(u8), v > 0) + blend(x.at({0, 0}), 2));
  });
  const Array x = Array::whole({3, 40}, -9, 9, 1);
  const Filled input(x, bf16, device()), y(Array::full(x.shape, NAN), f32, device());
  auto launch = [&] { kernel({.grid = {1}}, input.tensor(), y.tensor()); };
  if (!is_cuda()) {
    EXPECT_THAT(error_of(launch),
                AllOf(HasSubstr(__FILE__), HasSubstr("'blend<3>' is CUDA C++, which only NVIDIA's GPUs run")));
    return;
  }
  if (!can_run()) GTEST_SKIP() << "there is no NVRTC";
  launch();
  EXPECT_TRUE(matches(y, Array(x.shape, [&](const Shape& at) {
                        const double entry = std::array{-5, 7, 11, -13}[at[1] % 4];
                        return 3 * (3 * x[at] + double(at[1] % 4)) + 1 + (x[at] > 0 ? -entry : entry) + 3 * x[{0, 0}] +
                               2;
                      })));
}

TEST_P(CudaFunctions, TakeWideNumbersAndTheToolkitsHeaders) {
  if (!can_run()) GTEST_SKIP() << "this needs CUDA and NVRTC";
  const CudaFunction mix("mix", f64, R"(
    #include <cuda_fp16.h>
    __device__ double mix(double x, unsigned long long n) { return x + __half2float(__float2half(2049.f)) + (n >> 40); })");
  const Kernel kernel("wide", [&](View x) { x.store({0}, mix(x.load({0}, {2}), full({}, int64_t{3} << 40, u64))); });
  const Tensor x = Tensor::from(std::vector{0x1p-30, 1.0}, {2}, device());
  kernel({.grid = {1}}, x);
  EXPECT_THAT(x.to_vector<double>(), ElementsAre(2051 + 0x1p-30, 2052));
}

TEST_P(CudaFunctions, ErrorsCarryTheLogAndAChangedSourceIsANewKernel) {
  if (!can_run()) GTEST_SKIP() << "this needs CUDA and NVRTC";
  const Tensor x = Tensor::full({1}, 5, i32, device());
  auto apply = [&](const std::string& body) {
    const CudaFunction f("f", i32, "\n__device__ int f(int x) { return " + body + "; }");
    const Kernel kernel("user", [&](View y) { y.store({0}, f(y.at({0}))); });
    kernel({.grid = {1}}, x);
    return x.to_vector<int>()[0];
  };
  EXPECT_THAT(error_of([&] { apply("x + nonsense"); }),
              AllOf(HasSubstr("in kernel 'user': NVRTC cannot compile 'f'"), HasSubstr("f(2): error"),
                    HasSubstr("\"nonsense\" is undefined")));
  EXPECT_EQ(apply("x * 2"), 10);
  EXPECT_EQ(apply("x %3"), 1);
}

}  // namespace
}  // namespace inlay::test
