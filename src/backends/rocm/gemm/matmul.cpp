// GEMMs that rocBLAS takes with no copy.

#include "backends/rocm/backend.hpp"
#include "backends/rocm/common/calls.hpp"
#include "backends/rocm/gemm/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/text.hpp"
#include "families/blas_form.hpp"

namespace gemmet::detail::rocm {
namespace {

using rocblas::Operation;

constexpr const char* not_taken = "rocBLAS does not take this layout or epilogue";

class GemmCall {
 public:
  static std::optional<GemmCall> of(const MatmulProblem& problem) {
    const auto form = blas_form(problem);
    if (!form || !rocblas_fuses(problem) || problem.out.rank() > 3) return std::nullopt;
    const bool has_negative_batch_stride =
        problem.out.rank() == 3 && std::ranges::min(to_array(problem.strides_along(0))) < 0;
    if (has_negative_batch_stride) return std::nullopt;
    return GemmCall{problem, *form};
  }

  /// Whether level 2 supports its dtype and epilogue.
  bool is_plain() const {
    return problem_.out.rank() == 2 && !problem_.residual && !is_16_bit_float(problem_.a.dtype);
  }
  bool is_gemv() const {
    return is_plain() &&
           (form_.n == 1 ? !conjugates(form_.b)
                         : form_.m == 1 && !conjugates(form_.a) && !conjugates(form_.b));
  }
  bool is_ger() const {
    return is_plain() && form_.k == 1 && problem_.epilogue.beta != ScalarUse::none &&
           !conjugates(form_.a);
  }

  /// Passes `use`, which is gemm or gemm_solutions, its arguments.
  template <class Use>
  auto with_gemm(const Use& use, rocblas::Handle& handle, const MatmulArguments& arguments,
                 std::optional<std::int32_t> solution) const {
    rocblas::GemmOptions options;
    if (solution) {
      options = {.algorithm = rocblas::GemmAlgorithm::solution_index, .solution = *solution};
    }
    if (problem_.residual) {
      options.addend = native(problem_.residual, arguments.data.residual,
                              matrix_order(problem_.residual, form_.m_dim).value().leading);
    }
    set_math(handle);
    return use(handle,
               {form_.m, form_.n, form_.k, operation_as<Operation>(form_.a.transpose),
                operation_as<Operation>(form_.b.transpose),
                problem_.out.rank() == 3 ? problem_.out.size(0) : 1},
               {arguments.alpha.value, problem_.residual ? 1 : arguments.beta.value},
               a(arguments, form_.a.leading), b(arguments, form_.b.leading),
               out(arguments, form_.ldc), options);
  }

  void gemv(rocblas::Handle& handle, const MatmulArguments& arguments) const {
    // A row of C is op(B)^T times a row of op(A).
    const bool is_column = form_.n == 1;
    const BlasInput& matrix = is_column ? form_.a : form_.b;
    const auto op =
        is_column ? operation_as<Operation>(matrix.transpose)
                  : (matrix.transpose == Transpose::no ? Operation::transpose : Operation::none);
    const std::int64_t length = is_column ? form_.m : form_.n;
    const bool is_stored = op == Operation::none;
    rocblas::gemv(handle, op, is_stored ? length : form_.k, is_stored ? form_.k : length,
                  {arguments.alpha.value, arguments.beta.value},
                  is_column ? a(arguments, matrix.leading) : b(arguments, matrix.leading),
                  is_column ? b(arguments, column_step(form_.b)) : a(arguments, row_step(form_.a)),
                  out(arguments, is_column ? 1 : form_.ldc));
  }

  void ger(rocblas::Handle& handle, const MatmulArguments& arguments) const {
    if (arguments.beta.value != 1.0) {
      return with_gemm(rocblas::gemm, handle, arguments, std::nullopt);
    }
    (conjugates(form_.b) ? rocblas::gerc : rocblas::ger)(
        handle, form_.m, form_.n, arguments.alpha.value, a(arguments, column_step(form_.a)),
        b(arguments, row_step(form_.b)), out(arguments, form_.ldc));
  }

 private:
  GemmCall(const MatmulProblem& problem, const BlasForm& form) : problem_(problem), form_(form) {}

  static bool conjugates(const BlasInput& input) { return input.transpose == Transpose::conjugate; }

