#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/norm/fused_rows.hpp"
#include "backends/cuda/norm/row_groups.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

using Offsets = FusedNormOffsets;

template <class Real>
__device__ __forceinline__ Real load_element(const TypedArray& array, std::int64_t at) {
  if constexpr (sizeof(Real) == 8) {
    return static_cast<const double*>(array.data)[at];
  } else {
    return real_of(load_bits(array.data, at, array.dtype), array.dtype);
  }
}

template <class Real>
__device__ __forceinline__ void store_element(const TypedArray& array, std::int64_t at,
                                              Real value) {
  if (array.data == nullptr) return;
  if constexpr (sizeof(Real) == 8) {
    static_cast<double*>(array.data)[at] = value;
  } else {
    store_real(array.data, at, array.dtype, value);
  }
}

/// `use(T{})`. It goes round a thread's whole loop, so that the loads in that are issued together.
template <class Use>
__device__ __forceinline__ void with_type(DType dtype, const Use& use) {
  if (dtype == DType::f32) return use(float{});
  if (dtype == DType::bf16) return use(__nv_bfloat16{});
  use(__half{});
}

/// One element of what is normalised.
template <class Real>
__device__ __forceinline__ Real input_at(const FusedNormParams& params, std::int64_t x,
                                         std::int64_t residual) {
  Real value = load_element<Real>(params.x, x);
  if (params.residual.data == nullptr) return value;
  value += load_element<Real>(params.residual, residual);
  if constexpr (sizeof(Real) == 4) {
    with_type(params.sum.dtype, [&](auto type) { value = static_cast<decltype(type)>(value); });
  }
  return value;
}

template <class Real, bool IsCentred>
__device__ __forceinline__ NormRow<Real, IsCentred> begin_norm(const FusedNormParams& params,
                                                               const Offsets& start) {
  return {{Real{1}, static_cast<Real>(params.epsilon), static_cast<Real>(params.root_of_epsilon),
           static_cast<Real>(params.inverse_length)},
          IsCentred ? input_at<Real>(params, start.x, start.residual) : Real{0}};
}

template <class Row>
__device__ __forceinline__ void store_statistics(const FusedNormParams& params, const Row& row,
                                                 const Offsets& start) {
  store_element(params.mean, start.mean, row.mean());
  store_element(params.inverse_deviation, start.inverse_deviation, row.inverse_deviation());
}

/// A thread's quads of one row: every `threads`-th, from its own number on.
class Quads {
 public:
  using Values = float[most_quads_per_thread][quad];
  /// As loaded. They are widened later, so that nothing stalls until then.
  using Bits = uint4[most_quads_per_thread];

  __device__ __forceinline__ Quads(int thread, int threads, int count)
      : thread_(thread), threads_(threads), count_(count) {}

  template <class Use>
  __device__ __forceinline__ void for_each(const Use& use) const {
#pragma unroll
    for (int slot = 0; slot < most_quads_per_thread; ++slot) {
      if (const int at = thread_ + (slot * threads_); at < count_) use(slot, at);
    }
  }

  __device__ __forceinline__ void load(const TypedArray& array, std::int64_t start,
                                       Bits& bits) const {
    if (array.data == nullptr) return;
    if (array.dtype == DType::f32) {
      const auto* const row = static_cast<const uint4*>(array.data) + (start >> 2);
      for_each([&](int slot, int at) { bits[slot] = row[at]; });
    } else {
      const auto* const row = static_cast<const uint2*>(array.data) + (start >> 2);
      for_each([&](int slot, int at) {
        const uint2 halves = row[at];
        bits[slot].x = halves.x;
        bits[slot].y = halves.y;
      });
    }
  }

