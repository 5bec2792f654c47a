// AMD's real rocBLAS on a pretend device, where it checks each call and picks its kernel, and none
// runs. Its own log shows how it understood the call.

#include <fmt/core.h>

#include "rocm/support.hpp"
#include "support/draw.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class RocmTrace : public WithHandle {
 protected:
  void SetUp() override {
    WithHandle::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    launches_ = hip_symbol<long()>("stand_in_launches");
    log_ = secure_getenv("ROCBLAS_LOG_PATH");
    if (launches_ == nullptr || log_ == nullptr) GTEST_SKIP() << "rocm.real_trace runs these";
  }

  /// What the second of two calls logs, as the first is planned too. It must launch a kernel.
  std::string log_of(const std::function<void()>& call) {
    call();
    const std::size_t before = contents_of(log_).size();
    const long launched = launches_();
    call();
    EXPECT_GT(launches_(), launched);
    return contents_of(log_).substr(before);
  }

  Tensor empty(DType dtype, const Dims& shape) { return ctx().empty(dtype, shape); }

 private:
  long (*launches_)() = nullptr;
  const char* log_ = nullptr;
};

/// An address as rocBLAS logs it.
std::string at(const ConstView& view) { return fmt::format("{}", view.data()); }

/// One whole line of the trace. gemmet's calls all have atomics off.
template <class... Values>
auto logs(const char* call, const Values&... values) {
  return HasSubstr(fmt::format(fmt::runtime(call), values...) + ",atomics_not_allowed\n");
}

TEST_F(RocmTrace, ARowMajorBatchWithABiasAndAResidual) {
  const Tensor x = empty(DType::f16, {5, 30, 20});
  const Tensor w = empty(DType::f16, {5, 40, 20});
  const Tensor residual = empty(DType::f32, {5, 30, 48});
  const Tensor bias = empty(DType::f32, {40});
  Tensor y = empty(DType::f32, {5, 30, 40});
  EXPECT_THAT(
      log_of([&] {
        matmul(ctx(), x, w.t(), y,
               {.alpha = 2, .bias = bias, .residual = residual.slice(2, 0, 40)});
      }),
      AllOf(logs("rocblas_gemm_strided_batched_ex,T,N,40,30,20,2,{},f16_r,20,800,{},f16_r,20,600,1,"
                 "{},f32_r,48,1440,{},f32_r,40,1200,5,f32_r,0,0,none",
                 at(w), at(x), at(residual), at(y)),
            logs("rocblas_axpy_strided_batched_ex,40,1,f32_r,{},f32_r,1,0,{},f32_r,1,40,150,f32_r",
                 at(bias), at(y))));
}

TEST_F(RocmTrace, AMixedProductWithASolutionAndFlags) {
  Tensor a = empty(DType::bf16, {64, 64});
  Tensor c = empty(DType::f32, {64, 64});
  const rocblas::Input input{vendor::Span<BFloat16>{a.view()}, 64};
  const rocblas::Output output{vendor::Span<float>{c.view()}, 64};
  const rocblas::GemmShape shape{60, 50, 40, rocblas::Operation::none,
                                 rocblas::Operation::transpose};
  const std::int32_t solution =
      rocblas::gemm_solutions(handle(), shape, {2, 3}, input, input, output).at(0);
  EXPECT_THAT(
      log_of([&] {
        rocblas::gemm(handle(), shape, {2, 3}, input, input, output,
                      {.algorithm = rocblas::GemmAlgorithm::solution_index,
                       .solution = solution,
                       .flags = rocblas::GemmFlag::use_cu_efficiency});
      }),
      HasSubstr(fmt::format(
          "-f gemm_ex --transposeA N --transposeB T -m 60 -n 50 -k 40 --alpha 2 --a_type bf16_r "
          "--lda 64 --b_type bf16_r --ldb 64 --beta 3 --c_type f32_r --ldc 64 --d_type f32_r --ldd "
          "64 --compute_type f32_r --algo 1 --solution_index {} --flags 2",
          solution)));
  EXPECT_TRUE(handle().layer_mode().has({rocblas::LayerFlag::trace, rocblas::LayerFlag::bench}));
}

TEST_F(RocmTrace, RowMajorTrianglesChangeSides) {
  Tensor a = empty(DType::c64, {6, 6});
  Tensor b = empty(DType::c64, {6, 9});
  EXPECT_THAT(log_of([&] {
                blas::trsm(ctx(), a.h(), b,
                           {.triangle = blas::Triangle::upper, .unit_diagonal = true, .alpha = 3});
              }),
              logs("rocblas_ctrsm,R,U,C,U,9,6,(3,0),{},6,{},9", at(a), at(b)));
  EXPECT_THAT(log_of([&] { blas::syrk(ctx(), b, a, {.alpha = 2, .beta = 3}); }),
              logs("rocblas_csyrk,U,T,6,9,(2,0),{},9,(3,0),{},6", at(b), at(a)));
}

