#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <gemmet/gemmet.hpp>
#include <optional>
#include <string>
#include <vector>

namespace gemmet {

/// So that GoogleTest shows these by name.
inline void PrintTo(Device device, std::ostream* out) { *out << to_string(device); }
inline void PrintTo(DType dtype, std::ostream* out) { *out << to_string(dtype); }
inline void PrintTo(const Dims& dims, std::ostream* out) { *out << to_string(dims); }

}  // namespace gemmet

namespace gemmet::test {

using Floats = std::vector<float>;

/// A Context for each test, which is skipped if the device is absent. If GEMMET_TEST_NEEDS names
/// that device, it fails instead.
class WithContext : public testing::Test {
 protected:
  void open(Device device);
  Context& ctx() { return *context_; }

  /// `values`, row by row, as a dense array of a real dtype.
  Tensor tensor(const Floats& values, const Dims& shape, DType dtype = DType::f32);
  Tensor tensor(const Floats& values, const Layout& layout);
  Tensor full(float value, const Dims& shape, DType dtype = DType::f32);
  /// The elements of a real view, row by row.
  Floats values(const ConstView& view);

 private:
  std::unique_ptr<Context> context_;
};

/// A test that is written once and runs on every kind of device.
class DeviceTest : public WithContext, public testing::WithParamInterface<Device> {
 protected:
  void SetUp() override { open(GetParam()); }
};

class CudaTest : public WithContext {
 protected:
  void SetUp() override { open(Device::cuda()); }
};

class RocmTest : public WithContext {
 protected:
  void SetUp() override { open(Device::rocm()); }
};

inline std::string kind_name(const testing::TestParamInfo<Device>& info) {
  const std::string name = to_string(info.param);
  return name.substr(0, name.find(':'));
}

#define GEMMET_ON_DEVICES(Suite, ...) \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(__VA_ARGS__), ::gemmet::test::kind_name)
#define GEMMET_ON_EVERY_DEVICE(Suite) \
  GEMMET_ON_DEVICES(Suite, Device::cpu(), Device::cuda(), Device::rocm())
/// For operations that rocBLAS has no kernels for.
#define GEMMET_ON_CPU_AND_CUDA(Suite) GEMMET_ON_DEVICES(Suite, Device::cpu(), Device::cuda())
#define GEMMET_SKIP_ON_AMD(lack) \
  if (GetParam().kind() == DeviceKind::rocm) GTEST_SKIP() << "rocBLAS has no kernel for " lack

/// Whether the device is AMD's, with a rocBLAS that can neither add nor scale this dtype.
bool lacks_sums(Device device, DType dtype);

/// Matches a function that throws InvalidArgument about `argument`.
inline auto refuses(const std::string& argument, const std::string& saying = "") {
  return testing::ThrowsMessage<InvalidArgument>(
      testing::AllOf(testing::StartsWith(argument + ":"), testing::HasSubstr(saying)));
}

}  // namespace gemmet::test
