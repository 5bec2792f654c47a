// The jobs on mma.sync, from sm_80 on. A block takes one job, and cp.async loads its next step.

#include "backends/cuda/attention/backward/store.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/common/mma.cuh"
#include "backends/cuda/common/shared_memory.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {
namespace {

constexpr int threads = 32 * tile_rows / warp_rows;
constexpr int step_rows = 1 << mma_step_rows_log;

template <int Size>
struct Shared {
  /// Padded by a vector, against bank conflicts.
  using Row = uint4[(Size / 8) + 1];
  /// The operand of q k^T, and that of dout v^T.
  Row own[2][tile_rows];
  struct {
    Row other[2][step_rows];
    float statistics[tile_statistics];
  } stages[2];
};

template <class T, int Size, bool OfKeys>
class MmaJob {
 public:
  __device__ __forceinline__ MmaJob(const TensorParams& params, const Job& job)
      : params_(params),
        job_(job),
        row_(uniform_warp_index() * warp_rows),
        pairs_(params, job, row_, params.has_options) {}

  __device__ __forceinline__ void run() {
    Step step{job_.column, job_.member};
    if (job_.steps > 0) {
      load_rows<tile_rows>(shared().own, OfKeys, job_.head, job_.row, job_.live);
      if constexpr (!OfKeys) {
        statistics_.load(statistics_of(params_, job_.own_tile), row_, statistic_count);
      }
    }
    // The first round only loads.
    Step loaded = step;
#pragma unroll 1
    for (int i = -1; i < job_.steps; ++i) {
      if (i >= 0) {
        cp_async_wait<0>();
        __syncthreads();
        step = loaded;
        loaded.advance(OfKeys ? params_.group.size() : 1, step_rows);
      }
      if (i + 1 < job_.steps) load_step(loaded, (i + 1) % 2);
      if (i >= 0 && row_ < job_.live) run_step(step, i % 2);
    }
    store_totals<T>(params_, is_joint ? dk : job_.gradient, job_, row_, totals_);
    if constexpr (is_joint) store_totals<T>(params_, dv, job_, row_, dv_totals_);
  }

 private:
  using Row = typename Shared<Size>::Row;
  using Pairs = WarpPairs<T, step_rows / 2>;
  static constexpr bool is_joint = OfKeys && Size <= most_joint_size;

  __device__ static Shared<Size>& shared() { return *dynamic_shared<Shared<Size>>(); }
  __device__ static int lane() { return static_cast<int>(threadIdx.x % 32); }
  __device__ static float (&four_at(float& first))[4] {
    return reinterpret_cast<float(&)[4]>(first);
  }

  /// Of both a side's operands, filled up with zeros.
  template <int Rows>
  __device__ __forceinline__ void load_rows(Row (&to)[2][Rows], bool of_keys, int head, int first,
                                            int count) const {
    constexpr int vectors = Size / 8;
    const int vector = static_cast<int>(threadIdx.x % vectors);
    const int first_row = static_cast<int>(threadIdx.x / vectors);
#pragma unroll
    for (int operand = 0; operand < 2; ++operand) {
      const HeadArray& array =
          operand == 0 ? (of_keys ? params_.k : params_.q) : (of_keys ? params_.v : params_.dout);
      const bool has_column = 8 * vector < (operand == 0 ? params_.head_size : params_.value_size);
      const T* from = row_of<const T>(array, job_.batch, head, first + first_row) + (8 * vector);
#pragma unroll 4
      for (int row = first_row; row < Rows; row += threads / vectors) {
        cp_async_or_zero<16>(shared_address(&to[operand][row][vector]), from,
                             has_column && row < count);
        from += threads / vectors * array.row;
      }
    }
  }

  __device__ __forceinline__ void load_step(Step step, int index) const {
    auto& stage = shared().stages[index];
    load_rows<step_rows>(stage.other, !OfKeys, other_head(params_, job_, step),
                         job_.other_row + step.column, job_.others - step.column);
    if (OfKeys && threadIdx.x < statistic_count * step_rows / 4) {
      const unsigned at = (4 * threadIdx.x / step_rows * tile_rows) + (4 * threadIdx.x % step_rows);
      const float* const tile = statistics_of(params_, query_tile_of(params_, job_, step));
      cp_async_or_zero<16>(shared_address(stage.statistics + at),
                           tile + (step.column % tile_rows) + at, true);
    }
    cp_async_commit();
  }

