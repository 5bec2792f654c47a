// TF32 products on the Hopper convolution kernel, as a 1x1 layer over images of one pixel. The
// Hopper GEMM has no TF32, and cuBLASLt's small ones take a second kernel for split-K or a ReLU.

#include "backends/cuda/conv/candidates.hpp"
#include "backends/cuda/conv/rules.hpp"
#include "backends/cuda/gemm/candidates.hpp"
#include "backends/cuda/gemm/rules.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail::cuda {
namespace {

/// `T` is Operand or Ref.
template <class T>
ConvOperands<T> as_images(const MatmulOperands<T>& matrices) {
  const auto image = [](T matrix, int outer) {
    if (!matrix) return matrix;
    matrix.shape = {matrix.size(outer), matrix.size(1 - outer), 1, 1};
    matrix.strides = {matrix.stride(outer), matrix.stride(1 - outer), 0, 0};
    return matrix;
  };
  return {.x = image(matrices.a, 0),
          .w = image(matrices.b, 1),
          .bias = image(matrices.bias, 0),
          .residual = image(matrices.residual, 0),
          .out = image(matrices.out, 0)};
}

std::optional<ConvProblem> layer_of(const MatmulProblem& problem) {
  if (problem.a.dtype != DType::f32 || problem.precision != Precision::tf32 ||
      problem.out.rank() != 2 || problem.a.stride(1) != 1 || problem.b.stride(0) != 1) {
    return std::nullopt;
  }
  ConvProblem layer;
  layer.named() = as_images<Operand>(problem.named());
  layer.epilogue = problem.epilogue;
  layer.precision = problem.precision;
  layer.workspace_limit = problem.workspace_limit;
  layer.normalise();
  return layer;
}

}  // namespace

bool as_conv_pays(const MatmulProblem& problem, const DeviceTraits& device) {
  const std::optional<ConvProblem> layer = layer_of(problem);
  return layer && hopper_conv_pays(*layer, device);
}

Offer matmul_as_conv(const MatmulProblem& problem, const Planner& planner) {
  const std::optional<ConvProblem> layer = layer_of(problem);
  if (!layer) return refusal("it is no single TF32 product of K-major inputs");
  Offer kernel = hopper_conv(*layer, planner);
  if (!kernel) return kernel;
  Recipe recipe{problem, planner};
  recipe.step<ConvProblem>(kernel.plan, as_images<Ref>(recipe.operands()),
                           scalars_for(problem.epilogue));
  return recipe.finish("as_conv(" + kernel.plan->name() + ")");
}

std::vector<std::string> as_conv_variants(const MatmulProblem& problem, const Planner& planner) {
  const std::optional<ConvProblem> layer = layer_of(problem);
  return layer ? hopper_conv_variants(*layer, planner) : std::vector<std::string>{};
}

}  // namespace gemmet::detail::cuda
