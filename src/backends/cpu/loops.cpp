#include <cstring>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/convert.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/inside.hpp"
#include "backends/cpu/parallel.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "plan/loop_nest.hpp"

namespace gemmet::detail::cpu {
namespace {

class Loops final : public Plan {
 public:
  explicit Loops(const Problem& problem)
      : Plan("loops"),
        nest_(loop_nest(problem)),
        inner_(nest_.sizes.size() - 1),
        pieces_(nest_.sizes),
        taps_{nest_.axes[0].taps, nest_.axes[1].taps, nest_.axes[2].taps},
        input_bytes_(bytes_of(problem.a.dtype)),
        wide_bytes_(bytes_of(sum_dtype(problem))),
        widen_a_(factor_reader(problem, Slot::a)),
        widen_b_(factor_reader(problem, Slot::b)),
        multiply_add_(multiply_adder(sum_dtype(problem))),
        epilogue_(problem) {
    pieces_[inner_] = divide_up(pieces_[inner_], line_capacity);
  }

  void run(Queue& /*queue*/, const Arguments& given) const override {
    const Arguments arguments = Epilogue::resolve(given);
    const std::int64_t cost =
        std::min(line_capacity, nest_.sizes[inner_]) * count_of(taps_) * nest_.depth;
    parallel_for(count_of(pieces_), cost, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t position = begin; position < end; ++position) {
        Dims index = index_at(position, pieces_);
        index[inner_] *= line_capacity;
        run_line(arguments, index);
      }
    });
  }

 private:
  void run_line(const Arguments& arguments, const Dims& index) const {
    OutputLine line{.offsets = {},
                    .strides = {},
                    .count = std::min(line_capacity, nest_.sizes[inner_] - index[inner_])};
    for (const Slot slot : all_slots) {
      line.offsets[slot] = offset_of(index, nest_.strides[slot]);
      line.strides[slot] = nest_.strides[slot][inner_];
    }
    LineBuffer sums;
    std::memset(sums.data(), 0, static_cast<std::size_t>(line.count * wide_bytes_));
    Dims tap{0, 0, 0};
    for (std::int64_t left = count_of(taps_); left > 0; --left, advance(tap, taps_)) {
      add_tap(arguments, index, tap, line, sums.data());
    }
    epilogue_.finish(arguments, sums.data(), line);
  }

  /// Adds one tap of the window, over the whole depth, to the outputs for which it is in the image.
  void add_tap(const Arguments& arguments, const Dims& index, const Dims& tap, OutputLine line,
               std::byte* sums) const {
    for (int number = 0; number < max_spatial_rank; ++number) {
      const LoopNest::Axis& axis = nest_.axes[static_cast<std::size_t>(number)];
      if (axis.loop < 0) continue;
      const WindowAxis& window = axis.window;
      std::int64_t at =
          (index[axis.loop] * window.stride) + (tap[number] * window.dilation) - window.before;
      if (axis.loop == inner_) {
        const auto [first, stop] = Inside{at, window.stride, line.count, axis.image_size};
        if (first == stop) return;
        at += first * window.stride;
        sums += first * wide_bytes_;
        line.count = stop - first;
        line.strides.a = line.count > 1 ? window.stride * axis.a_stride : 0;
      }
      if (at < 0 || at >= axis.image_size) return;
      line.offsets.a += at * axis.a_stride;
      line.offsets.b += tap[number] * axis.b_stride;
    }
    LineBuffer a;
    LineBuffer b;
    for (std::int64_t depth = 0; depth < nest_.depth; ++depth) {
      widen_a_(
          arguments.data.a + ((line.offsets.a + (depth * nest_.a_depth_stride)) * input_bytes_),
          line.strides.a, line.count, a.data());
      widen_b_(
          arguments.data.b + ((line.offsets.b + (depth * nest_.b_depth_stride)) * input_bytes_),
          line.strides.b, line.count, b.data());
      multiply_add_(a.data(), b.data(), line.count, sums);
    }
  }

  LoopNest nest_;
  int inner_;
  /// The loops' sizes, with the innermost counted in lines.
  Dims pieces_;
  Dims taps_;
  std::int64_t input_bytes_;
  std::int64_t wide_bytes_;
  Widen widen_a_;
  Widen widen_b_;
  MultiplyAdd multiply_add_;
  Epilogue epilogue_;
};

}  // namespace

Offer loops(const Problem& problem, const Planner& /*planner*/) { return offer<Loops>(problem); }

}  // namespace gemmet::detail::cpu
