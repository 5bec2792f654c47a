// Softmax and the row norms. A row that fits the buffer is read once, and a longer one
// three times, in chunks. Contiguous rows go to kernels that need no buffer, where they can.

#include <cmath>
#include <limits>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/scalars.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/norm/accessor.hpp"
#include "backends/cpu/norm/candidates.hpp"
#include "backends/cpu/norm/contiguous_rows.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/row_math.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr std::int64_t chunk_capacity = 4096;
constexpr int lane_count = 32;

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

/// One run's pointers and scalars.
template <class P>
struct Run {
  Pointers<P> data;
  double scale = 1;
  double epsilon = 0;
};

Run<SoftmaxProblem> run_of(const SoftmaxArguments& arguments) {
  return {.data = arguments.data, .scale = value_of(arguments.scale).real()};
}

Run<RowNormProblem> run_of(const RowNormArguments& arguments) {
  return {.data = arguments.data, .epsilon = arguments.epsilon};
}

/// The chunk that starts `along` into a segment of the row at `start`.
template <class P>
GEMMET_INLINE Pointers<P> chunk_at(const Params<P>& params, const Pointers<P>& start,
                                   std::int64_t segment, std::int64_t along) {
  if (segment == 0 && along == 0) return start;
  return addresses_at(params.operands, start, joined(index_at(segment, params.segments), {along}),
                      params.rows.size());
}

/// How many leading elements of the row at `index` count.
std::int64_t length_of(const SoftmaxProblem& problem, const Pointers<SoftmaxProblem>& start,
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
    alignas(64) std::array<Real, chunk_capacity> given;
    if (operands.scale) {
      operands.scale.load(chunk.scale, count, given.data());
      for (std::int64_t i = 0; i < count; ++i) terms[i] *= given[i];
    }
    if (operands.bias) {
      operands.bias.load(chunk.bias, count, given.data());
      for (std::int64_t i = 0; i < count; ++i) terms[i] += given[i];
    }
  }
  operands.out.store(terms, count, chunk.out);
}

