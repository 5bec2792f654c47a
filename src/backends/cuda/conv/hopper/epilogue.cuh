#pragma once

// The epilogue. The accumulators pass through shared memory, so that the stores coalesce in any
// layout, and so that a cluster can add up its split-K partial sums there.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/conv/hopper/split_k.cuh"

namespace gemmet::detail::cuda::kernels::hopper_conv {

template <class Config>
__device__ __forceinline__ void share_sums(const typename Config::Accumulators& acc,
                                           const Work& work, bool lines_are_pixels) {
  const int warp = threadIdx.x / 32;
  const int column = Config::first_column(warp) + (threadIdx.x % 4 * 2);
#pragma unroll
  for (int m = 0; m < Config::m_tiles; ++m) {
    const int pixel = Config::first_row(warp, m) + (threadIdx.x % 32 / 4);
    if (lines_are_pixels) {
      constexpr int pitch = pitch_of_pixels(Config::block_n);
      float* const own = Config::sums(work) + (pixel * pitch) + column;
#pragma unroll
      for (int i = 0; i < Config::accumulators; i += 2) {
        *reinterpret_cast<float2*>(own + (i / 2 % 2 * 8 * pitch) + (i / 4 * 8)) = {acc[m][i],
                                                                                   acc[m][i + 1]};
      }
    } else {
      constexpr int pitch = pitch_of_filters(Config::block_m);
      float* const own = Config::sums(work) + (column * pitch) + pixel;
#pragma unroll
      for (int i = 0; i < Config::accumulators; ++i) {
        own[(((i / 4 * 8) + (i % 2)) * pitch) + (i / 2 % 2 * 8)] = acc[m][i];
      }
    }
  }
}

/// Not inlined, as the twelve functions would be most of each kernel's code.
static __device__ __noinline__ float4 activated(float4 four, ActivationKind kind, float parameter,
                                                bool is_rough) {
  float values[4] = {four.x, four.y, four.z, four.w};
  if (is_rough) {
    activate_all<true>(kind, parameter, values, 4, values);
  } else {
    activate_all<false>(kind, parameter, values, 4, values);
  }
  return {values[0], values[1], values[2], values[3]};
}

/// `use(T{})`, for out's type.
template <class Config, class Use>
__device__ __forceinline__ void with_out_type(DType dtype, Use use) {
  if (Config::is_tf32 || dtype == DType::f32) return use(float{});
  if (dtype == DType::f16) return use(__half{});
  use(__nv_bfloat16{});
}

/// A thread keeps its `Vector` places on a line, and takes four lines at a time.
template <class Config, int Vector>
__device__ __forceinline__ void store_lines(const Params& params, const Work& work, int first_line,
                                            int end_line, int length) {
  constexpr int batch = 4;
  const Lines& lines = params.lines;
  const Epilogue& epilogue = params.epilogue;
  int line = threadIdx.x;
  const int column = lines.threads_per_line.divmod(line) * Vector;
  if (line >= lines.lines_per_pass || column >= length) return;
  auto& tables = Config::tables(work);
  const OutputPart* const across = lines.are_pixels ? tables.filter_parts : tables.pixel_parts;
  const OutputPart* const down = lines.are_pixels ? tables.pixel_parts : tables.filter_parts;
  const OutputPart own = across[column];
  float biases[Vector];
#pragma unroll
  for (int j = 0; j < Vector; ++j) biases[j] = across[column + j].bias;
  const float alpha = value_of<float>(epilogue.alpha);
  const float beta = value_of<float>(epilogue.beta);

#pragma unroll 1
  for (line += first_line; line < end_line; line += batch * lines.lines_per_pass) {
    float values[batch * Vector];
    OutputPart parts[batch];
    bool exists[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      exists[i] = line + (i * lines.lines_per_pass) < end_line;
      const int own_line = exists[i] ? line + (i * lines.lines_per_pass) : line;
      parts[i] = down[own_line];
      const auto sums = *reinterpret_cast<const Chunk<float, Vector>*>(
          Config::sums(work) + (own_line * lines.pitch) + column);
#pragma unroll
      for (int j = 0; j < Vector; ++j) {
        values[(i * Vector) + j] = fmaf(alpha, sums.values[j], biases[j] + parts[i].bias);
      }
    }
#pragma unroll 1
    for (int addend = beta != 0 ? 0 : 1; addend < (epilogue.data.residual ? 2 : 1); ++addend) {
      with_out_type<Config>(params.out_dtype, [&](auto type) {
        using T = decltype(type);
        const T* const data = static_cast<T*>(addend ? epilogue.data.residual : epilogue.data.out);
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          const auto chunk = *reinterpret_cast<const Chunk<T, Vector>*>(
              advanced(data, addend ? own.residual + parts[i].residual : own.out + parts[i].out));
#pragma unroll
          for (int j = 0; j < Vector; ++j) {
            values[(i * Vector) + j] += (addend ? 1 : beta) * static_cast<float>(chunk.values[j]);
          }
        }
      });
    }
    if (epilogue.activation == ActivationKind::relu) {
      activate_each<ActivationKind::relu, false>(values, batch * Vector, 0.F, values);
    } else if (epilogue.activation != ActivationKind::identity) {
#pragma unroll
      for (int i = 0; i < batch * Vector; i += 4) {
        const float4 four =
            activated({values[i], values[i + 1], values[i + 2], values[i + 3]}, epilogue.activation,
                      static_cast<float>(epilogue.parameter), params.out_dtype != DType::f32);
        memcpy(&values[i], &four, sizeof four);
      }
    }
    with_out_type<Config>(params.out_dtype, [&](auto type) {
      using T = decltype(type);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        Chunk<T, Vector> chunk;
#pragma unroll
        for (int j = 0; j < Vector; ++j) chunk.values[j] = static_cast<T>(values[(i * Vector) + j]);
        T* const to = advanced(static_cast<T*>(epilogue.data.out), own.out + parts[i].out);
        if (exists[i]) *reinterpret_cast<Chunk<T, Vector>*>(to) = chunk;
      }
    });
  }
}

