// The gradients of the row norms. A row is reduced, and is then rewritten while it is in the cache.
// Each thread sums the parameters' gradients over its rows, in f64, and those sums are added in the
// threads' order.

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/row_gradient/candidates.hpp"
#include "backends/cpu/row_gradient/chunk_buffer.hpp"
#include "core/row_gradient_math.hpp"

namespace gemmet::detail::cpu {
namespace {

using P = RowNormBackwardProblem;
using Pointers = RowNormBackwardOperands<std::byte*>;

struct Params {
  explicit Params(const P& given)
      : operands(accessors_of(given.named())),
        is_rms(given.is_rms),
        accumulate(given.accumulate),
        groups(part_of(given.x.shape, 0, given.outer_rank())),
        rows(groups),
        segments(part_of(given.x.shape, given.outer_rank(), given.x.rank() - 1)),
        width(given.x.size(-1)),
        length(count_of(segments) * width) {
    for (int dim = 0; dim < groups.size(); ++dim) {
      (given.counts_groups(dim) ? rows : groups)[dim] = 1;
    }
  }

  /// Calls `use(chunk, column, count)` for the chunks of a row's columns from `begin` up to `end`.
  template <class Use>
  GEMMET_INLINE void for_each_chunk(const Pointers& start, std::int64_t begin, std::int64_t end,
                                    const Use& use) const {
    while (begin < end) {
      const std::int64_t along = begin == 0 ? 0 : begin % width;
      const std::int64_t count = std::min({most_in_chunk, width - along, end - begin});
      use(begin == 0
              ? start
              : addresses_at(operands, start, joined(index_at(begin / width, segments), {along}),
                             rows.size()),
          begin, count);
      begin += count;
    }
  }

  RowNormBackwardOperands<Accessor> operands;
  bool is_rms;
  bool accumulate;
  /// The sizes that count groups, and those that count the rows of one.
  Dims groups;
  Dims rows;
  /// A row of several dimensions is in segments of `width` along the last.
  Dims segments;
  std::int64_t width;
  std::int64_t length;
};

/// Some rows of a group, and the columns whose parameters' gradients are summed.
struct Task {
  Pointers group;
  double epsilon = 0;
  std::int64_t first_row = 0;
  std::int64_t end_row = 0;
  std::int64_t first_column = 0;
  std::int64_t end_column = 0;
  /// dscale's and then dbias's, or null.
  double* sums = nullptr;

  std::int64_t columns() const { return end_column - first_column; }
};

template <class Real>
class RowGradients {
 public:
  explicit RowGradients(const Params& params)
      : params_(params),
        xs_(params.operands.x),
        residuals_(params.operands.residual),
        scales_(params.operands.scale, 1, params.width),
        douts_(params.operands.dout),
        dsums_(params.operands.dsum, -Real{0}, params.width),
        dxs_(params.operands.dx) {}

  GEMMET_INLINE NormGradientRow<Real> reduce(const Pointers& start, double epsilon) {
    NormGradientRow<Real> row{!params_.is_rms, params_.operands.residual ? Real{0.5} : Real{1},
                              static_cast<Real>(epsilon), 1 / static_cast<Real>(params_.length)};
    NormSums<Real> sums;
    do {
      NormSums<double> total{};
      params_.for_each_chunk(start, 0, params_.length,
                             [&](const Pointers& chunk, std::int64_t, std::int64_t count)
                                 GEMMET_INLINE_LAMBDA { total.add(sums_of(row, chunk, count)); });
      sums = {static_cast<Real>(total.terms), static_cast<Real>(total.squares),
              static_cast<Real>(total.gradients), static_cast<Real>(total.products)};
    } while (row.retries(sums));
    row.finish(sums);
    return row;
  }

  GEMMET_INLINE void add_to_parameters(const NormGradientRow<Real> row, const Pointers& chunk,
                                       std::int64_t count, double* dscale, double* dbias) {
    const Real* const x = input(chunk, count);
    const Real* const dout = douts_.read(chunk.dout, count);
    if (chunk.dscale != nullptr) {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) {
        dscale[i] += dout[i] * row.normalised(row.term(x[i]));
      }
    }
    if (chunk.dbias != nullptr) {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) dbias[i] += dout[i];
    }
  }

