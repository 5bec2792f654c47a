// The ping-pong GEMM, with and without a preactivation.

#include "support/conformance.hpp"
#include "support/hopper_test.hpp"
#include "support/preactivation.hpp"

namespace gemmet::test {
namespace {

using testing::Contains;

class PingPong : public HopperTest {
 protected:
  struct Case {
    DType dtype;
    Dims a;
    Dims b;
    Activation activation = Activation::gelu();
    Placement a_placement{};
    Placement b_placement{};
    Placement out_placement{};
    bool is_exact = false;
  };

  /// The bias lies along out's contiguous dimension. Every variant is verified.
  void conform_both_calls(const Case& given, bool is_row_major = true) {
    const Dims shape = matmul_shape(given.a, given.b);
    Array a{ctx(), given.dtype, given.a, given.a_placement, 1};
    Array b{ctx(), given.dtype, given.b, given.b_placement, 2};
    Array bias{ctx(), given.dtype, is_row_major ? Dims{shape[-1]} : Dims{shape[-2], 1}, {}, 3};
    Array out{ctx(), given.dtype, shape, given.out_placement, 4};
    Array kept{ctx(), given.dtype, shape, given.out_placement, 5};
    for (Array* input : {&a, &b, &bias}) {
      if (given.is_exact) input->make_integers(2);
      input->reset();
    }
    const std::vector<Output> both = expecting_kept(
        a.initial(), b.initial(),
        {.alpha = -0.5, .bias = bias.initial(), .activation = given.activation}, out, kept, 20'000);
    if (given.is_exact) std::ranges::for_each(both, expect_no_tolerance);
    MatmulOptions options{.alpha = -0.5, .bias = bias.on_device(), .activation = given.activation};
    for (const bool keeps : {false, true}) {
      const std::vector outputs(both.begin(), both.begin() + (keeps ? 2 : 1));
      if (keeps) options.preactivation = kept.on_device();
      const detail::Call call = watched(
          ctx(), [&] { matmul(ctx(), a.on_device(), b.on_device(), out.on_device(), options); });
      const std::string side = is_row_major ? "a" : "b";
      verify_variants(ctx(), call, "hopper",
                      {side + "128t", side + "128pt", side + "192t", side + "192pt"}, outputs);
      if (keeps) {
        EXPECT_THAT(verify_candidates(ctx(), call, outputs, false), Contains("unfuse"));
      }
    }
  }
};

TEST_F(PingPong, ReadsEachInputInEitherOrder) {
  for (unsigned mix = 0; mix < 8; ++mix) {
    const auto order = [&](unsigned bit) {
      return (mix & bit) != 0 ? column_major() : Placement{};
    };
    conform_both_calls({mix % 3 == 0 ? DType::bf16 : DType::f16,
                        {264, 456},
                        {456, 200},
                        Activation::gelu(),
                        order(1),
                        order(2),
                        order(4)},
                       mix < 4);
  }
}

TEST_F(PingPong, FusesEveryActivation) {
  for (const Activation activation : every_activation()) {
    conform_both_calls({DType::bf16, {131, 21}, {21, 72}, activation});
  }
}

// With 132 SMs a block takes two or three tiles, or four or five.
TEST_F(PingPong, IsExactWhereWarpgroupsTakeTurns) {
  for (const std::int64_t batch : {150, 290}) {
    conform_both_calls({.dtype = DType::f16,
                        .a = {batch, 130, 136},
                        .b = {batch, 136, 8},
                        .activation = Activation::relu(),
                        .is_exact = true});
  }
  conform_both_calls({.dtype = DType::bf16,
                      .a = {3, 1001, 200},
                      .b = {200, 2504},
                      .activation = Activation::relu(),
                      .is_exact = true});
}

}  // namespace
}  // namespace gemmet::test
