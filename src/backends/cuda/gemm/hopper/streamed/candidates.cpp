#include "backends/cuda/gemm/hopper/streamed/candidates.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/common/variants.hpp"
#include "backends/cuda/gemm/bind_norm.hpp"
#include "backends/cuda/gemm/few_rows.hpp"
#include "backends/cuda/gemm/hopper/streamed/tiling.hpp"
#include "families/fused_matmul.hpp"
#include "families/matmul.hpp"
#include "vendor/tensor_map.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::streamed::chunk_k;
using kernels::streamed::Params;

/// Either family's problem as the kernel takes it: few rows in a, and the gate apart.
template <class P>
class Layer;

template <>
class Layer<FusedMatmulProblem> {
 public:
  explicit Layer(const FusedMatmulProblem& problem) : apart_(problem) {}

  const FusedMatmulProblem& problem() const { return apart_.problem(); }
  FusedMatmulOperands<std::byte*> data(const FusedMatmulArguments& arguments) const {
    return apart_(arguments.data);
  }
  static FusedMatmulValues values(const FusedMatmulArguments& arguments) {
    return {arguments.alpha, arguments.beta, arguments.epsilon};
  }

 private:
  GateApart apart_;
};

/// With fewer columns than rows, it is the transposed product.
template <>
class Layer<MatmulProblem> {
 public:
  explicit Layer(const MatmulProblem& given)
      : is_transposed_(given.out.rank() == 2 && given.out.size(1) < given.out.size(0)) {
    problem_.named() = operands_of(given.named());
    problem_.epilogue = given.epilogue;
    problem_.batch_invariant = given.batch_invariant;
    if (is_transposed_) permute(problem_, {1, 0});
  }

  const FusedMatmulProblem& problem() const { return problem_; }
  FusedMatmulOperands<std::byte*> data(const MatmulArguments& arguments) const {
    return operands_of(arguments.data);
  }
  static FusedMatmulValues values(const MatmulArguments& arguments) {
    return {RealFactor::of(arguments.alpha), RealFactor::of(arguments.beta)};
  }

 private:
  template <class T>
  FusedMatmulOperands<T> operands_of(const MatmulOperands<T>& given) const {
    return {is_transposed_ ? given.b : given.a, is_transposed_ ? given.a : given.b, given.bias,
            given.residual, given.out};
  }

  bool is_transposed_;
  FusedMatmulProblem problem_;
};

bool fits_kernel(const FusedMatmulProblem& problem) {
  const auto is_vectors = [](const Operand& operand, int k_dim) {
    if (!operand) return true;
    const std::int64_t pitch = operand.stride(1 - k_dim);
    return operand.stride(k_dim) == 1 && rows_are_aligned(operand, k_dim) &&
           (operand.size(1 - k_dim) == 1 || (pitch > 0 && pitch < 1LL << 38));
  };
  const std::int64_t k = problem.a.size(-1);
  const bool has_norm = problem.norm != NormKind::none;
  // The prologue shares its threads out by the number of rows.
  if (has_norm && problem.batch_invariant) return false;
  // The limits keep counts of bytes and of steps within 32 bits.
  return problem.out.rank() == 2 && is_16_bit_float(problem.a.dtype) && k > 0 && k % chunk_k == 0 &&
         k <= 1 << 22 && problem.out.size(1) <= 1 << 28 && k * problem.out.size(1) <= 1LL << 36 &&
         problem.out.size(0) <=
             (has_norm ? kernels::streamed::max_normalised_rows : kernels::streamed::max_rows) &&
         is_vectors(problem.a, 1) && is_vectors(problem.b, 0) && is_vectors(problem.gate, 0) &&
         is_vectors(problem.norm_scale, 1) && is_vectors(problem.norm_bias, 1);
}

/// See Params::epilogue.
template <class T>
kernels::Addends<T> addends_of(const FusedMatmulOperands<T>& operands, bool is_gated) {
  if (is_gated) return {operands.gate_bias, operands.bias, operands.out};
  return {operands.bias, operands.residual, operands.out};
}

/// All but the tiling.
Params params_of(const FusedMatmulProblem& problem) {
  Params params;
  params.is_gated = problem.gate.present;
  params.is_in_order = problem.batch_invariant;
  params.epilogue = kernel_epilogue(problem);
  const auto addends = addends_of(problem.named(), params.is_gated);
  const auto strides_along = [&](int dim) -> kernels::Addends<std::int64_t> {
    return {addends.bias.stride(dim), addends.residual.stride(dim), addends.out.stride(dim)};
  };
  params.row_strides = strides_along(0);
  params.output_strides = strides_along(1);
  params.is_wide = problem.out.dtype == DType::f32;
  params.rows = static_cast<int>(problem.out.size(0));
  params.outputs = static_cast<int>(problem.out.size(1));
  params.k = static_cast<int>(problem.a.size(1));
  params.norm = kernel_norm(problem);
  return params;
}

