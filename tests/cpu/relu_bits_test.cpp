#include <bit>

#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

class ReluOnBits : public WithContext {
 protected:
  void SetUp() override { open(Device::cpu()); }

  template <class T>
  void check_every_value() {
    std::vector<T> x(1 << 16);
    for (std::size_t at = 0; at < x.size(); ++at) {
      x[at] = std::bit_cast<T>(static_cast<std::uint16_t>(at));
    }
    std::vector<T> out(x.size());
    activate(ctx(), View{x}, Activation::relu(), View{out});
    for (std::size_t at = 0; at < x.size(); ++at) {
      ASSERT_EQ(std::bit_cast<std::uint16_t>(out[at]), static_cast<float>(x[at]) < 0 ? 0 : at);
    }
  }
};

TEST_F(ReluOnBits, ClearsTheNumbersUnderZeroAndNothingElse) {
  check_every_value<Float16>();
  check_every_value<BFloat16>();
}

}  // namespace
}  // namespace gemmet::test
