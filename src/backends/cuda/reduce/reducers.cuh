#pragma once

// What each reduction computes. A reducer has:
//   State, identity()    a partial result, and that of no elements
//   neutral()            a value that changes no result, to stand in for one out of bounds
//   add(state, batch, first, step)   takes widened elements, whose indices rise from `first`
//   of(batch)            the state of an output that is one batch
//   merge(state, other)
//   Narrow, Wide, result<Out>(state)   out's two types, and the value to store

#include <cuda/std/limits>

#include "backends/cuda/common/numbers.cuh"
#include "backends/cuda/reduce/params.hpp"
#include "core/unbounded_sum.hpp"

namespace gemmet::detail::cuda::kernels::over_axes {

template <class T>
__device__ __forceinline__ Accumulator<T> least() {
  using Limits = ::cuda::std::numeric_limits<Accumulator<T>>;
  return is_real<T> ? -Limits::infinity() : Limits::min();
}

/// Floats are summed in f64, so no length of sum stagnates, and no partial sum of f32 overflows.
/// Integers wrap around.
template <class T>
struct Sum {
  using Element = T;
  using State = std::conditional_t<is_real<T>, double, std::uint64_t>;
  using Narrow = T;
  using Wide = std::conditional_t<is_real<T>, Accumulator<T>, std::int64_t>;

  __device__ static State identity() { return 0; }
  __device__ static Accumulator<T> neutral() { return 0; }
  __device__ static void merge(State& state, State other) { state += other; }

  template <int Count>
  __device__ static State of(const Accumulator<T> (&batch)[Count]) {
    State state = identity();
    add(state, batch, 0, 0);
    return state;
  }

  template <int Count>
  __device__ static void add(State& state, const Accumulator<T> (&batch)[Count],
                             std::int64_t /*first*/, std::int64_t /*step*/) {
    if constexpr (sizeof(T) == 2) {
      // A batch is summed in f32 first, as conversions to f64 are slow. The scale keeps that sum
      // finite, and is exact even for bf16's subnormals.
      static_assert(Count <= 32);
      float sum = 0;
#pragma unroll
      for (int i = 0; i < Count; ++i) sum = fmaf(batch[i], 0x1p-5F, sum);
      state = fma(double{sum}, 0x1p5, state);
    } else {
      auto sum = static_cast<State>(batch[0]);
#pragma unroll
      for (int i = 1; i < Count; ++i) sum += static_cast<State>(batch[i]);
      state += sum;
    }
  }

  template <class Out>
  __device__ Out result(State state) const {
    if constexpr (is_real<T>) {
      if (params.operation == ReduceOp::mean) state = quotient(state, params.count);
    }
    return static_cast<Out>(state);
  }

  const ReduceParams& params;

 private:
  /// A product by the reciprocal with one Newton correction. It is exact where the quotient is.
  __device__ double quotient(double sum, double count) const {
    const double estimate = sum * params.reciprocal;
    const double corrected = fma(fma(-estimate, count, sum), params.reciprocal, estimate);
    return isfinite(sum) ? corrected : sum;
  }
};

/// f64 has no wider type to keep its partial sums finite.
template <>
struct Sum<double> {
  using Element = double;
  using State = UnboundedSum;
  using Narrow = double;
  using Wide = double;

  __device__ static State identity() { return {}; }
  __device__ static double neutral() { return 0; }
  __device__ static void merge(State& state, State other) { state.merge(other); }

  template <int Count>
  __device__ static State of(const double (&batch)[Count]) {
    State state = identity();
#pragma unroll
    for (const double value : batch) state.add(value);
    return state;
  }

  template <int Count>
  __device__ static void add(State& state, const double (&batch)[Count], std::int64_t /*first*/,
                             std::int64_t /*step*/) {
    state.merge(of(batch));
  }

  template <class Out>
  __device__ Out result(State state) const {
    return params.operation == ReduceOp::mean ? state.mean(params.count) : state.sum();
  }

  const ReduceParams& params;
};

/// amax, and amin as the largest in the reversed order.
template <class T>
struct Extreme {
  using Element = T;
  using State = Accumulator<T>;
  using Narrow = T;
  using Wide = T;

  __device__ static State identity() { return least<T>(); }
  __device__ State neutral() const { return oriented(least<T>()); }

