// Level 1 on arrays of any rank, against the reference on their elements in row-major order.

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "support/candidates.hpp"
#include "support/conformance.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using Complex = std::complex<double>;
using testing::ElementsAre;

/// A host array's elements as a vector, in row-major order.
Tensor flattened(const ConstView& array) {
  Context host{Device::cpu()};
  Tensor vector = host.empty(array.dtype(), {array.layout().element_count()});
  host.copy(array, vector.reshape(array.shape()));
  return vector;
}

class Level1OfAnyRank : public DeviceTest {
 protected:
  void check(DType dtype, const Dims& shape, const Placement& of_x, const Placement& of_y) {
    Array x{ctx(), dtype, shape, of_x, 1};
    Array y{ctx(), dtype, shape, of_y, 2};
    SCOPED_TRACE(x.text() + " and " + y.text());
    if (!skips_reductions_) check_reductions(x, y);
    check_updates(x, y, of_x.repeated == 0);
  }

  void limit_workspace(std::size_t bytes) {
    ctx().set_workspace_limit(bytes);
    // AMD's reductions must stage their operands whole.
    skips_reductions_ = GetParam().kind() == DeviceKind::rocm;
  }

 private:
  bool skips_reductions_ = false;

  void check_reductions(Array& x, Array& y) {
    const Tensor xs = flattened(x.initial());
    const Tensor ys = flattened(y.initial());
    const DType sum = detail::accumulator_of(xs.dtype());
    const DType real = detail::real_part_of(sum);
    EXPECT_TRUE(reference::asum(xs, real).accepts(blas::asum(ctx(), x.on_device()), real));
    EXPECT_TRUE(reference::nrm2(xs, real).accepts(blas::nrm2(ctx(), x.on_device()), real));
    EXPECT_EQ(blas::iamax(ctx(), x.on_device()), reference::iamax(xs).value.real());
    EXPECT_TRUE(reference::dot(xs, ys, sum)
                    .accepts(blas::dot<Complex>(ctx(), x.on_device(), y.on_device()), sum));
    EXPECT_TRUE(reference::dot(xs.conj(), ys, sum)
                    .accepts(blas::dotc(ctx(), x.on_device(), y.on_device()), sum));
    expect_unchanged({&x, &y});
  }

  void check_updates(Array& x, Array& y, bool is_x_writable) {
    const Tensor flat_x = flattened(x.initial());
    const Tensor flat_y = flattened(y.initial());
    const ConstView xs = flat_x;
    const ConstView ys = flat_y;
    const Dims row_major = Layout{xs.dtype(), x.initial().shape()}.strides();
    const auto axpy = [&](double alpha, const ConstView& term, const ConstView* addend) {
      return expecting(y, [&](const Dims& index) {
        return reference::axpy(alpha, term, addend, detail::offset_of(index, row_major));
      });
    };
    const auto copy_of = [](Array& source, Array& destination) {
      return expecting(destination, [&](const Dims& index) {
        return reference::Expected{reference::read(source.initial(), index)};
      });
    };
    const View on_x = x.on_device();
    const View on_y = y.on_device();
    verify({axpy(0.5, xs, &ys)}, "axpy", [&] { blas::axpy(ctx(), 0.5, on_x, on_y); });
    verify({axpy(0.5, ys, &ys)}, "axpy in place", [&] { blas::axpy(ctx(), 0.5, on_y, on_y); });
    verify({axpy(-3, ys, nullptr)}, "scal", [&] { blas::scal(ctx(), -3, on_y); });
    verify({copy_of(x, y)}, "copy", [&] { blas::copy(ctx(), on_x, on_y); });
    expect_unchanged({&x});
    if (!is_x_writable) return;
    verify({copy_of(x, y), copy_of(y, x)}, "swap", [&] { blas::swap(ctx(), on_x, on_y); });
  }
};

TEST_P(Level1OfAnyRank, DenseArraysNeedNoStaging) {
  // Less than one copy of the array, which only AMD's nrm2 needs, to scale it.
  if (GetParam().kind() != DeviceKind::rocm) ctx().set_workspace_limit(64 << 10);
  check(DType::f32, {}, {}, {});
  check(DType::f32, {3, 1, 90, 70}, {}, {});
}

TEST_P(Level1OfAnyRank, EveryDtypeInMixedLayouts) {
  for (const DType dtype : floating_dtypes) {
    if (lacks_sums(GetParam(), dtype)) continue;
    check(dtype, {2, 3, 5, 7}, channels_last(), channels_last());
    check(dtype, {9, 13}, column_major(), {});
    check(dtype, {9, 13}, {.gap = 3}, {.gap = 1, .offset = 1});
    check(dtype, {9, 13}, {.repeated = 1}, {.reversed = 2});
  }
}

