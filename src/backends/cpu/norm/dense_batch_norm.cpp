// Batch norm of a dense image. Each channel's coefficients are computed once, and the image is then
// one stream.

#include <cmath>
#include <numeric>

#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/norm/accessor.hpp"
#include "backends/cpu/norm/candidates.hpp"
#include "core/integers.hpp"
#include "core/row_math.hpp"

namespace gemmet::detail::cpu {
namespace {

/// The image as rows of `length` elements. Either a row is a channel's plane, or all rows share
/// one list of coefficients: several whole pixels, or an image of very small planes.
struct Stream {
  const std::byte* x;
  std::byte* out;
  const float* means;
  const float* factors;
  const float* biases;
  std::int64_t count;
  std::int64_t length;
  std::int64_t channels;
};

template <class Isa, class T, bool IsPlanar>
GEMMET_INLINE void normalise(Stream stream, std::int64_t begin, std::int64_t end) {
  using Floats = Isa::Floats;
  std::int64_t channel = begin % stream.channels;
  for (std::int64_t row = begin; row < end; ++row) {
    const T* const x = reinterpret_cast<const T*>(stream.x) + (row * stream.length);
    T* const out = reinterpret_cast<T*>(stream.out) + (row * stream.length);
    const std::int64_t length = std::min(stream.length, stream.count - (row * stream.length));
    Floats mean;
    Floats factor;
    Floats bias;
    if constexpr (IsPlanar) {
      Isa::broadcast(mean, stream.means[channel]);
      Isa::broadcast(factor, stream.factors[channel]);
      Isa::broadcast(bias, stream.biases[channel]);
      if (++channel == stream.channels) channel = 0;
    }
    const auto apply = [&](Floats& values, std::int64_t at) GEMMET_INLINE_LAMBDA {
      if constexpr (!IsPlanar) {
        load_vector(mean, stream.means + at);
        load_vector(factor, stream.factors + at);
        load_vector(bias, stream.biases + at);
      }
      Floats result = bias;
      Isa::multiply_add(result, values - mean, factor);
      values = result;
    };
    Floats last;
    if (length < Isa::lanes) {
      load_first<Isa>(last, x, length);
      apply(last, 0);
      store_first<Isa>(last, out, length);
      continue;
    }
    // The last vector overlaps the one before. It is read first, as out may be x.
    Isa::load(last, x + length - Isa::lanes);
    apply(last, length - Isa::lanes);
#pragma GCC unroll 2
    for (std::int64_t at = 0; at < length - Isa::lanes; at += Isa::lanes) {
      // The hardware prefetcher stops at the end of each page. With narrower vectors this would be
      // asked twice a line, which costs more than it gains.
      if constexpr (Isa::lanes * sizeof(T) == 64) {
        __builtin_prefetch(x + at + (2048 / sizeof(T)));
        __builtin_prefetch(out + at + (2048 / sizeof(T)), 1);
      }
      Floats values;
      Isa::load(values, x + at);
      apply(values, at);
      Isa::store(values, out + at);
    }
    Isa::store(last, out + length - Isa::lanes);
  }
}

/// How the elements of a dense image take turns among its channels.
struct Turns {
  Turns(const Operand& out, int channel_dim)
      : channels(out.size(channel_dim)),
        plane(count_of(part_of(out.shape, channel_dim + 1, out.rank()))),
        is_planar(plane >= 16),
        length(is_planar ? plane : shared_length(channels * plane)),
        pitch(round_up<std::int64_t>(is_planar ? channels : length, 16) + 16) {}

  /// Whole periods that are whole vectors too, where that is not long.
  static std::int64_t shared_length(std::int64_t period) {
    return period >= 256 ? period : round_up<std::int64_t>(256, std::lcm<std::int64_t>(period, 16));
  }

