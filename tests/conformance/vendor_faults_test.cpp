// Inputs on which NVIDIA's libraries are wrong, each with its exact result. See
// backends/common/errata.cpp.

#include <bit>
#include <cmath>

#include "support/candidates.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::IsSupersetOf;

/// A sum that its dtype cannot hold, as 128 equal addends and one more, and a term that cancels it.
struct Cancellation {
  DType dtype;
  float addend;
  float extra;
  float term;
  float result() const { return (128 * addend) + extra + term; }
};
constexpr std::array cancellations{Cancellation{DType::f16, 548, 0, -60000},
                                   Cancellation{DType::bf16, 2, 1, -256}};

class VendorFaults : public DeviceTest {
 protected:
  /// k by n, with each column adding up to the sum.
  Tensor columns_of(const Cancellation& sum, std::int64_t k, std::int64_t n) {
    Floats column(static_cast<std::size_t>(k), 0);
    // Over a power of two of elements, each of which the dtype then holds.
    for (std::size_t at = 0; at < 128; ++at) {
      column[at % std::bit_floor(column.size())] += sum.addend;
    }
    column.back() += sum.extra;
    const Tensor one = tensor(column, {k, 1}, sum.dtype);
    Tensor all = ctx().empty(sum.dtype, {k, n});
    ctx().copy(one.broadcast_to({k, n}), all);
    return all;
  }
};

TEST_P(VendorFaults, ASplitSumKeepsItsLastAddends) {
  Floats rows(std::size_t{4097} * 256, 0);
  std::fill_n(rows.rbegin(), 40 * 256, 1);
  const Tensor x = tensor(rows, {4097, 256}, DType::f16);
  Tensor out = full(0, {256, 256}, DType::f16);
  matmul(ctx(), x.t(), x, out);
  EXPECT_THAT(values(out), Each(40));
}

TEST_P(VendorFaults, SumsAreNotRoundedBeforeATerm) {
  for (const Cancellation& sum : cancellations) {
    for (const auto& [m, n, k] : {std::array{128, 128, 128}, {33, 67, 35}, {16, 64, 8200}}) {
      SCOPED_TRACE(std::string{to_string(sum.dtype)} + to_string({m, n, k}));
      const Tensor a = full(1, {m, k}, sum.dtype);
      const Tensor b = columns_of(sum, k, n);
      const Tensor bias = full(sum.term, {n}, sum.dtype);
      const Tensor zeros = full(0, {m, n}, sum.dtype);
      const Tensor no_bias = full(0, {n}, sum.dtype);
      Tensor out;
      const auto product_with = [&](const std::function<MatmulOptions()>& options) {
        out = full(sum.term, {m, n}, sum.dtype);
        matmul(ctx(), a, b, out, options());
        return values(out);
      };
      EXPECT_THAT(product_with([] { return MatmulOptions{.beta = 1}; }), Each(sum.result()));
      EXPECT_THAT(product_with([&] { return MatmulOptions{.residual = out}; }), Each(sum.result()));
      EXPECT_THAT(product_with([&] { return MatmulOptions{.bias = bias}; }), Each(sum.result()));
      for (const auto& two_terms : std::array<std::function<MatmulOptions()>, 3>{
               [&] { return MatmulOptions{.bias = bias, .residual = zeros}; },
               [&] { return MatmulOptions{.bias = no_bias, .residual = out}; },
               [&] { return MatmulOptions{.beta = 1, .bias = no_bias}; }}) {
        if (GetParam().kind() == DeviceKind::rocm) {
          EXPECT_THAT([&] { product_with(two_terms); },
                      testing::ThrowsMessage<Unsupported>(testing::HasSubstr("f32 out")));
        } else {
          EXPECT_THAT(product_with(two_terms), Each(sum.result()));
        }
      }
    }
  }
}

