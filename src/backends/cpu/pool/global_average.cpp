// The mean of each whole plane. One pass sums each image, in a few slabs of pixels if that keeps
// more threads busy, and a second divides.

#include "backends/cpu/common/vectors.hpp"
#include "backends/cpu/pool/candidates.hpp"
#include "backends/cpu/pool/overflow.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

/// So many addends a lane are summed in f32, and those sums in f64.
constexpr std::int64_t run_length = 64;

/// Sums `pixels` of each of `channels`. One of the two is contiguous, and `pitch` is the other's.
struct PlaneSums {
  const std::byte* x;
  std::int64_t pitch;
  std::int64_t pixels;
  std::int64_t channels;
  float* sums;
};

template <class Isa, class T>
GEMMET_INLINE void sum_along_pixels(PlaneSums task) {
  using Floats = Isa::Floats;
  constexpr std::int64_t lanes = Isa::lanes;
  const std::int64_t whole = task.pixels - (task.pixels % lanes);
  const LaneMask tail_lanes = lanes_between(lanes - (task.pixels % lanes), lanes);
  for (std::int64_t channel = 0; channel < task.channels; ++channel) {
    const T* const plane = reinterpret_cast<const T*>(task.x) + (channel * task.pitch);
    Floats sums[4] = {};
    Isa::load(sums[3], plane + task.pixels - lanes);
    Isa::keep(sums[3], tail_lanes, 0);
    double total = 0;
    for (std::int64_t at = 0; at < whole;) {
      const auto add_next_to = [&](Floats& sum) GEMMET_INLINE_LAMBDA {
        Floats values;
        Isa::load(values, plane + at);
        sum += values;
        at += lanes;
      };
      const std::int64_t end = std::min(at + (4 * lanes * run_length), whole);
      while (at + (4 * lanes) <= end) {
#pragma GCC unroll 4
        for (Floats& sum : sums) add_next_to(sum);
      }
      while (at < end) add_next_to(sums[0]);
      total += Isa::sum_of((sums[0] + sums[1]) + (sums[2] + sums[3]));
      sums[0] = sums[1] = sums[2] = sums[3] = Floats{};
    }
    task.sums[channel] = static_cast<float>(total);
  }
}

template <class Isa, int Count, class T>
GEMMET_INLINE void sum_vectors(const T* first, std::int64_t pitch, std::int64_t pixels, float* to) {
  typename Isa::Floats sums[Count] = {};
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel, first += pitch) {
#pragma GCC unroll 8
    for (int i = 0; i < Count; ++i) {
      typename Isa::Floats values;
      Isa::load(values, first + (i * Isa::lanes));
      sums[i] += values;
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < Count; ++i) store_vector(sums[i], to + (i * Isa::lanes));
}

/// A few pixels at a time, so that the reads are a few streams.
template <class Isa, class T>
GEMMET_INLINE void sum_along_channels(PlaneSums task) {
  constexpr std::int64_t lanes = Isa::lanes;
  constexpr std::int64_t capacity = 2048;
  for (std::int64_t done = 0; done < task.channels; done += capacity) {
    // The last channels overlap those before, if they are less than a vector.
    const std::int64_t begin = std::min(done, task.channels - lanes);
    const std::int64_t count = std::min(capacity, task.channels - begin);
    const std::int64_t run = count > 256 ? 8 : run_length;
    alignas(64) std::array<double, capacity> totals;
    alignas(64) std::array<float, capacity> sums;
    std::fill_n(totals.data(), count, 0);
    for (std::int64_t pixel = 0; pixel < task.pixels; pixel += run) {
      const T* const first = reinterpret_cast<const T*>(task.x) + (pixel * task.pitch) + begin;
      const std::int64_t pixels = std::min(run, task.pixels - pixel);
      std::int64_t at = 0;
      for (; at + (4 * lanes) <= count; at += 4 * lanes) {
        sum_vectors<Isa, 4>(first + at, task.pitch, pixels, &sums[at]);
      }
      if (at + (3 * lanes) <= count) {
        sum_vectors<Isa, 3>(first + at, task.pitch, pixels, &sums[at]);
        at += 3 * lanes;
      }
      for (; at < count; at += lanes) {
        const std::int64_t start = std::min(at, count - lanes);
        sum_vectors<Isa, 1>(first + start, task.pitch, pixels, &sums[start]);
      }
      for (std::int64_t i = 0; i < count; ++i) totals[i] += sums[i];
    }
    for (std::int64_t i = 0; i < count; ++i) task.sums[begin + i] = static_cast<float>(totals[i]);
  }
}

/// For dense pixels of fewer channels than a vector has lanes. A vector's worth of them is summed
/// as one wide pixel, whose channels are then folded.
template <class Isa, class T>
GEMMET_INLINE void sum_few_channels(PlaneSums task) {
  constexpr std::int64_t lanes = Isa::lanes;
  const std::int64_t width = lanes * task.channels;
  const std::int64_t wide_pixels = task.pixels / lanes;
  std::array<float, lanes * avx2_lanes> sums;
  sum_along_channels<Isa, T>({task.x, width, wide_pixels, width, sums.data()});
  for (std::int64_t channel = 0; channel < task.channels; ++channel) {
    double total = 0;
    for (std::int64_t at = channel; at < width; at += task.channels) total += sums[at];
    for (std::int64_t pixel = wide_pixels * lanes; pixel < task.pixels; ++pixel) {
      total +=
          static_cast<float>(reinterpret_cast<const T*>(task.x)[(pixel * task.pitch) + channel]);
    }
    task.sums[channel] = static_cast<float>(total);
  }
}

