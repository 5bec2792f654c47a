#include "backends/cpu/conv/tile_multiplier.hpp"

#include <limits>

#include "backends/cpu/common/thread_team.hpp"
#include "backends/cpu/common/vectors.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {

TileMultiplier::TileMultiplier(const ConvProblem& problem, const Microkernels& kernels,
                               TileAxes axes, const OutputOperands<std::int64_t>& column_strides)
    : Microkernels(kernels),
      column_strides_(column_strides),
      filter_bias_stride_(problem.bias.stride(1)),
      activation_(problem.epilogue.activation),
      epilogue_(output_operands(problem.named()), DType::f32, activation_) {
  const bool is_clipped = activation_.kind() == ActivationKind::clipped_relu;
  pattern_ = {.bias_stride = axes == TileAxes::filters_by_pixels ? filter_bias_stride_ : 0,
              .has_bias_by_column = problem.bias && axes == TileAxes::pixels_by_filters,
              .clamps = is_clipped || activation_.kind() == ActivationKind::relu,
              .ceiling = is_clipped ? static_cast<float>(activation_.parameter())
                                    : std::numeric_limits<float>::infinity()};
  column_strides_.bias = pattern_.has_bias_by_column ? filter_bias_stride_ : 0;
  is_in_registers_ = problem.out.dtype == DType::f32 && !problem.epilogue.has_scalars() &&
                     column_strides_.out == 1 &&
                     (!problem.residual || column_strides_.residual == 1) &&
                     (!pattern_.has_bias_by_column || column_strides_.bias == 1);
  if (problem.epilogue.has_activation() && !pattern_.clamps) activate_ = row_activator(DType::f32);
}

void TileMultiplier::activate_in_place(float* out, const TilePlace& place) const {
  const std::int64_t* const starts = place.out_rows;
  // Rows that follow one another are one.
  for (std::int64_t first = 0, end = 1; first < place.rows; first = end++) {
    while (end < place.rows && starts[end] == starts[end - 1] + place.columns) ++end;
    auto* const values = reinterpret_cast<std::byte*>(out + starts[first]);
    activate_(activation_, values, (end - first) * place.columns, values);
  }
}

void TileMultiplier::run_buffered(const EpilogueParams& params, MicroTile& tile,
                                  const TilePlace& place) const {
  alignas(64) std::array<float, tile_rows * strip_capacity> sums;
  std::array<std::int64_t, tile_rows> starts;
  for (int row = 0; row < tile_rows; ++row) starts[row] = row * strip_capacity;
  tile.output = {.out = sums.data(), .out_rows = starts.data()};
  multiply(tile, place.rows, place.columns);
  tile.output = {};
  for (std::int64_t row = 0; row < place.rows; ++row) {
    const OutputOperands<std::int64_t> offsets{
        .out = place.out + place.out_rows[row],
        .bias = (place.filter * filter_bias_stride_) + (row * pattern_.bias_stride),
        .residual = place.residual + place.residual_rows[row]};
    epilogue_.apply(params, reinterpret_cast<std::byte*>(sums.data() + starts[row]),
                    {offsets, column_strides_, place.columns});
  }
}

int lanes_for(const ConvProblem& problem, const Planner& planner) {
  if (problem.x.dtype == DType::f64) return 0;
  if (planner.variant().empty()) return widest_lanes();
  return planner.variant() == "avx2" ? std::min(widest_lanes(), avx2_lanes) : 0;
}

std::vector<std::string> narrower_vectors(const ConvProblem& /*problem*/,
                                          const Planner& /*planner*/) {
  if (widest_lanes() > avx2_lanes) return {"avx2"};
  return {};
}

std::int64_t workers_for(const ConvProblem& problem) {
  // An output's trip to memory takes as long as some dozens of operations.
  const double work =
      operation_count(problem) + (32 * static_cast<double>(count_of(problem.out.shape)));
  constexpr double least_per_thread = 1 << 19;
  return static_cast<std::int64_t>(std::clamp<double>(work / least_per_thread, 1, thread_count()));
}

}  // namespace gemmet::detail::cpu