  void set_math(rocblas::Handle& handle) const {
    handle.set_math_mode(problem_.precision == Precision::tf32 ? rocblas::MathMode::xf32
                                                               : rocblas::MathMode::standard);
  }
  /// `step` is a matrix's leading dimension, or a vector's increment.
  rocblas::Output native(const Operand& operand, std::byte* first, std::int64_t step) const {
    return native_operand(operand, first, step, problem_.out.rank() == 3 ? operand.stride(0) : 0);
  }
  rocblas::Output a(const MatmulArguments& arguments, std::int64_t step) const {
    return native(form_.a_of(problem_.named()), form_.a_of(arguments.data), step);
  }
  rocblas::Output b(const MatmulArguments& arguments, std::int64_t step) const {
    return native(form_.b_of(problem_.named()), form_.b_of(arguments.data), step);
  }
  rocblas::Output out(const MatmulArguments& arguments, std::int64_t step) const {
    return native(problem_.out, arguments.data.out, step);
  }
  /// The increments of op(input)'s first column and first row.
  static std::int64_t column_step(const BlasInput& input) {
    return input.transpose == Transpose::no ? 1 : input.leading;
  }
  static std::int64_t row_step(const BlasInput& input) {
    return input.transpose == Transpose::no ? input.leading : 1;
  }

  MatmulProblem problem_;
  BlasForm form_;
};

/// The workspace for split-K partials. A size query reports it only for 16-bit inputs.
std::size_t split_k_bytes(const MatmulProblem& problem) {
  if (is_16_bit_float(problem.a.dtype)) return 0;
  constexpr double most_bytes = 32 << 20;
  const auto splits = static_cast<double>(std::min<std::int64_t>(problem.a.size(-1) / 64, 128));
  return static_cast<std::size_t>(std::min(splits * distinct_bytes(problem.out), most_bytes));
}

}  // namespace

bool rocblas_fuses(const MatmulProblem& problem) {
  if (problem.bias || problem.epilogue.needs_own_scalars()) return false;
  if (!problem.residual) return true;
  const auto out = matrix_order(problem.out);
  return out && problem.epilogue.beta == ScalarUse::none && !problem.residual.conjugate &&
         problem.residual.dtype == problem.out.dtype &&
         matrix_order(problem.residual, out->contiguous) &&
         (problem.out.rank() == 2 || (problem.out.rank() == 3 && problem.residual.stride(0) >= 0));
}

std::vector<std::string> rocblas_solutions(const MatmulProblem& problem, const Planner& planner) {
  std::vector<std::string> names;
  const auto call = GemmCall::of(problem);
  if (!call) return names;
  RocmBackend::of(planner).with_planning_handle([&](rocblas::Handle& handle) {
    // It lists those that fit the workspace, so it is shown what a run would have.
    const MatmulArguments dummy = dummy_arguments(problem);
    const std::size_t bytes =
        is_16_bit_float(problem.a.dtype) ? SIZE_MAX / 2 : split_k_bytes(problem);
    handle.set_workspace({dummy.workspace, std::max(std::min(bytes, problem.workspace_limit),
                                                    Allocator::alignment)});
    for (const std::int32_t solution :
         call->with_gemm(rocblas::gemm_solutions, handle, dummy, std::nullopt)) {
      names.push_back(std::to_string(solution));
    }
  });
  return names;
}

Offer rocblas_gemm(const MatmulProblem& problem, const Planner& planner) {
  const auto call = GemmCall::of(problem);
  if (!call) return refusal(not_taken);
  const std::string variant{planner.variant()};
  if (!variant.empty() && std::ranges::count(rocblas_solutions(problem, planner), variant) == 0) {
    return refusal("rocBLAS does not list that solution");
  }
  return offer_with_size_query(
      variant.empty() ? "rocblas" : "rocblas:" + variant, problem, planner,
      [call = *call, solution = number_in<std::int32_t>(variant)](
          rocblas::Handle& handle, const MatmulArguments& arguments) {
        call.with_gemm(rocblas::gemm, handle, arguments, solution);
      },
      {.accepts_less = variant.empty(), .offered_bytes = split_k_bytes(problem)});
}

Offer rocblas_gemv(const MatmulProblem& problem, const Planner& planner) {
  const auto call = GemmCall::of(problem);
  if (!call || !call->is_gemv()) return refusal("it is no plain product with a vector");
  return offer_with_size_query("gemv", problem, planner, std::bind_front(&GemmCall::gemv, *call));
}

Offer rocblas_ger(const MatmulProblem& problem, const Planner& planner) {
  const auto call = GemmCall::of(problem);
  if (!call || !call->is_ger()) return refusal("it is no plain update of rank one");
  return offer_with_size_query("ger", problem, planner, std::bind_front(&GemmCall::ger, *call),
                               {.accepts_less = true});
}

}  // namespace gemmet::detail::rocm
