// The fast paths of copies, row operations and arithmetic, each seen to run.

#include "reference/arithmetic.hpp"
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

TEST_F(LayerKernels, ArithmeticOnWholeVectorsAndInAnotherOrder) {
  const Dims shape{3, 40, 72};
  const auto subtracted = [&](DType dtype, const Dims& b_shape, const Placement& b_placement) {
    Array a{ctx(), dtype, shape, {}, 1};
    Array b{ctx(), dtype, b_shape, b_placement, 2};
    const Output expected = expecting(a, [&](const Dims& index) {
      return reference::arithmetic("subtract", reference::read(a.initial(), index),
                                   reference::read(b.initial(), index), dtype);
    });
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
