#include "backends/cuda/elementwise/conversion.hpp"

#include "backends/cuda/elementwise/candidates.hpp"
#include "backends/cuda/elementwise/copy_plan.hpp"

namespace gemmet::detail::cuda {
namespace {

constexpr const char* cannot_pad = "it adds no zeros";

Offer offer_conversion(const char* name, kernels::Launcher<kernels::ConversionParams> launcher,
                       const CopyProblem& problem, const kernels::CopyDimensions& dims,
                       const Planner& planner) {
  kernels::ConversionParams params{dims};
  params.from = problem.x.dtype;
  params.to = problem.out.dtype;
  params.conjugates = problem.x.conjugate != problem.out.conjugate;
  return offer_kernel<CopyProblem>(name, launcher, params, bind_x_and_out, planner);
}

}  // namespace

Offer convert_tiles(const CopyProblem& problem, const Planner& planner) {
  if (problem.x.shape != problem.out.shape) return refusal(cannot_pad);
  const std::optional<int> transposed = transposed_dimension(problem.x);
  if (!transposed || problem.out.stride(-1) != 1) return refusal("it is no transposition");
  return offer_conversion("convert_tiles",
                          kernels::convert_tiles_launcher(problem.x.dtype, problem.out.dtype),
                          problem, copy_dimensions(problem, *transposed), planner);
}

Offer convert_rows(const CopyProblem& problem, const Planner& planner) {
  if (problem.x.shape != problem.out.shape) return refusal(cannot_pad);
  return offer_conversion("convert_lines",
                          kernels::convert_rows_launcher(problem.x.dtype, problem.out.dtype),
                          problem, copy_dimensions(problem), planner);
}

Offer convert_elements(const CopyProblem& problem, const Planner& planner) {
  if (problem.x.shape != problem.out.shape) return refusal(cannot_pad);
  kernels::CopyDimensions dims;
  dims.outer = nest_of(problem, copy_strides, 0, problem.out.rank());
  return offer_conversion("convert_elements", kernels::convert_elements_launcher(), problem, dims,
                          planner);
}

}  // namespace gemmet::detail::cuda
