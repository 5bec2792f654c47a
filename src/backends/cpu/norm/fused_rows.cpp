// The row norms with a residual, or in mixed dtypes. Where there is a `sum`, each row of it is
// written first, and is then normalised while it is in the cache.

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/norm/buffered_row.hpp"
#include "backends/cpu/norm/candidates.hpp"
#include "backends/cpu/norm/moments.hpp"

namespace gemmet::detail::cpu {
namespace {

using namespace buffered;
using P = RowNormProblem;

/// A contiguous row of f32 or of Half, which is absent if `data` is null.
template <class Isa, class Half>
struct MixedRow {
  GEMMET_INLINE MixedRow(std::byte* first, const Operand& operand)
      : data(first), is_wide(operand.dtype == DType::f32) {}

  GEMMET_INLINE void load(Isa::Floats& to, std::int64_t at) const {
    if (is_wide) return Isa::load(to, reinterpret_cast<const float*>(data) + at);
    Isa::load(to, reinterpret_cast<const Half*>(data) + at);
  }
  GEMMET_INLINE void store(const Isa::Floats& from, std::int64_t at) const {
    if (is_wide) return Isa::store(from, reinterpret_cast<float*>(data) + at);
    Isa::store(from, reinterpret_cast<Half*>(data) + at);
  }

  std::byte* data;
  bool is_wide;
};

/// Stores `compute(values, at)` along a row that fills a vector at least. The last vector overlaps
/// the one before. It is computed first, as out may be an input.
template <class Isa, class Half, class Compute>
GEMMET_INLINE void write_row(const MixedRow<Isa, Half>& out, std::int64_t length,
                             const Compute& compute) {
  const std::int64_t tail_start = length - Isa::lanes;
  typename Isa::Floats last;
  compute(last, tail_start);
  for (std::int64_t at = 0; at < tail_start; at += Isa::lanes) {
    typename Isa::Floats values;
    compute(values, at);
    out.store(values, at);
  }
  out.store(last, tail_start);
}

/// It always writes `sum`. It returns false, and leaves out as it is, for a row that needs
/// NormRow's scaling.
template <class Isa, class Half, bool IsCentred>
GEMMET_INLINE bool contiguous_row(const Params<P>* params, const Pointers<P>* start,
                                  double epsilon) {
  using Floats = Isa::Floats;
  using Row = MixedRow<Isa, Half>;
  const P& problem = params->problem;
  const std::int64_t length = problem.out.size(-1);
  Row x{start->x, problem.x};
  Row residual{start->residual, problem.residual};
  const auto load = [&](Floats& values, std::int64_t at) GEMMET_INLINE_LAMBDA {
    x.load(values, at);
    if (residual.data == nullptr) return;
    Floats more;
    residual.load(more, at);
    values += more;
  };
  if (const Row sum{start->sum, problem.sum}; sum.data != nullptr) {
    write_row(sum, length, load);
    x = sum;
    residual.data = nullptr;
  }
  Statistics statistics;
  if (!find_statistics<Isa, IsCentred>(load, length, static_cast<float>(epsilon), statistics)) {
    return false;
  }

  const Row scale{start->scale, problem.scale};
  const Row bias{IsCentred ? start->bias : nullptr, problem.bias};
  // The next row's inputs are fetched meanwhile, if it follows this one.
  const auto next_row = [&](const std::byte* first, const Operand& operand) {
    const std::int64_t bytes = first == nullptr ? 0 : (operand.dtype == DType::f32 ? 4 : 2);
    return
        [bytes, next = first + (length * bytes)](std::int64_t at) { return next + (at * bytes); };
  };
  const auto next_x = next_row(start->x, problem.x);
  const auto next_residual = next_row(start->residual != nullptr ? start->residual : start->x,
                                      problem.residual ? problem.residual : problem.x);
  write_row(Row{start->out, problem.out}, length,
            [&](Floats& values, std::int64_t at) GEMMET_INLINE_LAMBDA {
              __builtin_prefetch(next_x(at));
              __builtin_prefetch(next_residual(at));
              load(values, at);
              statistics.normalise<IsCentred>(values);
              const auto loader = [at](Row terms) GEMMET_INLINE_LAMBDA {
                return [=](Floats& to) GEMMET_INLINE_LAMBDA {
                  if (terms.data != nullptr) terms.load(to, at);
                  return terms.data != nullptr;
                };
              };
              apply_affine<Isa>(values, loader(scale), loader(bias));
            });
  store_statistics(*params, *start, statistics.mean(), statistics.factor);
  return true;
}

using ContiguousRow = bool (*)(const Params<P>*, const Pointers<P>*, double);

template <class Isa, class Half>
ContiguousRow kernel_of(bool is_rms) {
  if (is_rms) return Isa::template compiled<contiguous_row<Isa, Half, false>>;
  return Isa::template compiled<contiguous_row<Isa, Half, true>>;
}

ContiguousRow contiguous_kernel(const P& problem) {
  const std::int64_t length = problem.out.size(-1);
  if (problem.x.dtype == DType::f64 || !problem.has_contiguous_rows() || length < avx2_lanes ||
      widest_lanes() == 0) {
    return nullptr;
  }
  const bool has_f16 = std::ranges::any_of(problem.column_operands(), [](const Operand* operand) {
    return *operand && operand->dtype == DType::f16;
  });
  return with_isa<ContiguousRow>(length < widest_lanes() ? avx2_lanes : widest_lanes(),
                                 [&]<class Isa>(Isa) {
                                   return has_f16 ? kernel_of<Isa, Float16>(problem.is_rms)
                                                  : kernel_of<Isa, BFloat16>(problem.is_rms);
                                 });
}

/// Writes a row of `sum`, with any strides.
template <class Real>
void add_row(const Params<P>& params, const Pointers<P>& start) {
  const std::int64_t size = params.problem.out.size(-1);
  alignas(64) std::array<Real, chunk_capacity> values;
  for (std::int64_t segment = 0; segment < count_of(params.segments); ++segment) {
    for (std::int64_t along = 0; along < size; along += chunk_capacity) {
      const std::int64_t count = std::min(chunk_capacity, size - along);
      const Pointers<P> chunk = chunk_at(params, start, segment, along);
      load_input(params, chunk, count, values.data());
      params.operands.sum.store(values.data(), count, chunk.sum);
    }
  }
}

/// What is left to do once `sum` is written: its norm.
template <class T>
RowNormOperands<T> after_adding(RowNormOperands<T> operands) {
  if (!operands.sum) return operands;
  operands.x = operands.sum;
  operands.residual = {};
  return operands;
}

class FusedRows final : public PlanFor<P> {
 public:
  explicit FusedRows(P problem)
      : PlanFor<P>("rows"),
        contiguous_(problem.batch_invariant ? nullptr : contiguous_kernel(problem)),
        add_row_(problem.x.dtype == DType::f64 ? add_row<double> : add_row<float>),
        run_row_(buffered_norm_kernel(problem)),
        given_(params_of(problem, problem.row_rank)) {
    problem.named() = after_adding(problem.named());
    added_ = params_of(problem, problem.row_rank);
  }

