#include <cmath>

#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/norm/contiguous_rows.hpp"

namespace gemmet::detail::cpu {
namespace {

/// The means of a row's differences from a centre, and of their squares.
struct Moments {
  float first;
  float second;
};

template <class Isa, bool IsCentred, class T>
GEMMET_INLINE Moments moments_about(float centre, const T* x, std::int64_t length) {
  using Floats = Isa::Floats;
  // Sums of so many stay accurate in f32.
  constexpr std::int64_t chunk_length = 4096;
  double first = 0;
  double second = 0;
  for (std::int64_t at = 0; at < length;) {
    const std::int64_t end = std::min(at + chunk_length, length);
    Floats sums[4] = {};
    Floats squares[4] = {};
    Floats values;
    const auto add_to = [&](int i) GEMMET_INLINE_LAMBDA {
      if constexpr (IsCentred) sums[i] += values;
      Isa::multiply_add(squares[i], values, values);
    };
    const auto add_next_to = [&](int i) GEMMET_INLINE_LAMBDA {
      Isa::load(values, x + at);
      if constexpr (IsCentred) values -= centre;
      add_to(i);
      at += Isa::lanes;
    };
    while (at + (4 * Isa::lanes) <= end) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) add_next_to(i);
    }
#pragma GCC unroll 3
    for (int i = 0; i < 3; ++i) {
      if (at + Isa::lanes <= end) add_next_to(i);
    }
    if (at < end) {
      Isa::load(values, x + end - Isa::lanes);
      values -= centre;
      Isa::keep(values, lanes_between(Isa::lanes - (end - at), Isa::lanes), 0);
      add_to(3);
      at = end;
    }
    if constexpr (IsCentred) first += Isa::sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
    second += Isa::sum_of((squares[0] + squares[1]) + (squares[2] + squares[3]));
  }
  const double inverse_length = 1 / static_cast<double>(length);
  return {static_cast<float>(first * inverse_length), static_cast<float>(second * inverse_length)};
}

/// A row's result is (x - centre - offset) * factor.
struct Statistics {
  float centre = 0;
  float offset = 0;
  float factor = 0;
};

/// One pass is enough while the mean is within a deviation of 0, as subtracting its square then
/// loses one bit at most. Otherwise a second pass is about the first one's mean.
template <class Isa, bool IsCentred, class T>
GEMMET_INLINE bool find_statistics(const T* x, std::int64_t length, float epsilon,
                                   Statistics& statistics) {
  float centre = 0;
  for (int pass = 0; pass < 2; ++pass) {
    const auto [mean, squares] = moments_about<Isa, IsCentred>(centre, x, length);
    if (!(squares + epsilon > 0x1p-80F && squares + epsilon < 0x1p126F)) return false;
    if (2 * mean * mean <= squares) {
      statistics = {centre, mean, 1 / std::sqrt(squares - (mean * mean) + epsilon)};
      return true;
    }
    centre = mean;
  }
  return false;
}

/// A row fills a vector at least. `Term` is the type of the scale and the bias.
template <class Isa, class T, class Term, bool IsCentred>
GEMMET_INLINE void norm_batch(NormTask* task) {
  using Floats = Isa::Floats;
  const RowBatch rows = task->rows;
  const auto* const first = reinterpret_cast<const T*>(rows.x);
  std::array<Statistics, most_batched_rows> statistics;
  std::int64_t count = 0;
  while (count < rows.count &&
         find_statistics<Isa, IsCentred>(first + (count * rows.x_pitch), rows.length,
                                         static_cast<float>(task->epsilon), statistics[count])) {
    ++count;
  }

  const auto* const scale = reinterpret_cast<const Term*>(task->scale);
  const auto* const bias = reinterpret_cast<const Term*>(task->bias);
  const std::int64_t tail_start = rows.length - Isa::lanes;
  for (std::int64_t row = 0; row < count; ++row) {
    const T* const x = first + (row * rows.x_pitch);
    T* const out = reinterpret_cast<T*>(rows.out) + (row * rows.out_pitch);
    const float centre = statistics[row].centre;
    const float factor = statistics[row].factor;
    const float shift = statistics[row].offset * factor;
    task->inverse_deviations[row] = factor;
    task->means[row] = centre + statistics[row].offset;
    const auto normalise = [&](Floats& values, std::int64_t at) GEMMET_INLINE_LAMBDA {
      Isa::load(values, x + at);
      values = IsCentred ? ((values - centre) * factor) - shift : values * factor;
      Floats term;
      if (scale != nullptr) {
        Isa::load(term, scale + at);
        values *= term;
      }
      if (IsCentred && bias != nullptr) {
        Isa::load(term, bias + at);
        values += term;
      }
    };
    // The last vector overlaps the one before. It is read first, as out may be x.
    Floats last;
    normalise(last, tail_start);
    for (std::int64_t at = 0; at < tail_start; at += Isa::lanes) {
      __builtin_prefetch(x + (rows.count * rows.x_pitch) + at);
      Floats values;
      normalise(values, at);
      Isa::store(values, out + at);
    }
    Isa::store(last, out + tail_start);
  }
  task->done = count;
}

template <class Isa, class T, class Term>
NormRowKernel kernel_of(bool is_rms) {
  if (is_rms) return Isa::template compiled<norm_batch<Isa, T, Term, false>>;
  return Isa::template compiled<norm_batch<Isa, T, Term, true>>;
}

}  // namespace

NormRowKernel contiguous_row_kernel(const RowNormProblem& problem) {
  const Operand& x = problem.x;
  if (problem.row_rank != 1 || x.stride(-1) != 1 || problem.out.stride(-1) != 1) return nullptr;
  const DType terms = problem.scale ? problem.scale.dtype : problem.bias.dtype;
  for (const Operand* term : {&problem.scale, &problem.bias}) {
    if (*term && (term->dtype != terms || term->stride(-1) != 1)) return nullptr;
  }
  if (x.dtype == DType::f64 || x.size(-1) < avx2_lanes) return row_kernel_in_f64(problem, terms);
  if (widest_lanes() == 0) return nullptr;
  return with_isa_and_type<NormRowKernel>(x.size(-1) < widest_lanes() ? avx2_lanes : widest_lanes(),
                                          x.dtype, [&]<class Isa, class T>(Isa, T) {
                                            return terms == DType::f32
                                                       ? kernel_of<Isa, T, float>(problem.is_rms)
                                                       : kernel_of<Isa, T, T>(problem.is_rms);
                                          });
}

}  // namespace gemmet::detail::cpu