TEST_P(VendorFaults, SumsAreNotRoundedBeforeTheBiasOfAGelu) {
  GEMMET_SKIP_ON_AMD("GELU");
  const Cancellation sum = cancellations.front();
  for (const auto& [m, n, k] :
       {std::array{64, 1, 2}, {1, 64, 2}, {1, 64, 512}, {3, 64, 512}, {33, 67, 35}, {64, 64, 64}}) {
    const Tensor a = full(1, {m, k}, sum.dtype);
    const Tensor b = columns_of(sum, k, n);
    const Tensor bias = full(sum.term, {n}, sum.dtype);
    Tensor out = full(0, {m, n}, sum.dtype);
    matmul(ctx(), a, b, out, {.bias = bias, .activation = Activation::gelu_tanh()});
    EXPECT_THAT(values(out), Each(sum.result())) << to_string({m, n, k});
  }
}

TEST_P(VendorFaults, AnActivationBringsBackWhatF16CannotHold) {
  GEMMET_SKIP_ON_AMD("such activations");
  const Tensor x = full(-300, {8, 64, 4, 4}, DType::f16);
  const Tensor w = full(4, {64, 64, 1, 1}, DType::f16);
  const Tensor depthwise = full(256, {64, 1, 1, 1}, DType::f16);
  Tensor out = full(7, x.shape(), DType::f16);
  const auto expect_of_every_plan = [&](float right, const std::function<void()>& call) {
    for (const Way& way : ways_to_run(ctx(), watched(ctx(), call), false)) {
      fill(ctx(), 7, out);
      way.run(nullptr);
      EXPECT_THAT(values(out), Each(right)) << way.plan->name();
    }
  };
  for (const auto& [function, right] :
       {std::pair{Activation::leaky_relu(0.25), -19200.0F}, {Activation::swish(0), -38400.0F}}) {
    const Activation activation = function;
    expect_of_every_plan(right, [&] {
      matmul(ctx(), x.reshape({128, 64}), w.reshape({64, 64}), out.reshape({128, 64}),
             {.activation = activation});
    });
    // Neither its rows nor its columns are contiguous, so out is staged.
    expect_of_every_plan(right, [&] {
      matmul(ctx(), x.reshape({4, 4, 8, 64}), w.reshape({64, 64}), out.permute({2, 3, 0, 1}),
             {.activation = activation});
    });
    expect_of_every_plan(right, [&] { conv(ctx(), x, w, out, {.activation = activation}); });
    expect_of_every_plan(right,
                         [&] { conv_transpose(ctx(), x, w, out, {.activation = activation}); });
    expect_of_every_plan(
        right, [&] { conv(ctx(), x, depthwise, out, {.activation = activation, .groups = 64}); });
  }
}

TEST_P(VendorFaults, AResidualsRowsNeedNotBeAlignedAsOutsAre) {
  for (const auto& [of_out, of_residual] : {std::pair{2, 0}, {4, 0}, {1, 0}, {0, 2}, {0, 1}}) {
    for (const DType dtype : {DType::bf16, DType::f32}) {
      MatmulCase call{dtype,          {ctx().device() == Device::cpu() ? 24 : 2328, 16},
                      {16, 320},      column_major(),
                      column_major(), {.gap = of_out}};
      call.residual = Term{.placement = {.gap = of_residual}};
      call.is_exact = true;
      conform(ctx(), call);
    }
  }
}

TEST_P(VendorFaults, TheBiasKeepsItsBitsUnderTf32) {
  GEMMET_SKIP_ON_AMD("conv");
  const auto ones = [&](const Dims& shape) {
    Tensor all = ctx().empty(Layout::channels_last(DType::f32, shape));
    fill(ctx(), 1, all);
    return all;
  };
  const Tensor x = ones({1, 46, 3, 13});
  const Tensor w = ones({46, 46, 3, 3});
  const Tensor bias = full(4097, {46});
  Tensor out = ones({1, 46, 1, 3});
  const auto call = [&] {
    conv(ctx(), x, w, out, {.bias = bias, .stride = {1, 5}, .precision = Precision::tf32});
  };
  for (const Way& way : ways_to_run(ctx(), watched(ctx(), call), false)) {
    GuardedWorkspace workspace{ctx(), way.plan->workspace_bytes(), 0};
    fill(ctx(), 0, out);
    way.run(static_cast<std::byte*>(workspace.view().data()));
    EXPECT_THAT(values(out), Each((46 * 9) + 4097)) << way.plan->name();
  }
}

