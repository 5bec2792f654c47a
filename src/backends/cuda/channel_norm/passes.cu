// The passes over x, for every layout.

#include "backends/cuda/channel_norm/segments.cuh"
#include "backends/cuda/common/launch.cuh"
#include "core/activation_derivative.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

using channel_norm::Params;
using channel_norm::Sums;

/// The steps that each thread has in flight, of x alone and of each of several inputs.
constexpr int moments_depth = 8;
constexpr int pass_depth = 4;

struct PassOptions {
  ChannelActivation activation;
  bool may_prefetch = false;
  /// Where the coefficients lie in shared memory, after the rings.
  int places_offset = 0;
};

/// Deviations are scaled by this, so that a thread's sum of them is finite if x is.
constexpr float deviation_unit = 0.25F / (8 * most_thread_rows);

/// A thread's sums at one place, of the scaled deviations from its first element there.
template <class Real>
struct alignas(16) ThreadMoments {
  Real scaled_pivot;
  Real first;
  Real second;
  Real count;
};

/// Moves threads' sums to their group's pivot, in f64, where that cancels nothing that matters.
struct MomentsAdder {
  template <class Entry>
  __device__ __forceinline__ static Entry joined(const Entry& one, const Entry& other) {
    return {one.scaled_pivot, one.first + other.first, one.second + other.second,
            one.count + other.count};
  }
  template <class Real>
  __device__ __forceinline__ void add(const ThreadMoments<Real>& entry) {
    if (entry.count == 0) return;
    const double distance = entry.scaled_pivot - (pivot.value() * deviation_unit);
    const double first = entry.first;
    const double moved = first + (entry.count * distance);
    sums.first += moved;
    sums.second += entry.second + (distance * (first + moved));
  }
  __device__ __forceinline__ Sums finished() const {
    constexpr double back = 1 / deviation_unit;
    return {sums.first * back, sums.second * (back * back)};
  }

  channel_norm::Fetched<AnyElement> pivot;
  Sums sums{0, 0};
};

template <class Real>
struct GradientAdder {
  using Entry = Chunk<Real, 2>;
  __device__ __forceinline__ static Entry joined(const Entry& one, const Entry& other) {
    return {{one.values[0] + other.values[0], one.values[1] + other.values[1]}};
  }
  __device__ __forceinline__ void add(const Entry& entry) {
    sums.first += entry.values[0];
    sums.second += entry.values[1];
  }
  __device__ __forceinline__ Sums finished() const {
    return channel_norm::normalised_sums(sums, gain.x, gain.y);
  }

  double2 gain;
  Sums sums{0, 0};
};

template <class T, int Width>
__global__ void __launch_bounds__(block_threads, moments_blocks)
    moments_pass(const __grid_constant__ Params p, const __grid_constant__ ChannelTiling tiling,
                 const PassOptions /*options*/) {
  using Real = Accumulator<T>;
  using Input = Reader<T, Width, moments_depth>;
  using Step = typename Input::Step;
  const Column column{tiling, false};
  Input x{p.x, column, 0};
  pdl_wait_and_trigger();
  Input::start(column, [&](int number, int left) { x.fetch(number, left); });
  ThreadMoments<Real> moments[Width] = {};
  const bool has_pivot = sizeof(T) == 8 && p.pivots_on_mean;
  if (has_pivot) {
    const Segment own{p, column, column.segment_of(0, Width)};
    moments[0].scaled_pivot =
        channel_norm::pivot_of<AnyElement>(p, own.group).value() * deviation_unit;
  }
  Input::for_each_step(column, [&](const Step& step) {
    typename Step::Values values;
    x.take(step, values);
    if (step.number == 0 && !has_pivot) {
      // In a plane the places share a pivot. A ragged one has one of a vector's ends.
      const Real present = step.has(0) ? values[0] : values[Width - 1];
#pragma unroll
      for (int i = 0; i < Width; ++i) {
        moments[i].scaled_pivot = (tiling.is_planar ? present : values[i]) * deviation_unit;
      }
    }
#pragma unroll
    for (int i = 0; i < Step::count; ++i) {
      values[i] = fma(values[i], Real{deviation_unit}, -moments[i % Width].scaled_pivot);
    }
    if (!step.is_whole()) {
#pragma unroll
      for (int i = 0; i < Step::count; ++i) {
        if (step.has(i)) continue;
        values[i] = 0;
        if (Width > 1) moments[i % Width].count -= 1;
      }
    }
#pragma unroll
    for (int i = 0; i < Step::count; ++i) {
      ThreadMoments<Real>& own = moments[i % Width];
      own.first += values[i];
      own.second = fma(values[i], values[i], own.second);
    }
  });
#pragma unroll
  for (int i = 0; i < Width; ++i) moments[i].count += static_cast<Real>(column.rows);
  write_partials(p, column, moments, [&](const Segment& segment) {
    return MomentsAdder{channel_norm::pivot_of<AnyElement>(p, segment.group)};
  });
}

