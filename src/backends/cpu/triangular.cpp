#include "backends/cpu/blas_blocks.hpp"
#include "backends/cpu/candidates.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/numbers.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/substitution.hpp"
#include "core/integers.hpp"
#include "plan/blas_form.hpp"
#include "plan/errata.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {
namespace {

namespace blas = vendor::openblas;

blas::Triangular call_of(const TriangularForm& form, bool is_unit, const Arguments& given) {
  const Arguments arguments = Epilogue::resolve(given);
  return {form.m,
          form.n,
          form.is_upper,
          form.is_right,
          is_unit,
          arguments.alpha.value,
          {arguments.data.a, operation_as<blas::Operation>(form.a.transpose), form.a.leading},
          arguments.beta.value,
          arguments.data.out,
          form.out_leading};
}

void* out_from(const blas::Triangular& call, std::int64_t row, std::int64_t column, DType dtype) {
  return static_cast<std::byte*>(call.out) +
         ((row + (column * call.out_leading)) * bytes_of(dtype));
}

/// The triangle is cut into square blocks. A task is one of those off the diagonal, which is a
/// gemm, or two on it, which together are as much work.
class BlasSyrk final : public Plan {
 public:
  BlasSyrk(const Problem& problem, const TriangularForm& form)
      : Plan("openblas"),
        form_(form),
        dtype_(problem.out.dtype),
        syrk_(blas::syrk(dtype_)),
        gemm_(blas::multiplier(dtype_)),
        threads_(threads_for(block_cost(form.m, form.m) / 2 * static_cast<double>(form.n), dtype_)),
        side_(quickest_side()) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const blas::Triangular call = call_of(form_, false, arguments);
    // With an alpha of 0 syrk does not read A, and gemm may.
    const bool is_single = real_part_of(dtype_) == DType::f32;
    const bool scales_only =
        is_single ? std::complex<float>{call.alpha} == 0.0F : call.alpha == 0.0;
    const std::int64_t blocks = divide_up(form_.m, side_);
    for_each_block(scales_only ? 1 : task_count(blocks), threads_, [&](std::int64_t task) {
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

  std::int64_t quickest_side() const {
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

/// The right-hand sides are shared out among the threads.
class BlasTrsm final : public Plan {
 public:
  BlasTrsm(const Problem& problem, const TriangularForm& form)
      : Plan("openblas"),
        form_(form),
        dtype_(problem.out.dtype),
        is_unit_(problem.triangle.is_unit),
        checks_diagonal_(find_erratum({VendorLibrary::openblas, blas::version()}, problem,
                                      Remedy::redo) != nullptr),
        trsm_(blas::trsm(dtype_)),
        sides_(form.is_right ? form.m : form.n) {
    // A small solve runs far below gemm's speed, so it repays threads sooner.
    const auto order = static_cast<double>(form.is_right ? form.n : form.m);
    length_ = block_length(sides_, threads_for(4 * block_cost(form.m, form.n) * order, dtype_));
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const blas::Triangular call = call_of(form_, is_unit_, arguments);
    if (checks_diagonal_ && has_extreme_diagonal(call, dtype_)) return substitute(call, dtype_);
    const std::int64_t blocks = divide_up(sides_, length_);
    for_each_block(blocks, blocks, [&](std::int64_t block) {
      const std::int64_t first = block * length_;
      blas::Triangular part = call;
      (call.is_right ? part.m : part.n) = std::min(length_, sides_ - first);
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
  std::int64_t sides_;
  std::int64_t length_;
};

template <class T>
class CopyTriangle final : public Plan {
 public:
  explicit CopyTriangle(const Problem& problem) : Plan("loops"), problem_(problem) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const Operand& from = problem_.a;
    const Operand& to = problem_.out;
    const std::int64_t size = to.size(0);
    const std::int64_t skipped = problem_.triangle.is_unit ? 1 : 0;
    parallel_for(size, size, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t column = begin; column < end; ++column) {
        const auto [first, last] = problem_.triangle.is_upper
                                       ? std::pair{std::int64_t{0}, column - skipped}
                                       : std::pair{column + skipped, size - 1};
        for (std::int64_t row = first; row <= last; ++row) {
          const T value = reinterpret_cast<const T*>(
              arguments.data.a)[(row * from.stride(0)) + (column * from.stride(1))];
          reinterpret_cast<T*>(arguments.data.out)[(row * to.stride(0)) + (column * to.stride(1))] =
              from.conjugate != to.conjugate ? conjugated_if<true>(value) : value;
        }
      }
    });
  }

 private:
  Problem problem_;
};

}  // namespace

Offer blas_triangular(const Problem& problem, const Planner& /*planner*/) {
  const auto form = triangular_form(problem);
  if (!form || std::max({form->m, form->n, form->a.leading, form->out_leading}) > int32_limit) {
    return refusal("OpenBLAS does not take this layout");
  }
  return problem.kind == Kind::syrk ? offer<BlasSyrk>(problem, *form)
                                    : offer<BlasTrsm>(problem, *form);
}

Offer copy_triangle(const Problem& problem, const Planner& /*planner*/) {
  return with_type(problem.out.dtype, [&]<class T>() { return offer<CopyTriangle<T>>(problem); });
}

}  // namespace gemmet::detail::cpu
