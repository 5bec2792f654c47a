// The numbers that the rocBLAS wrapper's routines give.

#include "rocm/support.hpp"

namespace gemmet::test {
namespace {

using namespace rocblas;
using rocblas::Input, rocblas::Scalar;
using testing::Each;
using testing::ElementsAre;

class RocmRoutines : public WithHandle {
 protected:
  template <class T>
  void every_routine() {
    using Values = std::vector<T>;
    const auto x = buffer<T>({3, 9, -4});
    const auto y = buffer<T>({10, 20});
    EXPECT_EQ(asum(handle(), 2, {x, 2}), 7);
    EXPECT_NEAR(nrm2(handle(), 2, {x, 2}), 5, 1e-6);
    EXPECT_EQ(iamax(handle(), 2, {x, 2}), 2);
    EXPECT_EQ(dot(handle(), 2, {x, -2}, y), 20.0);
    axpy(handle(), 2, 2, {x, 2}, y);
    scal(handle(), 2, OnDevice{x}, y);
    EXPECT_EQ(read(y), (Values{48, 36}));
    swap(handle(), 2, x, y);
    rocblas::copy(handle(), 2, {y, -1}, x);
    EXPECT_EQ(read(x), (Values{9, 3, -4}));

    const auto a = buffer<T>({1, 2, 0, 4});
    gemv(handle(), Operation::transpose, 2, 2, {1, 1}, {a, 2}, x, y);
    EXPECT_EQ(read(y), (Values{18, 21}));
    const auto c = buffer<T>({0, 0, 7, 0});
    syrk(handle(), Fill::lower, Operation::none, 2, 2, {}, {a, 2}, {c, 2});
    EXPECT_EQ(read(c), (Values{1, 2, 7, 20}));
    ger(handle(), 2, 2, -1, x, {x, 2}, {c, 2});
    EXPECT_EQ(read(c), (Values{-80, -25, 43, 32}));
    trsm(handle(), {2, 1}, 2, {a, 2}, {y, 2});
    EXPECT_EQ(read(y), (Values{36, -7.5}));
  }
};

TEST_F(RocmRoutines, EachInEveryType) {
  every_routine<float>();
  every_routine<double>();
  every_routine<std::complex<float>>();
  every_routine<std::complex<double>>();
}

TEST_F(RocmRoutines, ResultsMayStayOnTheDeviceAndSomeFormsConjugate) {
  using Complex = std::complex<float>;
  const auto x = buffer<Complex>({{0, 2}, {3, 4}});
  const auto results = buffer<Complex>({0, 0, 0});
  const auto reals = buffer<float>({0, 0});
  const auto index = buffer<int>({0});
  dot(handle(), 1, x, x, results);
  dotc(handle(), 1, x, x, results.subspan(1, 1));
  gerc(handle(), 1, 1, 2, x, x, results.subspan(2, 1));
  asum(handle(), 2, x, reals);
  nrm2(handle(), 1, x.subspan(1, 1), reals.subspan(1, 1));
  iamax(handle(), 2, x, index);
  EXPECT_THAT(read(results), ElementsAre(-4.0F, 4.0F, 8.0F));
  EXPECT_THAT(read(reals), ElementsAre(9, 5));
  EXPECT_THAT(read(index), ElementsAre(2));
}

TEST_F(RocmRoutines, GemmTakesMixedTypesBatchesAnAddendAndEachSolution) {
  const auto halves = buffer(std::vector(8, Float16{2}));
  const auto addend = buffer<float>({1, 2, 3, 4});
  const auto out = buffer(Floats(8));
  const GemmShape shape{.m = 2, .n = 2, .k = 2, .op_a = Operation::transpose, .batch = 2};
  GemmOptions options{.addend = Input{addend, 2, 0}};
  const auto product = [&](const auto& call) {
    return call(handle(), shape, {0.5, 1}, {halves, 2, 4}, {halves, 2, 0}, {out, 2, 4}, options);
  };
  product(gemm);
  EXPECT_THAT(read(out), ElementsAre(5, 6, 7, 8, 5, 6, 7, 8));
  const std::vector<std::int32_t> solutions = product(gemm_solutions);
  ASSERT_FALSE(solutions.empty());
  options.solution = solutions.back();
  EXPECT_THAT([&] { product(gemm); }, refuses("solution"));
  options.algorithm = GemmAlgorithm::solution_index;
  hip::fill_bytes(out, 0, handle().stream());
  product(gemm);
  EXPECT_THAT(read(out), ElementsAre(5, 6, 7, 8, 5, 6, 7, 8));

  const auto bytes = buffer(std::vector<std::int8_t>(16, 100));
  const auto sums = buffer(std::vector(16, 1));
  gemm(handle(), {4, 4, 4}, {1, 1}, {bytes, 4}, {bytes, 4}, {sums, 4});
  EXPECT_THAT(read(sums), Each(40001));
  EXPECT_THROW(gemm(handle(), {2, 2, 2}, {}, {bytes, 2}, {halves, 2}, {out, 2}), Unsupported);
}

TEST_F(RocmRoutines, WrongCallsAreRefusedByName) {
  const auto x = buffer<float>({1, 2, 3, 4});
  const auto y = buffer<float>({5, 6, 7, 8});
  const auto wide = buffer<double>({1, 2, 3, 4});
  EXPECT_THAT([&] { asum(handle(), 5, x); }, refuses("x", "needs 20"));
  EXPECT_THAT([&] { nrm2(handle(), 2, {x, -1}); }, refuses("x", "positive"));
  EXPECT_THAT([&] { iamax(handle(), -1, x); }, refuses("n"));
  EXPECT_THAT([&] { dot(handle(), 2, x, wide); }, refuses("y", "f64"));
  EXPECT_THAT([&] { axpy(handle(), 2, OnDevice{wide}, x, y); }, refuses("alpha", "f64"));
  EXPECT_THAT([&] { axpy(handle(), 2, 1, {x, 1, 2}, {y, 1, 1}, 2); }, refuses("y", "repeats"));
  EXPECT_THAT([&] { gemv(handle(), Operation::none, 2, 2, {}, {x, 2}, {x, 0}, y); },
              refuses("x", "0"));
  EXPECT_THAT([&] { ger(handle(), 2, 2, 1, x, y, {y, 2}); }, refuses("a", "overlaps y"));
  EXPECT_THAT([&] { gemm(handle(), {2, 2, 2}, {}, {x, 1}, {x, 2}, {y, 2}); },
              refuses("a", "leading"));
  EXPECT_THAT(
      [&] { gemm(handle(), {2, 1, 1}, {}, {x, 2}, x, {y, 2}, {Input{y.subspan(1, 2), 2}}); },
      refuses("c", "addend"));
  EXPECT_THAT([&] { trsm(handle(), {2, 3}, 1, {x, 2}, {y, 2}); }, refuses("b", "needs"));
  EXPECT_THAT(read(y), ElementsAre(5, 6, 7, 8));
}

TEST_F(RocmRoutines, SizesPastThirtyTwoBitsNeedARecentRelease) {
  const auto x = buffer<float>({-3});
  const auto call = [&] { return asum(handle(), 1, {x, std::int64_t{1} << 32U}); };
  if (version() >= vendor::Version{4, 1}) {
    EXPECT_EQ(call(), 3);
  } else {
    EXPECT_THAT(call, testing::ThrowsMessage<Unsupported>(testing::HasSubstr("rocblas_sasum_64")));
  }
}

}  // namespace
}  // namespace gemmet::test
