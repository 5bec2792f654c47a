#include "backends/cpu/conv/tile_multiplier.hpp"

#include <limits>

#include "backends/cpu/common/thread_team.hpp"
#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/gemm/kernels/narrowing.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Calls `visit(first_row, elements)` for each run of a tile's rows that follow one another in out.
template <class Visit>
void for_each_run(const TilePlace& place, std::int64_t column_stride, const Visit& visit) {
  const std::int64_t* const starts = place.out_rows;
  for (std::int64_t first = 0, end = 1; first < place.rows; first = end++) {
    while (end < place.rows && starts[end] - starts[end - 1] == place.columns * column_stride) {
      ++end;
    }
    visit(first, (end - first) * place.columns);
  }
}

}  // namespace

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
  if (is_16_bit_float(problem.out.dtype) && !problem.epilogue.has_scalars() && !problem.residual) {
    narrow_ = column_strides_.out == 1 ? contiguous_narrower(problem.out) : row_storer(problem.out);
    if (problem.bias) load_bias_ = row_loader(problem.bias);
  }
}

void TileMultiplier::activate_in_place(float* out, const TilePlace& place) const {
  for_each_run(place, 1, [&](std::int64_t row, std::int64_t count) {
    auto* const values = reinterpret_cast<std::byte*>(out + place.out_rows[row]);
    activate_(activation_, values, count, values);
  });
}

void TileMultiplier::run_narrowing(const EpilogueParams& params, MicroTile& tile,
                                   const TilePlace& place) const {
  constexpr std::int64_t bytes = 2;
  alignas(64) std::array<float, tile_rows * strip_capacity> results;
  alignas(64) std::array<float, strip_capacity> bias;
  std::array<std::int64_t, tile_rows> starts;
  for (int row = 0; row < tile_rows; ++row) starts[row] = row * place.columns;
  tile.output = pattern_;
  tile.output.out = results.data();
  tile.output.out_rows = starts.data();
  if (load_bias_ != nullptr) {
    tile.output.bias = bias.data();
    tile.output.bias_stride = pattern_.bias_stride != 0 ? 1 : 0;
    const std::int64_t rows = pattern_.bias_stride != 0 ? place.rows : 1;
    load_bias_(params.data.bias + (place.filter * filter_bias_stride_ * bytes), filter_bias_stride_,
               pattern_.has_bias_by_column ? place.columns : rows,
               reinterpret_cast<std::byte*>(bias.data()));
  }
  multiply(tile, place.rows, place.columns);
  tile.output = {};
  auto* const values = reinterpret_cast<std::byte*>(results.data());
  if (activate_ != nullptr) activate_(activation_, values, place.rows * place.columns, values);
  for_each_run(place, column_strides_.out, [&](std::int64_t row, std::int64_t count) {
    narrow_(values + (starts[row] * 4), count,
            params.data.out + ((place.out + place.out_rows[row]) * bytes), column_strides_.out);
  });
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