  std::int64_t channels;
  std::int64_t plane;
  bool is_planar;
  std::int64_t length;
  /// Of the lists of coefficients. The extra line keeps them from sharing sets of the cache.
  std::int64_t pitch;
};

class DenseBatchNorm final : public PlanFor<BatchNormProblem> {
 public:
  DenseBatchNorm(const BatchNormProblem& problem, int channel_dim, PlanPtr general)
      : PlanFor("dense", static_cast<std::size_t>(4 * Turns{problem.out, channel_dim}.pitch) *
                             sizeof(float)),
        turns_(problem.out, channel_dim),
        count_(count_of(problem.out.shape)),
        vectors_(map_operands(problem.named(),
                              [&](Operand operand) {
                                operand.strides = {operand.stride(channel_dim)};
                                return Accessor{operand};
                              })),
        general_(std::move(general)),
        normalise_(with_isa_and_type<Kernel>(
            widest_lanes(), problem.x.dtype, [&]<class Isa, class T>(Isa, T) -> Kernel {
              if (turns_.is_planar) return Isa::template compiled<normalise<Isa, T, true>>;
              return Isa::template compiled<normalise<Isa, T, false>>;
            })) {}

  void run(Queue& queue, const Arguments& arguments) const override {
    auto* const means = reinterpret_cast<float*>(arguments.workspace);
    float* const factors = means + turns_.pitch;
    float* const biases = factors + turns_.pitch;
    float* const variances = biases + turns_.pitch;
    const std::int64_t channels = turns_.channels;
    const auto load = [&](const Accessor& vector, const std::byte* first, float* values,
                          float otherwise) {
      if (vector) return vector.load(first, channels, values);
      std::fill_n(values, channels, otherwise);
    };
    load(vectors_.mean, arguments.data.mean, means, 0);
    load(vectors_.scale, arguments.data.scale, factors, 1);
    load(vectors_.bias, arguments.data.bias, biases, 0);
    load(vectors_.variance, arguments.data.variance, variances, 1);
    const auto epsilon = static_cast<float>(arguments.epsilon);
    int needs_prescale = 0;
    for (std::int64_t i = 0; i < channels; ++i) {
      const float scale = factors[i];
      factors[i] = scale / std::sqrt(variances[i] + epsilon);
      needs_prescale |= ChannelScaling<float>::is_plain(means[i], scale, factors[i]) ? 0 : 1;
    }
    if (needs_prescale != 0) return general_->run_any(queue, arguments.erased());
    if (!turns_.is_planar) {
      for (float* const values : {means, factors, biases}) spread_over_a_row(values);
    }

    const Stream stream{arguments.data.x, arguments.data.out, means,   factors, biases,
                        count_,           turns_.length,      channels};
    parallel_for(divide_up(count_, turns_.length), turns_.length,
                 [&](std::int64_t begin, std::int64_t end) { normalise_(stream, begin, end); });
  }

 private:
  using Kernel = void (*)(Stream stream, std::int64_t begin, std::int64_t end);

  void spread_over_a_row(float* values) const {
    const std::int64_t plane = turns_.plane;
    for (std::int64_t channel = plane > 1 ? turns_.channels - 1 : -1; channel >= 0; --channel) {
      std::fill_n(values + (channel * plane), plane, float{values[channel]});
    }
    for (std::int64_t done = turns_.channels * plane; done < turns_.pitch; done *= 2) {
      std::copy_n(values, std::min(done, turns_.pitch - done), values + done);
    }
  }

  Turns turns_;
  std::int64_t count_;
  /// Each operand along the channels alone.
  BatchNormOperands<Accessor> vectors_;
  PlanPtr general_;
  Kernel normalise_;
};

}  // namespace

Offer dense_batch_norm(const BatchNormProblem& problem, const Planner& planner) {
  const Operand& x = problem.x;
  if (widest_lanes() == 0 || !widens_to_f32(x.dtype)) {
    return refusal("it is f64, or the processor lacks the vectors");
  }
  Dims channel_dims;
  for (int dim = 0; dim < x.rank(); ++dim) {
    const auto strides = problem.strides_along(dim);
    if (strides.mean != 0 || strides.variance != 0 || strides.scale != 0 || strides.bias != 0) {
      channel_dims.push_back(dim);
    }
  }
  if (channel_dims.size() != 1 || x.strides != problem.out.strides ||
      !is_dense(x.shape, x.strides, row_major_order(x.rank()))) {
    return refusal("x and out are not dense alike, or there is one channel");
  }
  return offer<DenseBatchNorm>(problem, static_cast<int>(channel_dims[0]),
                               batch_norm(problem, planner).plan);
}

}  // namespace gemmet::detail::cpu
