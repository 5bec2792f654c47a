// Resizing and the gradients of pooling, a row of the target at a time.

#include "backends/common/resampling_problems.hpp"
#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/common/function_plan.hpp"
#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/pool/candidates.hpp"
#include "backends/cpu/pool/resampling_rows.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T>
void resample_elements(const ResamplingTask* task) {
  const Resampling& work = task->work;
  const Dims shape{work.images, work.channels, work.axes[0].targets, work.axes[1].targets};
  Dims row = index_at(task->begin, shape);
  for (std::int64_t left = task->end - task->begin; left > 0; --left, advance(row, shape)) {
    const ResamplingStrides plane = plane_of(work, row[0], row[1]);
    T* const target = static_cast<T*>(work.target) + plane.target;
    for (std::int64_t pixel[]{row[2], row[3], 0}; pixel[2] < work.axes[2].targets; ++pixel[2]) {
      target[work.offset(&ResamplingStrides::target, pixel)] =
          static_cast<T>(resampled<Accumulator<T>, T>(work, plane, pixel, [] {}));
    }
  }
}

/// Refuses the first mark that is out of range.
void check_marks(const Resampling& work, const Operand& marks) {
  constexpr std::int64_t byte_values = 256;
  if (!work.has_marks() || (work.mark_bytes == 1 && work.mark_count == byte_values)) return;
  if (work.mark_bytes == 1 &&
      is_dense(marks.shape, marks.strides, order_of(marks.shape, marks.strides))) {
    const auto* const taps = static_cast<const std::uint8_t*>(work.marks);
    std::uint8_t most = 0;
    for (std::int64_t i = 0, count = count_of(marks.shape); i < count; ++i) {
      most = std::max(most, taps[i]);
    }
    if (most < work.mark_count) return;
  }
  const Dims order = order_of(marks.shape, marks.strides);
  const auto inner = static_cast<int>(order[-1]);
  const Dims rows = without(permuted(marks.shape, order), marks.rank() - 1);
  const Dims strides = permuted(marks.strides, order);
  Dims row = filled(rows.size(), 0);
  for (std::int64_t left = count_of(rows); left > 0; --left, advance(row, rows)) {
    const std::int64_t first = offset_of(row, strides);
    for (std::int64_t i = 0; i < marks.size(inner); ++i) {
      const std::int64_t mark = work.mark_at(first + (i * marks.stride(inner)));
      if (mark >= 0 && mark < work.mark_count) continue;
      const Dims places =
          permuted(dense_strides(marks.shape, row_major_order(marks.rank())), order);
      refuse_index(work.bad_mark(), offset_of(joined(row, {i}), places), mark, 0,
                   work.mark_count - 1);
    }
  }
}

/// `kernel` takes rows of `channels` channels.
auto runner(const ResamplingProblem& problem, ResamplingKernel kernel, std::int64_t channels) {
  const std::int64_t rows =
      count_of(problem.target.shape) / problem.work.axes[2].targets / channels;
  const std::int64_t cost =
      (count_of(problem.target.shape) + count_of(problem.source.shape)) / rows;
  const LoadRow load = converting_loader(problem.source);
  const StoreRow store = converting_storer(intermediate_of(problem.target.dtype), problem.target);
  return [=](const Resampling& work) {
    check_marks(work, problem.marks);
    parallel_for(rows, cost, [&](std::int64_t begin, std::int64_t end) {
      const ResamplingTask task{work, load, store, bytes_of(problem.target.dtype), begin, end};
      kernel(&task);
    });
  };
}

template <class P>
Offer offer_rows(const char* name, const ResamplingProblem& problem, ResamplingKernel kernel,
                 std::int64_t channels) {
  if (kernel == nullptr) return refusal("it searches x, or its sums are long");
  return offer_function<P>(name, [unbound = problem.work, run = runner(problem, kernel, channels)](
                                     const ArgumentsFor<P>& arguments) {
    Resampling work = unbound;
    bind_resampling(work, arguments.data);
    run(work);
  });
}

template <class P>
Offer along_channels(const P& given, const Planner& /*planner*/) {
  const ResamplingProblem problem = resampling_of(given);
  return offer_rows<P>("along_channels", problem, channel_resampler(problem),
                       problem.work.channels);
}

template <class P>
Offer along_rows(const P& given, const Planner& /*planner*/) {
  const ResamplingProblem problem = resampling_of(given);
  return offer_rows<P>("along_rows", problem, row_resampler(problem), 1);
}

ResamplingKernel element_resampler(DType dtype) {
  switch (dtype) {
    case DType::f16: return resample_elements<Float16>;
    case DType::bf16: return resample_elements<BFloat16>;
    case DType::f32: return resample_elements<float>;
    default: return resample_elements<double>;
  }
}

template <class P>
Offer by_elements(const P& given, const Planner& /*planner*/) {
  const ResamplingProblem problem = resampling_of(given);
  return offer_rows<P>("naive", problem, element_resampler(problem.target.dtype), 1);
}

template <class P>
bool has_channel_vectors(const P& problem, const DeviceTraits& /*device*/) {
  const Operand& target = problem.operand(P::declared_family.output());
  return target.stride(1) == 1 && target.size(1) >= 8;
}

template <class P>
void add_resize(CandidateTable& table) {
  table.add<P>({{"along_channels", has_channel_vectors<P>, along_channels<P>},
                {"along_rows", always, along_rows<P>},
                {"naive", always, by_elements<P>}});
}

}  // namespace

void add_resampling_candidates(CandidateTable& table) {
  using P = PoolBackwardProblem;
  table.add<P>({{"pool_again", always, pool_again},
                {"along_channels", has_channel_vectors<P>, along_channels<P>},
                {"along_rows", always, along_rows<P>},
                {"naive", always, by_elements<P>}});
  add_resize<ResizeProblem>(table);
  add_resize<ResizeBackwardProblem>(table);
}

}  // namespace gemmet::detail::cpu
