#include "backends/cpu/attention/backward/candidates.hpp"

#include <functional>
#include <gemmet/float16.hpp>

#include "backends/common/attention_loops_bind.hpp"
#include "backends/cpu/attention/call.hpp"
#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "rewrites/plain_attention_backward.hpp"

namespace gemmet::detail::cpu {
namespace attention {
namespace {

using attention_loops::Array;

struct Thread {
  static constexpr int lanes = 1;
  static constexpr int lane_columns = 512;

  static int lane() { return 0; }
  static double sum(double value) { return value; }
  GEMMET_INLINE static double load(const Array& array, std::int64_t at) {
    switch (array.dtype) {
      case DType::f16: return static_cast<float>(static_cast<const Float16*>(array.data)[at]);
      case DType::bf16: return static_cast<float>(static_cast<const BFloat16*>(array.data)[at]);
      case DType::f32: return static_cast<const float*>(array.data)[at];
      default: return static_cast<const double*>(array.data)[at];
    }
  }
  /// Of two rows of one dtype.
  static double dot(const Array& x, std::int64_t x_row, const Array& y, std::int64_t y_row) {
    const auto dot_of = [&]<class T>(T /*tag*/) {
      using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
      const T* const xs = static_cast<const T*>(x.data) + x_row;
      const T* const ys = static_cast<const T*>(y.data) + y_row;
      double sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(4)
      for (std::int64_t i = 0; i < x.sizes[3]; ++i) {
        sum += double{static_cast<Real>(xs[i * x.strides[3]])} *
               static_cast<Real>(ys[i * y.strides[3]]);
      }
      return sum;
    };
    switch (x.dtype) {
      case DType::f16: return dot_of(Float16{});
      case DType::bf16: return dot_of(BFloat16{});
      case DType::f32: return dot_of(0.0F);
      default: return dot_of(0.0);
    }
  }
  static void store(const Array& array, std::int64_t at, double value) {
    const auto narrow = static_cast<float>(value);
    switch (array.dtype) {
      case DType::f16: static_cast<Float16*>(array.data)[at] = Float16{narrow}; break;
      case DType::bf16: static_cast<BFloat16*>(array.data)[at] = BFloat16{narrow}; break;
      case DType::f32: static_cast<float*>(array.data)[at] = narrow; break;
      default: static_cast<double*>(array.data)[at] = value;
    }
  }
  /// Call has checked the indices.
  static void report(BadIndex /*which*/) {}
};

void run_loops(attention_loops::Params params, const AttentionBackwardArguments& arguments) {
  attention_loops::bind(params, arguments);
  params.scales_idle_queries = false;
  using Loops = attention_loops::Loops<Thread>;
  const std::int64_t pair_cost = params.q.sizes[3] + params.v.sizes[3];
  for (int number = 0; number < attention_loops::job_count; ++number) {
    const auto job = static_cast<Loops::Job>(number);
    const std::int64_t cost = pair_cost * (params.surveys ? 1 : params.keys + 1);
    parallel_for(params.tasks(job, Loops::columns), cost, [&](std::int64_t task, std::int64_t end) {
      const Thread thread;
      for (Loops loops{params, thread}; task < end; ++task) loops.run(job, task);
    });
  }
}

template <bool Surveys>
Offer loops(const AttentionBackwardProblem& problem, const Planner& /*planner*/) {
  return offer_function<AttentionBackwardProblem>(
      Surveys ? "survey" : "naive",
      [forward = problem.forward(), planned = attention_loops::params_of(problem, Surveys)](
          const AttentionBackwardArguments& arguments) {
        const AttentionArguments of_forward = forward_arguments(arguments);
        const Call checked{forward, of_forward};
        run_loops(planned, arguments);
      });
}

Offer redo(const AttentionBackwardProblem& problem, const Planner& /*planner*/) {
  return offer_function<AttentionBackwardProblem>("redo", std::bind_front(redo_nonfinite, problem));
}

Offer plain(const AttentionBackwardProblem& problem, const Planner& planner) {
  return make_plain(problem, planner, loops<true>, redo);
}

}  // namespace

void redo_nonfinite(const AttentionBackwardProblem& problem,
                    const AttentionBackwardArguments& arguments) {
  attention_loops::Params params = attention_loops::params_of(problem, false);
  params.redoes = true;
  run_loops(params, arguments);
}

}  // namespace attention

void add_attention_backward_candidates(CandidateTable& table) {
  using namespace attention;
  table.add<AttentionBackwardProblem>(is_plain_attention_backward,
                                      {{"flash", always, flash_backward, flash_backward_variants},
                                       {"naive", fallback, loops<false>}});
  table.add<AttentionBackwardProblem>(
      {{"plain", always, plain}, {"naive", fallback, loops<false>}});
}

}  // namespace gemmet::detail::cpu
