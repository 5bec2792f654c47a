// The filter gradient of channels-last images in 16 bits. A pixel's channels are a row of a box, so
// both operands are MN-major, and wgmma transposes them. Split-K is summed through distributed
// shared memory within a cluster, and by a second kernel beyond it, always in the same order.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/common/launch.cuh"
#include "backends/cuda/conv/gradients/hopper/wgrad.hpp"
#include "backends/cuda/sm90/cluster.cuh"
#include "backends/cuda/sm90/pipeline.cuh"
#include "backends/cuda/sm90/tma.cuh"
#include "backends/cuda/sm90/warpgroup.cuh"
#include "backends/cuda/sm90/wgmma.cuh"

namespace gemmet::detail::cuda::kernels::hopper_wgrad {
namespace {

using namespace sm90;

/// A stage's size is known only at run time, so the pipeline has just the barriers.
struct Storage {
  static constexpr int stages = most_stages;
  __device__ __forceinline__ static PipelineBarriers& barriers() {
    return *reinterpret_cast<PipelineBarriers*>(dynamic_shared_memory());
  }
  __device__ __forceinline__ static unsigned char* buffers() {
    return dynamic_shared_memory() + barrier_bytes;
  }
};

/// A block's tile, and its share of k.
template <int XBoxes>
struct Work {
  __device__ __forceinline__ explicit Work(const Params& params) {
    int filter_tile = blockIdx.y;
    first_x_box = params.x_tiles.divmod(filter_tile) * XBoxes;
    first_filter = filter_tile * params.filter_boxes * box_side;
    const int parts = params.cluster_blocks * params.merge.splits;
    const int part = (blockIdx.z * params.cluster_blocks) + blockIdx.x;
    const int longer = params.k_blocks % parts;
    k_blocks = params.k_blocks / parts;
    first_k_block = (part * k_blocks) + min(part, longer);
    k_blocks += part < longer ? 1 : 0;
    stage_bytes = (XBoxes + params.filter_boxes) * box_bytes;
  }
  __device__ __forceinline__ SharedAddress address(const Stage<Storage>& stage) const {
    return shared_address(Storage::buffers()) + (stage.index * stage_bytes);
  }

