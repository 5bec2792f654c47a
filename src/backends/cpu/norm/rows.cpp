// Softmax and the row norms. Contiguous rows go to kernels that need no buffer, where they can.

#include <limits>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/scalars.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/norm/buffered_row.hpp"
#include "backends/cpu/norm/candidates.hpp"
#include "backends/cpu/norm/contiguous_rows.hpp"
#include "core/dtypes.hpp"
#include "core/row_math.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

using namespace buffered;

Run<SoftmaxProblem> run_of(const SoftmaxArguments& arguments) {
  return {.data = arguments.data, .scale = value_of(arguments.scale).real()};
}

Run<RowNormProblem> run_of(const RowNormArguments& arguments) {
  return {.data = arguments.data, .epsilon = arguments.epsilon};
}

template <class P>
RowBatch batch_at(const Params<P>& params, const Pointers<P>& start, std::int64_t count,
                  std::int64_t length) {
  const bool has_pitch = !params.rows.empty();
  return {start.x,
          start.out,
          has_pitch ? params.problem.x.stride(-2) : 0,
          has_pitch ? params.problem.out.stride(-2) : 0,
          count,
          length};
}

/// Whether the rows along the last dimension that counts them differ only in x and out.
bool rows_are_alike(const SoftmaxProblem& problem) {
  return problem.lengths.stride(-2) == 0 && problem.query_stride(-2) == 0;
}

bool rows_are_alike(const RowNormProblem& problem) {
  return problem.scale.stride(-2) == 0 && problem.bias.stride(-2) == 0;
}

/// These return how many of the `count` rows from `index` on the kernel did.
std::int64_t run_contiguous(SoftmaxRowKernel kernel, const Params<SoftmaxProblem>& params,
                            const Run<SoftmaxProblem>& run, const Dims& index, std::int64_t count) {
  const SoftmaxProblem& problem = params.problem;
  auto start = addresses_at(params.operands, run.data, index);
  const RowBatch rows = batch_at(params, start, count, length_of(problem, start, index));
  if (rows.length > 0) kernel(&rows, run.scale);
  for (std::int64_t row = 0; row < count && rows.length < problem.out.size(-1); ++row) {
    start.out = rows.out + (row * rows.out_pitch * bytes_of(problem.out.dtype));
    const float masked = problem.is_log ? -std::numeric_limits<float>::infinity() : 0;
    if (problem.out.dtype == DType::f64) {
      store_masked<double>(params, start, rows.length, masked);
    } else {
      store_masked(params, start, rows.length, masked);
    }
  }
  return count;
}

std::int64_t run_contiguous(NormRowKernel kernel, const Params<RowNormProblem>& params,
                            const Run<RowNormProblem>& run, Dims index, std::int64_t count) {
  const auto start = addresses_at(params.operands, run.data, index);
  NormTask task{batch_at(params, start, count, params.problem.out.size(-1)),
                start.scale,
                start.bias,
                run.epsilon,
                {},
                {}};
  kernel(&task);
  const std::int64_t done = task.done;
  if (!params.operands.mean && !params.operands.inverse_deviation) return done;
  for (std::int64_t row = 0; row < done; ++row, advance(index, params.rows)) {
    const auto own = addresses_at(params.operands, run.data, index);
    if (params.problem.x.dtype == DType::f64) {
      store_statistics(params, own, task.means[row], task.inverse_deviations[row]);
    } else {
      store_statistics(params, own, static_cast<float>(task.means[row]),
                       static_cast<float>(task.inverse_deviations[row]));
    }
  }
  return done;
}

template <class Real>
auto row_kernel(const SoftmaxProblem& problem) {
  using P = SoftmaxProblem;
  return problem.is_log ? dispatch_avx512<run_row<P, SoftmaxRow<Real, true, false>, Real>>()
                        : dispatch_avx512<run_row<P, SoftmaxRow<Real, false, false>, Real>>();
}

BufferedRowKernel<SoftmaxProblem> buffered_kernel(const SoftmaxProblem& problem) {
  return problem.x.dtype == DType::f64 ? row_kernel<double>(problem) : row_kernel<float>(problem);
}

BufferedRowKernel<RowNormProblem> buffered_kernel(const RowNormProblem& problem) {
  return buffered_norm_kernel(problem);
}

template <class P>
class Rows final : public PlanFor<P> {
 public:
  Rows(const P& problem, int row_rank)
      : PlanFor<P>("rows"),
        contiguous_(problem.batch_invariant ? nullptr : contiguous_row_kernel(problem)),
        run_row_(buffered_kernel(problem)),
        params_(params_of(problem, row_rank)) {
    if (!params_.rows.empty() && rows_are_alike(problem)) {
      batch_ = batched_rows(problem.out.size(-1));
    }
  }

  void run(Queue& /*queue*/, const ArgumentsFor<P>& arguments) const override {
    const Run<P> bound = run_of(arguments);
    const std::int64_t rows = count_of(params_.rows);
    const std::int64_t cost = 4 * count_of(params_.problem.out.shape) / rows;
    parallel_for(rows, cost, [&](std::int64_t begin, std::int64_t end) {
      Dims index = index_at(begin, params_.rows);
      for (std::int64_t row = begin; row < end; ++row, advance(index, params_.rows)) {
        const std::int64_t count =
            batch_ == 1 ? 1 : std::min({batch_, end - row, params_.rows[-1] - index[-1]});
        const std::int64_t done =
            contiguous_ != nullptr ? run_contiguous(contiguous_, params_, bound, index, count) : 0;
        if (done == 0) run_row_(&params_, &bound, &index);
        if (done > 1) {
          row += done - 1;
          index[index.size() - 1] += done - 1;
        }
      }
    });
  }

 private:
  /// It may be null.
  decltype(contiguous_row_kernel(P{})) contiguous_;
  BufferedRowKernel<P> run_row_;
  Params<P> params_;
  std::int64_t batch_ = 1;
};

}  // namespace

Offer softmax_rows(const SoftmaxProblem& problem, const Planner& /*planner*/) {
  return offer<Rows<SoftmaxProblem>>(problem, 1);
}

Offer norm_rows(const RowNormProblem& problem, const Planner& /*planner*/) {
  return offer<Rows<RowNormProblem>>(problem, problem.row_rank);
}

}  // namespace gemmet::detail::cpu
