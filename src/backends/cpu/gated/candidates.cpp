#include "backends/cpu/gated/candidates.hpp"

#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/common/traversal.hpp"
#include "core/dtypes.hpp"
#include "families/gated_activate.hpp"
#include "rewrites/unfuse_matmul.hpp"

namespace gemmet::detail::cpu {
namespace {

/// values = combine(values, others), on buffers.
template <class Real, class Combine>
GEMMET_INLINE void combine_rows(std::byte* values, const std::byte* others, std::int64_t count) {
  auto* const left = reinterpret_cast<Real*>(values);
  const auto* const right = reinterpret_cast<const Real*>(others);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) left[i] = Combine{}(left[i], right[i]);
}

using CombineRows = void (*)(std::byte*, const std::byte*, std::int64_t);

template <class Combine>
CombineRows row_combiner(DType dtype) {
  return dtype == DType::f64 ? dispatch_avx2<combine_rows<double, Combine>>()
                             : dispatch_avx2<combine_rows<float, Combine>>();
}

/// Any strides, one row at a time.
class GatedRows {
 public:
  explicit GatedRows(const GatedActivateProblem& problem)
      : problem_(problem),
        traversal_(problem.x, problem.out),
        load_input_(row_loader(problem.x)),
        load_bias_(row_loader(problem.out)),
        store_(row_storer(problem.out)),
        activate_(row_activator(accumulator_of(problem.out.dtype))),
        add_(row_combiner<std::plus<>>(problem.out.dtype)),
        multiply_(row_combiner<std::multiplies<>>(problem.out.dtype)) {}

  void operator()(const GatedActivateArguments& arguments) const {
    const auto& data = arguments.data;
    const int dim = traversal_.dim();
    traversal_.for_each_row([&](const Dims& index, std::int64_t count) {
      const auto first = [&](std::byte* start, const Operand& operand) {
        return start + (offset_of(index, operand.strides) * bytes_of(operand.dtype));
      };
      const auto load_sum = [&](std::byte* input, const Operand& of_input, std::byte* bias,
                                const Operand& of_bias, RowBuffer& sums) {
        load_input_(first(input, of_input), of_input.stride(dim), count, sums.data());
        if (!of_bias) return;
        RowBuffer addends;
        load_bias_(first(bias, of_bias), of_bias.stride(dim), count, addends.data());
        add_(sums.data(), addends.data(), count);
      };
      RowBuffer values;
      RowBuffer gates;
      load_sum(data.x, problem_.x, data.bias, problem_.bias, values);
      load_sum(data.gate, problem_.gate, data.gate_bias, problem_.gate_bias, gates);
      activate_(problem_.activation, gates.data(), count, gates.data());
      multiply_(values.data(), gates.data(), count);
      store_(values.data(), count, first(data.out, problem_.out), problem_.out.stride(dim));
    });
  }

 private:
  GatedActivateProblem problem_;
  RowTraversal traversal_;
  LoadRow load_input_;
  LoadRow load_bias_;
  StoreRow store_;
  ActivateRow activate_;
  CombineRows add_;
  CombineRows multiply_;
};

Offer gated_rows(const GatedActivateProblem& problem, const Planner& /*planner*/) {
  return offer_function<GatedActivateProblem>("elementwise", GatedRows{problem});
}

}  // namespace

void add_gated_candidates(CandidateTable& table) {
  table.add<GatedActivateProblem>({{"elementwise", always, gated_rows}}, Serves::both);
  table.add<FusedMatmulProblem>({{"unfuse", always, unfuse_matmul}}, Serves::both);
}

}  // namespace gemmet::detail::cpu