  GEMMET_INLINE void write_dx(const NormGradientRow<Real> row, const Pointers& chunk,
                              std::int64_t count) {
    const Real* const x = input(chunk, count);
    const Real* const scale = scales_.read(chunk.scale, count);
    const Real* const dout = douts_.read(chunk.dout, count);
    const Real* const dsum = dsums_.read(chunk.dsum, count);
    Real* const dx = dxs_.destination(chunk.dx);
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      dx[i] = row.dx(row.normalised(row.term(x[i])), dout[i] * scale[i]) + dsum[i];
    }
    dxs_.write(chunk.dx, count);
    if (chunk.dresidual != nullptr) params_.operands.dresidual.store(dx, count, chunk.dresidual);
  }

 private:
  /// x, or half of x + residual, which cannot overflow.
  GEMMET_INLINE const Real* input(const Pointers& chunk, std::int64_t count) {
    const Real* const x = xs_.read(chunk.x, count);
    if (chunk.residual == nullptr) return x;
    const Real* const residual = residuals_.read(chunk.residual, count);
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) halves_[i] = (x[i] / 2) + (residual[i] / 2);
    return halves_.data();
  }

  GEMMET_INLINE NormSums<double> sums_of(const NormGradientRow<Real> row, const Pointers& chunk,
                                         std::int64_t count) {
    const Real* const x = input(chunk, count);
    const Real* const scale = scales_.read(chunk.scale, count);
    const Real* const dout = douts_.read(chunk.dout, count);
    Real terms = 0;
    Real squares = 0;
    Real gradients = 0;
    Real products = 0;
#pragma omp simd reduction(+ : terms, squares, gradients, products)
    for (std::int64_t i = 0; i < count; ++i) {
      const Real term = row.term(x[i]);
      const Real gradient = dout[i] * scale[i];
      terms += term;
      squares += term * term;
      gradients += gradient;
      products += gradient * term;
    }
    return {terms, squares, gradients, products};
  }

  const Params& params_;
  ChunkBuffer<Real> xs_;
  ChunkBuffer<Real> residuals_;
  ChunkBuffer<Real> scales_;
  ChunkBuffer<Real> douts_;
  ChunkBuffer<Real> dsums_;
  ChunkBuffer<Real> dxs_;
  alignas(64) std::array<Real, most_in_chunk> halves_;
};

/// dx is written with the last columns' sums, as it may overwrite dout.
template <class Real>
GEMMET_INLINE void run_task(const Params* params, const Task* task) {
  RowGradients<Real> gradients{*params};
  const bool writes_dx = task->end_column == params->length &&
                         (params->operands.dx.present || params->operands.dresidual.present);
  if (task->sums != nullptr) std::fill_n(task->sums, 2 * task->columns(), 0.0);
  Dims index = index_at(task->first_row, params->rows);
  for (std::int64_t at = task->first_row; at < task->end_row; ++at, advance(index, params->rows)) {
    const Pointers start = addresses_at(params->operands, task->group, index);
    const NormGradientRow<Real> row = gradients.reduce(start, task->epsilon);
    params->for_each_chunk(
        start, task->sums != nullptr ? task->first_column : task->end_column, task->end_column,
        [&](const Pointers& chunk, std::int64_t column, std::int64_t count) GEMMET_INLINE_LAMBDA {
          double* const sums = task->sums + (column - task->first_column);
          gradients.add_to_parameters(row, chunk, count, sums, sums + task->columns());
        });
    params->for_each_chunk(start, 0, writes_dx ? params->length : 0,
                           [&](const Pointers& chunk, std::int64_t, std::int64_t count)
                               GEMMET_INLINE_LAMBDA { gradients.write_dx(row, chunk, count); });
  }
}

/// Adds up `parts` of a task's sums, which lie end to end, and stores them.
template <class Real>
void store_parameters(const Params& params, const Task& task, std::int64_t parts) {
  const std::int64_t pitch = 2 * task.columns();
  for (std::int64_t part = 1; part < parts; ++part) {
    for (std::int64_t i = 0; i < pitch; ++i) task.sums[i] += task.sums[(part * pitch) + i];
  }
  const auto store = [&](const Accessor& gradient, std::byte* first, const double* sums,
                         std::int64_t count) {
    if (!gradient) return;
    std::array<Real, most_in_chunk> values;
    if (params.accumulate) gradient.load(first, count, values.data());
    for (std::int64_t i = 0; i < count; ++i) {
      values[i] = static_cast<Real>(params.accumulate ? sums[i] + values[i] : sums[i]);
    }
    gradient.store(values.data(), count, first);
  };
  params.for_each_chunk(task.group, task.first_column, task.end_column,
                        [&](const Pointers& chunk, std::int64_t column, std::int64_t count) {
                          const double* const sums = task.sums + (column - task.first_column);
                          store(params.operands.dscale, chunk.dscale, sums, count);
                          store(params.operands.dbias, chunk.dbias, sums + task.columns(), count);
                        });
}

