// A grouped product of f32 or f64 on FMAs, with any strides. A warp takes 8 rows, and rests if the
// tile lacks them. A lane takes a quad of lines. k is summed in order.

#include "backends/cuda/experts/portable.cuh"

namespace gemmet::detail::cuda::kernels::experts {
namespace {

constexpr int warp_rows = fma_height / (block_threads / 32);

/// Both operands have a row for each index of k. The padding avoids bank conflicts.
template <class Real>
struct Stage {
  static constexpr int k_step = 128 / sizeof(Real);
  Real weights[k_step][tile_lines + 4];
  Real x[k_step][fma_height + 4];
};

/// Copies 64 lines or rows, of which `count` exist, by a step of k, of which `k_left` exist.
/// `line_at(line)` is one's first element. Neighbouring threads go along k if `along_k`.
template <class Real, int Pitch, class LineAt>
__device__ __forceinline__ void load_lines(Real (*to)[Pitch], int offset, bool along_k,
                                           std::int64_t count, std::int64_t k_left,
                                           std::int64_t k_stride, LineAt line_at) {
  const int thread = unhoisted_thread_index();
  const int first_k = along_k ? thread % 8 : thread / 32;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int line = (along_k ? thread / 8 : thread % 32) + (32 * half);
    if (line >= count) break;
    const Real* const first = line_at(line);
#pragma unroll
    for (int i = 0; i < Stage<Real>::k_step / 8; ++i) {
      const int k = first_k + (8 * i);
      cp_async_or_zero<sizeof(Real)>(shared_address(&to[k][offset + line]),
                                     k < k_left ? first + (k * k_stride) : first, k < k_left);
    }
  }
}

template <class Real>
__device__ __forceinline__ void load_stage(const PortableParams& params, const PortableTile& tile,
                                           Stage<Real>& stage, std::int64_t k) {
#pragma unroll 1
  for (int index = 0; index < 2; ++index) {
    const Side& side = params.sides[index];
    const std::int64_t first_line =
        (tile.column_tile * params.tile_outputs()) + params.side_offset(index);
    const Real* const first = static_cast<const Real*>(side.weights) +
                              (tile.group * side.group_stride) + (first_line * side.line_stride) +
                              (k * side.k_stride);
    load_lines(stage.weights, index * side_lines, params.is_k_major, params.n - first_line,
               params.k - k, side.k_stride,
               [&](int line) { return first + (line * side.line_stride); });
  }
  const Real* const x = static_cast<const Real*>(params.x.data) + (k * params.x.column_stride);
  load_lines(stage.x, 0, params.x.row_stride != 1, tile.rows, params.k - k, params.x.column_stride,
             [&](int row) { return x + tile.x_offsets[row]; });
}

template <class Real>
__device__ __forceinline__ void multiply(Quad<Real> (&acc)[warp_rows], const Stage<Real>& stage,
                                         int first_row, int first_line) {
#pragma unroll 8
  for (int k = 0; k < Stage<Real>::k_step; ++k) {
    const auto weights = *reinterpret_cast<const Quad<Real>*>(&stage.weights[k][first_line]);
    const auto x = *reinterpret_cast<const Chunk<Real, warp_rows>*>(&stage.x[k][first_row]);
#pragma unroll
    for (int row = 0; row < warp_rows; ++row) {
#pragma unroll
      for (int i = 0; i < quad; ++i) {
        acc[row].values[i] = fma(x.values[row], weights.values[i], acc[row].values[i]);
      }
    }
  }
}

template <class Real>
__global__ void __launch_bounds__(block_threads, 2)
    grouped_fma(const __grid_constant__ PortableParams params) {
  for_each_tile<Real>(params, [&](const PortableTile& tile, Real* sums) {
    Stage<Real>* const stages = dynamic_shared<Stage<Real>>();
    const int first_row = threadIdx.x / 32 * warp_rows;
    const int first_line = threadIdx.x % 32 * quad;
    const bool has_rows = first_row < tile.rows;
    Quad<Real> acc[warp_rows] = {};
    run_pipeline(
        params.k, Stage<Real>::k_step,
        [&](int stage, std::int64_t k) { load_stage(params, tile, stages[stage], k); },
        [&](int stage) {
          if (has_rows) multiply(acc, stages[stage], first_row, first_line);
        });
#pragma unroll
    for (int row = 0; row < warp_rows; ++row) {
      *reinterpret_cast<Quad<Real>*>(sums + ((first_row + row) * sums_pitch) + first_line) =
          acc[row];
    }
  });
}

template <class Real>
constexpr int shared_bytes = portable_stages * sizeof(Stage<Real>);

template <class Real>
cudaError_t launch_fma(const PortableParams& params, const Target& target, cudaStream_t stream) {
  static_assert(fma_height * sums_pitch * sizeof(Real) <= shared_bytes<Real>);
  return launch(grouped_fma<Real>, portable_grid(params, target), shared_bytes<Real>, target,
                stream, params);
}

template <class Real>
Launcher<PortableParams> launcher_of() {
  return allow_shared_memory(grouped_fma<Real>, shared_bytes<Real>) ? launch_fma<Real> : nullptr;
}

}  // namespace

Launcher<PortableParams> fma_launcher(DType dtype) {
  return dtype == DType::f64 ? launcher_of<double>() : launcher_of<float>();
}

}  // namespace gemmet::detail::cuda::kernels::experts
