#include <fmt/core.h>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "reference/reduction.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using testing::ElementsAre;

class TopK : public DeviceTest {
 protected:
  static Placement lying(int rank, bool is_input, Draw& draw) {
    Placement placement = draw.placement(rank, {}, is_input);
    placement.conjugate = false;
    return placement;
  }

  /// On elements that are random, mostly tied, all tied, rising, or in part not finite.
  void conform(DType dtype, const Dims& shape, std::int64_t k, Draw& draw) {
    Array x{ctx(), dtype, shape, lying(shape.size(), true, draw), 1};
    const std::int64_t kind = draw.between(0, 5);
    if (kind == 1 || kind == 2) x.make_integers(kind == 1 ? 9 : 0);
    if (kind == 3) x.edit([next = -999.0](auto) mutable { return next += 0.25; });
    if (kind == 4 && detail::is_floating(dtype)) {
      x.edit([](std::complex<double> value) {
        const double size = std::abs(value.real());
        const double odd = size > 0.99 ? std::nan("") : HUGE_VAL;
        return size > 0.98 ? std::copysign(odd, value.real()) : value.real();
      });
    }
    SCOPED_TRACE(fmt::format("k of {}, elements of kind {}", k, kind));
    const Dims result = top_k_shape(shape, k);
    Array largest{ctx(), dtype, result, lying(shape.size(), false, draw), 2};
    Array indices{ctx(), draw.among({DType::i32, DType::i64}), result,
                  lying(shape.size(), false, draw), 3};
    Output places{&indices, {}};
    std::vector<std::int64_t> order;
    const Output elements = expecting(largest, [&, given = x.initial()](Dims index) {
      if (index[-1] == 0) order = reference::top_k(given, k, index);
      index[-1] = order[static_cast<std::size_t>(index[-1])];
      places.expected.push_back({static_cast<double>(index[-1])});
      return reference::Expected{reference::read(given, index)};
    });
    ran_.merge(verify_every_way(ctx(), {&x}, {elements, places}, [&] {
      top_k(ctx(), x.on_device(), largest.on_device(), indices.on_device());
    }));
  }

  static DType some_dtype(Draw& draw) {
    return draw.among({DType::f16, DType::bf16, DType::f32, DType::f64, DType::i32, DType::i64});
  }

  std::set<std::string> ran_;
};

TEST_P(TopK, RandomShapesAndLayouts) {
  Draw draw{74};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    Dims shape = draw.shape(static_cast<int>(draw.between(1, 3)));
    if (draw.one_in(4)) shape = {draw.between(1, 9), draw.between(200, 1100)};
    const std::int64_t length = shape[-1];
    const std::int64_t k = draw.among({draw.between(1, 8), draw.between(0, length), length});
    conform(some_dtype(draw), shape, std::min(k, length), draw);
  }
}

TEST_P(TopK, LongRowsAndFullSorts) {
  Draw draw{75};
  const bool is_thorough = GetParam() != Device::cpu();
  const std::vector<std::array<std::int64_t, 3>> cases{
      {1, 128256, 50}, {3, 20001, 1},     {2, 40000, 1000}, {1, 70000, 4100}, {2, 4096, 4096},
      {2, 4097, 4097}, {1, 21000, 21000}, {2, 13000, 5000}, {140, 1500, 40}};
  for (const auto& [rows, length, k] : cases) {
    for (const DType dtype : {DType::bf16, DType::f32, DType::f64, DType::i64}) {
      if (!HasFailure() && (is_thorough || draw.one_in(2))) conform(dtype, {rows, length}, k, draw);
    }
  }
  if (is_thorough) {
    EXPECT_THAT(ran_, ElementsAre("one_block", "tournament"));
  }
}

TEST_P(TopK, RowsAreTakenInBatchesThatFitTheWorkspace) {
  Draw draw{76};
  ctx().set_workspace_limit(300'000);
  conform(DType::f32, {5, 9000}, 9000, draw);
  EXPECT_LE(ctx().workspace_size(), 300'000);
  ctx().set_workspace_limit(0);
  conform(DType::f32, {1, 30000}, 1000, draw);
}

TEST_P(TopK, NanLeadsAndEqualsKeepTheirOrderAndTheirBits) {
  const float nan = std::nanf("");
  for (const DType dtype : real_dtypes) {
    Tensor largest = ctx().empty(dtype, {7});
    Tensor indices = ctx().empty(DType::i32, {7});
    const Tensor x = tensor({-0.0F, -nan, 0.0F, HUGE_VALF, -HUGE_VALF, nan, -0.0F}, {7}, dtype);
    top_k(ctx(), x, largest, indices);
    EXPECT_THAT(values(indices), ElementsAre(1, 5, 3, 0, 2, 6, 4));
    const Floats found = values(largest);
    EXPECT_TRUE(std::signbit(found[3]) && !std::signbit(found[4]) && std::signbit(found[5]));
  }
}

TEST_P(TopK, IntegersKeepEveryBit) {
  std::vector<std::int64_t> elements{INT64_MAX - 1, INT64_MIN + 1, INT64_MAX, INT64_MIN};
  Tensor largest = ctx().empty(DType::i64, {4});
  Tensor indices = ctx().empty(DType::i32, {4});
  const Tensor x = ctx().upload(ConstView{elements});
  top_k(ctx(), x, largest, indices);
  ctx().download(largest, View{elements});
  EXPECT_THAT(elements, ElementsAre(INT64_MAX, INT64_MAX - 1, INT64_MIN + 1, INT64_MIN));
  EXPECT_THAT(values(indices), ElementsAre(2, 0, 1, 3));
}

TEST_P(TopK, WrongCallsAreRefusedByName) {
  const Tensor x = full(1, {2, 3});
  Tensor largest = full(7, {2, 4});
  Tensor indices = ctx().empty(DType::i32, {2, 4});
  EXPECT_THAT([&] { top_k(ctx(), x, largest, indices); }, refuses("values", "no larger"));
  EXPECT_THAT([&] { top_k(ctx(), x, largest.slice(1, 0, 2), indices); }, refuses("indices"));
  const Tensor number = full(1, {});
  EXPECT_THAT([&] { top_k(ctx(), number, largest, indices); }, refuses("x", "no dimension"));
  const ConstView endless = x.slice(1, 0, 1).broadcast_to({2, std::int64_t{1} << 32U});
  EXPECT_THAT([&] { top_k(ctx(), endless, largest, indices); }, refuses("indices", "cannot index"));
  EXPECT_THAT([&] { top_k_shape({2, 3}, 4); }, refuses("k"));
  EXPECT_THAT([&] { top_k_shape({2, 3}, -1); }, refuses("k"));
  EXPECT_THAT(values(largest), testing::Each(7));
}

GEMMET_ON_CPU_AND_CUDA(TopK);

}  // namespace
}  // namespace gemmet::test