  /// dots += own other^T, over so many columns.
  __device__ __forceinline__ void multiply(typename Pairs::Values& dots, const Row* own,
                                           const Row* other, int columns) const {
    const unsigned a_row = shared_address(&own[row_ + (lane() % 16)][lane() / 16]);
    const unsigned b_row = shared_address(&other[(lane() / 16 * 8) + (lane() % 8)][lane() / 8 % 2]);
#pragma unroll 1
    for (int first = 0; first < 2 * columns; first += 128) {
#pragma unroll
      for (int byte = 0; byte < 128; byte += 32) {
        std::uint32_t a[4];
        ldmatrix(a, a_row + first + byte);
#pragma unroll
        for (int row = 0; row < step_rows; row += 16) {
          std::uint32_t b[4];
          ldmatrix(b, b_row + (row * sizeof(Row)) + first + byte);
          mma_m16n8k16<T>(four_at(dots[row / 2]), a, {b[0], b[1]});
          mma_m16n8k16<T>(four_at(dots[(row / 2) + 4]), a, {b[2], b[3]});
        }
      }
    }
  }

  /// totals += weights other.
  __device__ __forceinline__ static void add_weighted(float (&totals)[Size / 2],
                                                      const typename Pairs::Values& weights,
                                                      const Row* other) {
    typename Pairs::Fragments a;
    Pairs::round(a, weights);
    const unsigned b_row = shared_address(&other[lane() % 16][lane() / 16]);
#pragma unroll
    for (int row = 0; row < step_rows; row += 16) {
#pragma unroll
      for (int column = 0; column < Size; column += 16) {
        std::uint32_t b[4];
        ldmatrix_transposed(b, b_row + (row * sizeof(Row)) + (2 * column));
        mma_m16n8k16<T>(four_at(totals[column / 2]), a[row / 16], {b[0], b[1]});
        mma_m16n8k16<T>(four_at(totals[(column / 2) + 4]), a[row / 16], {b[2], b[3]});
      }
    }
  }

  __device__ __forceinline__ void run_step(Step step, int index) {
    const auto& stage = shared().stages[index];
    const bool is_dv = OfKeys && !is_joint && job_.gradient == dv;
    if constexpr (OfKeys) statistics_.tile = stage.statistics;
    typename Pairs::Values s = {};
    typename Pairs::Values dp = {};
    multiply(s, shared().own[0], stage.other[0], static_cast<int>(params_.head_size));
    multiply(dp, shared().own[1], stage.other[1], is_dv ? 0 : static_cast<int>(params_.value_size));
    if (params_.has_options) {
      pairs_.weigh_with_options(s, dp, statistics_, step);
    } else {
      pairs_.weigh(s, statistics_, step);
      Pairs::differentiate(dp, s, statistics_);
    }
    if constexpr (is_joint) add_weighted(dv_totals_, s, stage.other[1]);
#pragma unroll
    for (int i = 0; i < step_rows / 2; ++i) dp[i] = is_dv ? s[i] : dp[i];
    add_weighted(totals_, dp, stage.other[is_dv ? 1 : 0]);
  }

  const TensorParams& params_;
  const Job& job_;
  /// The warp's first.
  int row_;
  Pairs pairs_;
  std::conditional_t<OfKeys, ColumnStatistics, RowStatistics> statistics_;
  float totals_[Size / 2] = {};
  float dv_totals_[is_joint ? Size / 2 : 1] = {};
};

template <class T, int Size>
__global__ void __launch_bounds__(threads, Size == 64 ? 3 : 2)
    differentiate_by_mma(const __grid_constant__ TensorParams params) {
  pdl_wait_and_trigger();
  const Job job = job_at(params, static_cast<int>(blockIdx.x));
  if (job.gradient == dq) {
    MmaJob<T, Size, false>{params, job}.run();
  } else {
    MmaJob<T, Size, true>{params, job}.run();
  }
}

template <class T, int Size = 64>
Launcher<WithLoops<TensorParams>> launcher_for(int size) {
  if constexpr (Size < 256) {
    if (size > Size) return launcher_for<T, 2 * Size>(size);
  }
  if (!allow_shared_memory(differentiate_by_mma<T, Size>, sizeof(Shared<Size>))) return nullptr;
  return [](const WithLoops<TensorParams>& params, const Target& target, cudaStream_t stream) {
    cudaError_t status = launch_prepare(params, target, stream);
    if (status != cudaSuccess) return status;
    status = launch_clusters(differentiate_by_mma<T, Size>, params.schedule.jobs, threads, 1,
                             sizeof(Shared<Size>), target, stream, params);
    return status == cudaSuccess ? launch_finish(params, params.loops, target, stream) : status;
  };
}

}  // namespace

Launcher<WithLoops<TensorParams>> mma_launcher(DType dtype, int size) {
  return dtype == DType::f16 ? launcher_for<__half>(size) : launcher_for<__nv_bfloat16>(size);
}

}  // namespace gemmet::detail::cuda::kernels::attention_backward
