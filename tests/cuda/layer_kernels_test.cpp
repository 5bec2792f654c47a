// The fast paths of copies, row operations, pooling and arithmetic, each seen to run.

#include <cmath>

#include "reference/layers.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using LayerKernels = CudaTest;
using testing::Contains;

TEST_F(LayerKernels, StripsTransposeShortRowsOfAnyLength) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const Dims& shape :
         {Dims{3, 200, 7, 7}, {2, 72, 14, 14}, {2, 3, 40, 101}, {2, 8, 1, 383}}) {
      for (const bool is_to_last : {true, false}) {
        Array x{ctx(), dtype, shape, is_to_last ? Placement{} : channels_last(), 1};
        Array out{ctx(), dtype, shape, is_to_last ? channels_last() : Placement{}, 2};
        const Output expected = expecting(out, [&](const Dims& index) {
          return reference::converted(reference::read(x.initial(), index), dtype);
        });
        expect_no_tolerance(expected);
        EXPECT_THAT(verify_every_way(ctx(), {&x}, {expected},
                                     [&] { copy(ctx(), x.on_device(), out.on_device()); }),
                    Contains("strips"));
      }
    }
  }
}

// Many rows give each thread several vectors, and an odd length gives each row other ends.
TEST_F(LayerKernels, RowsInRegisters) {
  for (const DType dtype : {DType::f16, DType::f32}) {
    for (const Dims& shape : {Dims{37, 5}, {12'000, 197}, {3000, 768}, {3, 4096}}) {
      Array x{ctx(), dtype, shape, {}, 1};
      Array scale{ctx(), dtype, {shape[1]}, {}, 2};
      Array bias{ctx(), dtype, {shape[1]}, {}, 3};
      Array out{ctx(), dtype, shape, {}, 4};
      constexpr std::int64_t samples = 300;
      const Output shares = expecting(
          out,
          [&](const Dims& index) {
            return reference::softmax(x.initial(), {}, false, index)[index[1]];
          },
          samples);
      EXPECT_THAT(verify_every_way(ctx(), {&x}, {shares},
                                   [&] { softmax(ctx(), x.on_device(), out.on_device()); }),
                  Contains("register_rows"));
      if (shape[1] % 8 != 0) continue;
      const Output normalised = expecting(
          out,
          [&](const Dims& index) {
            return reference::norm(x.initial(), {.scale = scale.initial(), .bias = bias.initial()},
                                   true, {index[0], 0})
                .values[index[1]];
          },
          samples);
      EXPECT_THAT(verify_every_way(ctx(), {&x, &scale, &bias}, {normalised},
                                   [&] {
                                     layer_norm(
                                         ctx(), x.on_device(), out.on_device(),
                                         {.scale = scale.on_device(), .bias = bias.on_device()});
                                   }),
                  Contains("register_rows"));
    }
  }
}

// Each length of row gives the threads another number of elements, and of idle slots.
TEST_F(LayerKernels, ShortRowsShareOutExactly) {
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (const Dims& shape : {Dims{5, 3}, {300, 49}, {9001, 49}, {2100, 255}, {7, 256}}) {
      // Two columns of each row get half each, and they move along from row to row.
      const auto is_kept = [&](const Dims& index) { return (index[0] + index[1]) % shape[1] < 2; };
      Array x{ctx(), dtype, shape, {}, 1};
      Array out{ctx(), dtype, shape, {}, 2};
      const Output halves = expecting(out, [&](const Dims& index) {
        write(x.initial(), index, is_kept(index) ? 0 : -INFINITY);
        return reference::converted(is_kept(index) ? 0.5 : 0, dtype);
      });
      x.reset();
      EXPECT_THAT(verify_every_way(ctx(), {&x}, {halves},
                                   [&] { softmax(ctx(), x.on_device(), out.on_device()); }),
                  testing::IsSupersetOf({"short_rows", "register_rows"}));
    }
  }
}

// Rows of alternating signs have a mean of 0 and a variance of 1.
TEST_F(LayerKernels, NormsOfSignsAreExact) {
  for (const Dims& shape : {Dims{9001, 50}, {33, 96}, {70, 768}}) {
    const auto sign = [](const Dims& index) { return (index[0] + index[1]) % 2 == 0 ? 1.0 : -1.0; };
    Array x{ctx(), DType::f16, shape, {}, 1};
    Array scale{ctx(), DType::f16, {shape[1]}, {}, 2};
    Array bias{ctx(), DType::f16, {shape[1]}, {}, 3};
    Array out{ctx(), DType::f16, shape, {}, 4};
    scale.make_integers(9);
    // No result is 0, which alone would show the rounding of the variance.
    bias.edit([](std::complex<double> value) { return std::round(9 * value.real()) + 0.5; });
    const Output expected = expecting(out, [&](const Dims& index) {
      write(x.initial(), index, sign(index));
      return reference::converted((sign(index) * reference::read(scale.initial(), {index[1]})) +
                                      reference::read(bias.initial(), {index[1]}),
                                  DType::f16);
    });
    for (Array* array : {&x, &scale, &bias}) array->reset();
    const LayerNormOptions options{
        .scale = scale.on_device(), .bias = bias.on_device(), .epsilon = 0};
    const auto ran = verify_every_way(ctx(), {&x, &scale, &bias}, {expected}, [&] {
      layer_norm(ctx(), x.on_device(), out.on_device(), options);
    });
    EXPECT_EQ(ran.contains("short_rows"), shape[1] <= 256);
    EXPECT_EQ(ran.contains("register_rows"), shape[1] % 8 == 0);
  }
}

TEST_F(LayerKernels, PoolingTakesChannelsInPiecesOfAnySize) {
  for (const DType dtype : {DType::f16, DType::f32, DType::f64, DType::i8}) {
    for (const std::int64_t channels : {13, 26, 12}) {
      if (dtype == DType::i8 && channels % 2 != 0) continue;
      Array x{ctx(), dtype, {2, channels, 9, 7}, channels_last(), 1};
      Array out{ctx(), dtype, {2, channels, 4, 3}, channels_last(), 2};
      x.make_integers(50);
      x.reset();
      const Output largest = expecting(out, [&](const Dims& index) {
        return reference::max_pool(x.initial(), {2, 2}, {}, index).value;
      });
      EXPECT_THAT(
          verify_every_way(ctx(), {&x}, {largest},
                           [&] { max_pool(ctx(), x.on_device(), {2, 2}, out.on_device()); }),
          Contains("channel_vectors"));
      if (dtype == DType::i8) continue;
      const Output quarters = expecting(out, [&](const Dims& index) {
        return reference::converted(reference::avg_pool(x.initial(), {2, 2}, {}, index).value,
                                    dtype);
      });
      EXPECT_THAT(
          verify_every_way(ctx(), {&x}, {quarters},
                           [&] { avg_pool(ctx(), x.on_device(), {2, 2}, out.on_device()); }),
          Contains("channel_vectors"));
    }
  }
}

TEST_F(LayerKernels, ArithmeticOnWholeVectorsAndInAnotherOrder) {
  const Dims shape{3, 40, 72};
  const auto subtracted = [&](DType dtype, const Dims& b_shape, const Placement& b_placement) {
    Array a{ctx(), dtype, shape, {}, 1};
    Array b{ctx(), dtype, b_shape, b_placement, 2};
    for (Array* array : {&a, &b}) {
      array->make_integers(60);
      array->reset();
    }
    const Output expected = expecting(a, [&](const Dims& index) {
      return reference::converted(
          reference::read(a.initial(), index) - reference::read(b.initial(), index), dtype);
    });
    expect_no_tolerance(expected);
    return verify_every_way(ctx(), {&b}, {expected},
                            [&] { subtract(ctx(), a.on_device(), b.on_device(), a.on_device()); });
  };
  for (const DType dtype : {DType::bf16, DType::f32, DType::i64, DType::c128}) {
    EXPECT_THAT(subtracted(dtype, shape, {}), Contains("whole_vectors"));
    EXPECT_THAT(subtracted(dtype, {72}, {}), Contains("whole_vectors"));
    EXPECT_THAT(subtracted(dtype, shape, column_major(3)), Contains("reorder"));
    EXPECT_THAT(subtracted(dtype, {40, 72}, column_major()), Contains("reorder"));
  }
}

}  // namespace
}  // namespace gemmet::test
