// Floats are summed in f64, so no length of sum stagnates. Integers wrap around.

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/common/lanes.hpp"
#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/reduce/kernels.hpp"

namespace gemmet::detail::cpu::over_axes {
namespace {

template <class T>
using Total = std::conditional_t<is_real<T>, double, std::uint64_t>;

/// The elements that a row sums in its own precision, and the columns that are taken at once.
constexpr std::int64_t run_length = 512;

template <class T>
GEMMET_INLINE Total<T> addend(T element) {
  return static_cast<Total<T>>(static_cast<Accumulator<T>>(element));
}

/// What vectorised loops read. The compiler does not use F16C, so f16 is widened beforehand.
template <class T>
using Readable = std::conditional_t<std::is_same_v<T, Float16>, float, T>;

template <class T>
GEMMET_INLINE const Readable<T>* readable(const T* x, std::int64_t count, Readable<T>* buffer) {
  if constexpr (std::is_same_v<T, Float16>) {
    for (std::int64_t i = widen_f16_in_bulk(x, count, buffer); i < count; ++i) buffer[i] = x[i];
    return buffer;
  } else {
    return x;
  }
}

using Floats [[gnu::vector_size(32)]] = float;

GEMMET_INLINE void widen_pairs(const BFloat16* x, Floats& even, Floats& odd) {
  using Words [[gnu::vector_size(32)]] = std::uint32_t;
  Words pairs;
  load_vector(pairs, x);
  even = reinterpret_cast<Floats>(pairs << 16U);
  odd = reinterpret_cast<Floats>(pairs & 0xffff0000U);
}

/// Adds 32 bytes of elements to a vector of sums.
template <class Vector, class T>
GEMMET_INLINE void add_vector(Vector& sums, const T* x) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    Floats even;
    Floats odd;
    widen_pairs(x, even, odd);
    sums += even + odd;
  } else {
    Vector next;
    load_vector(next, x);
    sums += next;
  }
}

/// Four vectors of partial sums hide the additions' latency.
template <class T>
GEMMET_INLINE double sum_of_run(const T* x, std::int64_t count) {
  using Real = Accumulator<T>;
  using Vector [[gnu::vector_size(32)]] = Real;
  constexpr std::int64_t lanes = 32 / sizeof(T);
  Vector sums[4] = {};
  std::int64_t done = 0;
  for (; done + (4 * lanes) <= count; done += 4 * lanes) {
    for (int i = 0; i < 4; ++i) add_vector(sums[i], x + done + (i * lanes));
  }
  for (; done + lanes <= count; done += lanes) add_vector(sums[0], x + done);
  Vector all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  Real sum = 0;
  if constexpr (sizeof(Real) == 4) {
    all += __builtin_shufflevector(all, all, 4, 5, 6, 7, 0, 1, 2, 3);
    all += __builtin_shufflevector(all, all, 2, 3, 0, 1, 6, 7, 4, 5);
    sum = all[0] + all[1];
    // It may have overflowed, as f64 will not.
    if (!std::isfinite(sum)) [[unlikely]] {
      sum = 0;
      done = 0;
    }
  } else {
    sum = (all[0] + all[2]) + (all[1] + all[3]);
  }
  double total = sum;
  for (; done < count; ++done) total += addend(x[done]);
  return total;
}

template <class T>
GEMMET_INLINE void sum_rows(Settings /*settings*/, States states, Block block) {
  auto* const totals = reinterpret_cast<Total<T>*>(states.values);
  const bool has_vectors = is_real<T> && block.step_stride == 1 && block.steps >= 8;
  // bf16's pairs make each partial sum half as long.
  constexpr std::int64_t run = run_length * (std::is_same_v<T, BFloat16> ? 2 : 1);
  for (std::int64_t output = 0; output < block.outputs; ++output) {
    const T* const x = reinterpret_cast<const T*>(block.x) + (output * block.output_stride);
    Total<T> total = 0;
    if constexpr (is_real<T>) {
      for (std::int64_t done = 0; has_vectors && done < block.steps; done += run) {
        const std::int64_t count = std::min(run, block.steps - done);
        Readable<T> buffer[run];
        total += sum_of_run(readable(x + done, count, buffer), count);
      }
    }
    if (!has_vectors) {
      for (std::int64_t i = 0; i < block.steps; ++i) total += addend(x[i * block.step_stride]);
    }
    totals[output] += total;
  }
}

/// Sums as many leading columns as fill whole vectors, and returns that number. A word's two bf16
/// are widened by a shift and a mask, so only the sums need shuffles.
template <int Rows>
GEMMET_INLINE std::int64_t sum_pairs(const BFloat16* (&rows)[Rows], std::int64_t count,
                                     float* sums) {
  std::int64_t done = 0;
  for (; done + 16 <= count; done += 16) {
    Floats even;
    Floats odd;
    widen_pairs(rows[0] + done, even, odd);
    for (int row = 1; row < Rows; ++row) {
      Floats next[2];
      widen_pairs(rows[row] + done, next[0], next[1]);
      even += next[0];
      odd += next[1];
    }
    store_vector(__builtin_shufflevector(even, odd, 0, 8, 1, 9, 2, 10, 3, 11), sums + done);
    store_vector(__builtin_shufflevector(even, odd, 4, 12, 5, 13, 6, 14, 7, 15), sums + done + 8);
  }
  return done;
}

