#pragma once

// One row of softmax or a norm, with any strides. A row that fits the buffer is read once, and a
// longer one three times, in chunks.

#include <cmath>
#include <limits>

#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/norm/accessor.hpp"
#include "core/integers.hpp"
#include "core/row_math.hpp"
#include "families/softmax.hpp"

namespace gemmet::detail::cpu::buffered {

inline constexpr std::int64_t chunk_capacity = 4096;
inline constexpr int lane_count = 32;

/// P is SoftmaxProblem or RowNormProblem.
template <class P>
using Pointers = P::template Operands<std::byte*>;

template <class P>
struct Params {
  P problem;
  P::template Operands<Accessor> operands;
  /// The sizes that count rows. A row of several dimensions is in segments along the last, and
  /// `segments` has the sizes that count those.
  Dims rows;
  Dims segments;
};

template <class P>
Params<P> params_of(const P& problem, int row_rank) {
  const Dims& shape = problem.out.shape;
  const int outer = shape.size() - row_rank;
  return {problem, accessors_of(problem.named()), part_of(shape, 0, outer),
          part_of(shape, outer, shape.size() - 1)};
}

/// One run's pointers and scalars.
template <class P>
struct Run {
  Pointers<P> data;
  double scale = 1;
  double epsilon = 0;
};

/// The chunk that starts `along` into a segment of the row at `start`.
template <class P>
GEMMET_INLINE Pointers<P> chunk_at(const Params<P>& params, const Pointers<P>& start,
                                   std::int64_t segment, std::int64_t along) {
  if (segment == 0 && along == 0) return start;
  return addresses_at(params.operands, start, joined(index_at(segment, params.segments), {along}),
                      params.rows.size());
}

/// x, plus the residual if there is one. Each is then multiplied by `unit`.
template <class P, class Real>
GEMMET_INLINE void load_input(const Params<P>& params, const Pointers<P>& chunk, std::int64_t count,
                              Real* values, Real unit = 1) {
  params.operands.x.load(chunk.x, count, values);
  if constexpr (requires { chunk.residual; }) {
    if (!params.operands.residual) return;
    alignas(64) std::array<Real, chunk_capacity> residual;
    params.operands.residual.load(chunk.residual, count, residual.data());
    for (std::int64_t i = 0; i < count; ++i) values[i] = (values[i] * unit) + (residual[i] * unit);
  }
}

/// How many leading elements of the row at `index` count.
inline std::int64_t length_of(const SoftmaxProblem& problem, const Pointers<SoftmaxProblem>& start,
                              const Dims& index) {
  const std::int64_t size = problem.out.size(-1);
  std::int64_t given = size;
  if (problem.lengths) {
    given = problem.lengths.dtype == DType::i32
                ? *reinterpret_cast<const std::int32_t*>(start.lengths)
                : *reinterpret_cast<const std::int64_t*>(start.lengths);
  }
  const std::int64_t query =
      problem.causal == Causal::none ? 0 : offset_of(index, problem.query_strides);
  return unmasked_length(size, given, problem.causal, query, problem.queries);
}

enum class Pass : std::uint8_t { reduce_first, reduce_second };

/// Softmax in f32 pads a chunk to whole vectors, which cost less than a scalar tail.
template <class Row, class Real>
GEMMET_INLINE std::int64_t padded(Real* values, std::int64_t count, Real padding) {
  if (Row::is_norm || sizeof(Real) != 4 || count % lane_count == 0) return count;
  std::fill_n(values + count, lane_count, padding);
  return round_up<std::int64_t>(count, lane_count);
}

/// Reduces a chunk into `totals`, through partial results that the compiler keeps in SIMD lanes.
template <Pass Which, class Row, class Real>
GEMMET_INLINE void reduce(const Row& row, const Real* values, std::int64_t count,
                          std::array<double, 2>& totals) {
  constexpr Real identity =
      Which == Pass::reduce_first ? -std::numeric_limits<Real>::infinity() : 0;
  std::array<Real, lane_count> first{};
  std::array<Real, lane_count> second;
  second.fill(identity);
  for (std::int64_t done = 0; done < count; done += lane_count) {
    const auto lanes = static_cast<std::size_t>(std::min<std::int64_t>(lane_count, count - done));
#pragma omp simd
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      if constexpr (Which == Pass::reduce_first) {
        row.reduce_first(values[done + lane], first[lane], second[lane]);
      } else {
        Row::reduce_second(values[done + lane], first[lane], second[lane]);
      }
    }
  }
#pragma GCC unroll 5
  for (std::size_t half = lane_count / 2; half > 0; half /= 2) {
    for (std::size_t lane = 0; lane < half; ++lane) {
      first[lane] += first[lane + half];
      second[lane] = Which == Pass::reduce_first ? larger(second[lane], second[lane + half])
                                                 : second[lane] + second[lane + half];
    }
  }
  totals[0] += first[0];
  totals[1] =
      Which == Pass::reduce_first ? larger<double>(totals[1], second[0]) : totals[1] + second[0];
}

