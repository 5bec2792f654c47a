#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/scalars.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/indexing/index_array.hpp"
#include "backends/cpu/row_gradient/candidates.hpp"
#include "backends/cpu/row_gradient/chunk_buffer.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::cpu {
namespace {

using P = SoftmaxBackwardProblem;
constexpr std::int64_t tile_rows = 256;

struct Params {
  P problem;
  SoftmaxBackwardOperands<Accessor> operands;
  RowTiles tiles;
};

/// `sum_at(i)` is the sum of the element's row.
template <class Real, class SumAt>
GEMMET_INLINE void compute_dx(bool is_log, Real scale, const Real* out, const Real* dout, Real* dx,
                              std::int64_t count, const SumAt& sum_at) {
  if (is_log) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      dx[i] = (dout[i] - (vectorised_exp(out[i]) * sum_at(i))) * scale;
    }
    return;
  }
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) dx[i] = (dout[i] - sum_at(i)) * out[i] * scale;
}

template <class Real>
GEMMET_INLINE Real chunk_sum(bool is_log, const Real* out, const Real* dout, std::int64_t count) {
  Real sum = 0;
  if (is_log) {
#pragma omp simd reduction(+ : sum)
    for (std::int64_t i = 0; i < count; ++i) sum += dout[i];
    return sum;
  }
#pragma omp simd reduction(+ : sum)
  for (std::int64_t i = 0; i < count; ++i) sum += out[i] * dout[i];
  return sum;
}

std::int64_t length_of(const P& problem, const std::byte* lengths, const Dims& index) {
  const std::int64_t size = problem.out.size(-1);
  const std::int64_t given =
      problem.lengths
          ? IndexArray{problem.lengths, lengths}[offset_of(index, problem.lengths.strides)]
          : size;
  const std::int64_t query =
      problem.causal == Causal::none ? 0 : offset_of(index, problem.query_strides);
  return unmasked_length(size, given, problem.causal, query, problem.queries);
}

template <class Real>
GEMMET_INLINE void along(const Params* params, const SoftmaxBackwardArguments* arguments,
                         std::int64_t begin, std::int64_t end) {
  const P& problem = params->problem;
  const auto& operands = params->operands;
  const auto scale = static_cast<Real>(value_of(arguments->scale).real());
  ChunkBuffer<Real> outs{operands.out};
  ChunkBuffer<Real> douts{operands.dout};
  ChunkBuffer<Real> dxs{operands.dx};
  params->tiles.for_each(begin, end, [&](const Dims& index, std::int64_t) GEMMET_INLINE_LAMBDA {
    std::byte* const out = operands.out.at(arguments->data.out, index);
    std::byte* const dout = operands.dout.at(arguments->data.dout, index);
    std::byte* const dx = operands.dx.at(arguments->data.dx, index);
    const std::int64_t length = length_of(problem, arguments->data.lengths, index);
    double total = 0;
    for (std::int64_t at = 0; at < length; at += most_in_chunk) {
      const std::int64_t count = std::min(most_in_chunk, length - at);
      total += chunk_sum(problem.is_log, outs.read(column_of(problem.out, out, at), count),
                         douts.read(column_of(problem.dout, dout, at), count), count);
    }
    const auto sum = static_cast<Real>(total);
    for (std::int64_t at = 0; at < length; at += most_in_chunk) {
      const std::int64_t count = std::min(most_in_chunk, length - at);
      std::byte* const first = column_of(problem.dx, dx, at);
      compute_dx(problem.is_log, scale, outs.read(column_of(problem.out, out, at), count),
                 douts.read(column_of(problem.dout, dout, at), count), dxs.destination(first),
                 count, [sum](std::int64_t) GEMMET_INLINE_LAMBDA { return sum; });
      dxs.write(first, count);
    }
    store_zeros<Real>(operands.dx, dx, length);
  });
}

template <class Real>
GEMMET_INLINE void across(const Params* params, const SoftmaxBackwardArguments* arguments,
                          std::int64_t begin, std::int64_t end) {
  const P& problem = params->problem;
  const auto& operands = params->operands;
  const auto scale = static_cast<Real>(value_of(arguments->scale).real());
  const auto transposed = map_operands(problem.named(), across_rows);
  ChunkBuffer<Real> outs{transposed.out};
  ChunkBuffer<Real> douts{transposed.dout};
  ChunkBuffer<Real> dxs{transposed.dx};
  const auto run_tile = [&](const Dims& index, std::int64_t rows) GEMMET_INLINE_LAMBDA {
    const auto start = addresses_at(operands, arguments->data, index);
    std::array<double, tile_rows> sums{};
    for (std::int64_t at = 0; at < problem.out.size(-1); ++at) {
      const Real* const dout = douts.read(column_of(problem.dout, start.dout, at), rows);
      if (problem.is_log) {
        for (std::int64_t i = 0; i < rows; ++i) sums[i] += dout[i];
        continue;
      }
      const Real* const out = outs.read(column_of(problem.out, start.out, at), rows);
      for (std::int64_t i = 0; i < rows; ++i) sums[i] += out[i] * dout[i];
    }
    for (std::int64_t at = 0; at < problem.out.size(-1); ++at) {
      std::byte* const first = column_of(problem.dx, start.dx, at);
      compute_dx(problem.is_log, scale, outs.read(column_of(problem.out, start.out, at), rows),
                 douts.read(column_of(problem.dout, start.dout, at), rows), dxs.destination(first),
                 rows,
                 [&](std::int64_t i) GEMMET_INLINE_LAMBDA { return static_cast<Real>(sums[i]); });
      dxs.write(first, rows);
    }
  };
  params->tiles.for_each(begin, end, run_tile);
}

template <auto InF32, auto InF64>
Offer offer_tiles(const char* name, const P& problem, std::int64_t most_rows) {
  const auto kernel =
      problem.out.dtype == DType::f64 ? dispatch_avx512<InF64>() : dispatch_avx512<InF32>();
  const Params params{problem, accessors_of(problem.named()), {problem.out.shape, most_rows}};
  return offer_function<P>(name, [kernel, params](const SoftmaxBackwardArguments& arguments) {
    const std::int64_t tiles = params.tiles.count();
    parallel_for(
        tiles, 3 * count_of(params.problem.out.shape) / tiles,
        [&](std::int64_t begin, std::int64_t end) { kernel(&params, &arguments, begin, end); });
  });
}

}  // namespace

Offer softmax_backward_rows(const P& problem, const Planner& /*planner*/) {
  return offer_tiles<along<float>, along<double>>("rows", problem, 1);
}

Offer softmax_backward_across_rows(const P& problem, const Planner& /*planner*/) {
  if (problem.out.rank() < 2 || problem.lengths || problem.causal != Causal::none) {
    return refusal("it takes several rows, without a mask");
  }
  return offer_tiles<across<float>, across<double>>("across_rows", problem, tile_rows);
}

}  // namespace gemmet::detail::cpu
