// The Hopper kernel for a gated product, in each of its tilings.

#include "support/fused_matmul.hpp"
#include "support/hopper_test.hpp"

namespace gemmet::test {
namespace {

using detail::Gating;

class CudaHopperGated : public HopperTest {
 protected:
  void check(const FusedCase& call) {
    EXPECT_THAT(conform(ctx(), call), testing::Contains("hopper"));
  }
};

TEST_F(CudaHopperGated, PartialTilesAreExactInEitherOrderOfTheWeights) {
  for (const Gating gating : {Gating::apart, Gating::first_half, Gating::second_half}) {
    for (const bool is_k_major : {true, false}) {
      FusedCase call{{gating == Gating::apart ? DType::f16 : DType::bf16, {261, 328}, {328, 136}}};
      if (is_k_major) call.product.b = column_major();
      call.gating = gating;
      call.product.out.gap = 8;
      call.product.is_exact = true;
      call.product.options.activation = Activation::relu();
      if (gating != Gating::first_half) call.product.bias = Term{};
      call.has_gate_bias = gating != Gating::second_half;
      check(call);
    }
  }
}

TEST_F(CudaHopperGated, ABlockTakesOneTileAfterAnother) {
  FusedCase call{{DType::bf16, {2200, 200}, {200, 2056}, {}, column_major()}};
  call.gating = Gating::first_half;
  call.product.is_exact = true;
  check(call);
}

TEST_F(CudaHopperGated, EveryActivationWithAlphaOnTheDevice) {
  for (const Activation activation : every_activation()) {
    FusedCase call{{DType::f16, {70, 72}, {72, 40}}};
    call.gating = Gating::apart;
    call.product.device_scalars = true;
    call.product.options = {.alpha = -1.5, .activation = activation};
    call.product.edit = [](const View& a, const View& /*b*/) { write(a, {3, 71}, std::nan("")); };
    check(call);
  }
}

}  // namespace
}  // namespace gemmet::test