std::size_t bytes_of_sums(const P& problem, const Params& params) {
  return problem.has_parameter_gradients() ? 2 * params.length * sizeof(double) : 0;
}

class NormBackwardRows final : public PlanFor<P> {
 public:
  /// With no `parts`, one thread keeps the sums on its stack, for some columns at a time.
  NormBackwardRows(const P& problem, const Params& params, std::int64_t parts)
      : PlanFor<P>("rows", parts * bytes_of_sums(problem, params)),
        params_(params),
        parts_(parts),
        has_sums_(problem.has_parameter_gradients()),
        run_task_(problem.x.dtype == DType::f64 ? dispatch_avx512<run_task<double>>()
                                                : dispatch_avx512<run_task<float>>()),
        store_(problem.x.dtype == DType::f64 ? store_parameters<double> : store_parameters<float>) {
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t groups = count_of(params_.groups);
    const std::int64_t rows = count_of(params_.rows);
    const Length length = length_of(16 * static_cast<double>(groups * rows * params_.length));
    if (parts_ == 0) {
      for (std::int64_t group = 0; group < groups; ++group) run_on_stack(task_of(arguments, group));
    } else if (groups >= std::min(rows, 4 * parts_)) {
      parallel_chunks(parts_, [&](std::int64_t part) { run_groups(arguments, part); }, length);
    } else {
      for (std::int64_t group = 0; group < groups; ++group) {
        const auto run_rows = [&](std::int64_t part) {
          Task task = task_of(arguments, group, part);
          task.first_row = rows * part / parts_;
          task.end_row = rows * (part + 1) / parts_;
          run_task_(&params_, &task);
        };
        parallel_chunks(parts_, run_rows, length);
        if (has_sums_) store_(params_, task_of(arguments, group), parts_);
      }
    }
  }

 private:
  /// A whole group, with the sums of this part of the workspace.
  Task task_of(const Arguments& arguments, std::int64_t group, std::int64_t part = 0) const {
    auto* const sums = reinterpret_cast<double*>(arguments.workspace);
    return {addresses_at(params_.operands, arguments.data, index_at(group, params_.groups)),
            arguments.epsilon,
            0,
            count_of(params_.rows),
            0,
            params_.length,
            has_sums_ ? sums + (2 * part * params_.length) : nullptr};
  }

  void run_groups(const Arguments& arguments, std::int64_t part) const {
    const std::int64_t groups = count_of(params_.groups);
    for (std::int64_t at = groups * part / parts_; at < groups * (part + 1) / parts_; ++at) {
      const Task task = task_of(arguments, at, part);
      run_task_(&params_, &task);
      if (has_sums_) store_(params_, task, 1);
    }
  }

  void run_on_stack(Task task) const {
    std::array<double, 2 * most_in_chunk> sums;
    task.sums = sums.data();
    for (; task.first_column < params_.length; task.first_column = task.end_column) {
      task.end_column = std::min(params_.length, task.first_column + most_in_chunk);
      run_task_(&params_, &task);
      store_(params_, task, 1);
    }
  }

  Params params_;
  std::int64_t parts_;
  bool has_sums_;
  void (*run_task_)(const Params*, const Task*);
  void (*store_)(const Params&, const Task&, std::int64_t);
};

}  // namespace

Offer norm_backward_rows(const P& problem, const Planner& /*planner*/) {
  if (!problem.is_plain()) return refusal("a gradient needs another sum");
  const Params params{problem};
  constexpr std::int64_t least_per_part = 1 << 13;
  const std::int64_t elements = count_of(problem.x.shape);
  std::int64_t parts = std::clamp<std::int64_t>(
      std::min(elements / least_per_part, elements / params.length), 1, thread_count());
  if (const std::size_t each = bytes_of_sums(problem, params); each > 0) {
    parts = static_cast<std::int64_t>(std::min<std::size_t>(parts, problem.workspace_limit / each));
  }
  return offer<NormBackwardRows>(problem, params, parts);
}

}  // namespace gemmet::detail::cpu