/// Adds several rows at a time, which spares conversions, and loads and stores of the totals.
/// False, with nothing added, if a sum in f32 is not finite.
template <int Rows, class T>
GEMMET_INLINE bool add_to_columns(Total<T>* __restrict totals, const T* x, std::int64_t count,
                                  std::int64_t stride) {
  using Partial = std::conditional_t<is_real<T> && (Rows > 1), Accumulator<T>, Total<T>>;
  Readable<T> buffers[Rows][run_length];
  const Readable<T>* rows[Rows];
  for (int row = 0; row < Rows; ++row) {
    rows[row] = readable(x + (row * stride), count, buffers[row]);
  }
  const auto sum_at = [&](std::int64_t i) GEMMET_INLINE_LAMBDA {
    Partial halves[2] = {};
    for (int row = 0; row < Rows; ++row) {
      const auto value = static_cast<Partial>(static_cast<Accumulator<T>>(rows[row][i]));
      halves[row % 2] = row < 2 ? value : halves[row % 2] + value;
    }
    return Rows > 1 ? halves[0] + halves[1] : halves[0];
  };
  if constexpr (std::is_same_v<Partial, float>) {
    float sums[run_length];
    std::int64_t done = 0;
    if constexpr (std::is_same_v<T, BFloat16>) done = sum_pairs(rows, count, sums);
    for (; done < count; ++done) sums[done] = sum_at(done);
    std::int32_t largest = 0;
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int32_t magnitude = std::bit_cast<std::int32_t>(sums[i]) & INT32_MAX;
      largest = magnitude > largest ? magnitude : largest;
    }
    if (!std::isfinite(std::bit_cast<float>(largest))) return false;
    for (std::int64_t i = 0; i < count; ++i) totals[i] += sums[i];
  } else {
    for (std::int64_t i = 0; i < count; ++i) totals[i] += sum_at(i);
  }
  return true;
}

template <class T>
GEMMET_INLINE void sum_columns(Settings /*settings*/, States states, Block block) {
  const std::int64_t stride = block.step_stride;
  for (std::int64_t step = 0; step < block.steps;) {
    const std::int64_t left = block.steps - step;
    const std::int64_t rows = left >= 8 ? 8 : std::min<std::int64_t>(left, 4);
    for (std::int64_t done = 0; done < block.outputs; done += run_length) {
      const std::int64_t count = std::min(run_length, block.outputs - done);
      Total<T>* const totals = reinterpret_cast<Total<T>*>(states.values) + done;
      const T* const x = reinterpret_cast<const T*>(block.x) + (step * stride) + done;
      if (rows == 8 && add_to_columns<8>(totals, x, count, stride)) continue;
      if (rows == 4 && add_to_columns<4>(totals, x, count, stride)) continue;
      for (std::int64_t row = 0; row < rows; ++row) {
        add_to_columns<1>(totals, x + (row * stride), count, stride);
      }
    }
    step += rows;
  }
}

template <class Sum>
void start_sums(States states, std::int64_t count) {
  std::fill_n(reinterpret_cast<Sum*>(states.values), count, 0);
}

template <class Sum>
void merge_sums(States states, States others, std::int64_t first, std::int64_t count,
                std::int64_t /*index*/) {
  const Sum* const from = reinterpret_cast<Sum*>(others.values) + first;
  for (std::int64_t i = 0; i < count; ++i) reinterpret_cast<Sum*>(states.values)[i] += from[i];
}

template <class Out>
GEMMET_INLINE void store_sums(Settings settings, States states, std::int64_t count, std::byte* out,
                              std::int64_t stride) {
  auto* const totals = reinterpret_cast<Total<Out>*>(states.values);
  auto* const results = reinterpret_cast<Out*>(out);
  if constexpr (is_real<Out>) {
    if (settings.operation == ReduceOp::mean) {
      for (std::int64_t i = 0; i < count; ++i) totals[i] /= settings.count;
    }
    for (std::int64_t i = 0; i < count; ++i) results[i * stride] = converted<Out>(totals[i]);
  } else {
    for (std::int64_t i = 0; i < count; ++i) results[i * stride] = static_cast<Out>(totals[i]);
  }
}

template <class T>
Kernels kernels_for_sums() {
  return {start_sums<Total<T>>, dispatch_avx2<sum_rows<T>>(), dispatch_avx2<sum_columns<T>>(),
          merge_sums<Total<T>>, dispatch_avx2<store_sums<T>>()};
}

Kernels kernels_for_sums(DType dtype) {
  switch (dtype) {
    case DType::f16: return kernels_for_sums<Float16>();
    case DType::bf16: return kernels_for_sums<BFloat16>();
    case DType::f32: return kernels_for_sums<float>();
    case DType::f64: return kernels_for_sums<double>();
    case DType::i32: return kernels_for_sums<std::int32_t>();
    default: return kernels_for_sums<std::int64_t>();
  }
}

}  // namespace

Kernels sum_kernels(DType x, DType out) {
  Kernels kernels = kernels_for_sums(x);
  kernels.store = kernels_for_sums(out).store;
  return kernels;
}

}  // namespace gemmet::detail::cpu::over_axes