  void run(Queue& /*queue*/, const RowNormArguments& arguments) const override {
    const Run<P> added{.data = after_adding(arguments.data), .epsilon = arguments.epsilon};
    const std::int64_t rows = count_of(given_.rows);
    const std::int64_t cost = 4 * count_of(given_.problem.out.shape) / rows;
    parallel_for(rows, cost, [&](std::int64_t begin, std::int64_t end) {
      Dims index = index_at(begin, given_.rows);
      for (std::int64_t row = begin; row < end; ++row, advance(index, given_.rows)) {
        const Pointers<P> start = addresses_at(given_.operands, arguments.data, index);
        if (contiguous_ != nullptr) {
          if (contiguous_(&given_, &start, arguments.epsilon)) continue;
        } else if (start.sum != nullptr) {
          add_row_(given_, start);
        }
        run_row_(&added_, &added, &index);
      }
    });
  }

 private:
  /// It may be null.
  ContiguousRow contiguous_;
  void (*add_row_)(const Params<P>&, const Pointers<P>&);
  BufferedRowKernel<P> run_row_;
  Params<P> given_;
  Params<P> added_;
};

}  // namespace

Offer fused_norm_rows(const RowNormProblem& problem, const Planner& /*planner*/) {
  return offer<FusedRows>(problem);
}

}  // namespace gemmet::detail::cpu
