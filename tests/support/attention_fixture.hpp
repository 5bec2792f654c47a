#pragma once

#include <map>

#include "support/attention_case.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {

/// Holds every candidate and variant of attention to the reference. A candidate that has failed a
/// few times is left out from then on, so that one run shows the faults of all.
class AttentionTest : public DeviceTest {
 protected:
  /// Prints how many cases each candidate ran.
  void TearDown() override;

  void conform(const AttentionCase& call);
  /// Those of the call's plans that are still being tested.
  std::vector<Way> ways_for(const detail::Call& call, bool may_compile = false);
  /// As `verify`, and it counts a failure against the way's candidate.
  void verify_way(const Way& way, const std::vector<Output>& outputs,
                  const std::function<void()>& compute);
  /// False once a kernel's fault has lost the device.
  bool can_go_on();
  /// The reference's multiply-adds for one case.
  double reference_work() const { return GetParam() == Device::cpu() ? 1.5e6 : 4e6; }

 private:
  std::map<std::string, int> cases_;
  std::map<std::string, int> failures_;
};

}  // namespace gemmet::test