/// It also prefetches the next chunk of x and this one of out, to overlap arithmetic with memory.
template <class Row, class P, class Real>
GEMMET_INLINE void make_terms(const Row row, const Params<P>& params, const Pointers<P>& chunk,
                              Real* values, std::int64_t count) {
  constexpr std::int64_t step = 64;
  const P& problem = params.problem;
  const bool is_contiguous = problem.x.stride(-1) == 1 && problem.out.stride(-1) == 1;
  const std::int64_t bytes = is_contiguous ? bytes_of(problem.x.dtype) : 0;
  const std::byte* const next = chunk.x + (count * bytes);
  const std::byte* const out = chunk.out;
  const std::int64_t whole = padded<Row>(values, count, values[0]);
  for (std::int64_t begin = 0; begin < whole; begin += step) {
    const std::int64_t end = std::min(begin + step, whole);
    for (std::int64_t at = begin * bytes; at < end * bytes; at += 64) {
      __builtin_prefetch(next + at);
      __builtin_prefetch(out + at);
    }
#pragma omp simd
    for (std::int64_t i = begin; i < end; ++i) values[i] = row.term(values[i]);
  }
}

template <class Row, class P, class Real>
GEMMET_INLINE void store_results(const Row row, const Params<P>& params, const Pointers<P>& chunk,
                                 Real* terms, std::int64_t count) {
  const auto& operands = params.operands;
  for (std::int64_t i = 0; i < count; ++i) terms[i] = row.result(terms[i]);
  if constexpr (Row::is_norm) {
    alignas(64) std::array<Real, chunk_capacity> scale;
    alignas(64) std::array<Real, chunk_capacity> bias;
    if (operands.scale) operands.scale.load(chunk.scale, count, scale.data());
    if (operands.bias) operands.bias.load(chunk.bias, count, bias.data());
    if (operands.scale && operands.bias) {
      for (std::int64_t i = 0; i < count; ++i) terms[i] = std::fma(terms[i], scale[i], bias[i]);
    } else if (operands.scale) {
      for (std::int64_t i = 0; i < count; ++i) terms[i] *= scale[i];
    } else if (operands.bias) {
      for (std::int64_t i = 0; i < count; ++i) terms[i] += bias[i];
    }
  }
  operands.out.store(terms, count, chunk.out);
}

template <class P, class Real>
void store_statistics(const Params<P>& params, const Pointers<P>& start, Real mean,
                      Real inverse_deviation) {
  const auto& operands = params.operands;
  if (operands.mean) operands.mean.store(&mean, 1, start.mean);
  if (operands.inverse_deviation) {
    operands.inverse_deviation.store(&inverse_deviation, 1, start.inverse_deviation);
  }
}

/// Fills a row from `length` on.
template <class Real>
void store_masked(const Params<SoftmaxProblem>& params, const Pointers<SoftmaxProblem>& start,
                  std::int64_t length, Real masked) {
  const Accessor& out = params.operands.out;
  const std::int64_t size = out.size(-1);
  alignas(64) std::array<Real, chunk_capacity> values;
  std::fill_n(values.data(), std::min(chunk_capacity, size - length), masked);
  for (std::int64_t along = length; along < size; along += chunk_capacity) {
    out.store(values.data(), std::min(chunk_capacity, size - along),
              chunk_at(params, start, 0, along).out);
  }
}