/// Starts the loads and waits for the previous kernel, in the order that is safe. Only cp.async
/// bypasses the L1 cache, which may be stale until the wait.
template <class Input, int Width, class Fetch>
__device__ __forceinline__ void start_pass(const Column& column, const PassOptions& options,
                                           const Fetch& fetch_all) {
  const bool is_early = Width > 1 && options.may_prefetch;
  if (!is_early) pdl_wait();
  Input::start(column, fetch_all);
  if (is_early) pdl_wait();
  pdl_trigger();
}

template <class T, int Width>
__global__ void __launch_bounds__(block_threads, normalise_blocks)
    normalise_pass(const __grid_constant__ Params p, const __grid_constant__ ChannelTiling tiling,
                   const PassOptions options) {
  using Real = Accumulator<T>;
  using Input = Reader<T, Width, pass_depth>;
  using Step = typename Input::Step;
  const Column column{tiling, p.source == channel_norm::Source::computed};
  const bool has_residual = p.residual.data != nullptr;
  Input x{p.x, column, 0};
  Input residual{p.residual, column, 1};
  Cursor<T> out{p.out, column};
  start_pass<Input, Width>(column, options, [&](int number, int left) {
    x.fetch(number, left);
    if (has_residual) residual.fetch(number, left);
  });
  const Places<Real, Width> places{p, column, dynamic_shared() + options.places_offset, false};
  const auto parameter = static_cast<Real>(options.activation.parameter);
  Input::for_each_step(column, [&](const Step& step) {
    typename Step::Values z;
    x.take(step, z);
#pragma unroll
    for (int i = 0; i < Step::count; ++i) z[i] = places.preactivation(i, places.term(i, z[i]));
    if (has_residual) {
      typename Step::Values addends;
      residual.take(step, addends);
#pragma unroll
      for (int i = 0; i < Step::count; ++i) z[i] += addends[i];
    }
    activate_all<sizeof(T) == 2>(options.activation.kind, parameter, z, Step::count, z);
    step.store(z, out);
  });
}

/// The pass that sums reads only four bytes an element of 16 bits, and the general form of swish
/// would bound it. So SiLU has one in half the instructions.
template <class T, class Real, int Count>
__device__ __forceinline__ void multiply_by_derivative(ActivationKind kind, Real parameter,
                                                       const Real (&z)[Count], Real (&dz)[Count]) {
  if constexpr (sizeof(T) == 2) {
    if (kind == ActivationKind::swish && parameter == 1) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        // Beyond 88 either way the slope is 0 or 1. The exponential stays finite, and NaN stays
        // NaN.
        float x = z[i];
        asm("max.NaN.f32 %0, %0, 0fC2B00000; min.NaN.f32 %0, %0, 0f42B00000;" : "+f"(x));
        float power = -1.4426950408889634F * x;
        asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
        float gate = 1 + power;
        asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(gate));
        dz[i] *= gate * fmaf(x, power * gate, 1);
      }
      return;
    }
  }
  activation_gradients<sizeof(T) == 2>(kind, parameter, z, Count, dz);
}