  /// Calls `use(value, loaded)` for each element, unless the array is absent.
  template <class Use>
  __device__ __forceinline__ static void combine(Values& values, const TypedArray& array,
                                                 const Bits& bits, const Use& use) {
    if (array.data == nullptr) return;
    with_type(array.dtype, [&](auto type) {
#pragma unroll
      for (int slot = 0; slot < most_quads_per_thread; ++slot) {
        const auto chunk = as_chunk<decltype(type)>(bits[slot]);
#pragma unroll
        for (int i = 0; i < quad; ++i) use(values[slot][i], static_cast<float>(chunk.values[i]));
      }
    });
  }

  __device__ __forceinline__ void store(const Values& values, const TypedArray& array,
                                        std::int64_t start) const {
    if (array.data == nullptr) return;
    with_type(array.dtype, [&](auto type) {
      using T = decltype(type);
      auto* const row = static_cast<Chunk<T, quad>*>(array.data) + (start >> 2);
      for_each([&](int slot, int at) { row[at] = narrowed<T>(values[slot]); });
    });
  }

 private:
  int thread_;
  int threads_;
  int count_;
};

/// An all-reduce over a row's threads, after which they see each other's earlier reads as done.
template <bool IsMaxPass, class Row>
__device__ __forceinline__ RowPartial<float> reduce_threads(RowPartial<float> own, int threads) {
  __shared__ RowPartial<float> of_warps[most_row_threads / 32];
  own = reduce_warp<IsMaxPass, Row>(own, threads);
  if (threads <= 32) {
    __syncwarp();
    return own;
  }
  const int lane = threadIdx.x % 32;
  if (lane == 0) of_warps[threadIdx.x / 32] = own;
  __syncthreads();
  return reduce_warp<IsMaxPass, Row>(
      lane < threads / 32 ? of_warps[lane] : empty_partial<IsMaxPass, float>(), 32);
}

template <bool IsCentred>
__global__ void __launch_bounds__(most_row_threads)
    fused_register_rows(const __grid_constant__ FusedNormParams params) {
  using Row = NormRow<float, IsCentred>;
  const int threads = params.row_threads;
  const bool fills_block = threads > 32;
  const int thread = fills_block ? threadIdx.x : threadIdx.x & (threads - 1);
  const std::int64_t row_index =
      fills_block ? blockIdx.x : global_thread_index() >> (__ffs(threads) - 1);
  const bool exists = row_index < params.layout.rows.count;
  const Offsets start = params.layout.rows.offsets(exists ? row_index : 0);
  const Quads quads{thread, threads,
                    exists ? static_cast<int>(params.layout.columns.count) / quad : 0};

  pdl_wait_and_trigger();
  Quads::Bits first{};
  Quads::Bits second{};
  quads.load(params.x, start.x, first);
  quads.load(params.residual, start.residual, second);
  Row row = begin_norm<float, IsCentred>(params, start);
  Quads::Values values{};
  Quads::combine(values, params.x, first, [](float& value, float x) { value = x; });
  Quads::combine(values, params.residual, second, [](float& value, float more) { value += more; });
  with_type(params.sum.dtype, [&](auto type) {
#pragma unroll
    for (auto& own : values) {
#pragma unroll
      for (float& value : own) value = static_cast<decltype(type)>(value);
    }
  });
  // These arrive during the reductions.
  quads.load(params.scale, start.scale, first);
  const auto for_each_value = [&](const auto& use) {
    quads.for_each([&](int slot, int /*at*/) {
#pragma unroll
      for (float& value : values[slot]) use(value);
    });
  };

  RowPartial<float> partial = empty_partial<true, float>();
  for_each_value([&](float value) { row.reduce_first(value, partial.first, partial.second); });
  partial = reduce_threads<true, Row>(partial, threads);
  row.end_survey(partial.first, partial.second);
  // Only now, as it may be x or the residual, whose first element every thread has read.
  quads.store(values, params.sum, start.sum);

  partial = empty_partial<false, float>();
  for_each_value([&](float& value) {
    value = row.term(value);
    Row::reduce_second(value, partial.first, partial.second);
  });
  partial = reduce_threads<false, Row>(partial, threads);
  row.end_tally(partial.first, partial.second);

  for_each_value([&](float& value) { value = row.result(value); });
  Quads::combine(values, params.scale, first, [](float& value, float scale) { value *= scale; });
  if constexpr (IsCentred) {
    quads.load(params.bias, start.bias, first);
    Quads::combine(values, params.bias, first, [](float& value, float bias) { value += bias; });
  }
  quads.store(values, params.out, start.out);
  if (!IsCentred || (params.mean.data == nullptr && params.inverse_deviation.data == nullptr))
    return;
  // Finding these offsets again spares the registers that would keep them.
  if (exists && thread == 0) store_statistics(params, row, params.layout.rows.offsets(row_index));
}

