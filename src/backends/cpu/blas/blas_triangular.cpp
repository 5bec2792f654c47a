#include "backends/common/errata.hpp"
#include "backends/cpu/blas/candidates.hpp"
#include "backends/cpu/blas/substitution.hpp"
#include "backends/cpu/common/blas_blocks.hpp"
#include "backends/cpu/common/scalars.hpp"
#include "core/integers.hpp"
#include "families/blas_form.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {
namespace {

namespace blas = vendor::openblas;

blas::Triangular call_of(const TriangularForm& form, bool is_unit,
                         const TriangularArguments& arguments) {
  return {form.m,
          form.n,
          form.is_upper,
          form.is_right,
          is_unit,
          value_of(arguments.alpha),
          {arguments.data.a, operation_as<blas::Operation>(form.a.transpose), form.a.leading},
          value_of(arguments.beta),
          arguments.data.out,
          form.out_leading};
}

void* out_from(const blas::Triangular& call, std::int64_t row, std::int64_t column, DType dtype) {
  return static_cast<std::byte*>(call.out) +
         ((row + (column * call.out_leading)) * bytes_of(dtype));
}

/// The triangle is cut into square blocks. A task is one of those off the diagonal, which is a
/// gemm, or two on it, which together are as much work.
class BlasSyrk final : public PlanFor<TriangularProblem> {
 public:
  BlasSyrk(const TriangularProblem& problem, const TriangularForm& form)
      : PlanFor("openblas"),
        form_(form),
        dtype_(problem.out.dtype),
        syrk_(blas::syrk(dtype_)),
        gemm_(blas::multiplier(dtype_)),
        threads_(threads_for(block_cost(form.m, form.m) / 2 * static_cast<double>(form.n), dtype_)),
        side_(fastest_side()) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const blas::Triangular call = call_of(form_, false, arguments);
    // With an alpha of 0 syrk does not read A, and gemm may.
    const bool is_single = real_part_of(dtype_) == DType::f32;
    const bool scales_only =
        is_single ? std::complex<float>{call.alpha} == 0.0F : call.alpha == 0.0;
    const std::int64_t blocks = divide_up(form_.m, side_);
    parallel_blas(scales_only ? 1 : task_count(blocks), threads_, [&](std::int64_t task) {
      if (scales_only) return syrk_(call);
      const std::int64_t pairs = divide_up<std::int64_t>(blocks, 2);
      if (task < pairs) {
        on_diagonal(call, 2 * task * side_);
        on_diagonal(call, ((2 * task) + 1) * side_);
        return;
      }
      std::int64_t far = 1;
      std::int64_t near = task - pairs;
      while (near >= far) near -= far++;
      off_diagonal(call, (form_.is_upper ? near : far) * side_,
                   (form_.is_upper ? far : near) * side_);
    });
  }

 private:
  static std::int64_t task_count(std::int64_t blocks) {
    return divide_up<std::int64_t>(blocks * blocks, 2);
  }

  std::int64_t fastest_side() const {
    const auto time = [&](std::int64_t side) {
      const std::int64_t waves = divide_up(task_count(divide_up(form_.m, side)), threads_);
      return static_cast<double>(waves) * block_cost(side, side);
    };
    if (threads_ == 1) return form_.m;
    std::int64_t best = block_length(form_.m, 2);
    for (std::int64_t blocks = 3; blocks <= 2 * threads_; ++blocks) {
      const std::int64_t side = block_length(form_.m, blocks);
      if (time(side) < time(best)) best = side;
    }
    return best;
  }

  std::int64_t length_from(std::int64_t first) const { return std::min(side_, form_.m - first); }

  void on_diagonal(blas::Triangular call, std::int64_t first) const {
    if (first >= form_.m) return;
    call.m = length_from(first);
    call.a = from_element(call.a, first, 0, bytes_of(dtype_));
    call.out = out_from(call, first, first, dtype_);
    syrk_(call);
  }

  void off_diagonal(const blas::Triangular& call, std::int64_t row, std::int64_t column) const {
    blas::Input transposed = from_element(call.a, column, 0, bytes_of(dtype_));
    transposed.operation = call.a.operation == blas::Operation::none ? blas::Operation::transpose
                                                                     : blas::Operation::none;
    gemm_({length_from(row), length_from(column), call.n, call.alpha,
           from_element(call.a, row, 0, bytes_of(dtype_)), transposed, call.beta,
           out_from(call, row, column, dtype_), call.out_leading});
  }

  TriangularForm form_;
  DType dtype_;
  blas::RunTriangular syrk_;
  blas::Multiply gemm_;
  std::int64_t threads_;
  std::int64_t side_;
};

/// The right-hand sides are divided among the threads.
class BlasTrsm final : public PlanFor<TriangularProblem> {
 public:
  BlasTrsm(const TriangularProblem& problem, const TriangularForm& form)
      : PlanFor("openblas"),
        form_(form),
        dtype_(problem.out.dtype),
        is_unit_(problem.triangle.is_unit),
        checks_diagonal_(find_erratum({VendorLibrary::openblas, blas::version()}, problem,
                                      Remedy::redo) != nullptr),
        trsm_(blas::trsm(dtype_)),
        right_hand_sides_(form.is_right ? form.m : form.n) {
    // A small solve runs far below gemm's speed, so threads pay off sooner.
    const auto order = static_cast<double>(form.is_right ? form.n : form.m);
    length_ = block_length(right_hand_sides_,
                           threads_for(4 * block_cost(form.m, form.n) * order, dtype_));
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const blas::Triangular call = call_of(form_, is_unit_, arguments);
    if (checks_diagonal_ && has_extreme_diagonal(call, dtype_)) return substitute(call, dtype_);
    const std::int64_t blocks = divide_up(right_hand_sides_, length_);
    parallel_blas(blocks, blocks, [&](std::int64_t block) {
      const std::int64_t first = block * length_;
      blas::Triangular part = call;
      (call.is_right ? part.m : part.n) = std::min(length_, right_hand_sides_ - first);
      part.out =
          call.is_right ? out_from(call, first, 0, dtype_) : out_from(call, 0, first, dtype_);
      trsm_(part);
    });
  }

 private:
  TriangularForm form_;
  DType dtype_;
  bool is_unit_;
  bool checks_diagonal_;
  blas::RunTriangular trsm_;
  std::int64_t right_hand_sides_;
  std::int64_t length_;
};

}  // namespace

Offer blas_triangular(const TriangularProblem& problem, const Planner& /*planner*/) {
  const auto form = triangular_form(problem);
  if (!form || std::max({form->m, form->n, form->a.leading, form->out_leading}) > int32_limit) {
    return refusal("OpenBLAS does not take this layout");
  }
  return problem.is_trsm ? offer<BlasTrsm>(problem, *form) : offer<BlasSyrk>(problem, *form);
}

}  // namespace gemmet::detail::cpu