/// The slabs that an image is cut into.
std::int64_t slabs_of(const Operand& x, std::int64_t pixels, bool is_planar) {
  if (is_planar) return 1;
  return std::min(divide_up<std::int64_t>(thread_count(), x.size(0)),
                  divide_up(pixels, run_length));
}

class GlobalAverage final : public PlanFor<PoolProblem> {
 public:
  GlobalAverage(const PoolProblem& problem, std::int64_t pixels, std::int64_t pixel_stride)
      : PlanFor("global_average",
                static_cast<std::size_t>(problem.x.size(0) * problem.x.size(1) *
                                         slabs_of(problem.x, pixels, pixel_stride == 1)) *
                    sizeof(float)),
        x_(problem.x),
        out_(problem.out),
        pixels_(pixels),
        pixel_stride_(pixel_stride),
        slabs_(slabs_of(x_, pixels, pixel_stride == 1)),
        store_(row_storer(out_)),
        guard_(problem) {
    const std::int64_t contiguous = pixel_stride == 1 ? pixels : x_.size(1);
    const auto kernel_of = [&]<class Isa, class T>(Isa, T) -> Kernel {
      if (pixel_stride == 1) return Isa::template compiled<sum_along_pixels<Isa, T>>;
      if (contiguous < avx2_lanes) return Isa::template compiled<sum_few_channels<Isa, T>>;
      return Isa::template compiled<sum_along_channels<Isa, T>>;
    };
    sum_ = with_isa_and_type<Kernel>(contiguous < 64 ? avx2_lanes : widest_lanes(), x_.dtype,
                                     kernel_of);
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    auto* const sums = reinterpret_cast<float*>(arguments.workspace);
    const std::int64_t channels = x_.size(1);
    const std::int64_t bytes = bytes_of(x_.dtype);
    const auto x_at = [&](std::int64_t image, std::int64_t offset) {
      return arguments.data.x + (((image * x_.stride(0)) + offset) * bytes);
    };
    const auto sum_planes = [&](std::int64_t begin, std::int64_t end) {
      while (begin < end) {
        const std::int64_t channel = begin % channels;
        const std::int64_t count = std::min(channels - channel, end - begin);
        sum_({x_at(begin / channels, channel * x_.stride(1)), x_.stride(1), pixels_, count,
              sums + begin});
        begin += count;
      }
    };
    const auto sum_slabs = [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t slab = begin; slab < end; ++slab) {
        const std::int64_t first = pixels_ * (slab % slabs_) / slabs_;
        const std::int64_t stop = pixels_ * ((slab % slabs_) + 1) / slabs_;
        sum_({x_at(slab / slabs_, first * pixel_stride_), pixel_stride_, stop - first, channels,
              sums + (slab * channels)});
      }
    };
    const auto divide = [&](std::int64_t begin, std::int64_t end) {
      const auto divisor = static_cast<float>(pixels_);
      for (std::int64_t image = begin; image < end; ++image) {
        float* const means = sums + (image * slabs_ * channels);
        for (std::int64_t slab = 1; slab < slabs_; ++slab) {
          for (std::int64_t i = 0; i < channels; ++i) means[i] += means[(slab * channels) + i];
        }
        for (std::int64_t i = 0; i < channels; ++i) means[i] /= divisor;
        store_(reinterpret_cast<const std::byte*>(means), channels,
               arguments.data.out + (image * out_.stride(0) * bytes), out_.stride(1));
      }
    };
    // After an overflow the guard has written out.
    const bool overflowed =
        pixel_stride_ == 1
            ? guard_.run(arguments, x_.size(0) * channels, pixels_, sum_planes)
            : guard_.run(arguments, x_.size(0) * slabs_, pixels_ / slabs_ * channels, sum_slabs);
    if (!overflowed) guard_.run(arguments, x_.size(0), slabs_ * channels, divide);
  }

 private:
  using Kernel = void (*)(PlaneSums task);

  Operand x_;
  Operand out_;
  std::int64_t pixels_;
  std::int64_t pixel_stride_;
  std::int64_t slabs_;
  StoreRow store_;
  OverflowGuard guard_;
  Kernel sum_ = nullptr;
};

}  // namespace

Offer global_average(const PoolProblem& problem, const Planner& /*planner*/) {
  const Operand& x = problem.x;
  const Dims plane = part_of(x.shape, 2, x.rank());
  if (problem.is_max || problem.window.has_padding() ||
      problem.window.list(&WindowAxis::taps, x.rank()) != plane) {
    return refusal("it is no average of whole planes");
  }
  const std::int64_t pixels = count_of(plane);
  const auto spacing = reshaped_strides(plane, part_of(x.strides, 2, x.rank()), {pixels});
  const auto fills_vectors = [&](std::int64_t pixel_stride) {
    if (pixel_stride == 1) return pixels >= avx2_lanes;
    const bool is_one_stream = pixel_stride == x.size(1) && pixels >= avx2_lanes;
    return x.stride(1) == 1 && (x.size(1) >= avx2_lanes || is_one_stream);
  };
  if (widest_lanes() == 0 || !widens_to_f32(x.dtype) || !spacing || !fills_vectors((*spacing)[0])) {
    return refusal("neither its pixels nor its channels are vectors");
  }
  return offer<GlobalAverage>(problem, pixels, (*spacing)[0]);
}

}  // namespace gemmet::detail::cpu
