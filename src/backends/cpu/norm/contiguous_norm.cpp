#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/norm/contiguous_rows.hpp"
#include "backends/cpu/norm/moments.hpp"

namespace gemmet::detail::cpu {
namespace {

/// A row fills a vector at least. `Term` is the type of the scale and the bias.
template <class Isa, class T, class Term, bool IsCentred>
GEMMET_INLINE void norm_batch(NormTask* task) {
  using Floats = Isa::Floats;
  const RowBatch rows = task->rows;
  const auto* const first = reinterpret_cast<const T*>(rows.x);
  std::array<Statistics, most_batched_rows> statistics;
  std::int64_t count = 0;
  const auto load = [&](Floats& values, std::int64_t at) GEMMET_INLINE_LAMBDA {
    Isa::load(values, first + (count * rows.x_pitch) + at);
  };
  while (count < rows.count &&
         find_statistics<Isa, IsCentred>(load, rows.length, static_cast<float>(task->epsilon),
                                         statistics[count])) {
    ++count;
  }

  const auto* const scale = reinterpret_cast<const Term*>(task->scale);
  const auto* const bias = reinterpret_cast<const Term*>(task->bias);
  const std::int64_t tail_start = rows.length - Isa::lanes;
  for (std::int64_t row = 0; row < count; ++row) {
    const T* const x = first + (row * rows.x_pitch);
    T* const out = reinterpret_cast<T*>(rows.out) + (row * rows.out_pitch);
    const Statistics own = statistics[row];
    task->inverse_deviations[row] = own.factor;
    task->means[row] = own.mean();
    const auto normalise = [&](Floats& values, std::int64_t at) GEMMET_INLINE_LAMBDA {
      Isa::load(values, x + at);
      own.normalise<IsCentred>(values);
      const auto loader = [at](const Term* terms) GEMMET_INLINE_LAMBDA {
        return [=](Floats& to) GEMMET_INLINE_LAMBDA {
          if (terms != nullptr) Isa::load(to, terms + at);
          return terms != nullptr;
        };
      };
      apply_affine<Isa>(values, loader(scale), loader(IsCentred ? bias : nullptr));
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
