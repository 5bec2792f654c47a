#pragma once

// Batch invariance as a property: some rows by themselves give the bits that they gave in a batch.

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "support/array.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {

using Arrays = std::vector<View>;

/// A call whose inputs and outputs all count rows in their first dimension.
struct RowCall {
  Arrays inputs{};
  Arrays outputs{};
  std::function<void(const Arrays& inputs, const Arrays& outputs)> run{};
  /// Whether the rows may be counted by two dimensions as well.
  bool takes_batches = true;
};

class InvarianceTest : public DeviceTest {
 protected:
  void SetUp() override;

  bool is_gpu() const { return GetParam() != Device::cpu(); }
  /// Calls `check` for each of a few cases, or until it fails.
  void for_each_case(unsigned seed, const std::function<void()>& check);
  /// How many elements differ over those cases when the option is off.
  std::int64_t usual_differences(unsigned seed, const std::function<void()>& check);

  Draw& draw() { return draw_; }
  DType any_real_dtype();
  /// Up to `most`: small, odd, or a multiple of a vector or of a tile.
  std::int64_t any_size(std::int64_t most);
  Placement any_placement(int rank);

  // These arrays last until the next case.
  /// Every bit of it, and of its gaps, is 1: for a float that is NaN.
  View unset(DType dtype, const Dims& shape, const Placement& placement = {});
  /// Values in -magnitude to magnitude.
  View random(DType dtype, const Dims& shape, const Placement& placement = {},
              double magnitude = 1);
  View moved(const ConstView& source, const Placement& placement);
  View indices(const std::vector<std::int64_t>& values, const Dims& shape);

  /// All NaNs count as one.
  void expect_same_bits(const ConstView& found, const ConstView& expected);
  /// Runs `call` under the usual workspace limit or a small one. False if that had it refused.
  bool run_under_any_limit(const std::function<void()>& call);
  /// Runs it whole, and then on some of its rows, in other places and layouts.
  void expect_invariant(const RowCall& call);

 private:
  Draw draw_{0};
  Tensor noise_;
  std::deque<Tensor> tensors_;
  std::int64_t differences_ = 0;
};

}  // namespace gemmet::test