template <class T, int Width>
__global__ void __launch_bounds__(block_threads, gradient_blocks)
    gradient_pass(const __grid_constant__ Params p, const __grid_constant__ ChannelTiling tiling,
                  const PassOptions options) {
  using Real = Accumulator<T>;
  using Input = Reader<T, Width, pass_depth>;
  using Step = typename Input::Step;
  const bool projects = p.projections != nullptr;
  const Column column{tiling, projects};
  const bool has_residual = p.residual.data != nullptr;
  Input x{p.x, column, 0};
  Input dout{p.dout, column, 1};
  Input residual{p.residual, column, 2};
  const bool transposes_dout = Width == 8 && tiling.transposes_dout;
  if (transposes_dout) dout.read_planes(p.dout, column);
  Cursor<T> dx{p.out, column};
  Cursor<T> dresidual{p.dresidual, column};
  start_pass<Input, Width>(column, options, [&](int number, int left) {
    x.fetch(number, left);
    dout.fetch(number, left);
    if (has_residual) residual.fetch(number, left);
  });
  Places<Real, Width> places{p, column, dynamic_shared() + options.places_offset, true};
  const auto parameter = static_cast<Real>(options.activation.parameter);
  Input::for_each_step(column, [&](const Step& step) {
    typename Step::Values terms;
    typename Step::Values dz;
    typename Step::Values z;
    x.take(step, terms);
    transposes_dout ? dout.take_transposed(step, dz) : dout.take(step, dz);
#pragma unroll
    for (int i = 0; i < Step::count; ++i) {
      terms[i] = places.term(i, terms[i]);
      z[i] = places.preactivation(i, terms[i]);
    }
    if (has_residual) {
      typename Step::Values addends;
      residual.take(step, addends);
#pragma unroll
      for (int i = 0; i < Step::count; ++i) z[i] += addends[i];
    }
    multiply_by_derivative<T>(options.activation.kind, parameter, z, dz);
    if (p.dresidual.data != nullptr) {
      if (sizeof(T) == 2 && p.dresidual.dtype == DType::f32) {
        // The same element of the wider array.
        Cursor<Real> wide{p.dresidual, column};
        wide.at += step.number * Step::rows * wide.step;
        step.store(dz, wide);
      } else {
        step.store(dz, dresidual);
      }
    }
    if (projects) {
#pragma unroll
      for (int i = 0; i < Step::count; ++i) {
        const auto& [slope, shift] = places.extra[i % Width].values;
        z[i] = channel_norm::projected(dz[i], terms[i], places.prescale(i), places.factor(i), slope,
                                       shift);
      }
      return step.store(z, dx);
    }
    if (!step.is_whole()) {
#pragma unroll
      for (int i = 0; i < Step::count; ++i) {
        if (!step.has(i)) dz[i] = terms[i] = 0;
      }
    }
#pragma unroll
    for (int i = 0; i < Step::count; ++i) {
      auto& [first, second] = places.extra[i % Width].values;
      first += dz[i];
      second = fma(dz[i], terms[i], second);
    }
    if (p.out.data == nullptr) return;
#pragma unroll
    for (int i = 0; i < Step::count; ++i) z[i] = dz[i] * places.factor(i) * places.prescale(i);
    step.store(z, dx);
  });
  if (p.partials == nullptr) return;
  write_partials(p, column, places.extra, [&](const Segment& segment) {
    return GradientAdder<Real>{places.gains[segment.index]};
  });
}

template <class T, int Width>
cudaError_t launch_pass(channel_norm::Pass pass, const Params& p, const ChannelTiling& tiling,
                        bool may_prefetch, const Target& target, cudaStream_t stream) {
  using Real = Accumulator<T>;
  const auto blocks = static_cast<unsigned>(tiling.blocks());
  constexpr int entries = padded(block_threads * Width);
  if (pass == channel_norm::Pass::moments) {
    const std::size_t bytes = std::max<std::size_t>(Reader<T, Width, moments_depth>::ring_bytes,
                                                    entries * sizeof(ThreadMoments<Real>));
    return launch(moments_pass<T, Width>, blocks, bytes, target, stream, p, tiling, PassOptions{});
  }
  const bool is_forward = pass == channel_norm::Pass::normalise;
  const int inputs = (is_forward ? 1 : 2) + (p.residual.data != nullptr ? 1 : 0);
  const int rings = std::max<int>(inputs * Reader<T, Width, pass_depth>::ring_bytes,
                                  is_forward ? 0 : entries * sizeof(Chunk<Real, 2>));
  const int bytes = rings + Places<Real, Width>::shared_bytes(tiling.tile_segments);
  return launch(is_forward ? normalise_pass<T, Width> : gradient_pass<T, Width>, blocks, bytes,
                target, stream, p, tiling, PassOptions{activation_of(p), may_prefetch, rings});
}

/// f64 has no kernels of vectors, as its elements are wide enough.
template <class T>
constexpr int vector_width = sizeof(T) == 8 ? 1 : per_vector<T>;

}  // namespace

bool allow_channel_passes(DType dtype) {
  return with_real_type(dtype, [](auto element) {
    using T = decltype(element);
    constexpr int width = vector_width<T>;
    constexpr int bytes = (3 * pass_depth * block_threads * sizeof(uint4)) +
                          Places<Accumulator<T>, width>::shared_bytes(most_tile_segments);
    return allow_shared_memory(normalise_pass<T, width>, bytes) &&
           allow_shared_memory(gradient_pass<T, width>, bytes);
  });
}

cudaError_t launch_channel_pass(channel_norm::Pass pass, const Params& p,
                                const ChannelTiling& tiling, bool may_prefetch,
                                const Target& target, cudaStream_t stream) {
  const auto launcher = with_real_type(p.x.dtype, [&](auto element) {
    using T = decltype(element);
    return tiling.is_vectorised ? launch_pass<T, vector_width<T>> : launch_pass<T, 1>;
  });
  return launcher(pass, p, tiling, may_prefetch, target, stream);
}

}  // namespace gemmet::detail::cuda::kernels
