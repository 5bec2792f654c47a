// The ping-pong GEMM, alone, with a preactivation and with a residual.

#include <cmath>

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
      verify_variants(ctx(), call, "hopper", variants(is_row_major), outputs);
      if (keeps) {
        EXPECT_THAT(verify_candidates(ctx(), call, outputs, false), Contains("unfuse"));
      }
    }
  }

  /// With no `residual_shape`, out is the residual.
  void conform_with_residual(const Case& given, const std::optional<Dims>& residual_shape,
                             const Placement& placement = {}) {
    const Dims shape = matmul_shape(given.a, given.b);
    const bool is_row_major = given.out_placement.order.empty();
    Array a{ctx(), given.dtype, given.a, given.a_placement, 1};
    Array b{ctx(), given.dtype, given.b, given.b_placement, 2};
    Array bias{ctx(), given.dtype, is_row_major ? Dims{shape[-1]} : Dims{shape[-2], 1}, {}, 3};
    Array out{ctx(), given.dtype, shape, given.out_placement, 4};
    Array apart{ctx(), given.dtype, residual_shape.value_or(Dims{1}), placement, 5};
    Array& residual = residual_shape ? apart : out;
    for (Array* input : {&a, &b, &bias, &residual}) {
      if (given.is_exact) input->make_integers(2);
    }
    Dims corner = residual.initial().shape();
    for (std::int64_t& at : corner) --at;
    write(residual.initial(), corner, std::nan(""));
    for (Array* input : {&a, &b, &bias, &residual}) input->reset();
    const auto options = [&](View (Array::*view)()) {
      return MatmulOptions{.alpha = -0.5,
                           .bias = (bias.*view)(),
                           .residual = (residual.*view)(),
                           .activation = given.activation};
    };
    const MatmulOptions on_host = options(&Array::initial);
    const auto expect = [&](const Dims& index) {
      return reference::matmul(a.initial(), b.initial(), out.initial(), on_host, index);
    };
    const Output output = expecting(out, expect, 20'000);
    if (given.is_exact) expect_no_tolerance(output);
    const detail::Call call = watched(ctx(), [&] {
      matmul(ctx(), a.on_device(), b.on_device(), out.on_device(), options(&Array::on_device));
    });
    verify_variants(ctx(), call, "hopper", variants(is_row_major), {output});
  }

  static std::vector<std::string> variants(bool is_row_major) {
    const std::string side = is_row_major ? "a" : "b";
    return {side + "128t", side + "128pt", side + "192t", side + "192pt",
            side + "128c", side + "192pc", side + "256c"};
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

TEST_F(PingPong, AddsAResidualBeforeEveryActivation) {
  for (const Activation activation : every_activation()) {
    conform_with_residual({DType::bf16, {131, 21}, {21, 72}, activation}, Dims{131, 72});
  }
}

TEST_F(PingPong, TakesAResidualInPlaceWithGapsOrBroadcast) {
  Case call{DType::f16, {2, 200, 72}, {2, 72, 200}, Activation::identity()};
  conform_with_residual(call, std::nullopt);
  conform_with_residual(call, Dims{2, 200, 200}, {.gap = 8, .offset = 8});
  conform_with_residual(call, Dims{200, 200});
  call.out_placement = column_major(3);
  conform_with_residual(call, Dims{2, 200, 200}, column_major(3));
}

// A warp has all of one tile's boxes, and half or none of the next one's.
TEST_F(PingPong, KeepsResidualsInStepFromTileToTile) {
  const Case call{.dtype = DType::bf16,
                  .a = {290, 150, 8},
                  .b = {8, 8},
                  .activation = Activation::relu(),
                  .is_exact = true};
  conform_with_residual(call, Dims{290, 150, 8}, {.gap = 8});
}

TEST_F(PingPong, FetchesTheResidualDuringALongMainLoop) {
  conform_with_residual({.dtype = DType::bf16,
                         .a = {4530, 520},
                         .b = {520, 1544},
                         .activation = {},
                         .is_exact = true},
                        Dims{4530, 1544});
}

TEST_F(PingPong, StoresRowsAtAnyAlignment) {
  for (const std::int64_t columns : {3, 197, 394}) {
    for (const std::int64_t gap : {0, 1}) {
      Array a{ctx(), DType::bf16, {columns == 3 ? 290 : 2, 210, 72}, {}, 1};
      Array b{ctx(), DType::bf16, {72, columns}, column_major(), 2};
      Array bias{ctx(), DType::bf16, {columns}, {}, 3};
      const Dims shape = matmul_shape(a.initial().shape(), b.initial().shape());
      Array out{ctx(), DType::bf16, shape, {.gap = gap, .offset = 3 * gap}, 4};
      for (Array* input : {&a, &b, &bias}) {
        input->make_integers(2);
        input->reset();
      }
      const Output output = expecting(
          out,
          [&](const Dims& index) {
            return reference::matmul(a.initial(), b.initial(), out.initial(),
                                     {.bias = bias.initial()}, index);
          },
          20'000);
      expect_no_tolerance(output);
      const detail::Call call = watched(ctx(), [&] {
        matmul(ctx(), a.on_device(), b.on_device(), out.on_device(), {.bias = bias.on_device()});
      });
      verify_variants(ctx(), call, "hopper", {"a192t", "a192pt"}, {output});
    }
  }
}

}  // namespace
}  // namespace gemmet::test