  /// PTX's max puts +0 above -0.
  __device__ static void merge(State& state, State other) {
    if constexpr (std::is_same_v<State, float>) {
      asm("max.NaN.f32 %0, %0, %1;" : "+f"(state) : "f"(other));
    } else if constexpr (is_real<T>) {
      state = isnan(state) || isnan(other) ? state + other : fmax(state, other);
    } else {
      state = max(state, other);
    }
  }

  template <int Count>
  __device__ State of(const Accumulator<T> (&batch)[Count]) const {
    State state = oriented(batch[0]);
#pragma unroll
    for (int i = 1; i < Count; ++i) merge(state, oriented(batch[i]));
    return state;
  }

  template <int Count>
  __device__ void add(State& state, const Accumulator<T> (&batch)[Count], std::int64_t /*first*/,
                      std::int64_t /*step*/) const {
    merge(state, of(batch));
  }

  template <class Out>
  __device__ Out result(State state) const {
    return static_cast<Out>(oriented(state));
  }

  const ReduceParams& params;

 private:
  __device__ State oriented(State value) const {
    const bool is_min = params.operation == ReduceOp::amin;
    if constexpr (is_real<T>) {
      return value * static_cast<State>(is_min ? -1 : 1);
    } else {
      return value ^ static_cast<State>(is_min ? -1 : 0);
    }
  }
};

/// Ties go to the lower index, so the order of the work does not matter. The identity wins only
/// where all elements are the least, and then its index is right.
template <class T>
struct Argmax {
  using Element = T;
  struct State {
    Accumulator<T> value;
    /// Unsigned, so that a neutral element before a line's start loses its ties.
    std::uint64_t index;
  };
  using Narrow = std::int32_t;
  using Wide = std::int64_t;

  __device__ static State identity() { return {least<T>(), 0}; }
  __device__ static Accumulator<T> neutral() { return least<T>(); }

  __device__ static void merge(State& state, State other) {
    const bool wins = exceeds(other.value, state.value) |
                      (!exceeds(state.value, other.value) & (other.index < state.index));
    state = {wins ? other.value : state.value, wins ? other.index : state.index};
  }

  template <int Count>
  __device__ static State of(const Accumulator<T> (&batch)[Count]) {
    Accumulator<T> best = batch[0];
    unsigned slot = 0;
#pragma unroll
    for (int i = 1; i < Count; ++i) {
      const bool wins = exceeds(batch[i], best);
      best = wins ? batch[i] : best;
      slot = wins ? i : slot;
    }
    return {best, slot};
  }

  template <int Count>
  __device__ static void add(State& state, const Accumulator<T> (&batch)[Count], std::int64_t first,
                             std::int64_t step) {
    const State best = of(batch);
    merge(state, {best.value, first + (best.index * step)});
  }

  template <class Out>
  __device__ static Out result(State state) {
    return static_cast<Out>(state.index);
  }

  const ReduceParams& params;

 private:
  /// NaN is the largest.
  __device__ static bool exceeds(Accumulator<T> value, Accumulator<T> other) {
    return !(value <= other) & (other == other);
  }
};

/// Calls `use` with out, as a pointer to its own type.
template <class Reducer, class Use>
__device__ __forceinline__ void with_out(const ReduceParams& params, const Use& use) {
  using Narrow = typename Reducer::Narrow;
  using Wide = typename Reducer::Wide;
  if (params.is_wide && !std::is_same_v<Narrow, Wide>) {
    use(static_cast<Wide*>(params.out));
  } else {
    use(static_cast<Narrow*>(params.out));
  }
}

template <class Reducer>
__device__ __forceinline__ void store_result(const ReduceParams& params, std::int64_t at,
                                             typename Reducer::State state) {
  with_out<Reducer>(params, [&](auto* out) {
    out[at] = Reducer{params}.template result<std::remove_pointer_t<decltype(out)>>(state);
  });
}

/// Where this block's split leaves its partial results.
template <class State>
__device__ __forceinline__ State* own_partials(const ReduceParams& params) {
  return static_cast<State*>(params.partials) + (blockIdx.y * params.kept.count);
}

}  // namespace gemmet::detail::cuda::kernels::over_axes
