// The decisions on oneDNN's kernels, by their names, so that they are tested without AMX.

#include "backends/common/errata.hpp"

#include "families/conv.hpp"
#include "ops/conv.hpp"
#include "support/device_test.hpp"
#include "vendor/onednn.hpp"

namespace gemmet::test {
namespace {

using detail::Remedy;

constexpr vendor::Version v2{2, 6, 3};
constexpr vendor::Version v3{3, 13, 4};
constexpr std::string_view amx_of_v2 = "brgconv:avx512_core_amx_bf16";
constexpr std::string_view amx_of_v3 = "brg_conv_fwd:avx10_1_512_amx";

class OnednnErrata : public WithContext {
 protected:
  void SetUp() override { open(Device::cpu()); }

  detail::ConvProblem problem(const Dims& x, const Dims& w, const ConvOptions& options = {},
                              DType dtype = DType::bf16) {
    Tensor out = ctx().empty(dtype, conv_shape(x, w, options));
    const Tensor image = ctx().empty(dtype, x);
    const Tensor filters = ctx().empty(dtype, w);
    const detail::Call call =
        check_conv(detail::ContextState::of(ctx()), image, filters, out, options);
    return *call.problem->as<detail::ConvProblem>();
  }

  static std::string_view fault(std::string_view name, vendor::Version version,
                                const detail::Problem& problem, Remedy remedy = Remedy::pass_over) {
    const detail::Erratum* const found =
        find_erratum({.library = detail::VendorLibrary::onednn, .version = version, .name = name},
                     problem, remedy);
    return found != nullptr ? found->id : "";
  }
};

TEST_F(OnednnErrata, AnAmxKernelIsPassedOverWhenAStridePassesTheFilter) {
  for (const detail::ConvProblem& strided :
       {problem({1, 16, 32, 32}, {16, 16, 1, 3}, {.stride = 4}),
        problem({1, 64, 90, 18}, {32, 64, 1, 2}, {.stride = 4}),
        problem({1, 32, 20, 20}, {32, 32, 3, 2}, {.stride = 3, .dilation = 2}),
        problem({1, 32, 9, 9, 9}, {32, 32, 1, 3, 3}, {.stride = {2, 1, 1}}),
        problem({1, 32, 20, 20}, {32, 32, 1, 1}, {.stride = 2})}) {
    EXPECT_EQ(fault(amx_of_v2, v2, strided), "onednn-amx-stride");
    EXPECT_EQ(fault("jit:avx512_core_amx_bf16", v2, strided), "onednn-amx-stride");
    EXPECT_EQ(fault(amx_of_v3, v3, strided), "onednn-amx-stride");
    EXPECT_EQ(fault(amx_of_v3, {3, 14, 0}, strided), "");
    EXPECT_EQ(fault("brgconv:avx512_core_bf16", v2, strided), "");
    EXPECT_EQ(fault("brgconv_1x1:avx512_core_amx_bf16", v2, strided), "");
  }
  EXPECT_EQ(fault(amx_of_v2, v2, problem({1, 64, 56, 56}, {64, 64, 3, 3}, {.stride = 3})), "");
}

TEST_F(OnednnErrata, ChannelsThatFillNoAmxTileAreChecked) {
  for (const int channels : {4, 12, 34, 40, 48, 50, 66, 72, 100}) {
    for (const DType dtype : {DType::bf16, DType::f16}) {
      const detail::ConvProblem partial =
          problem({1, channels, 12, 12}, {8, channels, 3, 3}, {}, dtype);
      EXPECT_EQ(fault(amx_of_v2, v2, partial, Remedy::redo), "onednn-amx-channels");
      EXPECT_EQ(fault("brgconv_1x1:avx10_1_512_amx", v3, partial, Remedy::redo),
                "onednn-amx-channels");
      EXPECT_EQ(fault("brgconv:avx512_core_bf16", v2, partial, Remedy::redo), "");
      EXPECT_EQ(fault(amx_of_v3, v3, partial), "") << "the kernel is kept";
    }
  }
  EXPECT_EQ(fault(amx_of_v3, v3, problem({1, 96, 9, 9}, {8, 96, 3, 3}), Remedy::redo), "");
  EXPECT_EQ(
      fault(amx_of_v3, v3, problem({1, 32, 9, 9}, {8, 16, 3, 3}, {.groups = 2}), Remedy::redo),
      "onednn-amx-channels");
}

TEST_F(OnednnErrata, OddBf16ChannelsAreCheckedUnderAnyName) {
  const std::string_view name = "jit_bf16:avx512_core_bf16";
  EXPECT_EQ(fault(name, v2, problem({1, 3, 9, 9}, {8, 3, 3, 3}), Remedy::redo),
            "onednn-odd-channels");
  EXPECT_EQ(fault(name, v2, problem({1, 3, 9, 9}, {8, 3, 3, 3}, {}, DType::f32), Remedy::redo), "");
  EXPECT_EQ(fault(name, v2, problem({1, 3, 9, 9}, {3, 1, 3, 3}, {.groups = 3}), Remedy::redo), "");
}

TEST_F(OnednnErrata, ABarredImplementationGivesWayToTheNext) {
  using vendor::onednn::Format;
  using vendor::onednn::Primitive;
  if (!vendor::onednn::is_present()) GTEST_SKIP() << "oneDNN is absent";
  const auto open = [](const Dims& shape) { return Format{DType::f32, shape, std::nullopt}; };
  const vendor::onednn::ConvolutionInfo info{open({1, 32, 9, 9}),
                                             open({32, 32, 3, 3}),
                                             std::nullopt,
                                             open({1, 32, 7, 7}),
                                             {1, 1},
                                             {1, 1},
                                             {0, 0},
                                             {0, 0}};
  const std::string best{Primitive::convolution(info).name()};
  const Primitive next =
      Primitive::convolution(info, [&](std::string_view name) { return name == best; });
  EXPECT_NE(next.name(), best);
  EXPECT_THROW(Primitive::convolution(info, [](std::string_view) { return true; }), Unsupported);
}

}  // namespace
}  // namespace gemmet::test
