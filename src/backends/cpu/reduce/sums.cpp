// Floats are summed in f64, so no length of sum stagnates. Integers wrap around.

#include <algorithm>
#include <cmath>

#include "backends/cpu/common/lanes.hpp"
#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/simd.hpp"
#include "backends/cpu/reduce/kernels.hpp"

namespace gemmet::detail::cpu::over_axes {
namespace {

template <class T>
using Total = std::conditional_t<is_real<T>, double, std::uint64_t>;

/// The elements that are widened at once, and that a row sums in its own precision.
constexpr std::int64_t run_length = 512;

template <class T>
GEMMET_INLINE Total<T> addend(T element) {
  return static_cast<Total<T>>(static_cast<Accumulator<T>>(element));
}

/// `x` itself, unless it has 16 bits.
template <class T>
GEMMET_INLINE const Accumulator<T>* widened(const T* x, std::int64_t count,
                                            Accumulator<T>* buffer) {
  if constexpr (sizeof(T) == 2) {
    std::int64_t done = 0;
    if constexpr (std::is_same_v<T, Float16>) done = widen_f16_in_bulk(x, count, buffer);
    for (; done < count; ++done) buffer[done] = x[done];
    return buffer;
  } else {
    return x;
  }
}

/// Four vectors of partial sums hide the additions' latency.
template <class Real>
GEMMET_INLINE double sum_of_run(const Real* x, std::int64_t count) {
  using Vector [[gnu::vector_size(32)]] = Real;
  constexpr std::int64_t lanes = 32 / sizeof(Real);
  Vector sums[4] = {};
  Vector next;
  std::int64_t done = 0;
  for (; done + (4 * lanes) <= count; done += 4 * lanes) {
    for (int i = 0; i < 4; ++i) {
      load_vector(next, x + done + (i * lanes));
      sums[i] += next;
    }
  }
  for (; done + lanes <= count; done += lanes) {
    load_vector(next, x + done);
    sums[0] += next;
  }
  next = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  Real sum = (next[0] + next[2]) + (next[1] + next[3]);
  if constexpr (lanes == 8) sum += (next[4] + next[6]) + (next[5] + next[7]);
  double total = sum;
  if (sizeof(Real) == 4 && !std::isfinite(sum)) {
    // It may have overflowed, as f64 will not.
    total = 0;
    done = 0;
  }
  for (; done < count; ++done) total += x[done];
  return total;
}

template <class T>
GEMMET_INLINE void sum_rows(Settings /*settings*/, States states, Block block) {
  auto* const totals = reinterpret_cast<Total<T>*>(states.values);
  const bool has_vectors = is_real<T> && block.step_stride == 1 && block.steps >= 8;
  for (std::int64_t output = 0; output < block.outputs; ++output) {
    const T* const x = reinterpret_cast<const T*>(block.x) + (output * block.output_stride);
    Total<T> total = 0;
    if constexpr (is_real<T>) {
      for (std::int64_t done = 0; has_vectors && done < block.steps; done += run_length) {
        const std::int64_t count = std::min(run_length, block.steps - done);
        Accumulator<T> buffer[run_length];
        total += sum_of_run(widened(x + done, count, buffer), count);
      }
    }
    if (!has_vectors) {
      for (std::int64_t i = 0; i < block.steps; ++i) total += addend(x[i * block.step_stride]);
    }
    totals[output] += total;
  }
}

/// Several rows at a time spare loads and stores of the totals.
template <int Rows, class T>
GEMMET_INLINE void add_to_columns(Total<T>* totals, const T* x, const Block& block) {
  for (std::int64_t done = 0; done < block.outputs; done += run_length) {
    const std::int64_t count = std::min(run_length, block.outputs - done);
    Accumulator<T> buffers[Rows][run_length];
    const Accumulator<T>* rows[Rows];
    for (int row = 0; row < Rows; ++row) {
      rows[row] = widened(x + (row * block.step_stride) + done, count, buffers[row]);
    }
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) {
      Total<T> total = addend(rows[0][i]);
      for (int row = 1; row < Rows; ++row) total += addend(rows[row][i]);
      totals[done + i] += total;
    }
  }
}

template <class T>
GEMMET_INLINE void sum_columns(Settings /*settings*/, States states, Block block) {
  auto* const totals = reinterpret_cast<Total<T>*>(states.values);
  const T* const x = reinterpret_cast<const T*>(block.x);
  std::int64_t step = 0;
  for (; step + 4 <= block.steps; step += 4) {
    add_to_columns<4>(totals, x + (step * block.step_stride), block);
  }
  for (; step < block.steps; ++step) {
    add_to_columns<1>(totals, x + (step * block.step_stride), block);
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
