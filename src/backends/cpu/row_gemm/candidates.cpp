#include "backends/cpu/row_gemm/candidates.hpp"

#include "backends/cpu/row_gemm/row_gemm.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "families/grouped_matmul.hpp"
#include "families/packed_matmul.hpp"
#include "rewrites/unfuse_grouped.hpp"
#include "rewrites/unfuse_packed.hpp"

namespace gemmet::detail::cpu {
namespace {

RowGemm row_gemm_of(const MatmulProblem& problem) {
  RowGemm gemm{problem.named(),
               {},
               part_of(problem.out.shape, 0, problem.out.rank() - 2),
               {problem.out.size(-2)}};
  gemm.activation = problem.epilogue.activation;
  return gemm;
}

RowGemmArguments row_gemm_arguments(const MatmulArguments& given) { return {given, {}}; }

RowGemm row_gemm_of(const PackedMatmulProblem& problem) {
  return {{problem.a, problem.b, problem.bias, problem.residual, problem.out},
          {problem.gate, problem.gate_bias, problem.order, problem.gate_order},
          {},
          part_of(problem.out.shape, 0, problem.out.rank() - 1),
          problem.packing.format,
          problem.packing.gate_format,
          problem.epilogue.activation};
}

RowGemmArguments row_gemm_arguments(const PackedMatmulArguments& given) {
  const auto& data = given.data;
  RowGemmArguments own{{}, {data.gate, data.gate_bias, data.order, data.gate_order}};
  own.data = {data.a, data.b, data.bias, data.residual, data.out};
  static_cast<Scalars&>(own) = given.scalars();
  return own;
}

RowGemm row_gemm_of(const GroupedMatmulProblem& problem) {
  RowGemm gemm{{problem.x, problem.w, problem.bias, {}, problem.out},
               {problem.gate, problem.gate_bias, problem.order, problem.gate_order, problem.ends,
                problem.take},
               {problem.groups()},
               {problem.rows()},
               problem.packing.format,
               problem.packing.gate_format,
               problem.activation};
  // The groups share x and out, and the rows a bias.
  const auto repeat = [](Operand& operand, int dim) {
    unsqueeze(operand, dim);
    if (operand) operand.strides[dim] = 0;
  };
  repeat(gemm.a, 0);
  repeat(gemm.out, 0);
  repeat(gemm.bias, 1);
  repeat(gemm.gate_bias, 1);
  return gemm;
}

RowGemmArguments row_gemm_arguments(const GroupedMatmulArguments& given) {
  const auto& data = given.data;
  RowGemmArguments own{
      {}, {data.gate, data.gate_bias, data.order, data.gate_order, data.ends, data.take}};
  own.data = {data.x, data.w, data.bias, nullptr, data.out};
  return own;
}

/// Why a rewrite must come first, or null.
const char* obstacle_in(const MatmulProblem& /*problem*/) { return nullptr; }
const char* obstacle_in(const PackedMatmulProblem& problem) {
  return problem.norm != NormKind::none ? "it has a norm" : nullptr;
}
const char* obstacle_in(const GroupedMatmulProblem& problem) {
  return problem.combines() ? "it combines rows" : nullptr;
}

template <class P>
RowGemm ordered_as_asked(const P& problem) {
  RowGemm gemm = row_gemm_of(problem);
  gemm.is_ordered = problem.batch_invariant;
  return gemm;
}

template <class P>
class RowGemmPlan final : public PlanFor<P> {
 public:
  RowGemmPlan(std::string name, std::unique_ptr<const RowGemmRunner> runner)
      : PlanFor<P>(std::move(name), runner->workspace_bytes()), runner_(std::move(runner)) {}

  void run(Queue& /*queue*/, const ArgumentsFor<P>& arguments) const override {
    RowGemmArguments own = row_gemm_arguments(arguments);
    own.workspace = arguments.workspace;
    runner_->run(own);
  }

 private:
  std::unique_ptr<const RowGemmRunner> runner_;
};

template <class P>
std::vector<std::string> row_tile_variants(const P& problem, const Planner& /*planner*/) {
  const std::vector<const Microkernel*> kernels = row_gemm_kernels(ordered_as_asked(problem));
  std::vector<std::string> names;
  for (std::size_t at = 1; at < kernels.size(); ++at) {
    // Kernels of one element type give an ordered sum the same bits.
    if (problem.batch_invariant && kernels[at]->element != kernels.front()->element) continue;
    names.emplace_back(kernels[at]->name);
  }
  return names;
}

template <class P>
Offer row_tiles(const P& problem, const Planner& planner) {
  if (const char* const obstacle = obstacle_in(problem)) return refusal(obstacle);
  const RowGemm gemm = ordered_as_asked(problem);
  for (const Microkernel* kernel : row_gemm_kernels(gemm)) {
    if (!planner.variant().empty() && planner.variant() != kernel->name) continue;
    return offer<RowGemmPlan<P>>("row_tiles",
                                 row_gemm_runner(gemm, kernel, problem.workspace_limit));
  }
  return refusal("this processor has no such microkernel");
}

template <class P>
Offer row_loops(const P& problem, const Planner& /*planner*/) {
  if (const char* const obstacle = obstacle_in(problem)) return refusal(obstacle);
  return offer<RowGemmPlan<P>>("loops", row_gemm_runner(ordered_as_asked(problem), nullptr, 0));
}

template <class P>
double loop_seconds(const P& problem) {
  const RowGemm gemm = row_gemm_of(problem);
  return static_cast<double>(count_of(gemm.out.shape)) * static_cast<double>(gemm.a.size(-1)) / 1e9;
}

template <class P>
constexpr CandidateFor<P> by_row_tiles{"row_tiles", always, row_tiles<P>, row_tile_variants<P>};
template <class P>
constexpr CandidateFor<P> by_loops{"loops", fallback, row_loops<P>, nullptr, loop_seconds<P>};

bool has_norm(const PackedMatmulProblem& problem, const DeviceTraits& /*device*/) {
  return problem.norm != NormKind::none;
}

bool multiplies_reals(const MatmulProblem& problem) {
  return problem.a.dtype != DType::i8 && !is_complex(problem.a.dtype);
}

}  // namespace

void add_row_gemm_candidates(CandidateTable& table) {
  using Packed = PackedMatmulProblem;
  using Grouped = GroupedMatmulProblem;
  table.add<Packed>({by_row_tiles<Packed>, by_loops<Packed>, {"unfuse", has_norm, unfuse_packed}},
                    Serves::both);
  table.add<Grouped>(
      {by_row_tiles<Grouped>, {"combine", always, combine_grouped}, by_loops<Grouped>},
      Serves::both);
  table.add<MatmulProblem>(multiplies_reals, {by_row_tiles<MatmulProblem>, by_loops<MatmulProblem>},
                           Serves::invariant);
}

}  // namespace gemmet::detail::cpu
