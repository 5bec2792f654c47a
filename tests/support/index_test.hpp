#pragma once

#include <deque>

#include "support/device_test.hpp"

namespace gemmet::test {

/// For operations that read indices. Its arrays last to the end of the test, so they can be made
/// among a call's arguments.
class IndexTest : public DeviceTest {
 protected:
  bool is_cpu() const { return GetParam() == Device::cpu(); }
  Tensor& kept(Tensor array) { return kept_.emplace_back(std::move(array)); }
  Tensor& indices(const std::vector<std::int64_t>& entries) {
    return kept(ctx().upload(ConstView{entries}));
  }

 private:
  std::deque<Tensor> kept_;
};

}  // namespace gemmet::test
