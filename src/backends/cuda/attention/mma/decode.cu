// The kernel for few rows. The warps take slabs of keys in turn, each through its own stages of
// shared memory, so the main loop has no block barrier. Shared memory holds q, each warp's stages
// of a slab of k and one of v, the rows' ends, and the inbox in which a cluster merges.

#include "backends/cuda/attention/mma/launch.cuh"
#include "backends/cuda/attention/mma/logits.cuh"
#include "backends/cuda/attention/mma/nonfinite.cuh"
#include "backends/cuda/attention/mma/partials.cuh"
#include "backends/cuda/sm90/cluster.cuh"

namespace gemmet::detail::cuda::kernels::mma_attention {
namespace {

#if __CUDA_ARCH__ >= 900
constexpr bool is_hopper_or_later = true;
#else
constexpr bool is_hopper_or_later = false;
#endif

template <class T, int Size>
class Decoder {
 public:
  __device__ __forceinline__ explicit Decoder(const Params& params)
      : params_(params), warp_(uniform_warp_index()) {}

  __device__ __forceinline__ void run() {
    if (in_cluster()) {
      if (threadIdx.x == 0) inbox_barrier().init(1);
      sm90::cluster_arrive();
    }
    // Lengths and pages are seldom the previous kernel's work, so they are read before the PDL wait
    // as a guess. Its check overlaps the copies, which leaves one load's latency of three.
    const bool guesses = is_hopper_or_later && !is_packed(params_);
    if (!guesses) pdl_wait_and_trigger();
#pragma unroll 1
    for (bool is_first = true;; is_first = false) {
      if (start_copies(is_first, guesses && is_first)) break;
      cp_async_wait<0>();
    }
    if (work_.is_idle()) return;
    stream_keys();
    __syncthreads();
    bool overflows = false;
    merge_warps(overflows);
    if (in_cluster() && work_.used_splits > 1) merge_cluster(overflows);
    if (!__any_sync(all_lanes, __syncthreads_or(overflows))) return;
    const Work work = work_of(params_, static_cast<int>(opaque(blockIdx.x)));
    redo_rows<T>(params_, work, work.split + (warp_ * work.used_splits), work.rows,
                 params_.warps * work.used_splits);
  }

 private:
  using Finder = KeyFinder<Size>;
  static constexpr int stages = decode_stages;
  static constexpr int stage_bytes = 2 * slab_bytes<Size>;
  static constexpr int warp_bytes = stages * stage_bytes;
  static constexpr int pitch = Size + partial_padding;
  static constexpr int items_per_row = Size / 4;

  __device__ __forceinline__ bool in_cluster() const {
    return is_hopper_or_later && params_.merges_in_cluster;
  }

  __device__ __forceinline__ static char* q_slab() { return dynamic_shared(); }
  __device__ __forceinline__ static char* stages_of(int warp) {
    return q_slab() + slab_bytes<Size> + (warp * warp_bytes);
  }
  /// Once its keys are done.
  __device__ __forceinline__ static float* partials_of(int warp) {
    return reinterpret_cast<float*>(stages_of(warp));
  }
  __device__ __forceinline__ RowEnd<T>* row_ends() const {
    return reinterpret_cast<RowEnd<T>*>(stages_of(params_.warps));
  }
  __device__ __forceinline__ sm90::Mbarrier inbox_barrier() const {
    return {shared_address(row_ends() + mma_rows)};
  }
  /// Row r is merged by the block of rank r % used_splits, as its own row r / used_splits.
  __device__ __forceinline__ float* inbox(int own_row, int split) const {
    static_assert((mma_rows * sizeof(RowEnd<T>)) + sizeof(std::uint64_t) <= decode_header_bytes);
    return reinterpret_cast<float*>(stages_of(params_.warps) + decode_header_bytes) +
           (((own_row * work_.used_splits) + split) * pitch);
  }

  /// The first key of one of this warp's slabs.
  __device__ __forceinline__ int key_of(int slab) const {
    return (work_.keys.begin & -mma_rows) + (((slab * params_.warps) + warp_) * mma_rows);
  }

  /// Its slab of k, which that of v follows.
  __device__ __forceinline__ char* own_stage(int stage) const {
    return stages_of(warp_) + (stage * stage_bytes);
  }

  __device__ __forceinline__ void copy_stage(int stage, int key, int page) const {
    finder_.copy_k(key, page, own_stage(stage));
    finder_.copy_v(key, page, own_stage(stage) + slab_bytes<Size>);
  }

  /// Commits a group for each stage, with q in the first. False if the guess was wrong. Any guess
  /// reads only inside k and v, and only after the wait.
  __device__ __forceinline__ bool start_copies(bool is_first, bool is_guess) {
    work_ = work_of(params_, static_cast<int>(blockIdx.x));
    finder_ = Finder{params_, work_};
    static_assert(stages == 2);
    const LoadedIndex pages[] = {finder_.load_page(key_of(0)), finder_.load_page(key_of(1))};
    const T* const q = work_.address_of<T>(params_, params_.q, lane_index());
    int page = finder_.checked(pages[0]);
    const int second_page = finder_.checked(pages[1]);
    if (is_guess) {
      finder_.prefetch(key_of(0), page);
      finder_.prefetch(key_of(1), second_page);
    }
    if (is_first && in_cluster()) sm90::cluster_wait();
    if (is_guess) pdl_wait_and_trigger();

    const LoadedIndex length = load_length(params_, work_.sequence);
    const LoadedIndex final_pages[] = {finder_.load_page(key_of(0)), finder_.load_page(key_of(1))};
    next_page_ = finder_.load_page(key_of(stages));
#pragma unroll 1
    for (int i = 0; i < stages; ++i, page = second_page) {
      if (key_of(i) < work_.keys.end) copy_stage(i, key_of(i), page);
      if (i == 0 && warp_ == 0 && !work_.is_idle()) {
        SlabRows<Size>::of_lanes(q, 0, work_.rows, params_.head_size).copy_to(q_slab());
      }
      cp_async_commit();
    }
    if (warp_ == params_.warps - 1 && lane_index() < work_.rows) {
      row_ends()[lane_index()] = RowEnd<T>::of(params_, work_, lane_index());
    }
    logits_ = {params_, work_, 0};
    common_ = work_.bands_of(params_, 0, work_.rows).all;

    const bool holds = (length == work_.given_length) & (final_pages[0] == pages[0]) &
                       (final_pages[1] == pages[1]);
    return __all_sync(all_lanes, holds || !is_guess);
  }