/// See Params::x. A box has `lines` of the matrix.
CUtensorMap map_of(const Params& params, const Operand& matrix, int k_dim, int lines,
                   std::byte* data) {
  const auto bits = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  const std::int64_t count = matrix.size(1 - k_dim);
  const std::int64_t pitch = count > 1 ? matrix.stride(1 - k_dim) : params.k;
  const vendor::cuda::TiledArrayNd array{
      .element_bytes = 2,
      .rank = 3,
      .sizes = {chunk_k, bits(count), bits(params.k / chunk_k)},
      .strides = {bits(2 * pitch), kernels::streamed::chunk_bytes},
      .box_rows = static_cast<std::uint32_t>(lines),
      .box_depth = 1U << static_cast<unsigned>(params.step_chunks_log)};
  return tensor_map(array, data);
}

void bind_streamed(Params& params, const FusedMatmulProblem& problem,
                   const FusedMatmulOperands<std::byte*>& data, const FusedMatmulValues& values) {
  if (!params.norm.is_present) params.x = map_of(params, problem.a, 1, params.rows, data.a);
  (params.is_gated ? params.second : params.first) =
      map_of(params, problem.b, 0, params.tile_outputs(), data.b);
  if (params.is_gated) {
    params.first = map_of(params, problem.gate, 0, params.tile_outputs(), data.gate);
  }
  const auto [bias, residual, out] = addends_of(data, params.is_gated);
  params.epilogue.data = {bias, residual, out};
  params.epilogue.alpha = kernel_factor(values.alpha.factor());
  params.epilogue.beta = kernel_factor(values.beta.factor());
  bind(params.norm, data, values.epsilon);
}

std::vector<StreamedTiling> tilings_of(const FusedMatmulProblem& problem, const Planner& planner) {
  if (!fits_kernel(problem)) return {};
  return streamed_tilings(params_of(problem), planner.backend().traits());
}

}  // namespace

template <class P>
Offer streamed(const P& problem, const Planner& planner) {
  const kernels::Target& target = CudaBackend::of(planner).kernel_target();
  if (!target.has_wgmma) return refusal("the card is no Hopper");
  const Layer<P> layer{problem};
  if (!fits_kernel(layer.problem())) {
    return refusal("it is not a few aligned 16-bit rows by K-major weights");
  }
  const std::vector<StreamedTiling> tilings = tilings_of(layer.problem(), planner);
  const StreamedTiling* const tiling = chosen_tiling(tilings, planner);
  if (tiling == nullptr) return refusal("no such tiling fits the shared memory");
  const auto launcher = kernels::streamed::launcher(problem.a.dtype, tiling->params);
  if (launcher == nullptr) return refusal("the kernel cannot be loaded");
  const auto binder = [layer](Params& params, const ArgumentsFor<P>& arguments) {
    bind_streamed(params, layer.problem(), layer.data(arguments), Layer<P>::values(arguments));
  };
  return offer<KernelPlan<P, Params>>("streamed:" + tiling->name(), launcher, tiling->params,
                                      binder, target, std::size_t{0});
}

template <class P>
std::vector<std::string> streamed_variants(const P& problem, const Planner& planner) {
  return other_tilings(tilings_of(Layer<P>{problem}.problem(), planner), 12);
}

template <class P>
bool streamed_pays(const P& problem, const DeviceTraits& /*device*/) {
  const Layer<P> layer{problem};
  const FusedMatmulProblem& own = layer.problem();
  if (!fits_kernel(own)) return false;
  if (own.batch_invariant) return true;
  // Every block repeats the norm.
  if (own.norm != NormKind::none) return distinct_bytes(own.a) <= 16 << 10;
  if (own.gate) return true;
  // Few outputs need more splits of k than a cluster has, and a short k is mostly epilogue.
  const std::int64_t rows = own.out.size(0);
  if (rows > 32 || std::min(own.out.size(1), own.a.size(1)) < 768) return false;
  if (rows > kernels::max_few_rows) return distinct_bytes(own.b) >= 2e6;
  // By itself few_rows is as fast on up to 4 rows. A residual marks a product in a chain of layers,
  // where this kernel gains by its prefetches.
  return distinct_bytes(own.b) >= 8e6 && (rows > 4 || own.residual);
}

template Offer streamed(const MatmulProblem&, const Planner&);
template Offer streamed(const FusedMatmulProblem&, const Planner&);
template std::vector<std::string> streamed_variants(const MatmulProblem&, const Planner&);
template std::vector<std::string> streamed_variants(const FusedMatmulProblem&, const Planner&);
template bool streamed_pays(const MatmulProblem&, const DeviceTraits&);
template bool streamed_pays(const FusedMatmulProblem&, const DeviceTraits&);

}  // namespace gemmet::detail::cuda
