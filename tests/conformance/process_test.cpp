#include "support/process.hpp"

#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

class Process : public DeviceTest {
 protected:
  static void expect_quiet_success(const std::string& scene) {
    // A process that is ending, or a forked child, must not call a vendor, and so keeps its
    // handles.
    const Outcome outcome = run_program(
        {"ASAN_OPTIONS=detect_leaks=0", built("bin/test_lifetimes"), scene, to_string(GetParam())});
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.out + outcome.err, "");
  }
};

TEST_P(Process, StaticAndThreadLocalContextsEndQuietly) { expect_quiet_success("exit"); }
TEST_P(Process, AForkedChildWorksOrSaysWhyNotAndTheParentGoesOn) { expect_quiet_success("fork"); }

GEMMET_ON_EVERY_DEVICE(Process);

}  // namespace
}  // namespace gemmet::test