  __device__ __forceinline__ void stream_keys() {
    Warp<T, Size, 1, 1> warp;
    const int step = params_.warps * mma_rows;
    cp_async_wait<stages - 1>();
    __syncthreads();

    int stage = 0;
#pragma unroll 1
    for (int key = key_of(0); key < work_.keys.end; key += step) {
      char* const k = own_stage(stage);
      char* const v = k + slab_bytes<Size>;
      const KeyRange tile{key, key + mma_rows};
      logits_.prefetch_mask(key + step);
      cp_async_wait<stages - 1>();
      __syncwarp();
      auto scores = warp.dot_products(params_, q_slab(), k);
      logits_.apply(scores, key, common_.covers(tile));
      if (may_leave_out(params_, work_, common_, tile) &&
          __any_sync(all_lanes, has_nonfinite<T, Size>(v))) {
        add_nonfinite(warp, scores, v);
        __syncwarp();
        zero_nonfinite<T, Size>(v);
        __syncwarp();
      }
      warp.add(params_, scores, v, false);
      __syncwarp();

      if (const int next = key + (stages * step); next < work_.keys.end) {
        const int page = finder_.checked(next_page_);
        next_page_ = finder_.load_page(next + step);
        copy_stage(stage, next, page);
      }
      cp_async_commit();
      stage = (stage + 1) % stages;
    }
    finder_.report_bad_pages();
    warp.complete_sums();
    warp.store_partials(partials_of(warp_), pitch, work_.rows);
  }

  __device__ __forceinline__ void merge_warps(bool& overflows) const {
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < work_.rows * items_per_row; item += blockDim.x) {
      const unsigned row = item / items_per_row;
      const int column = static_cast<int>(item % items_per_row * 4);
      const Partial partial = Partial::merged<most_decode_warps>(
          params_, partials_of(0) + (row * pitch), params_.warps, warp_bytes / 4, Size, column);
      if (work_.used_splits == 1) {
        overflows |= partial.finish(params_, row_ends()[row], column);
      } else if (in_cluster()) {
        send(partial, row, column);
      } else {
        partial.store(workspace_partial(params_, blockIdx.x, row), Size, column);
      }
    }
  }

  /// An integer division would add to the latency, and these numbers are tiny.
  __device__ __forceinline__ int per_split(int count) const {
    return static_cast<int>((count + 0.5F) * fast_reciprocal(work_.used_splits));
  }

  __device__ __forceinline__ void send(const Partial& partial, int row, int column) const {
    const int own_row = per_split(row);
    const int rank = row - (own_row * work_.used_splits);
    const float* const to = inbox(own_row, work_.split);
    sm90::store_remote(rank, shared_address(to + column), bits_as<uint4>(partial.totals),
                       inbox_barrier());
    if (column != 0) return;
    sm90::store_remote(rank, shared_address(to + Size),
                       bits_as<uint4>(float4{partial.most, partial.sum, 0, 0}), inbox_barrier());
  }

  __device__ __forceinline__ void merge_cluster(bool& overflows) const {
    const int own_rows = per_split(work_.rows - work_.split + work_.used_splits - 1);
    if (threadIdx.x >= own_rows * items_per_row) return;
    if (threadIdx.x == 0) {
      inbox_barrier().arrive_expect_tx(own_rows * work_.used_splits * (Size + 4) * 4);
    }
    inbox_barrier().wait(0);
#pragma unroll 1
    for (unsigned item = threadIdx.x; item < own_rows * items_per_row; item += blockDim.x) {
      const int own_row = static_cast<int>(item / items_per_row);
      const int row = (own_row * work_.used_splits) + work_.split;
      const int column = static_cast<int>(item % items_per_row * 4);
      overflows |= Partial::merged<most_cluster_splits>(params_, inbox(own_row, 0),
                                                        work_.used_splits, pitch, Size, column)
                       .finish(params_, row_ends()[row], column);
    }
  }

  const Params& params_;
  int warp_;
  Work work_;
  Finder finder_;
  Logits<T, 1, 1> logits_;
  /// The keys that every row's band holds.
  KeyRange common_;
  /// Of the slab that is copied next.
  LoadedIndex next_page_;
};

template <class T, int Size>
__global__ void __launch_bounds__(32 * most_decode_warps, Size <= 128 ? 2 : 1)
    decode(const __grid_constant__ Params params) {
  Decoder<T, Size>{params}.run();
}

struct DecodeKernels {
  template <class T, int Size>
  static constexpr auto of = decode<T, Size>;
};

}  // namespace

Launcher<Params> decode_launcher(DType dtype, int size) {
  return launcher_among<DecodeKernels>(dtype, size);
}

}  // namespace gemmet::detail::cuda::kernels::mma_attention
