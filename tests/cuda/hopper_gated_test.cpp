// The Hopper kernel for a gated product, in each of its tilings.

#include "support/fused_matmul.hpp"
#include "support/hopper_test.hpp"
#include "support/preactivation.hpp"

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

TEST_F(CudaHopperGated, KeepsBothProducts) {
  for (const bool is_exact : {true, false}) {
    const DType dtype = is_exact ? DType::bf16 : DType::f16;
    const Placement weights = is_exact ? column_major() : Placement{};
    Array a{ctx(), dtype, {2, 1100, 72}, {}, 1};
    Array b{ctx(), dtype, {72, 1032}, weights, 2};
    Array gate{ctx(), dtype, {72, 1032}, weights, 3};
    Array bias{ctx(), dtype, {1032}, {}, 4};
    Array out{ctx(), dtype, {2, 1100, 1032}, {}, 5};
    Array kept{ctx(), dtype, {2, 2, 1100, 1032}, {}, 6};
    const std::vector inputs{&a, &b, &gate, &bias};
    for (Array* input : inputs) {
      if (is_exact) input->make_integers(2);
      input->reset();
    }
    const Activation activation = is_exact ? Activation::relu() : Activation::silu();
    const auto outputs = expecting_kept(
        a.initial(), b.initial(),
        {.activation = activation, .gate = gate.initial(), .gate_bias = bias.initial()}, out, kept,
        20'000);
    if (is_exact) std::ranges::for_each(outputs, expect_no_tolerance);
    const auto call = [&] {
      matmul(ctx(), a.on_device(), b.on_device(), out.on_device(),
             {.activation = activation,
              .gate = gate.on_device(),
              .gate_bias = bias.on_device(),
              .preactivation = kept.on_device()});
    };
    EXPECT_THAT(verify_every_way(ctx(), inputs, outputs, call), testing::Contains("hopper"));
  }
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
