#include "backends/cuda/conv/direct.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/conv/geometry.hpp"
#include "backends/cuda/conv/grouped/candidates.hpp"

namespace gemmet::detail::cuda {

Offer direct_conv(const ConvProblem& problem, const Planner& planner) {
  const Operand& out = problem.out;
  if (!is_16_bit_float(problem.x.dtype) || out.rank() != 4 || !has_thin_groups(problem)) {
    return refusal("it is no 2-D convolution of thin 16-bit groups");
  }
  if (!conv_fits_32_bits(problem)) return refusal("it counts in 32 bits");
  using kernels::Divisor;
  // Threads run down the rows, unless the image is so flat that most of a run would be idle.
  const bool is_flat = 2 * out.size(2) < kernels::direct_rows && out.size(3) > out.size(2);
  const kernels::ConvAxis rows = conv_axis(problem, is_flat ? 3 : 2);
  const kernels::ConvAxis columns = conv_axis(problem, is_flat ? 2 : 3);
  const int runs = divide_up(rows.outputs, kernels::direct_rows);
  const kernels::DirectParams params{
      .epilogue = kernel_epilogue(problem),
      .channel_strides = narrow_strides(problem, 1),
      .image_strides = narrow_strides(problem, 0),
      .rows = rows,
      .columns = columns,
      .group_channels = narrow(problem.w.size(1)),
      .group_filters = Divisor{out.size(1) / problem.groups},
      .filters = Divisor{out.size(1)},
      .runs = Divisor{runs},
      .out_columns = Divisor{columns.outputs},
      .threads = narrow(out.size(0) * out.size(1) * runs * columns.outputs),
      .filters_are_inner = std::abs(problem.x.stride(1)) == 1,
      .has_wide_out = out.dtype != problem.x.dtype};
  return offer_kernel<ConvProblem>("direct", kernels::direct_conv_launcher(problem.x.dtype, rows),
                                   params, bind_conv, planner);
}

}  // namespace gemmet::detail::cuda
