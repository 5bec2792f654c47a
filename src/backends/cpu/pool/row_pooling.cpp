#include "backends/cpu/pool/row_pooling.hpp"

#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/pool/overflow.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

using Strides = PoolOperands<std::int64_t>;

class RowPooling final : public PlanFor<PoolProblem> {
 public:
  RowPooling(const PoolProblem& problem, const Pooling& pooling, bool is_along_channels,
             PoolRowKernel kernel)
      : PlanFor(is_along_channels ? "along_channels" : "along_rows"),
        rows_{pooling.images, is_along_channels ? 1 : pooling.channels, pooling.axes[0].outputs,
              pooling.axes[1].outputs},
        cost_(count_of(problem.x.shape) / count_of(rows_)),
        guard_(problem),
        kernel_(kernel) {
    const DType dtype = problem.x.dtype;
    const Strides& strides = is_along_channels ? pooling.channel_strides : pooling.axes[2].strides;
    const bool needs_no_conversion = intermediate_of(dtype) == dtype;
    params_ = {pooling,
               converting_loader(problem.x),
               converting_storer(intermediate_of(dtype), problem.out),
               needs_no_conversion && strides.x == 1,
               needs_no_conversion && strides.out == 1,
               bytes_of(dtype),
               problem.indices.dtype};
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    guard_.run(arguments, count_of(rows_), cost_, [&](std::int64_t begin, std::int64_t end) {
      Dims index = index_at(begin, rows_);
      for (std::int64_t row = begin; row < end; ++row, advance(index, rows_)) {
        const auto plane_offset = [&](std::int64_t Strides::* operand) {
          return (index[0] * params_.image_strides.*operand) +
                 (index[1] * params_.channel_strides.*operand);
        };
        const auto row_offset = [&](std::int64_t Strides::* operand) {
          return plane_offset(operand) + (index[2] * params_.axes[0].strides.*operand) +
                 (index[3] * params_.axes[1].strides.*operand);
        };
        const PoolRowTask task{
            params_,
            arguments.data.x + (plane_offset(&Strides::x) * params_.element_bytes),
            arguments.data.out + (row_offset(&Strides::out) * params_.element_bytes),
            arguments.data.indices +
                (row_offset(&Strides::indices) * bytes_of(params_.index_dtype)),
            arguments.data.taps + row_offset(&Strides::taps),
            {params_.axes[0], index[2], params_.counts_padding},
            {params_.axes[1], index[3], params_.counts_padding}};
        kernel_(&task);
      }
    });
  }

 private:
  Dims rows_;
  std::int64_t cost_;
  OverflowGuard guard_;
  PoolRowKernel kernel_;
  RowPoolParams params_{};
};

}  // namespace

Offer offer_row_pooling(const PoolProblem& problem, const Pooling& pooling, VectorAxis axis,
                        PoolRowKernel kernel) {
  return offer<RowPooling>(problem, pooling, axis == VectorAxis::channels, kernel);
}

}  // namespace gemmet::detail::cpu