  int first_filter;
  int first_x_box;
  int first_k_block;
  int k_blocks;
  int stage_bytes;
};

/// Where a box of x lies in the filter.
struct XBox {
  __device__ __forceinline__ XBox(const Params& params, int index) : tap(index) {
    channel = params.channel_boxes.divmod(tap) * box_side;
    row = tap;
    column = params.window_columns.divmod(row);
  }
  int tap;
  int channel;
  int row;
  int column;
};

/// Boxes past the last are not loaded. What is multiplied in their place reaches no weight.
template <int XBoxes>
__device__ __forceinline__ void produce(const Params& params, const Work<XBoxes>& work) {
  const int x_boxes = min(XBoxes, params.all_x_boxes - work.first_x_box);
  const bool has_two = params.filter_boxes == 2 && work.first_filter + box_side < params.filters;
  Im2colBox boxes[XBoxes];
#pragma unroll
  for (int i = 0; i < XBoxes; ++i) {
    const XBox box{params, work.first_x_box + i};
    boxes[i] = {&params.x,
                box.channel,
                0,
                0,
                0,
                static_cast<std::uint16_t>(box.column * params.across.dilation),
                static_cast<std::uint16_t>(box.row * params.down.dilation)};
  }
  Pipeline<Storage> pipeline{params.stages};
#pragma unroll 1
  for (int k_block = 0; k_block < work.k_blocks; ++k_block) {
    const int pixel = (work.first_k_block + k_block) * box_side;
    int image = pixel;
    const int column = (params.columns.divmod(image) * params.across.stride) - params.across.before;
    const int row = (params.rows.divmod(image) * params.down.stride) - params.down.before;
    const Stage<Storage> stage = pipeline.acquire();
    const SharedAddress to = work.address(stage);
    stage.full().arrive_expect_tx((x_boxes + (has_two ? 2 : 1)) * box_bytes);
#pragma unroll
    for (int i = 0; i < XBoxes; ++i) {
      boxes[i].column = column;
      boxes[i].row = row;
      boxes[i].image = image;
      if (i < x_boxes) boxes[i].load(to + (i * box_bytes), stage.full());
    }
    TmaBox{&params.dout, work.first_filter, pixel, 0}.load(to + (XBoxes * box_bytes), stage.full());
    if (has_two) {
      TmaBox{&params.dout, work.first_filter + box_side, pixel, 0}.load(
          to + ((XBoxes + 1) * box_bytes), stage.full());
    }
  }
}

/// `fence_registers` by index. nvcc does not unroll that one's loop here, and would keep the
/// accumulators in local memory.
template <int Count>
__device__ __forceinline__ void fence_each(float (&acc)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(acc[i])::"memory");
}

template <DType Type, int XBoxes>
__device__ __forceinline__ void consume(float (&acc)[32 * XBoxes], const Params& params,
                                        const Work<XBoxes>& work, int warpgroup) {
  using Boxes = SharedOperand<Type, false>;
  Pipeline<Storage> pipeline{params.stages};
  Stage<Storage> previous;
#pragma unroll 1
  for (int k_block = 0; k_block < work.k_blocks; ++k_block) {
    const Stage<Storage> stage = pipeline.wait();
    const SharedAddress x = work.address(stage);
    wgmma_fence();
    wgmma_ss_tile<Boxes, Boxes>(acc, x + ((XBoxes + warpgroup) * box_bytes), x, true);
    wgmma_commit();
    wgmma_wait<1>();
    if (k_block > 0 && elect_one()) previous.empty().arrive();
    previous = stage;
  }
  wgmma_wait<0>();
}

/// Four neighbouring channels of one filter, at one tap.
__device__ __forceinline__ void store_weights(const Params& params, int filter, const XBox& box,
                                              int channel, float4 sum, float alpha) {
  const MergeParams& merge = params.merge;
  if (merge.splits > 1) {
    float* const split = static_cast<float*>(merge.partials) + (blockIdx.z * merge.weights.count);
    *reinterpret_cast<float4*>(
        split + ((((box.tap * params.filters) + filter) * params.channels) + channel)) = sum;
    return;
  }
  const int* const strides = params.dw_strides;
  const int at = (filter * strides[0]) + (channel * strides[1]) + (box.row * strides[2]) +
                 (box.column * strides[3]);
  float values[]{sum.x * alpha, sum.y * alpha, sum.z * alpha, sum.w * alpha};
  if (merge.accumulate) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[i] += real_of(load_bits(merge.dw, at + (i * strides[1]), merge.dtype), merge.dtype);
    }
  }
  const auto store_vector = [&](auto element) {
    using T = decltype(element);
    *reinterpret_cast<Chunk<T, 4>*>(static_cast<T*>(merge.dw) + at) = narrowed<T>(values);
  };
  if (!params.has_dw_vectors) {
#pragma unroll
    for (int i = 0; i < 4; ++i) store_real(merge.dw, at + (i * strides[1]), merge.dtype, values[i]);
  } else if (merge.dtype == DType::bf16) {
    store_vector(__nv_bfloat16{});
  } else if (merge.dtype == DType::f16) {
    store_vector(__half{});
  } else {
    store_vector(float{});
  }
}

/// Each block of the cluster adds up and stores a share of the tile. A thread has eight loads in
/// flight, however few the blocks are.
template <int XBoxes, int Blocks>
__device__ __forceinline__ void finish_tile(const Params& params, const Work<XBoxes>& work) {
  constexpr int per_row = XBoxes * box_side / 4;
  constexpr int pitch = hopper_conv::pitch_of_pixels(XBoxes * box_side) / 4;
  constexpr int batch = Blocks == 1 ? 2 : hopper_conv::max_splits / Blocks;
  const auto* const sums = reinterpret_cast<const float4*>(Storage::buffers());
  const int count =
      min(params.filter_boxes * box_side, params.filters - work.first_filter) * per_row;
  const int threads = params.filter_boxes * warpgroup_threads;
  const int step = threads * Blocks;
  const float alpha = value_of<float>(params.merge.alpha);
#pragma unroll 1
  for (int first = (blockIdx.x * threads) + threadIdx.x; first < count; first += batch * step) {
    float4 parts[batch][Blocks];
#pragma unroll
    for (int i = 0; i < batch * Blocks; ++i) {
      const int vector = min(first + (i / Blocks * step), count - 1);
      const float4* const own = sums + ((vector / per_row * pitch) + (vector % per_row));
      parts[i / Blocks][i % Blocks] =
          Blocks == 1 ? *own : load_remote(i % Blocks, shared_address(own));
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      float4 sum = parts[i][0];
#pragma unroll
      for (int rank = 1; rank < Blocks; ++rank) {
        const float4 part = parts[i][rank];
        sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
      }
      const int vector = first + (i * step);
      const int column = 4 * (vector % per_row);
      const int x_box = work.first_x_box + (column / box_side);
      const XBox box{params, x_box};
      const int channel = box.channel + (column % box_side);
      if (vector < count && x_box < params.all_x_boxes && channel < params.channels) {
        store_weights(params, work.first_filter + (vector / per_row), box, channel, sum, alpha);
      }
    }
  }
}