TEST_P(Level1OfAnyRank, ArraysTooLargeToStage) {
  limit_workspace(16 << 10);
  check(DType::f32, {301, 131}, column_major(), {});
  check(DType::c64, {3, 5, 37, 41}, channels_last(), {.gap = 1, .offset = 1});
  check(DType::f64, {2, 9001}, {.gap = 3}, {.reversed = 1});
}

TEST_P(Level1OfAnyRank, EveryDtypeWithNoWorkspace) {
  limit_workspace(0);
  for (const DType dtype : floating_dtypes) {
    // rocBLAS has no 16-bit swap, so there even two vectors pass through the workspace.
    if (GetParam().kind() == DeviceKind::rocm && detail::is_16_bit_float(dtype)) continue;
    check(dtype, {2, 3, 5, 7}, channels_last(), {});
    check(dtype, {9, 13}, {.gap = 3}, {.gap = 1, .offset = 1});
    check(dtype, {9, 13}, {.repeated = 1}, {.reversed = 2});
  }
}

TEST_P(Level1OfAnyRank, SumsOfIntegersAreExact) {
  // With the first limit the operands are staged, and with the others gathered.
  for (const std::size_t limit : {16 << 20, 16 << 10, 0}) {
    if (limit < (1 << 20) && GetParam().kind() == DeviceKind::rocm) continue;
    ctx().set_workspace_limit(limit);
    for (const DType dtype : floating_dtypes) {
      if (lacks_sums(GetParam(), dtype)) continue;
      Array x{ctx(), dtype, {151, 131}, column_major(), 1};
      Array y{ctx(), dtype, {151, 131}, {.gap = 1}, 2};
      for (Array* const array : {&x, &y}) {
        array->make_integers(9);
        array->reset();
      }
      SCOPED_TRACE(x.text() + " under a limit of " + std::to_string(limit));
      const Tensor xs = flattened(x.initial());
      const Tensor ys = flattened(y.initial());
      const DType sum = detail::accumulator_of(dtype);
      EXPECT_EQ(blas::asum(ctx(), y.on_device()),
                reference::asum(ys, detail::real_part_of(sum)).value.real());
      EXPECT_EQ(blas::dot<Complex>(ctx(), x.on_device(), y.on_device()),
                reference::dot(xs, ys, sum).value);
      EXPECT_EQ(blas::iamax(ctx(), x.on_device()), reference::iamax(xs).value.real());
    }
  }
}

TEST_P(Level1OfAnyRank, RandomLayouts) {
  Draw draw{11};
  for (unsigned done = 0; done < draw_count(); ++done) {
    const int rank = static_cast<int>(draw.between(2, 4));
    Dims shape;
    while (shape.size() < rank) shape.push_back(draw.between(1, 6));
    const DType dtype = floating_dtypes[draw.between(2, 5)];
    const Placement of_x = draw.placement(rank, {}, true);
    check(dtype, shape, of_x, draw.placement(rank, {}, false));
  }
}

TEST_P(Level1OfAnyRank, IamaxTakesTheFirstInRowMajorOrder) {
  const Tensor matrix = tensor({1, 2, -9, 9, 5, 6}, Layout::column_major(DType::f32, {2, 3}));
  EXPECT_EQ(blas::iamax(ctx(), matrix), 2);
  EXPECT_EQ(blas::iamax(ctx(), matrix.t()), 1);
}

TEST_P(Level1OfAnyRank, EmptyArrays) {
  Tensor empty = ctx().empty(DType::f32, {3, 0, 2});
  EXPECT_EQ(blas::asum(ctx(), empty.t()), 0);
  EXPECT_EQ(blas::dot(ctx(), empty, empty), 0);
  EXPECT_EQ(blas::iamax(ctx(), empty), std::nullopt);
  blas::scal(ctx(), 2, empty);
}

TEST_P(Level1OfAnyRank, StagedCallsAreCaptured) {
  Tensor matrix = tensor({1, 2, 3, 4, 5, 6}, {2, 3});
  Tensor factor = full(2, {});
  Tensor sum = full(0, {});
  const Graph graph{ctx(), [&] {
                      blas::scal(ctx(), factor, matrix.slice(1, 0, 2));
                      blas::asum(ctx(), matrix.slice(1, 1, 3), sum);
                    }};
  graph.launch(ctx());
  EXPECT_THAT(values(matrix), ElementsAre(4, 8, 3, 16, 20, 6));
  EXPECT_EQ(ctx().item(sum), 37);
}

TEST_P(Level1OfAnyRank, RefusesAnotherShapeOrAnOverlap) {
  Tensor x = full(1, {2, 2});
  Tensor y = full(1, {4});
  EXPECT_THAT([&] { blas::axpy(ctx(), 1, x, y); }, refuses("y"));
  EXPECT_THAT([&] { blas::dot(ctx(), x, y); }, refuses("y"));
  EXPECT_THAT([&] { blas::axpy(ctx(), 1, x.t(), x); }, refuses("y"));
}

GEMMET_ON_EVERY_DEVICE(Level1OfAnyRank);

}  // namespace
}  // namespace gemmet::test