/// `scale` is RowSettings'. It returns false, and writes nothing, if x + residual is not finite
/// and has not been halved.
template <class P, class Row, class Real>
GEMMET_INLINE bool try_row(const Params<P>* params, const Run<P>* run, const Dims* index,
                           Real scale) {
  const auto& operands = params->operands;
  const Pointers<P> start = addresses_at(operands, run->data, *index);
  const std::int64_t size = operands.out.size(-1);
  const std::int64_t segments = count_of(params->segments);
  std::int64_t length = size;
  Real first = 0;
  if constexpr (Row::is_norm) {
    load_input(*params, start, 1, &first, scale);
  } else {
    length = length_of(params->problem, start, *index);
  }
  const std::int64_t chunks_per_segment = (length + chunk_capacity - 1) / chunk_capacity;
  const std::int64_t chunks = segments * chunks_per_segment;
  const bool fits = chunks == 1;
  alignas(64) std::array<Real, chunk_capacity + lane_count> values;
  Pointers<P> current;
  const auto visit = [&](std::int64_t chunk, bool loads) {
    const std::int64_t segment = fits ? 0 : chunk / chunks_per_segment;
    const std::int64_t along = (chunk - (segment * chunks_per_segment)) * chunk_capacity;
    const std::int64_t count = std::min(chunk_capacity, length - along);
    current = chunk_at(*params, start, segment, along);
    if (loads) load_input(*params, current, count, values.data(), scale);
    return count;
  };

  Row row{{scale, static_cast<Real>(run->epsilon), static_cast<Real>(std::sqrt(run->epsilon)),
           1 / static_cast<Real>(segments * size)},
          first};
  std::array<double, 2> totals{0, -std::numeric_limits<double>::infinity()};
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    const std::int64_t count = visit(chunk, true);
    reduce<Pass::reduce_first>(row, values.data(), padded<Row>(values.data(), count, values[0]),
                               totals);
  }
  row.end_survey(static_cast<Real>(totals[0]), static_cast<Real>(totals[1]));
  totals = {};
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    std::int64_t count = visit(chunk, !fits);
    make_terms(row, *params, current, values.data(), count);
    if constexpr (!Row::is_norm) count = padded<Row>(values.data(), count, Row::masked());
    reduce<Pass::reduce_second>(row, values.data(), count, totals);
  }
  row.end_tally(static_cast<Real>(totals[0]), static_cast<Real>(totals[1]));
  if constexpr (requires { start.residual; }) {
    if (operands.residual && scale == 1 && !row.is_finite()) return false;
  }
  for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
    const std::int64_t count = visit(chunk, !fits);
    if (!fits) make_terms(row, *params, current, values.data(), count);
    store_results(row, *params, current, values.data(), count);
  }

  if constexpr (Row::is_norm) {
    store_statistics(*params, start, row.mean(), row.inverse_deviation());
  } else {
    store_masked(*params, start, length, Row::masked());
  }
  return true;
}

template <class P, class Row, class Real>
GEMMET_INLINE void run_row(const Params<P>* params, const Run<P>* run, const Dims* index) {
  auto scale = static_cast<Real>(run->scale);
  while (!try_row<P, Row>(params, run, index, scale)) scale /= 2;
}

template <class P>
using BufferedRowKernel = void (*)(const Params<P>*, const Run<P>*, const Dims*);

template <class P>
BufferedRowKernel<P> buffered_norm_kernel(const P& problem) {
  const auto in = [&]<class Real>(Real) {
    return problem.is_rms ? dispatch_avx2<run_row<P, NormRow<Real, false>, Real>>()
                          : dispatch_avx2<run_row<P, NormRow<Real, true>, Real>>();
  };
  return problem.x.dtype == DType::f64 ? in(double{}) : in(float{});
}

}  // namespace gemmet::detail::cpu::buffered