template <int XBoxes>
__global__ void __launch_bounds__((most_filter_boxes * warpgroup_threads) + 32, XBoxes <= 2 ? 2 : 1)
    wgrad(const __grid_constant__ Params params) {
  const Work<XBoxes> work{params};
  const int warp = uniform_warp_index();
  const int consumers = params.filter_boxes * warpgroup_warps;
  if (warp == consumers && elect_one()) {
    prefetch_tensor_map(params.x);
    prefetch_tensor_map(params.dout);
#pragma unroll 1
    for (int stage = 0; stage < params.stages; ++stage) Stage<Storage>{stage}.init(1, consumers);
  }
  __syncthreads();
  pdl_wait_and_trigger();
  if (warp == consumers) {
    if (elect_one()) produce(params, work);
    return;
  }

  float acc[32 * XBoxes] = {};
  fence_each(acc);
  if (params.dtype == DType::f16) {
    consume<DType::f16>(acc, params, work, warp / warpgroup_warps);
  } else {
    consume<DType::bf16>(acc, params, work, warp / warpgroup_warps);
  }
  fence_each(acc);
  const auto sync_consumers = [&] {
    if (params.filter_boxes == 1) return NamedBarrier<warpgroup_threads>{1}.sync();
    NamedBarrier<2 * warpgroup_threads>{1}.sync();
  };
  // The sums take the place of the stages.
  sync_consumers();
  constexpr int pitch = hopper_conv::pitch_of_pixels(XBoxes * box_side);
  const int lane = threadIdx.x % 32;
  float* const own = reinterpret_cast<float*>(Storage::buffers()) +
                     ((((16 * warp) + (lane / 4)) * pitch) + (2 * (lane % 4)));
#pragma unroll
  for (int i = 0; i < 32 * XBoxes; i += 2) {
    *reinterpret_cast<float2*>(own + ((i / 2 % 2 * 8 * pitch) + (i / 4 * 8))) =
        make_float2(acc[i], acc[i + 1]);
  }
  if (params.cluster_blocks == 1) {
    sync_consumers();
    return finish_tile<XBoxes, 1>(params, work);
  }
  cluster_sync_shared();
  if (params.cluster_blocks == 2) {
    finish_tile<XBoxes, 2>(params, work);
  } else if (params.cluster_blocks == 4) {
    finish_tile<XBoxes, 4>(params, work);
  } else {
    finish_tile<XBoxes, 8>(params, work);
  }
  // The others may still read this block's memory.
  cluster_arrive();
  cluster_wait();
}

template <int XBoxes>
cudaError_t launch_wgrad(const Params& params, const Target& target, cudaStream_t stream) {
  const cudaError_t status =
      launch_clusters(wgrad<XBoxes>, dim3(params.cluster_blocks, params.tiles, params.merge.splits),
                      (params.filter_boxes * warpgroup_threads) + 32, params.cluster_blocks,
                      params.shared_bytes, target, stream, params);
  return status != cudaSuccess || params.merge.splits == 1
             ? status
             : launch_merge(params.merge, target, stream);
}

template <int XBoxes>
Launcher<Params> launcher_from(int x_boxes) {
  if constexpr (XBoxes < most_x_boxes) {
    if (x_boxes != XBoxes) return launcher_from<XBoxes + 1>(x_boxes);
  }
  return allow_shared_memory(wgrad<XBoxes>, hopper_conv::most_shared_bytes) ? launch_wgrad<XBoxes>
                                                                            : nullptr;
}

}  // namespace

Launcher<Params> wgrad_launcher(int x_boxes) { return launcher_from<1>(x_boxes); }

}  // namespace gemmet::detail::cuda::kernels::hopper_wgrad
