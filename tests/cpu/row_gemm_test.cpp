// Grouped, packed and batch-invariant products, at sizes that cross their tiles, blocks and runs.
// Each instruction set is a variant, and so is run too.

#include <cmath>

#include "core/strides.hpp"
#include "support/device_test.hpp"
#include "support/grouped_case.hpp"

namespace gemmet::test {
namespace {

constexpr std::int64_t most_addends = 1 << 19;

/// The parameter is whether sums are in the batch-invariant order.
class RowGemm : public WithContext, public testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    open(Device::cpu());
    ctx().set_batch_invariant(GetParam());
  }

  void conform(const GroupedCase& call) { GroupedArrays{ctx(), call}.conform(most_addends); }

  static std::function<void(const View&, const View&)> scaling_x(double factor) {
    return [factor](const View& x, const View& /*w*/) {
      Dims index{0, 0};
      for (std::int64_t left = detail::count_of(x.shape()); left > 0; --left) {
        write(x, index, factor * reference::read(x, index));
        detail::advance(index, x.shape());
      }
    };
  }

  static GroupedCase packed_case(DType dtype, std::vector<std::int64_t> sizes,
                                 const WeightsCase& weights) {
    GroupedCase call{dtype, std::move(sizes), 0, weights.shape[1], weights.shape[2]};
    call.packed = weights;
    call.is_exact = weights.is_exact;
    call.wide_out = dtype != DType::f32;
    return call;
  }
};

INSTANTIATE_TEST_SUITE_P(, RowGemm, testing::Bool(),
                         [](const auto& one) { return one.param ? "in_order" : "usual"; });

TEST_P(RowGemm, DenseTilesOfEveryKind) {
  for (const DType dtype : real_dtypes) {
    for (const Placement& w : {k_major_stack(), Placement{}}) {
      conform({.dtype = dtype,
               .sizes = {1, 2, 3, 7, 8, 9},
               .n = 21,
               .k = 1061,
               .w = w,
               .is_exact = true});
      conform({.dtype = dtype,
               .sizes = {4, 0, 33},
               .n = 530,
               .k = 35,
               .w = w,
               .takes_from = 9,
               .is_exact = true});
    }
  }
  conform({.sizes = {390, 97}, .n = 17, .k = 531, .w = k_major_stack(), .is_exact = true});
  conform({.sizes = {5, 1}, .n = 19, .k = 4211, .w = k_major_stack(), .is_exact = true});
}

TEST_P(RowGemm, PackedTilesOfEveryKind) {
  const std::vector<std::int64_t> sizes{1, 2, 5, 11, 50};
  for (const DType dtype : {DType::bf16, DType::f32}) {
    // Groups of 96 straddle the runs of a sum.
    for (const WeightsCase& weights :
         {WeightsCase{{5, 70, 672}, 4, 96, Zeros::codes, DType::f16, false, true},
          {{5, 19, 672}, 8, 96, Zeros::codes, DType::f32},
          {{5, 19, 603}, 4, 0, Zeros::floats}}) {
      conform(packed_case(dtype, sizes, weights));
    }
  }
}

TEST_P(RowGemm, TilesShrinkToFitTheWorkspace) {
  for (const std::size_t limit : {0, 150 << 10}) {
    ctx().set_workspace_limit(limit);
    conform({.sizes = {130, 3}, .n = 150, .k = 40, .gate = GroupedGate::apart, .is_exact = true});
    conform(packed_case(DType::bf16, {1, 70}, {{2, 150, 64}, 4, 32}));
  }
}

TEST_P(RowGemm, SubnormalRowsAreNotFlushed) {
  GroupedCase dense{.sizes = {2, 20}, .n = 20, .k = 70, .w = k_major_stack(), .wide_out = true};
  WeightsCase weights{{3, 20, 128}, 4, 64};
  weights.size = 0x1p100;
  GroupedCase packed = packed_case(DType::bf16, {1, 9, 60}, weights);
  for (GroupedCase* call : {&dense, &packed}) {
    call->edit = scaling_x(0x1p-127);
    conform(*call);
  }
}

TEST_P(RowGemm, ASumMayOverflowOnlyWithoutItsScale) {
  for (const Zeros zeros : {Zeros::codes, Zeros::floats}) {
    WeightsCase weights{{3, 20, 128}, 4, 64, zeros};
    weights.size = 0x1p-40;
    GroupedCase call = packed_case(DType::bf16, {1, 9, 60}, weights);
    call.edit = scaling_x(0x1p126);
    conform(call);
  }
}

}  // namespace
}  // namespace gemmet::test
