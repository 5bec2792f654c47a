#include "backends/cpu/common/naive.hpp"

#include <cstring>

#include "backends/common/loop_nest.hpp"
#include "backends/cpu/common/gemm_stages.hpp"
#include "backends/cpu/common/in_bounds.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class P>
class Naive final : public PlanFor<P> {
 public:
  explicit Naive(const P& problem)
      : PlanFor<P>("loops"),
        nest_(loop_nest(problem)),
        out_strides_(output_operands(nest_.strides)),
        inner_(nest_.sizes.size() - 1),
        rows_(nest_.sizes),
        taps_{nest_.axes[0].taps, nest_.axes[1].taps, nest_.axes[2].taps},
        stages_(problem),
        accumulator_bytes_(bytes_of(stages_.accumulator)),
        multiply_add_(row_multiply_adder(stages_.accumulator)) {
    rows_[inner_] = divide_up(rows_[inner_], row_capacity);
  }

  void run(Queue& /*queue*/, const ArgumentsFor<P>& arguments) const override {
    const GemmParams params{arguments};
    const std::int64_t cost =
        std::min(row_capacity, nest_.sizes[inner_]) * count_of(taps_) * nest_.depth;
    parallel_for(count_of(rows_), cost, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t position = begin; position < end; ++position) {
        Dims index = index_at(position, rows_);
        index[inner_] *= row_capacity;
        run_row(params, index);
      }
    });
  }

 private:
  /// The rows of A and B that feed a row of outputs, in elements.
  struct InputRows {
    std::int64_t a_offset;
    std::int64_t a_stride;
    std::int64_t b_offset;
    std::int64_t b_stride;
    std::int64_t count;
  };

  void run_row(const GemmParams& params, const Dims& index) const {
    const std::int64_t count = std::min(row_capacity, nest_.sizes[inner_] - index[inner_]);
    const auto offset = [&](const Dims& strides) { return offset_of(index, strides); };
    const auto stride = [&](const Dims& strides) { return strides[inner_]; };
    const InputRows inputs{offset(nest_.strides.a), stride(nest_.strides.a),
                           offset(nest_.strides.b), stride(nest_.strides.b), count};
    RowBuffer accumulators;
    std::memset(accumulators.data(), 0, static_cast<std::size_t>(count * accumulator_bytes_));
    Dims tap{0, 0, 0};
    for (std::int64_t left = count_of(taps_); left > 0; --left, advance(tap, taps_)) {
      add_tap(params, index, tap, inputs, accumulators.data());
    }
    stages_.epilogue.apply(params.epilogue, accumulators.data(),
                           {out_strides_.map(offset), out_strides_.map(stride), count});
  }

  /// Adds one filter tap, over all of k, to the outputs for which it is not in the padding.
  void add_tap(const GemmParams& params, const Dims& index, const Dims& tap, InputRows inputs,
               std::byte* accumulators) const {
    for (int number = 0; number < max_spatial_rank; ++number) {
      const LoopNest::Axis& axis = nest_.axes[static_cast<std::size_t>(number)];
      if (axis.loop < 0) continue;
      const WindowAxis& window = axis.window;
      std::int64_t at =
          (index[axis.loop] * window.stride) + (tap[number] * window.dilation) - window.before;
      if (axis.loop == inner_) {
        const auto [first, stop] = InBounds{at, window.stride, inputs.count, axis.image_size};
        if (first == stop) return;
        at += first * window.stride;
        accumulators += first * accumulator_bytes_;
        inputs.count = stop - first;
        inputs.a_stride = inputs.count > 1 ? window.stride * axis.a_stride : 0;
      }
      if (at < 0 || at >= axis.image_size) return;
      inputs.a_offset += at * axis.a_stride;
      inputs.b_offset += tap[number] * axis.b_stride;
    }
    RowBuffer a;
    RowBuffer b;
    for (std::int64_t k = 0; k < nest_.depth; ++k) {
      stages_.load_a(params.a, inputs.a_offset + (k * nest_.a_depth_stride), inputs.a_stride,
                     inputs.count, a.data());
      stages_.load_b(params.b, inputs.b_offset + (k * nest_.b_depth_stride), inputs.b_stride,
                     inputs.count, b.data());
      multiply_add_(a.data(), b.data(), inputs.count, accumulators);
    }
  }

  LoopNest nest_;
  OutputOperands<Dims> out_strides_;
  int inner_;
  /// The loops' sizes, with the innermost counted in rows.
  Dims rows_;
  Dims taps_;
  GemmStages stages_;
  std::int64_t accumulator_bytes_;
  MultiplyAddRow multiply_add_;
};

}  // namespace

Offer naive(const MatmulProblem& problem, const Planner& /*planner*/) {
  return offer<Naive<MatmulProblem>>(problem);
}

Offer naive(const ConvProblem& problem, const Planner& /*planner*/) {
  return offer<Naive<ConvProblem>>(problem);
}

}  // namespace gemmet::detail::cpu
