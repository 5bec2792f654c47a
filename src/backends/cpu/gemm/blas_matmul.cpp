#include <numeric>

#include "backends/cpu/common/blas_blocks.hpp"
#include "backends/cpu/gemm/candidates.hpp"
#include "backends/cpu/gemm/long_gemv.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "families/blas_form.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {
namespace {

namespace blas = vendor::openblas;

struct BlockShape {
  std::int64_t m;
  std::int64_t n;
};

/// The fastest block of those that split out into at most `parts`. Ties keep columns whole.
BlockShape block_for(const BlasForm& form, std::int64_t parts) {
  BlockShape best{form.m, form.n};
  for (std::int64_t parts_m = 1; parts_m <= parts; ++parts_m) {
    const BlockShape block{block_length(form.m, parts_m), block_length(form.n, parts / parts_m)};
    if (block_cost(block.m, block.n) < block_cost(best.m, best.n)) best = block;
  }
  return best;
}

class BlasMatmul final : public PlanFor<MatmulProblem> {
 public:
  BlasMatmul(const MatmulProblem& problem, const BlasForm& form)
      : PlanFor("openblas"),
        problem_(problem),
        form_(form),
        batch_(part_of(problem.out.shape, 0, problem.out.rank() - 2)),
        multiply_(blas::multiplier(problem.out.dtype)) {
    const std::int64_t batch_size = count_of(batch_);
    const double cost = block_cost(form.m, form.n) * static_cast<double>(form.k);
    // With tiny GEMMs, threads contend for OpenBLAS's buffer table, and pay off later.
    const double gain = cost < 4096 ? cost / 3 : cost;
    threads_ = threads_for(gain * static_cast<double>(batch_size), problem.out.dtype);
    // In a large enough batch, a thread for each GEMM beats all threads on each.
    const std::int64_t parts =
        batch_size >= 2 * threads_ ? 1 : threads_ / std::gcd(threads_, batch_size);
    block_ = block_for(form, parts);
    blocks_m_ = divide_up(form.m, block_.m);
    blocks_n_ = divide_up(form.n, block_.n);
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t blocks = blocks_n_ * blocks_m_;
    parallel_blas(count_of(batch_) * blocks, threads_, [&](std::int64_t block) {
      // The divisions would show in a batch of tiny GEMMs.
      if (blocks == 1) return multiply(arguments, index_at(block, batch_), 0, 0);
      multiply(arguments, index_at(block / blocks, batch_), block % blocks_m_ * block_.m,
               block / blocks_m_ % blocks_n_ * block_.n);
    });
  }

 private:
  /// One block, from its first row and column.
  void multiply(const Arguments& arguments, const Dims& index, std::int64_t row,
                std::int64_t column) const {
    const std::int64_t size = bytes_of(problem_.out.dtype);
    const auto matrix = [&](std::byte* first, const Operand& operand) {
      return first + (offset_of(index, operand.strides) * size);
    };
    const auto input = [&](const std::byte* first, const BlasInput& form, std::int64_t i,
                           std::int64_t j) {
      return from_element({first, operation_as<blas::Operation>(form.transpose), form.leading}, i,
                          j, size);
    };
    const std::byte* const a = matrix(form_.a_of(arguments.data), form_.a_of(problem_.named()));
    const std::byte* const b = matrix(form_.b_of(arguments.data), form_.b_of(problem_.named()));
    std::byte* const c = matrix(arguments.data.out, problem_.out);
    const blas::Product block{std::min(block_.m, form_.m - row),
                              std::min(block_.n, form_.n - column),
                              form_.k,
                              arguments.alpha.value,
                              input(a, form_.a, row, 0),
                              input(b, form_.b, 0, column),
                              arguments.beta.value,
                              c + ((row + (column * form_.ldc)) * size),
                              form_.ldc};
    if (is_long_gemv(block)) return chunked_gemv(block, problem_.out.dtype);
    multiply_(block);
  }

  MatmulProblem problem_;
  BlasForm form_;
  Dims batch_;
  blas::Multiply multiply_;
  std::int64_t threads_;
  BlockShape block_{};
  /// The blocks of one GEMM, along m and along n.
  std::int64_t blocks_m_;
  std::int64_t blocks_n_;
};

std::optional<BlasForm> openblas_form(const MatmulProblem& problem) {
  if (is_16_bit_float(problem.a.dtype) || problem.bias || problem.residual ||
      problem.epilogue.has_activation() || problem.epilogue.needs_own_scalars()) {
    return std::nullopt;
  }
  const auto form = blas_form(problem);
  if (!form || std::max({form->m, form->n, form->k, form->a.leading, form->b.leading, form->ldc}) >
                   int32_limit) {
    return std::nullopt;
  }
  return form;
}

}  // namespace

bool openblas_supports(const MatmulProblem& problem) { return openblas_form(problem).has_value(); }

Offer blas_matmul(const MatmulProblem& problem, const Planner& /*planner*/) {
  const auto form = openblas_form(problem);
  if (!form) return refusal("OpenBLAS does not take this dtype, layout or epilogue");
  return offer<BlasMatmul>(problem, *form);
}

}  // namespace gemmet::detail::cpu
