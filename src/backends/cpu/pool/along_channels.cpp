#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/pool/candidates.hpp"
#include "backends/cpu/pool/reducer.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class R>
GEMMET_INLINE void along_channels(const PoolRowTask* given) {
  const PoolRowTask& task = *given;
  using Real = typename R::Real;
  const RowPoolParams& params = task.params;
  const PoolingAxis& columns = params.axes[2];
  const std::int64_t bytes = params.element_bytes;
  const std::int64_t tap_bytes = columns.window.dilation * columns.strides.x * bytes;
  RowBuffer buffer;
  for (std::int64_t column = 0; column < columns.outputs; ++column) {
    const Taps width{columns, column, params.counts_padding};
    for (std::int64_t channel = 0; channel < params.channels; channel += row_capacity) {
      const std::int64_t count = std::min(row_capacity, params.channels - channel);
      const std::int64_t start =
          ((width.first * columns.strides.x) + (channel * params.channel_strides.x)) * bytes;
      std::byte* const out =
          task.out +
          (((column * columns.strides.out) + (channel * params.channel_strides.out)) * bytes);
      Real* const accumulators =
          reinterpret_cast<Real*>(params.writes_in_place ? out : buffer.data());
      RowReducer<R> reducer{params, params.channel_strides.x, count, accumulators};
      for (std::int64_t plane = 0; plane < task.depth.count; ++plane) {
        for (std::int64_t y = 0; y < task.height.count; ++y) {
          const std::byte* const first = task.row(plane, y) + start;
          for (std::int64_t tap = 0; tap < width.count; ++tap) {
            reducer.add(first + (tap * tap_bytes));
          }
        }
      }
      reducer.flush();
      if constexpr (!R::is_max) {
        const Real divisor = static_cast<Real>(task.depth.divisor * task.height.divisor) *
                             static_cast<Real>(width.divisor);
        for (std::int64_t i = 0; i < count; ++i) accumulators[i] /= divisor;
      }
      if (!params.writes_in_place) {
        params.store(buffer.data(), count, out, params.channel_strides.out);
      }
    }
  }
}

}  // namespace

Offer pool_along_channels(const PoolProblem& problem, const Planner& /*planner*/) {
  if (problem.finds_places()) return refusal("it finds no indices or taps");
  const PoolRowKernel kernel = with_reducer(
      problem, []<class R>(R /*reducer*/) { return dispatch_avx2<along_channels<R>>(); });
  return offer_row_pooling(problem, pooling_of(problem), VectorAxis::channels, kernel);
}

}  // namespace gemmet::detail::cpu
