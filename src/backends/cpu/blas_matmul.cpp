#include <numeric>

#include "backends/cpu/blas_blocks.hpp"
#include "backends/cpu/candidates.hpp"
#include "backends/cpu/long_gemv.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/blas_form.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::detail::cpu {
namespace {

namespace blas = vendor::openblas;

struct BlockShape {
  std::int64_t m;
  std::int64_t n;
};

/// The quickest block of those that cut out into at most `parts`. Ties keep columns whole.
BlockShape block_for(const BlasForm& form, std::int64_t parts) {
  BlockShape best{form.m, form.n};
  for (std::int64_t down = 1; down <= parts; ++down) {
    const BlockShape block{block_length(form.m, down), block_length(form.n, parts / down)};
    if (block_cost(block.m, block.n) < block_cost(best.m, best.n)) best = block;
  }
  return best;
}

class BlasMatmul final : public Plan {
 public:
  BlasMatmul(const Problem& problem, const BlasForm& form)
      : Plan("openblas"),
        problem_(problem),
        form_(form),
        batch_(part_of(problem.out.shape, 0, problem.out.rank() - 2)),
        multiply_(blas::multiplier(problem.out.dtype)) {
    const std::int64_t products = count_of(batch_);
    const double cost = block_cost(form.m, form.n) * static_cast<double>(form.k);
    // Threads with tiny products contend for OpenBLAS's table of buffers, and repay later.
    const double gain = cost < 4096 ? cost / 3 : cost;
    threads_ = threads_for(gain * static_cast<double>(products), problem.out.dtype);
    // A thread for each product beats all threads on each, once there are enough products.
    const std::int64_t parts =
        products >= 2 * threads_ ? 1 : threads_ / std::gcd(threads_, products);
    block_ = block_for(form, parts);
    down_ = divide_up(form.m, block_.m);
    across_ = divide_up(form.n, block_.n);
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t blocks = across_ * down_;
    for_each_block(count_of(batch_) * blocks, threads_, [&](std::int64_t block) {
      // The divisions would show in a batch of tiny products.
      if (blocks == 1) return multiply(arguments, index_at(block, batch_), 0, 0);
      multiply(arguments, index_at(block / blocks, batch_), block % down_ * block_.m,
               block / down_ % across_ * block_.n);
    });
  }

 private:
  /// One block, from its first row and column.
  void multiply(const Arguments& arguments, const Dims& index, std::int64_t row,
                std::int64_t column) const {
    const std::int64_t size = bytes_of(problem_.out.dtype);
    const auto matrix = [&](Slot slot) {
      return arguments.data[slot] + (offset_of(index, problem_[slot].strides) * size);
    };
    const auto input = [&](const BlasInput& form, std::int64_t i, std::int64_t j) {
      return from_element(
          {matrix(form.slot), operation_as<blas::Operation>(form.transpose), form.leading}, i, j,
          size);
    };
    const blas::Product block{std::min(block_.m, form_.m - row),
                              std::min(block_.n, form_.n - column),
                              form_.k,
                              arguments.alpha.value,
                              input(form_.a, row, 0),
                              input(form_.b, 0, column),
                              arguments.beta.value,
                              matrix(Slot::out) + ((row + (column * form_.ldc)) * size),
                              form_.ldc};
    if (is_long_gemv(block)) return multiply_by_runs(block, problem_.out.dtype);
    multiply_(block);
  }

  Problem problem_;
  BlasForm form_;
  Dims batch_;
  blas::Multiply multiply_;
  std::int64_t threads_;
  BlockShape block_{};
  /// The blocks of one product.
  std::int64_t down_;
  std::int64_t across_;
};

std::optional<BlasForm> openblas_form(const Problem& problem) {
  if (is_16_bit_float(problem.a.dtype) || problem.bias || problem.residual ||
      problem.formula.has_activation() || problem.formula.needs_own_scalars()) {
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

bool blas_takes(const Problem& problem) { return openblas_form(problem).has_value(); }

Offer blas_matmul(const Problem& problem, const Planner& /*planner*/) {
  const auto form = openblas_form(problem);
  if (!form) return refusal("OpenBLAS does not take this dtype, layout or epilogue");
  return offer<BlasMatmul>(problem, *form);
}

}  // namespace gemmet::detail::cpu