TEST_F(RocmTrace, LevelTwoAndATransposition) {
  Tensor a = empty(DType::f64, {7, 10});
  Tensor turned = empty(DType::f64, {10, 7});
  const Tensor x = empty(DType::f64, {20});
  Tensor y = empty(DType::f64, {7});
  EXPECT_THAT(log_of([&] { blas::gemv(ctx(), a, x.slice(0, 0, 20, 2), y, {2, 3}); }),
              logs("rocblas_dgemv,T,10,7,2,{},10,{},2,3,{},1", at(a), at(x), at(y)));
  EXPECT_THAT(log_of([&] { blas::ger(ctx(), y, x.slice(0, 0, 20, 2), a, {2}); }),
              logs("rocblas_dger,10,7,2,{},2,{},1,{},10", at(x), at(y), at(a)));
  EXPECT_THAT(log_of([&] { copy(ctx(), a.t(), turned); }),
              logs("rocblas_dcopy_strided_batched,7,{},10,1,{},1,7,10", at(a), at(turned)));
}

TEST_F(RocmTrace, AReversedVectorStartsAtItsLowestElement) {
  Tensor storage = empty(DType::c128, {20});
  Tensor y = empty(DType::c128, {10});
  const View x = storage.slice(0, 18, -1, -2);
  EXPECT_THAT(log_of([&] { blas::axpy(ctx(), 2, x, y); }),
              logs("rocblas_zaxpy,10,(2,0),{},-2,{},1", at(storage), at(y)));
  EXPECT_THAT(log_of([&] { blas::swap(ctx(), x, y); }),
              logs("rocblas_zswap,10,{},-2,{},1", at(storage), at(y)));
  EXPECT_THAT(log_of([&] { blas::dotc(ctx(), x, y); }),
              logs("rocblas_zdotc,10,{},-2,{},1", at(storage), at(y)));
  // These would do nothing under a negative increment.
  EXPECT_THAT(log_of([&] { blas::scal(ctx(), 2, x); }),
              logs("rocblas_zscal,10,(2,0),{},2", at(storage)));
  EXPECT_THAT(log_of([&] { blas::asum(ctx(), x); }), logs("rocblas_dzasum,10,{},2", at(storage)));
  EXPECT_THAT(log_of([&] { blas::nrm2(ctx(), x); }), logs("rocblas_dznrm2,10,{},2", at(storage)));
  EXPECT_THAT(
      log_of([&] { rocblas::iamax(handle(), 10, vendor::Span<std::complex<double>>{y.view()}); }),
      logs("rocblas_izamax,10,{},1", at(y)));
}

TEST_F(RocmTrace, RandomProductsAreAccepted) {
  Draw draw{62};
  for (unsigned done = 0; done < draw_count(); ++done) {
    const MatmulCase call = draw.matmul();
    EXPECT_NO_THROW(run_unchecked(ctx(), call)) << done;
  }
}

TEST_F(RocmTrace, LargeRoutinesGetTheMemoryThatTheyAskedFor) {
  for (const DType dtype : {DType::f32, DType::f64, DType::c64, DType::c128}) {
    for (const std::int64_t n : {33, 128, 1500}) {
      const Tensor a = empty(dtype, {n, n});
      Tensor b = empty(dtype, {n, n});
      Tensor y = empty(dtype, {n});
      const ConstView all = a.reshape({-1});
      for (const blas::Side side : {blas::Side::left, blas::Side::right}) {
        EXPECT_NO_THROW(blas::trsm(ctx(), a, b, {.side = side, .alpha = 2}));
      }
      EXPECT_NO_THROW(blas::trsm(ctx(), a.t(), y.reshape({n, 1})));
      EXPECT_NO_THROW(blas::syrk(ctx(), a, b, {.beta = 1}));
      EXPECT_NO_THROW(blas::gemv(ctx(), a, all.slice(0, 0, n), y));
      EXPECT_NO_THROW(blas::gemv(ctx(), a.t(), all.slice(0, 0, n), y, {1, 1}));
      EXPECT_NO_THROW(matmul(ctx(), all.reshape({1, -1}), all.reshape({-1, 1}),
                             y.slice(0, 0, 1).reshape({1, 1})));
      EXPECT_NO_THROW(matmul(ctx(), a, a, b));
      EXPECT_NO_THROW(blas::dotc(ctx(), all, all));
      EXPECT_NO_THROW(blas::nrm2(ctx(), all));
      EXPECT_NO_THROW(blas::iamax(ctx(), all));
    }
  }
}

}  // namespace
}  // namespace gemmet::test
