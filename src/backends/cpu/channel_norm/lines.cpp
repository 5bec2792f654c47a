#include "backends/cpu/channel_norm/lines.hpp"

#include <algorithm>

#include "backends/common/channel_norm/math.hpp"
#include "backends/cpu/channel_norm/lone_thread.hpp"
#include "backends/cpu/common/lanes.hpp"
#include "backends/cpu/common/simd.hpp"
#include "core/activation_derivative.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

using channel_norm::Image;
using channel_norm::Params;
using channel_norm::Sums;

/// One tile's pass. Coefficients and sums are kept for each place in a line, or if `IsPlanar`, for
/// each channel.
template <class Real, bool IsPlanar>
class Tile {
 public:
  // NOLINTNEXTLINE(*-member-init): the arrays are written before they are read
  Tile(const Params& p, const LineTiling& tiling, std::int64_t number)
      : p_(p),
        tiling_(tiling),
        part_(number % tiling.parts),
        image_(number / tiling.parts / tiling.channel_tiles),
        first_channel_(number / tiling.parts % tiling.channel_tiles * tiling.channels),
        channels_(std::min(tiling.channels, p.shape[1] - first_channel_)),
        width_(IsPlanar ? channels_ : channels_ * tiling.repeats * tiling.line_step),
        bytes_(bytes_of(p.x.dtype)) {}

  GEMMET_INLINE void sum_moments() {
    prepare_pivots();
    for_each_line([&](int count) GEMMET_INLINE_LAMBDA {
      const Real* const x = read(p_.x, count, values_);
      add_to_sums(count, [&](int i) GEMMET_INLINE_LAMBDA {
        const double deviation = static_cast<double>(x[i]) - pivots_[place(i)];
        return std::pair{deviation, deviation * deviation};
      });
    });
    write_partials(false);
  }

  /// For the next two.
  GEMMET_INLINE void prepare_coefficients() {
    for (std::int64_t channel = 0; channel < channels_; ++channel) {
      const auto k = coefficients_of(channel);
      const Sums projection =
          p_.projections != nullptr ? p_.projections[group_of(channel).number(p_)] : Sums{0, 0};
      for_each_place(channel, [&](std::int64_t at) {
        prescales_[at] = k.prescale;
        centres_[at] = k.centre;
        factors_[at] = k.factor;
        biases_[at] = k.bias;
        slopes_[at] = k.slope(projection);
        shifts_[at] = k.shift(projection);
        firsts_[at] = seconds_[at] = 0;
      });
    }
  }

  GEMMET_INLINE void normalise() {
    const ActivationKind kind = p_.activation.kind();
    const ActivateRow activate = row_activator(dtype_of<Real>);
    for_each_line([&](int count) GEMMET_INLINE_LAMBDA {
      Real* const out = is_direct(p_.out) ? address_of<Real>(p_.out) : values_;
      const Real* const x = read(p_.x, count, values_);
      if (kind <= ActivationKind::relu) {
        const Real floor = kind == ActivationKind::relu ? 0 : -INFINITY;
        for_each_preactivation(
            x, count, [&](int i, Real z) GEMMET_INLINE_LAMBDA { out[i] = z < floor ? floor : z; });
      } else {
        for_each_preactivation(x, count, [&](int i, Real z) GEMMET_INLINE_LAMBDA { z_[i] = z; });
        activate(p_.activation, as_bytes(z_), count, as_bytes(out));
      }
      if (out == values_) write(p_.out, tiling_.store, count, out);
    });
  }

  GEMMET_INLINE void find_gradients() {
    for_each_line([&](int count) GEMMET_INLINE_LAMBDA {
      if (tiling_.prefetches) prefetch_next_line(count);
      const Real* const x = read(p_.x, count, values_);
      const Real* const dz = find_dz(x, count);
      if (p_.dresidual.data != nullptr) write(p_.dresidual, tiling_.store_dresidual, count, dz);
      if (p_.partials != nullptr) {
        add_to_sums(count, [&](int i) GEMMET_INLINE_LAMBDA {
          return std::pair{static_cast<double>(dz[i]), static_cast<double>(dz[i]) * term(x, i)};
        });
      }
      if (p_.out.data != nullptr) write_dx(x, dz, count);
    });
    if (p_.partials != nullptr) write_partials(true);
  }

 private:
  GEMMET_INLINE std::int64_t place(int i) const { return IsPlanar ? plane_ : i; }
  static std::byte* as_bytes(Real* values) { return reinterpret_cast<std::byte*>(values); }

