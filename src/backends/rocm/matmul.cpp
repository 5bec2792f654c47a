// Products that rocBLAS takes as they lie.

#include "backends/rocm/backend.hpp"
#include "backends/rocm/calls.hpp"
#include "backends/rocm/candidates.hpp"
#include "core/dtypes.hpp"
#include "core/text.hpp"
#include "plan/blas_form.hpp"

namespace gemmet::detail::rocm {
namespace {

using rocblas::Operation;

constexpr const char* not_taken = "rocBLAS does not take this layout or epilogue";

class Product {
 public:
  static std::optional<Product> of(const Problem& problem) {
    const auto form = blas_form(problem);
    if (!form || !rocblas_fuses(problem) || problem.out.rank() > 3) return std::nullopt;
    const Product product{problem, *form};
    const bool goes_back = std::ranges::any_of(
        all_slots, [&](Slot slot) { return problem[slot] && product.batch_stride(slot) < 0; });
    return goes_back ? std::nullopt : std::optional{product};
  }

  /// Whether level 2 has its dtype and terms.
  bool is_plain() const {
    return problem_.out.rank() == 2 && !problem_.residual && !is_16_bit_float(problem_.a.dtype);
  }
  bool is_gemv() const {
    return is_plain() &&
           (form_.n == 1 ? !conjugates(form_.b)
                         : form_.m == 1 && !conjugates(form_.a) && !conjugates(form_.b));
  }
  bool is_ger() const {
    return is_plain() && form_.k == 1 && problem_.formula.beta != ScalarUse::none &&
           !conjugates(form_.a);
  }

  /// Passes `use`, which is gemm or gemm_solutions, its arguments.
  template <class Use>
  auto with_gemm(const Use& use, rocblas::Handle& handle, const Arguments& arguments,
                 std::optional<std::int32_t> solution) const {
    rocblas::GemmOptions options;
    if (solution) {
      options = {.algorithm = rocblas::GemmAlgorithm::solution_index, .solution = *solution};
    }
    if (problem_.residual) {
      options.addend = matrix(
          Slot::residual, lines_along(problem_.residual, form_.m_dim).value().leading, arguments);
    }
    set_math(handle);
    return use(handle,
               {form_.m, form_.n, form_.k, operation_as<Operation>(form_.a.transpose),
                operation_as<Operation>(form_.b.transpose),
                problem_.out.rank() == 3 ? problem_.out.size(0) : 1},
               {arguments.alpha.value, problem_.residual ? 1 : arguments.beta.value},
               matrix(form_.a.slot, form_.a.leading, arguments),
               matrix(form_.b.slot, form_.b.leading, arguments),
               matrix(Slot::out, form_.ldc, arguments), options);
  }

  void gemv(rocblas::Handle& handle, const Arguments& arguments) const {
    // A row of C is op(B)^T times a row of op(A).
    const bool is_column = form_.n == 1;
    const BlasInput& a = is_column ? form_.a : form_.b;
    const auto op = is_column
                        ? operation_as<Operation>(a.transpose)
                        : (a.transpose == Transpose::no ? Operation::transpose : Operation::none);
    const std::int64_t length = is_column ? form_.m : form_.n;
    const bool is_stored = op == Operation::none;
    rocblas::gemv(handle, op, is_stored ? length : form_.k, is_stored ? form_.k : length,
                  {arguments.alpha.value, arguments.beta.value},
                  matrix(a.slot, a.leading, arguments),
                  is_column ? column_of(form_.b, arguments) : row_of(form_.a, arguments),
                  matrix(Slot::out, is_column ? 1 : form_.ldc, arguments));
  }

  void ger(rocblas::Handle& handle, const Arguments& arguments) const {
    if (arguments.beta.value != 1.0) {
      return with_gemm(rocblas::gemm, handle, arguments, std::nullopt);
    }
    (conjugates(form_.b) ? rocblas::gerc : rocblas::ger)(
        handle, form_.m, form_.n, arguments.alpha.value, column_of(form_.a, arguments),
        row_of(form_.b, arguments), matrix(Slot::out, form_.ldc, arguments));
  }

 private:
  Product(const Problem& problem, const BlasForm& form) : problem_(problem), form_(form) {}

  static bool conjugates(const BlasInput& input) { return input.transpose == Transpose::conjugate; }