/// For a row of several dimensions, which is too rare to be worth inlining in every loop.
__device__ __noinline__ Offsets offsets_in(const Nest<Offsets>& columns, std::int64_t column) {
  return columns.offsets(column);
}

/// Each pass reloads the row, from L1 or L2 if it fits. Only the last one writes.
template <class Real, bool IsCentred>
__global__ void __launch_bounds__(block_threads)
    fused_any_rows(const __grid_constant__ FusedNormParams params) {
  const Nest<Offsets>& rows = params.layout.rows;
  const Nest<Offsets>& columns = params.layout.columns;
  const RowThreadMap map{params.layout};
  pdl_wait_and_trigger();
  for (std::int64_t first = std::int64_t{blockIdx.x} * map.rows; first < rows.count;
       first += std::int64_t{gridDim.x} * map.rows) {
    const bool exists = first + map.row < rows.count;
    const Offsets start = rows.offsets(exists ? first + map.row : first);
    const auto for_each_column = [&](const auto& use) {
#pragma unroll 1
      for (std::int64_t column = map.lane; exists && column < columns.count; column += map.lanes) {
        const Offsets at = columns.rank > 1 ? advanced(start, offsets_in(columns, column), 1)
                                            : advanced(start, columns.dims[0].strides, column);
        use(input_at<Real>(params, at.x, at.residual), at);
      }
    };
    auto row = begin_norm<Real, IsCentred>(params, start);
    reduce_row<true, Real>(row, map, for_each_column);
    for_each_column([&](Real input, const Offsets& at) {
      Real value = row.result(row.term(input));
      if (params.scale.data != nullptr) value *= load_element<Real>(params.scale, at.scale);
      if (params.bias.data != nullptr) value += load_element<Real>(params.bias, at.bias);
      store_element(params.sum, at.sum, input);
      store_element(params.out, at.out, value);
    });
    if (IsCentred && exists && map.lane == 0) store_statistics(params, row, start);
  }
}

template <bool IsCentred>
cudaError_t launch_register_rows(const FusedNormParams& params, const Target& target,
                                 cudaStream_t stream) {
  const int threads = params.row_threads > 32 ? params.row_threads : block_threads;
  const std::int64_t rows = threads / params.row_threads;
  return launch_clusters(fused_register_rows<IsCentred>,
                         static_cast<unsigned>(divide_up(params.layout.rows.count, rows)), threads,
                         1, 0, target, stream, params);
}

template <class Real, bool IsCentred>
cudaError_t launch_any_rows(const FusedNormParams& params, const Target& target,
                            cudaStream_t stream) {
  const std::int64_t rows = block_threads >> params.layout.row_threads_log;
  return launch(fused_any_rows<Real, IsCentred>,
                grid_for(divide_up(params.layout.rows.count, rows)), 0, target, stream, params);
}

}  // namespace

Launcher<FusedNormParams> fused_register_rows_launcher(const FusedNormParams& params) {
  return params.is_rms ? launch_register_rows<false> : launch_register_rows<true>;
}

Launcher<FusedNormParams> fused_any_rows_launcher(const FusedNormParams& params) {
  if (params.x.dtype == DType::f64) {
    return params.is_rms ? launch_any_rows<double, false> : launch_any_rows<double, true>;
  }
  return params.is_rms ? launch_any_rows<float, false> : launch_any_rows<float, true>;
}

}  // namespace gemmet::detail::cuda::kernels