TEST_P(VendorFaults, DepthwiseSumsAreNotRoundedBeforeTheBias) {
  GEMMET_SKIP_ON_AMD("conv");
  constexpr int channels = 32;
  for (const Cancellation& sum : cancellations) {
    for (const int window : {3, 9}) {
      const Tensor taps = columns_of(sum, std::int64_t{window} * window, channels);
      const Tensor bias = full(sum.term, {channels}, sum.dtype);
      const ConstView w = taps.t().reshape({channels, 1, window, window});
      for (const bool is_last : {false, true}) {
        const auto image = [&](int side) {
          const Dims shape{2, channels, side, side};
          return ctx().empty(is_last ? Layout::channels_last(sum.dtype, shape)
                                     : Layout{sum.dtype, shape});
        };
        Tensor x = image(20);
        Tensor out = image(21 - window);
        fill(ctx(), 1, x);
        conv(ctx(), x, w, out, {.bias = bias, .groups = channels});
        EXPECT_THAT(values(out), Each(sum.result())) << window << (is_last ? " NHWC" : " NCHW");
      }
    }
  }
}

TEST_P(VendorFaults, AnInfinityStaysInItsGroup) {
  GEMMET_SKIP_ON_AMD("conv");
  std::set<std::string> ran;
  for (const auto& [channels, groups] : {std::pair{4, 32}, {2, 16}, {8, 8}, {32, 4}, {64, 2}}) {
    for (const DType dtype : {DType::f16, DType::f32}) {
      for (const Placement& layout : {channels_last(), Placement{}}) {
        ran.merge(conform(
            ctx(),
            ConvCase{.dtype = dtype,
                     .a_shape = {1, channels * groups, 8, 8},
                     .b_shape = {channels * groups, channels, 3, 3},
                     .a = layout,
                     .b = layout,
                     .out = layout,
                     .options = {.padding = 1, .groups = groups, .precision = Precision::tf32},
                     .edit = [](const View& x, const View&) { write(x, {0, 0, 4, 4}, INFINITY); },
                     .is_exact = true}));
      }
    }
  }
  if (GetParam() != Device::cpu()) {
    EXPECT_THAT(ran, IsSupersetOf({"grouped", "direct", "cudnn"}));
  }
}

TEST_P(VendorFaults, TheGeluOfMinusInfinityIsZero) {
  GEMMET_SKIP_ON_AMD("GELU");
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const Tensor ones = full(1, {128, 128}, dtype);
    const Tensor bias = full(-INFINITY, {128}, dtype);
    Tensor out = full(7, {128, 128}, dtype);
    matmul(ctx(), ones, ones, out, {.bias = bias, .activation = Activation::gelu_tanh()});
    EXPECT_THAT(values(out), Each(0));

    Tensor residual = full(0, {128, 128}, dtype);
    fill(ctx(), -INFINITY, residual.slice(0, 70, 71).slice(1, 90, 91));
    matmul(ctx(), ones, ones, out, {.residual = residual, .activation = Activation::gelu_tanh()});
    EXPECT_EQ(values(out)[(70 * 128) + 90], 0);

    // In rows and columns of several tiles, beside a NaN that must stay.
    conform(ctx(), MatmulCase{.dtype = dtype,
                              .a_shape = {2, 264, 16},
                              .b_shape = {2, 16, 272},
                              .bias = Term{},
                              .options = {.alpha = -2, .activation = Activation::gelu_tanh()},
                              .edit = [](const View& a, const View& b) {
                                write(a, {1, 260, 3}, -INFINITY);
                                write(a, {0, 7, 0}, std::nan(""));
                                write(b, {0, 5, 259}, INFINITY);
                              }});
  }
}

GEMMET_ON_EVERY_DEVICE(VendorFaults);

}  // namespace
}  // namespace gemmet::test
