#include <cmath>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/epilogue.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/simd.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/row_math.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

struct Work {
  Problem problem;
  /// out's shape, with its last dimension counted in pieces.
  Dims pieces;
  PerSlot<Widen> read;
  Narrow write;
};

template <class Real>
GEMMET_INLINE void normalise_pieces(const Work* work, const Arguments* arguments,
                                    std::int64_t begin, std::int64_t end) {
  using Line = std::array<Real, line_capacity>;
  const Problem& problem = work->problem;
  const int inner = problem.out.rank() - 1;
  const auto epsilon = static_cast<Real>(arguments->epsilon);
  const bool varies = std::ranges::any_of(
      std::array{Slot::b, Slot::bias, Slot::c, Slot::d},
      [&](Slot slot) { return problem[slot] && problem[slot].stride(inner) != 0; });
  alignas(64) Line values;
  alignas(64) Line unit;
  alignas(64) Line mean;
  alignas(64) Line factor;
  alignas(64) Line bias;
  std::optional<OutputLine> known;
  Dims counters = index_at(begin, work->pieces);
  for (std::int64_t piece = begin; piece < end; ++piece, advance(counters, work->pieces)) {
    Dims index = counters;
    index[inner] *= line_capacity;
    const std::int64_t count = std::min(line_capacity, problem.out.size(inner) - index[inner]);
    const OutputLine line = output_line(problem, index, inner, count);
    const auto at = [&](Slot slot) {
      return arguments->data[slot] + (line.offsets[slot] * bytes_of(problem[slot].dtype));
    };
    const auto read = [&](Slot slot, std::int64_t length, Line& into, Real otherwise) {
      if (!problem[slot]) return static_cast<void>(std::fill_n(into.data(), length, otherwise));
      work->read[slot](at(slot), line.strides[slot], length,
                       reinterpret_cast<std::byte*>(into.data()));
    };
    const auto is_known = [&](Slot slot) { return known->offsets[slot] == line.offsets[slot]; };
    if (!known || (varies && known->count < count) ||
        !std::ranges::all_of(std::array{Slot::b, Slot::bias, Slot::c, Slot::d}, is_known)) {
      const std::int64_t channels = varies ? count : 1;
      read(Slot::c, channels, mean, 0);
      read(Slot::bias, channels, bias, 0);
      read(Slot::b, channels, factor, 1);
      read(Slot::d, channels, values, 1);
      for (std::int64_t i = 0; i < channels; ++i) {
        unit[i] = unit_for_mean(mean[i]);
        mean[i] *= unit[i];
        factor[i] /= std::sqrt(values[i] + epsilon) * unit[i];
      }
      known = line;
    }
    read(Slot::a, count, values, 0);
    if (varies) {
      for (std::int64_t i = 0; i < count; ++i) {
        values[i] = (((values[i] * unit[i]) - mean[i]) * factor[i]) + bias[i];
      }
    } else {
      for (std::int64_t i = 0; i < count; ++i) {
        values[i] = (((values[i] * unit[0]) - mean[0]) * factor[0]) + bias[0];
      }
    }
    work->write(reinterpret_cast<const std::byte*>(values.data()), count, at(Slot::out),
                line.strides.out);
  }
}

class BatchNorm final : public Plan {
 public:
  explicit BatchNorm(const Problem& problem)
      : Plan("lines"),
        work_{problem, problem.out.shape, {}, narrower(problem.out)},
        normalise_(problem.a.dtype == DType::f64 ? fastest<normalise_pieces<double>>()
                                                 : fastest<normalise_pieces<float>>()) {
    work_.pieces[problem.out.rank() - 1] = divide_up(problem.out.size(-1), line_capacity);
    for (const Slot slot : all_slots) {
      if (problem[slot]) work_.read[slot] = widener(problem[slot]);
    }
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    parallel_for(
        count_of(work_.pieces), std::min(line_capacity, work_.problem.out.size(-1)),
        [&](std::int64_t begin, std::int64_t end) { normalise_(&work_, &arguments, begin, end); });
  }

 private:
  Work work_;
  void (*normalise_)(const Work*, const Arguments*, std::int64_t, std::int64_t);
};

}  // namespace

Offer batch_norm(const Problem& problem, const Planner& /*planner*/) {
  return offer<BatchNorm>(problem);
}

}  // namespace gemmet::detail::cpu