/// The bits of the bias of this thread's filter, if it has one. The main loop hides the latency.
__device__ __forceinline__ std::uint32_t load_bias(const Params& params, const Work& work) {
  if (params.epilogue.data.bias == nullptr || threadIdx.x >= work.filters) return 0;
  const int filter = work.first_filter + threadIdx.x;
  return load_bits(params.epilogue.data.bias, filter * params.filter_strides.bias,
                   params.out_dtype);
}

template <class Config>
__device__ __forceinline__ void finish_tile(const typename Config::Accumulators& acc,
                                            const Params& params, const Work& work,
                                            std::uint32_t bias) {
  const Lines& lines = params.lines;
  share_sums<Config>(acc, work, lines.are_pixels);
  if (threadIdx.x < work.filters) {
    const int filter = work.first_filter + threadIdx.x;
    Config::tables(work).filter_parts[threadIdx.x] = {filter * params.filter_strides.out,
                                                      filter * params.filter_strides.residual,
                                                      real_of(bias, params.out_dtype)};
  }
  const int count = lines.are_pixels ? work.pixels : work.filters;
  const int first_line = Work::share(params, count, work.split);
  const int end_line = Work::share(params, count, work.split + 1);
  const bool is_split = params.splits.value > 1;
  if (is_split) reduce_split_k<Config>(params, work, first_line, end_line);
  __syncthreads();
  const int length = lines.are_pixels ? work.filters : work.pixels;
  if (lines.vector == 4) {
    store_lines<Config, 4>(params, work, first_line, end_line, length);
  } else {
    store_lines<Config, 1>(params, work, first_line, end_line, length);
  }
  if (is_split) cluster_wait();
}

}  // namespace gemmet::detail::cuda::kernels::hopper_conv