  void set_math(rocblas::Handle& handle) const {
    handle.set_math_mode(problem_.precision == Precision::tf32 ? rocblas::MathMode::xf32
                                                               : rocblas::MathMode::standard);
  }
  std::int64_t batch_stride(Slot slot) const {
    return problem_.out.rank() == 3 ? problem_[slot].stride(0) : 0;
  }
  rocblas::Output matrix(Slot slot, std::int64_t step, const Arguments& arguments) const {
    return native_operand(problem_[slot], arguments.data[slot], step, batch_stride(slot));
  }
  rocblas::Output column_of(const BlasInput& input, const Arguments& arguments) const {
    return matrix(input.slot, input.transpose == Transpose::no ? 1 : input.leading, arguments);
  }
  rocblas::Output row_of(const BlasInput& input, const Arguments& arguments) const {
    return matrix(input.slot, input.transpose == Transpose::no ? input.leading : 1, arguments);
  }

  Problem problem_;
  BlasForm form_;
};

/// Room for the parts of a split sum. A size query tells of that only for 16-bit inputs.
std::size_t bytes_to_split_in(const Problem& problem) {
  if (is_16_bit_float(problem.a.dtype)) return 0;
  constexpr double most_bytes = 32 << 20;
  const auto parts = static_cast<double>(std::min<std::int64_t>(problem.a.size(-1) / 64, 128));
  return static_cast<std::size_t>(std::min(parts * distinct_bytes(problem.out), most_bytes));
}

}  // namespace

bool rocblas_fuses(const Problem& problem) {
  if (problem.bias || problem.formula.needs_own_scalars()) return false;
  if (!problem.residual) return true;
  const auto out = lines_of(problem.out);
  return out && problem.formula.beta == ScalarUse::none && !problem.residual.conjugate &&
         problem.residual.dtype == problem.out.dtype &&
         lines_along(problem.residual, out->contiguous) &&
         (problem.out.rank() == 2 || (problem.out.rank() == 3 && problem.residual.stride(0) >= 0));
}

std::vector<std::string> rocblas_solutions(const Problem& problem, const Planner& planner) {
  std::vector<std::string> names;
  const auto product = Product::of(problem);
  if (!product) return names;
  RocmBackend::of(planner).with_planning_handle([&](rocblas::Handle& handle) {
    // It lists those that fit the workspace, so it is shown what a run would have.
    const Arguments rehearsal = rehearsal_of(problem);
    const std::size_t room =
        is_16_bit_float(problem.a.dtype) ? SIZE_MAX / 2 : bytes_to_split_in(problem);
    handle.set_workspace({rehearsal.workspace,
                          std::max(std::min(room, problem.workspace_limit), Allocator::alignment)});
    for (const std::int32_t solution :
         product->with_gemm(rocblas::gemm_solutions, handle, rehearsal, std::nullopt)) {
      names.push_back(std::to_string(solution));
    }
  });
  return names;
}

Offer rocblas_gemm(const Problem& problem, const Planner& planner) {
  const auto product = Product::of(problem);
  if (!product) return refusal(not_taken);
  const std::string variant{planner.variant()};
  if (!variant.empty() && std::ranges::count(rocblas_solutions(problem, planner), variant) == 0) {
    return refusal("rocBLAS does not list that solution");
  }
  return offer_rehearsed(
      variant.empty() ? "rocblas" : "rocblas:" + variant, problem, planner,
      [product = *product, solution = number_in<std::int32_t>(variant)](
          rocblas::Handle& handle, const Arguments& arguments) {
        product.with_gemm(rocblas::gemm, handle, arguments, solution);
      },
      {.is_elastic = variant.empty(), .offered_bytes = bytes_to_split_in(problem)});
}

Offer rocblas_gemv(const Problem& problem, const Planner& planner) {
  const auto product = Product::of(problem);
  if (!product || !product->is_gemv()) return refusal("it is no plain product with a vector");
  return offer_rehearsed("gemv", problem, planner, std::bind_front(&Product::gemv, *product));
}

Offer rocblas_ger(const Problem& problem, const Planner& planner) {
  const auto product = Product::of(problem);
  if (!product || !product->is_ger()) return refusal("it is no plain update of rank one");
  return offer_rehearsed("ger", problem, planner, std::bind_front(&Product::ger, *product),
                         {.is_elastic = true});
}

}  // namespace gemmet::detail::rocm
