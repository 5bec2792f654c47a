// BLAS calls that are large enough to be cut into blocks. The inputs are small integers, so a block
// that is lost, done twice or out of place shows exactly.

#include "support/conformance.hpp"
#include "support/device_test.hpp"

namespace gemmet::test {
namespace {

using blas::Triangle;
using Value = std::complex<double>;

constexpr std::array dtypes{DType::f32, DType::c128};

class Blocks : public WithContext {
 protected:
  void SetUp() override { open(Device::cpu()); }

  Array integers(DType dtype, const Dims& shape, const Placement& placement, unsigned seed) {
    Array array{ctx(), dtype, shape, placement, seed};
    array.edit([](Value value) {
      return Value{std::round(2 * value.real()), std::round(2 * value.imag())};
    });
    array.reset();
    return array;
  }

  /// Row by row.
  std::vector<Value> elements(const ConstView& view) {
    std::vector<Value> all(view.layout().element_count());
    copy(ctx(), view, View{all, view.shape()});
    return all;
  }

  /// These strides are left to the tiled plan, which shares no offsets with the blocks.
  std::vector<Value> product(const ConstView& a, const ConstView& b) {
    const auto spread = [&](const ConstView& view) {
      return ctx().upload(view, Layout{DType::c128, view.shape(), {3 * view.shape()[1], 3}});
    };
    std::vector<Value> all(a.shape()[0] * b.shape()[1]);
    const std::array inputs{spread(a), spread(b)};
    matmul(ctx(), inputs[0], inputs[1], View{all, {a.shape()[0], b.shape()[1]}});
    return all;
  }

  static Placement order(unsigned is_column_major) {
    Placement placement = is_column_major != 0 ? column_major() : Placement{};
    placement.gap = 3;
    return placement;
  }
};

TEST_F(Blocks, ProductsInEveryOrder) {
  for (const auto& [m, n, k] :
       {std::array{97, 65, 90}, {1, 301, 200}, {301, 1, 200}, {5, 9, 4000}}) {
    for (unsigned bits = 0; bits < 8; ++bits) {
      const DType dtype = dtypes[(bits + (bits / 4)) % 2];
      Array a = integers(dtype, {m, k}, order(bits & 1U), 1);
      Array b = integers(dtype, {k, n}, order(bits & 2U), 2);
      Array out = integers(dtype, {m, n}, order(bits & 4U), 3);
      std::vector<Value> right = product(a.initial(), b.initial());
      const std::vector<Value> old = elements(out.initial());
      for (std::size_t at = 0; at < right.size(); ++at) right[at] += 2.0 * old[at];
      matmul(ctx(), a.on_device(), b.on_device(), out.on_device(), {.beta = 2});
      EXPECT_TRUE(elements(out.fetch()) == right) << a.text() << ", " << b.text();
      EXPECT_TRUE(out.guards_are_intact());
    }
  }
}

TEST_F(Blocks, ABatchOfFewerProductsThanThreads) {
  conform(ctx(), MatmulCase{.a_shape = {3, 65, 70}, .b_shape = {3, 70, 49}});
}

TEST_F(Blocks, SyrkWritesEachElementOfOneTriangleOnce) {
  constexpr std::int64_t n = 129;
  for (unsigned bits = 0; bits < 8; ++bits) {
    const DType dtype = dtypes[(bits + (bits / 4)) % 2];
    const bool is_upper = (bits & 4U) != 0;
    Array a = integers(dtype, {n, 150}, order(bits & 1U), 1);
    Array c = integers(dtype, {n, n}, order(bits & 2U), 2);
    const std::vector<Value> sums = product(a.initial(), a.initial().t());
    std::vector<Value> right = elements(c.initial());
    const auto update = [&](double alpha) {
      for (std::int64_t at = 0; at < n * n; ++at) {
        const bool is_written = is_upper ? at / n <= at % n : at / n >= at % n;
        if (is_written) right[at] = (alpha * sums[at]) + (2.0 * right[at]);
      }
      blas::syrk(ctx(), a.on_device(), c.on_device(),
                 {is_upper ? Triangle::upper : Triangle::lower, alpha, 2});
      EXPECT_TRUE(elements(c.fetch()) == right) << a.text() << ", " << c.text();
      EXPECT_TRUE(c.guards_are_intact());
    };
    update(-1);
    fill(ctx(), NAN, a.on_device());
    update(0);
  }
}

TEST_F(Blocks, TrsmSolvesEachRightHandSideOnce) {
  constexpr std::int64_t n = 40;
  for (unsigned bits = 0; bits < 8; ++bits) {
    const DType dtype = dtypes[(bits + (bits / 4)) % 2];
    const bool is_left = (bits & 4U) != 0;
    Array a = integers(dtype, {n, n}, order(bits & 1U), 1);
    for (std::int64_t at = 0; at < n * n; ++at) {
      if (at / n <= at % n) write(a.initial(), {at / n, at % n}, at / n == at % n ? 2 : 0);
    }
    a.reset();
    Array x = integers(dtype, is_left ? Dims{n, 101} : Dims{101, n}, order(bits & 2U), 2);
    const std::vector<Value> b =
        is_left ? product(a.initial(), x.initial()) : product(x.initial(), a.initial());
    for (std::int64_t at = 0, columns = x.initial().shape()[1]; at < std::ssize(b); ++at) {
      write(x.on_device(), {at / columns, at % columns}, -b[at]);
    }
    blas::trsm(ctx(), a.on_device(), x.on_device(),
               {.side = is_left ? blas::Side::left : blas::Side::right, .alpha = -1});
    EXPECT_TRUE(elements(x.fetch()) == elements(x.initial())) << a.text() << ", " << x.text();
    EXPECT_TRUE(x.guards_are_intact());
  }
}

}  // namespace
}  // namespace gemmet::test