  template <class Visit>
  GEMMET_INLINE void for_each_line(const Visit& visit) {
    const std::int64_t size = p_.shape[tiling_.across];
    const std::int64_t step = tiling_.line_step;
    const std::int64_t share = round_up(divide_up(size, tiling_.parts), step);
    const std::int64_t end = std::min(size, (part_ + 1) * share);
    for (plane_ = 0; plane_ < (IsPlanar ? channels_ : 1); ++plane_) {
      for (position_ = part_ * share; position_ < end; position_ += step) {
        const std::int64_t steps = std::min(step, end - position_);
        visit(static_cast<int>(IsPlanar ? steps : steps * channels_ * tiling_.repeats));
      }
    }
  }

  bool is_direct(const Image& image) const {
    return image.dtype == dtype_of<Real> && image.strides[tiling_.along] == 1;
  }
  template <class T = std::byte>
  T* address_of(const Image& image) const {
    const std::int64_t offset = (image_ * image.strides[0]) +
                                ((first_channel_ + plane_) * image.strides[1]) +
                                (position_ * image.strides[tiling_.across]);
    const std::int64_t bytes = image.dtype == dtype_of<Real> ? sizeof(Real) : bytes_;
    return reinterpret_cast<T*>(static_cast<std::byte*>(image.data) + (offset * bytes));
  }
  /// The line itself, or its copy in `buffer`.
  const Real* read(const Image& image, int count, Real* buffer) const {
    if (is_direct(image)) return address_of<Real>(image);
    tiling_.load(address_of(image), image.strides[tiling_.along], count, as_bytes(buffer));
    return buffer;
  }
  void write(const Image& image, StoreRow store, int count, const Real* values) const {
    store(reinterpret_cast<const std::byte*>(values), count, address_of(image),
          image.strides[tiling_.along]);
  }

  /// A line takes several loops, in most of which the hardware's prefetchers would stand still.
  GEMMET_INLINE void prefetch_next_line(int count) const {
    for (const Image* image : {&p_.x, &p_.dout, &p_.residual, &p_.out, &p_.dresidual}) {
      if (image->data == nullptr) continue;
      const std::int64_t distance =
          IsPlanar ? count : tiling_.line_step * image->strides[tiling_.across];
      const std::byte* const next = address_of(*image) + (distance * bytes_);
      for (std::int64_t at = 0; at < count * bytes_; at += 64) __builtin_prefetch(next + at);
    }
  }

  channel_norm::Group group_of(std::int64_t channel) const {
    return channel_norm::Group::holding(p_, image_, first_channel_ + channel);
  }
  GEMMET_INLINE channel_norm::Coefficients<Real> coefficients_of(std::int64_t channel) const {
    return channel_norm::coefficients_of<Real, LoneThread>(p_, group_of(channel),
                                                           first_channel_ + channel);
  }
  /// Calls `visit` with each place in a line that has this channel.
  template <class Visit>
  GEMMET_INLINE void for_each_place(std::int64_t channel, const Visit& visit) const {
    if constexpr (IsPlanar) return visit(channel);
    const std::int64_t repeats = tiling_.repeats;
    for (std::int64_t first = channel * repeats; first < width_; first += channels_ * repeats) {
      for (std::int64_t at = first; at < first + repeats; ++at) visit(at);
    }
  }

  [[gnu::noinline]] void prepare_pivots() {
    for (std::int64_t channel = 0; channel < channels_; ++channel) {
      const double pivot = channel_norm::pivot_of<LoneThread>(p_, group_of(channel)).value();
      for_each_place(channel, [&](std::int64_t at) { pivots_[at] = pivot; });
    }
    std::fill_n(firsts_, width_, 0);
    std::fill_n(seconds_, width_, 0);
  }

  GEMMET_INLINE void write_partials(bool is_gradient) const {
    Sums* const row = p_.partials + (((image_ * tiling_.parts) + part_) * p_.shape[1]);
    for (std::int64_t channel = 0; channel < channels_; ++channel) {
      Sums sums{0, 0};
      for_each_place(channel, [&](std::int64_t at) {
        sums.first += firsts_[at];
        sums.second += seconds_[at];
      });
      row[first_channel_ + channel] =
          is_gradient ? coefficients_of(channel).normalised(sums) : sums;
    }
  }

  /// `addends(i)` gives an element's pair.
  template <class Addends>
  GEMMET_INLINE void add_to_sums(int count, const Addends& addends) {
    if constexpr (IsPlanar) {
      double first = 0;
      double second = 0;
#pragma omp simd reduction(+ : first, second)
      for (int i = 0; i < count; ++i) {
        first += addends(i).first;
        second += addends(i).second;
      }
      firsts_[plane_] += first;
      seconds_[plane_] += second;
    } else {
#pragma omp simd
      for (int i = 0; i < count; ++i) {
        firsts_[i] += addends(i).first;
        seconds_[i] += addends(i).second;
      }
    }
  }

