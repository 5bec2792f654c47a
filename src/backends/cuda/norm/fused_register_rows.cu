// The fused norms on contiguous rows, which are read once and stay in registers.

#include "backends/cuda/norm/pieces.cuh"
#include "backends/cuda/norm/row_groups.cuh"
#include "core/integers.hpp"

namespace gemmet::detail::cuda::kernels {
namespace {

/// Each has its own shared memory, so that none waits for the readers of the one before.
enum class Reduction { moments, first_element, survey, tally };

/// An all-reduce over a row's threads. Only an RMS norm's moments have no use for `second`.
template <Reduction Which, bool IsCentred>
__device__ __forceinline__ RowPartial<float> reduce_threads(RowPartial<float> own, int threads) {
  constexpr bool is_max = Which == Reduction::survey;
  // reduce_warp shuffles one member for softmax, and both for a norm.
  using Members = std::conditional_t<Which == Reduction::moments && !IsCentred,
                                     SoftmaxRow<float, false, false>, NormRow<float, IsCentred>>;
  __shared__ RowPartial<float> of_warps[most_row_threads / 32];
  own = reduce_warp<is_max, Members>(own, threads);
  if (threads <= 32) return own;
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
  __syncthreads();
  const int warps = threads / 32;
  const int lanes = 1 << (32 - __clz(warps - 1));
  const int warp = threadIdx.x & (lanes - 1);
  return reduce_warp<is_max, Members>(
      warp < warps ? of_warps[warp] : empty_partial<is_max, float>(), lanes);
}

template <bool IsCentred, int Width, int Slots, bool MayHalve>
__global__ void __launch_bounds__(most_row_threads)
    fused_register_rows(const __grid_constant__ FusedNormParams params) {
  using Row = NormRow<float, IsCentred>;
  using Own = Pieces<Width, Slots>;
  const int threads = params.row_threads;
  const bool fills_block = threads > 32;
  const int thread = fills_block ? threadIdx.x : threadIdx.x & (threads - 1);
  const std::int64_t row_index =
      fills_block ? blockIdx.x : global_thread_index() >> (__ffs(threads) - 1);
  const bool exists = row_index < params.layout.rows.count;
  const FusedNormOffsets start = params.layout.rows.offsets(exists ? row_index : 0);
  const Own own{thread, threads, exists ? static_cast<int>(params.layout.columns.count) : 0};

#if __CUDA_ARCH__ >= 900
  if (params.triggers_early) cudaTriggerProgrammaticLaunchCompletion();
#endif
  pdl_wait_and_trigger();
  typename Own::Bits first{};
  typename Own::Bits second{};
  own.load(params.x, start.x, first);
  own.load(params.residual, start.residual, second);
  typename Own::Values values{};
  Own::combine(values, params.x, first, [](float& value, float x) { value = x; });
  Own::combine(values, params.residual, second, [](float& value, float more) { value += more; });
  bool has_halved = false;
  if constexpr (MayHalve) {
    float all = 0;
    Own::for_all(values, [&](float value) { all += value; });
    has_halved = !isfinite(all);
  } else {
    with_type(params.sum.dtype, [&](auto type) {
      Own::for_all(values, [](float& value) { value = static_cast<decltype(type)>(value); });
    });
  }
  if (has_halved) {
    Own::combine(values, params.x, first, [](float& value, float x) { value = x / 2; });
    Own::combine(values, params.residual, second,
                 [](float& value, float more) { value += more / 2; });
  }
  // It arrives during the reduction.
  own.load(params.scale, start.scale, first);
  if constexpr (!MayHalve) own.store(values, params.sum, start.sum);

  RowPartial<float> partial{};
  Own::for_all(values, [&](float value) {
    partial.first += value * value;
    if constexpr (IsCentred) partial.second += value;
  });
  partial = reduce_threads<Reduction::moments, IsCentred>(partial, threads);
  const float squares = partial.first * static_cast<float>(params.inverse_length);
  const float size = squares + static_cast<float>(params.epsilon);
  float mean = IsCentred ? partial.second * static_cast<float>(params.inverse_length) : 0;
  float factor = inverse_root(size - (mean * mean));
  const bool is_plain =
      !exists || are_plain_moments(mean, squares, static_cast<float>(params.epsilon));
  const float share = share_before_bias(IsCentred && params.bias.data != nullptr);
  if (is_plain) {
    Own::for_all(values, [&](float& value) {
      value = IsCentred ? (value - mean) * (factor * share) : value * factor;
    });
  }
  // A warp's rows reduce together, but none changes another's result.
  if (__any_sync(~0U, !is_plain)) {
    // The other threads follow one that has halved. That loses a bit of subnormals alone, which do
    // not count in a row this large.
    const bool halves = MayHalve && !is_plain && !(size < 0x1p126F);
    if (halves && !has_halved) Own::for_all(values, [](float& value) { value /= 2; });
    const auto for_each_value = [&](const auto& use) {
      own.for_each([&](int slot, int /*at*/) {
#pragma unroll
        for (float& value : values[slot]) {
          if (!is_plain) use(value);
        }
      });
    };
    partial = reduce_threads<Reduction::first_element, IsCentred>(
        {thread == 0 ? values[0][0] : 0, 0}, threads);
    Row row{settings_of(params, halves ? 0.5F : 1.0F), partial.first};
    partial = empty_partial<true, float>();
    for_each_value([&](float value) { row.reduce_first(value, partial.first, partial.second); });
    partial = reduce_threads<Reduction::survey, IsCentred>(partial, threads);
    row.end_survey(partial.first, partial.second);

    partial = {};
    for_each_value([&](float& value) {
      value = row.term(value);
      Row::reduce_second(value, partial.first, partial.second);
    });
    partial = reduce_threads<Reduction::tally, IsCentred>(partial, threads);
    row.end_tally(partial.first, partial.second);
    for_each_value([&](float& value) { value = row.result(value) * share; });
    mean = is_plain ? mean : row.mean();
    factor = is_plain ? factor : row.inverse_deviation();
  }

  Own::combine(values, params.scale, first, [](float& value, float scale) { value *= scale; });
  if constexpr (IsCentred) {
    own.load(params.bias, start.bias, first);
    Own::combine(values, params.bias, first,
                 [](float& value, float bias) { value = fmaf(value, 2, bias); });
  }
  own.store(values, params.out, start.out);
  if (params.mean.data == nullptr && params.inverse_deviation.data == nullptr) return;
  // Finding these offsets again spares the registers that would keep them.
  if (exists && thread == 0) {
    store_statistics(params, params.layout.rows.offsets(row_index), mean, factor);
  }
}

template <bool IsCentred, int Width, int Slots>
cudaError_t launch_register_rows(const FusedNormParams& params, const Target& target,
                                 cudaStream_t stream) {
  const int threads = params.row_threads > 32 ? params.row_threads : block_threads;
  const std::int64_t rows = threads / params.row_threads;
  return launch_clusters(may_halve(params) ? fused_register_rows<IsCentred, Width, Slots, true>
                                           : fused_register_rows<IsCentred, Width, Slots, false>,
                         static_cast<unsigned>(divide_up(params.layout.rows.count, rows)), threads,
                         1, 0, target, stream, params);
}

template <int Width, int Elements>
Launcher<FusedNormParams> register_launcher(bool is_rms) {
  return is_rms ? launch_register_rows<false, Width, Elements / Width>
                : launch_register_rows<true, Width, Elements / Width>;
}

}  // namespace

Launcher<FusedNormParams> fused_register_rows_launcher(const FusedNormParams& params,
                                                       bool has_quads) {
  if (!has_quads) return register_launcher<1, most_per_thread>(params.is_rms);
  // An empty slot costs almost as many instructions as a full one.
  constexpr int fewer = most_per_thread - quad;
  return params.layout.columns.count <= fewer * params.row_threads
             ? register_launcher<quad, fewer>(params.is_rms)
             : register_launcher<quad, most_per_thread>(params.is_rms);
}

}  // namespace gemmet::detail::cuda::kernels
