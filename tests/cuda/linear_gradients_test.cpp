// What a dense layer's backward pass does only with many rows. The data are exact.

#include <cmath>
#include <gemmet/backward/elementwise.hpp>
#include <gemmet/backward/matmul.hpp>

#include "support/candidates.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

class LinearGradients : public CudaTest {
 protected:
  Array integers(DType dtype, const Dims& shape, const Placement& placement = {}) {
    Array array{ctx(), dtype, shape, placement, ++seed_};
    array.make_integers(2);
    return array;
  }

  /// left right, added to what the gradient holds if it accumulates.
  static Output product(Array& gradient, const ConstView& left, const ConstView& right,
                        bool accumulate = false) {
    const auto expect = [&](const Dims& index) {
      return reference::matmul(left, right, gradient.initial(), {.beta = accumulate ? 1 : 0},
                               index);
    };
    return expecting(gradient, expect, 300);
  }

 private:
  unsigned seed_ = 0;
};

TEST_F(LinearGradients, SplitsTheSumsOfABias) {
  for (const std::int64_t rows : {1025, 3001}) {
    for (const auto& [columns, gap] : {std::pair{8, 0}, {264, 8}, {37, 1}}) {
      const bool accumulate = rows == 1025;
      const DType dtype = accumulate ? DType::f16 : DType::bf16;
      Array a = integers(dtype, {rows, 1});
      Array b = integers(dtype, {1, columns});
      Array dout = integers(dtype, {rows, columns}, {.gap = gap});
      Array dbias = integers(gap == 8 ? dtype : DType::f32, {1, columns}, {.step = 1 + gap});
      a.edit([](std::complex<double> /*value*/) { return 1; });
      write(dout.initial(), {rows - 1, 5}, std::nan(""));
      const Output sums = product(dbias, a.initial().t(), dout.initial(), accumulate);
      verify_every_way(ctx(), {&a, &b, &dout}, {sums}, [&] {
        matmul_backward(ctx(), a.on_device(), b.on_device(), dout.on_device(),
                        {.dbias = dbias.on_device(), .accumulate = accumulate},
                        {.bias = b.on_device()});
      });
    }
  }
}

TEST_F(LinearGradients, ASumThatIsSplitKeepsItsSign) {
  Array dout = integers(DType::bf16, {3001, 16});
  Array b = integers(DType::bf16, {1, 16});
  Array db = integers(DType::bf16, {1, 16});
  Array signs = integers(DType::bf16, {1, 3001});
  signs.edit([](std::complex<double> /*value*/) { return -1; });
  verify_every_way(ctx(), {&b, &dout}, {product(db, signs.initial(), dout.initial())}, [&] {
    subtract_backward(ctx(), dout.on_device(), b.on_device(), dout.on_device(),
                      {.db = db.on_device()});
  });
}

TEST_F(LinearGradients, ShareOneCopyOfAnUnalignedDout) {
  Array a = integers(DType::bf16, {520, 512});
  Array b = integers(DType::bf16, {512, 517}, column_major());
  Array dout = integers(DType::bf16, {520, 517});
  Array da = integers(DType::bf16, {520, 512});
  Array db = integers(DType::bf16, {512, 517}, column_major());
  const std::vector outputs{product(da, dout.initial(), b.initial().t()),
                            product(db, a.initial().t(), dout.initial())};
  verify_every_way(ctx(), {&a, &b, &dout}, outputs, [&] {
    matmul_backward(ctx(), a.on_device(), b.on_device(), dout.on_device(),
                    {.da = da.on_device(), .db = db.on_device()});
  });
}

}  // namespace
}  // namespace gemmet::test