  GEMMET_INLINE Real term(const Real* x, int i) const {
    return channel_norm::term_of(x[i], prescales_[place(i)], centres_[place(i)]);
  }

  /// `use(i, z)` may overwrite element i of x or of the residual.
  template <class Use>
  GEMMET_INLINE void for_each_preactivation(const Real* x, int count, const Use& use) {
    const auto affine = [&](int i) GEMMET_INLINE_LAMBDA {
      return channel_norm::affine_of(term(x, i), factors_[place(i)], biases_[place(i)]);
    };
    if (p_.residual.data == nullptr) {
#pragma omp simd
      for (int i = 0; i < count; ++i) use(i, affine(i));
      return;
    }
    const Real* const residual = read(p_.residual, count, z_);
#pragma omp simd
    for (int i = 0; i < count; ++i) use(i, affine(i) + residual[i]);
  }

  /// One loop reads all the inputs, so that their cache misses overlap.
  GEMMET_INLINE const Real* find_dz(const Real* x, int count) {
    const Real* const dout = read(p_.dout, count, dz_);
    if (p_.activation.kind() == ActivationKind::identity) return dout;
    if (p_.activation.kind() == ActivationKind::relu) {
      for_each_preactivation(x, count, [&](int i, Real z) GEMMET_INLINE_LAMBDA {
        dz_[i] = activation_gradient<ActivationKind::relu, false>(z, dout[i], Real{0});
      });
      return dz_;
    }
    for_each_preactivation(x, count, [&](int i, Real z) GEMMET_INLINE_LAMBDA {
      z_[i] = z;
      dz_[i] = dout[i];
    });
    multiply_by_derivative(p_.activation, z_, count, dz_);
    return dz_;
  }

  GEMMET_INLINE void write_dx(const Real* x, const Real* dz, int count) {
    Real* const dx = is_direct(p_.out) ? address_of<Real>(p_.out) : dz_;
    if (p_.projections == nullptr) {  // NOLINT(bugprone-branch-clone): it sees no OpenMP loop
#pragma omp simd
      for (int i = 0; i < count; ++i) dx[i] = dz[i] * factors_[place(i)] * prescales_[place(i)];
    } else {
#pragma omp simd
      for (int i = 0; i < count; ++i) {
        dx[i] = channel_norm::projected(dz[i], term(x, i), prescales_[place(i)], factors_[place(i)],
                                        slopes_[place(i)], shifts_[place(i)]);
      }
    }
    if (dx == dz_) write(p_.out, tiling_.store, count, dx);
  }

  const Params& p_;
  const LineTiling& tiling_;
  std::int64_t part_;
  std::int64_t image_;
  std::int64_t first_channel_;
  std::int64_t channels_;
  /// The places that are in use.
  std::int64_t width_;
  std::int64_t bytes_;
  /// The line's index in the dimension `across`.
  std::int64_t position_ = 0;
  /// Which of the tile's channels a planar line is in.
  std::int64_t plane_ = 0;

  alignas(64) Real values_[row_capacity];
  alignas(64) Real z_[row_capacity];
  alignas(64) Real dz_[row_capacity];
  alignas(64) Real prescales_[row_capacity];
  alignas(64) Real centres_[row_capacity];
  alignas(64) Real factors_[row_capacity];
  alignas(64) Real biases_[row_capacity];
  alignas(64) Real slopes_[row_capacity];
  alignas(64) Real shifts_[row_capacity];
  alignas(64) double pivots_[row_capacity];
  alignas(64) double firsts_[row_capacity];
  alignas(64) double seconds_[row_capacity];
};

template <class Real, bool IsPlanar>
GEMMET_INLINE void run_tile(channel_norm::Pass pass, const Params* p, const LineTiling* tiling,
                            std::int64_t number) {
  Tile<Real, IsPlanar> tile{*p, *tiling, number};
  if (pass == channel_norm::Pass::moments) return tile.sum_moments();
  tile.prepare_coefficients();
  pass == channel_norm::Pass::normalise ? tile.normalise() : tile.find_gradients();
}

}  // namespace

TileKernel tile_kernel(DType dtype, bool is_planar) {
  if (dtype == DType::f64) {
    return is_planar ? dispatch_avx2<run_tile<double, true>>()
                     : dispatch_avx2<run_tile<double, false>>();
  }
  return is_planar ? dispatch_avx512<run_tile<float, true>>()
                   : dispatch_avx512<run_tile<float, false>>();
}

}  // namespace gemmet::detail::cpu
