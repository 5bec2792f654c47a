#pragma once

// One kernel's constants, and its shared memory. A tile there is boxes of 64 rows by 64 columns.

#include "backends/cuda/attention/backward/hopper/params.hpp"
#include "backends/cuda/attention/backward/store.cuh"
#include "backends/cuda/attention/hopper/config.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

using namespace sm90;
using hopper_attention::release;
using hopper_attention::uniform;

inline constexpr int consumers = 2;
inline constexpr int consumer_warps = consumers * warpgroup_warps;
inline constexpr int consumer_threads = 32 * consumer_warps;
inline constexpr int box_columns = 64;
inline constexpr int box_bytes = tile_rows * 128;
/// The warps that add dq's tiles to its sums, by turns.
inline constexpr int adders = 2;

enum class Flavour {
  plain,
  with_options,
  /// With no options, and with dq from the keys' jobs.
  fused,
  /// The same with a packed mask.
  fused_with_mask,
};

template <class Element, int Size, Flavour Kind>
struct HopperConfig {
  using T = Element;
  static constexpr DType dtype = std::is_same_v<T, __half> ? DType::f16 : DType::bf16;
  static constexpr int size = Size;
  static constexpr bool has_options = Kind == Flavour::with_options;
  static constexpr bool adds_mask = Kind == Flavour::fused_with_mask;
  static constexpr bool is_fused = Kind == Flavour::fused || adds_mask;
  /// Where the registers allow, a further warpgroup multiplies ds by k. The consumers then need
  /// not keep in step with each other, and one's exponentials run under the other's products.
  static constexpr bool has_dq_warpgroup = is_fused && Size == 64;
  static constexpr int threads = (1 + consumers + (has_dq_warpgroup ? 1 : 0)) * warpgroup_threads;
  static constexpr int consumer_registers = has_dq_warpgroup ? 208 : 240;
  static constexpr int dq_threads = has_dq_warpgroup ? warpgroup_threads : consumer_threads;
  static constexpr int boxes = (Size + box_columns - 1) / box_columns;
  /// Of a tile of dq's sums.
  static constexpr int dq_columns = boxes * box_columns;
  static constexpr int tile_bytes = boxes * box_bytes;
  static constexpr int statistics = has_options || adds_mask ? statistic_count : row_scale_of;
  static constexpr int statistics_bytes = statistics * tile_rows * sizeof(float);

  struct Control {
    PipelineBarriers jobs;
    PipelineBarriers own;
    PipelineBarriers held;
    PipelineBarriers brief;
    std::conditional_t<has_dq_warpgroup, PipelineBarriers, char> ds;
    Job slots[3];
    std::uint64_t may_draw;
    std::uint64_t dq_full[adders];
    std::uint64_t dq_empty[adders];
  };

  /// A job's own tiles, by operand and warpgroup.
  struct Own {
    static constexpr int stages = Size == 64 ? 2 : 1;
    static constexpr int stage_bytes = 2 * consumers * tile_bytes;
    __device__ static unsigned char* buffers() { return dynamic_shared_memory(); }
    __device__ static PipelineBarriers& barriers() { return control().own; }
  };

  /// Of a step's two tiles, the one that its last product reads.
  static constexpr int held_offset = Own::stages * Own::stage_bytes;
  struct Held {
    static constexpr int stages =
        Size == 64 ? (is_fused ? 5 : 8) : (Size == 256 ? 2 : (is_fused ? 3 : 4));
    static constexpr int stage_bytes = tile_bytes;
    __device__ static unsigned char* buffers() { return dynamic_shared_memory() + held_offset; }
    __device__ static PipelineBarriers& barriers() { return control().held; }
  };

  static constexpr int brief_offset = held_offset + (Held::stages * tile_bytes);
  struct Brief {
    static constexpr int stages = Size == 256 ? 1 : Held::stages;
    static constexpr int stage_bytes = tile_bytes;
    __device__ static unsigned char* buffers() { return dynamic_shared_memory() + brief_offset; }
    __device__ static PipelineBarriers& barriers() { return control().brief; }
  };

  struct Jobs {
    static constexpr int stages = std::extent_v<decltype(Control::slots)>;
    __device__ static PipelineBarriers& barriers() { return control().jobs; }
  };

  /// A step's ds, with a box for each warpgroup's keys. A tile of dq's sums follows the stages.
  static constexpr int ds_offset = brief_offset + (Brief::stages * tile_bytes);
  struct Ds {
    static constexpr int stages = has_dq_warpgroup ? 3 : (is_fused ? 2 : 0);
    static constexpr int stage_bytes = consumers * box_bytes;
    __device__ static unsigned char* buffers() { return dynamic_shared_memory() + ds_offset; }
    __device__ static PipelineBarriers& barriers() { return control().ds; }
  };
  static constexpr int dq_offset = ds_offset + (Ds::stages * Ds::stage_bytes);
  static constexpr int dq_bytes = is_fused ? tile_rows * dq_columns * sizeof(float) : 0;
  static constexpr int statistics_offset = dq_offset + dq_bytes;
  static constexpr int control_offset =
      statistics_offset + ((Held::stages + (is_fused ? 0 : Brief::stages)) * statistics_bytes);
  static constexpr int shared_bytes = control_offset + sizeof(Control);
  static_assert(shared_bytes <= hopper_sm_shared_bytes - reserved_shared_bytes);

  __device__ static Control& control() {
    return *reinterpret_cast<Control*>(dynamic_shared_memory() + control_offset);
  }

  /// Each stage has room for a tile's statistics. In a key job the held one has its step's. In a
  /// query job the first step's two have the warpgroups' own.
  template <class Storage>
  __device__ static float* statistics_in(const Stage<Storage>& stage) {
    const int slot = (std::is_same_v<Storage, Held> ? 0 : Held::stages) + stage.index;
    return reinterpret_cast<float*>(dynamic_shared_memory() + statistics_offset +
                                    (slot * statistics_bytes));
  }
};

}  // namespace gemmet::detail::cuda::kernels::attention_backward
