// Transposes that outgrow the cache have a kernel and tiles of their own.

#include <numeric>

#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

class LargeTransposes : public WithContext {
 protected:
  void SetUp() override { open(Device::cpu()); }
};

TEST_F(LargeTransposes, MoveEveryElement) {
  for (const auto& [rows, columns] :
       {std::array<std::int64_t, 2>{35, 9001}, {9001, 35}, {517, 611}, {1301, 1031}}) {
    Floats from(rows * columns);
    std::iota(from.begin(), from.end(), 0.0F);
    Floats to(from.size(), -1);
    copy(ctx(), View{from}.reshape({rows, columns}).t(), View{to}.reshape({columns, rows}));
    for (std::int64_t at = 0; at < rows * columns; ++at) {
      ASSERT_EQ(to[at], from[(at % rows * columns) + (at / rows)]) << rows << ", " << at;
    }
  }
}

}  // namespace
}  // namespace gemmet::test