template <class Real>
void store_statistics(const Params<RowNormProblem>& params, const Pointers<RowNormProblem>& start,
                      Real mean, Real inverse_deviation) {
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

template <class P>
RowBatch batch_at(const Params<P>& params, const Pointers<P>& start, std::int64_t count,
                  std::int64_t length) {
  const bool has_pitch = !params.rows.empty();
  return {start.x,
          start.out,
          has_pitch ? params.problem.x.stride(-2) : 0,
          has_pitch ? params.problem.out.stride(-2) : 0,
          count,
          length};
}

/// Whether the rows along the last dimension that counts them differ only in x and out.
bool rows_are_alike(const SoftmaxProblem& problem) {
  return problem.lengths.stride(-2) == 0 && problem.query_stride(-2) == 0;
}

bool rows_are_alike(const RowNormProblem& problem) {
  return problem.scale.stride(-2) == 0 && problem.bias.stride(-2) == 0;
}

/// These return how many of the `count` rows from `index` on the kernel did.
std::int64_t run_contiguous(SoftmaxRowKernel kernel, const Params<SoftmaxProblem>& params,
                            const Run<SoftmaxProblem>& run, const Dims& index, std::int64_t count) {
  const SoftmaxProblem& problem = params.problem;
  auto start = addresses_at(params.operands, run.data, index);
  const RowBatch rows = batch_at(params, start, count, length_of(problem, start, index));
  if (rows.length > 0) kernel(&rows, run.scale);
  for (std::int64_t row = 0; row < count && rows.length < problem.out.size(-1); ++row) {
    start.out = rows.out + (row * rows.out_pitch * bytes_of(problem.out.dtype));
    const float masked = problem.is_log ? -std::numeric_limits<float>::infinity() : 0;
    if (problem.out.dtype == DType::f64) {
      store_masked<double>(params, start, rows.length, masked);
    } else {
      store_masked(params, start, rows.length, masked);
    }
  }
  return count;
}

std::int64_t run_contiguous(NormRowKernel kernel, const Params<RowNormProblem>& params,
                            const Run<RowNormProblem>& run, Dims index, std::int64_t count) {
  const auto start = addresses_at(params.operands, run.data, index);
  NormTask task{batch_at(params, start, count, params.problem.out.size(-1)),
                start.scale,
                start.bias,
                run.epsilon,
                {},
                {}};
  kernel(&task);
  const std::int64_t done = task.done;
  if (!params.operands.mean && !params.operands.inverse_deviation) return done;
  for (std::int64_t row = 0; row < done; ++row, advance(index, params.rows)) {
    const auto own = addresses_at(params.operands, run.data, index);
    if (params.problem.x.dtype == DType::f64) {
      store_statistics(params, own, task.means[row], task.inverse_deviations[row]);
    } else {
      store_statistics(params, own, static_cast<float>(task.means[row]),
                       static_cast<float>(task.inverse_deviations[row]));
    }
  }
  return done;
}

template <class P, class Row, class Real>
GEMMET_INLINE void run_row(const Params<P>* params, const Run<P>* run, const Dims* index) {
  const auto& operands = params->operands;
  const Pointers<P> start = addresses_at(operands, run->data, *index);
  const std::int64_t size = operands.out.size(-1);
  const std::int64_t segments = count_of(params->segments);
  std::int64_t length = size;
  Real first = 0;
  if constexpr (Row::is_norm) {
    operands.x.load(start.x, 1, &first);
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
    if (loads) operands.x.load(current.x, count, values.data());
    return count;
  };

  Row row{{static_cast<Real>(run->scale), static_cast<Real>(run->epsilon),
           static_cast<Real>(std::sqrt(run->epsilon)), 1 / static_cast<Real>(segments * size)},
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
}

template <class Real>
auto row_kernel(const SoftmaxProblem& problem) {
  using P = SoftmaxProblem;
  return problem.is_log ? dispatch_avx512<run_row<P, SoftmaxRow<Real, true, false>, Real>>()
                        : dispatch_avx512<run_row<P, SoftmaxRow<Real, false, false>, Real>>();
}

template <class Real>
auto row_kernel(const RowNormProblem& problem) {
  using P = RowNormProblem;
  return problem.is_rms ? dispatch_avx2<run_row<P, NormRow<Real, false>, Real>>()
                        : dispatch_avx2<run_row<P, NormRow<Real, true>, Real>>();
}

template <class P>
class Rows final : public PlanFor<P> {
 public:
  Rows(const P& problem, int row_rank)
      : PlanFor<P>("rows"),
        contiguous_(contiguous_row_kernel(problem)),
        run_row_(problem.x.dtype == DType::f64 ? row_kernel<double>(problem)
                                               : row_kernel<float>(problem)) {
    const Dims& shape = problem.out.shape;
    const int outer = shape.size() - row_rank;
    params_ = {problem, accessors_of(problem.named()), part_of(shape, 0, outer),
               part_of(shape, outer, shape.size() - 1)};
    if (outer > 0 && rows_are_alike(problem)) batch_ = batched_rows(shape[-1]);
  }

  void run(Queue& /*queue*/, const ArgumentsFor<P>& arguments) const override {
    const Run<P> bound = run_of(arguments);
    const std::int64_t rows = count_of(params_.rows);
    const std::int64_t cost = 4 * count_of(params_.problem.out.shape) / rows;
    parallel_for(rows, cost, [&](std::int64_t begin, std::int64_t end) {
      Dims index = index_at(begin, params_.rows);
      for (std::int64_t row = begin; row < end; ++row, advance(index, params_.rows)) {
        const std::int64_t count =
            batch_ == 1 ? 1 : std::min({batch_, end - row, params_.rows[-1] - index[-1]});
        const std::int64_t done =
            contiguous_ != nullptr ? run_contiguous(contiguous_, params_, bound, index, count) : 0;
        if (done == 0) run_row_(&params_, &bound, &index);
        if (done > 1) {
          row += done - 1;
          index[index.size() - 1] += done - 1;
        }
      }
    });
  }

 private:
  /// It may be null.
  decltype(contiguous_row_kernel(P{})) contiguous_;
  void (*run_row_)(const Params<P>*, const Run<P>*, const Dims*);
  Params<P> params_;
  std::int64_t batch_ = 1;
};

}  // namespace

Offer softmax_rows(const SoftmaxProblem& problem, const Planner& /*planner*/) {
  return offer<Rows<SoftmaxProblem>>(problem, 1);
}

Offer norm_rows(const RowNormProblem& problem, const Planner& /*planner*/) {
  return offer<Rows<RowNormProblem>>(problem, problem.row_rank);
}

}  // namespace gemmet::detail::cpu
