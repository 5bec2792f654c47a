#pragma once

// From the accumulators of q k^T and dout v^T to p and ds. mma.sync and wgmma lay them out alike:
// a warp has 16 own rows, and a thread's accumulator 4 j + 2 h + e is for row lane / 4 + 8 h and
// column 8 j + 2 (lane % 4) + e.

#include "backends/cuda/attention/backward/job.cuh"
#include "backends/cuda/attention/packed_mask.cuh"
#include "backends/cuda/attention/scores.cuh"

namespace gemmet::detail::cuda::kernels::attention_backward {

inline constexpr float log2_e = 1.44269504088896340736F;
inline constexpr int warp_rows = 16;

__device__ __forceinline__ int quad_index() { return static_cast<int>(threadIdx.x % 32 / 4); }
__device__ __forceinline__ int lane_in_quad() { return static_cast<int>(threadIdx.x % 4); }

/// Where a tile's statistics have a query. A thread's four of every 16 columns are one vector.
__device__ __forceinline__ int statistic_slot(int query) {
  return (query & ~15) + (query / 2 % 4 * 4) + (query / 8 % 2 * 2) + (query % 2);
}

__device__ __forceinline__ float min_or_nan(float x, float y) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

/// The compiler's own code would branch.
template <class T>
__device__ __forceinline__ void store_if(T* global, float value, unsigned condition) {
  if constexpr (sizeof(T) == 4) {
    asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.f32 [%0], %1;}" ::"l"(global),
                 "f"(value), "r"(condition));
  } else {
    asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.b16 [%0], %1;}" ::"l"(global),
                 "r"(packed_pair<T>(value, 0)), "r"(condition));
  }
}

/// In the keys' jobs, where a query is a column.
struct ColumnStatistics {
  static constexpr bool of_keys = true;

  /// Calls `use(accumulator, value)` for each.
  template <int Count, class Use>
  __device__ __forceinline__ void for_each(Statistic which, const Use& use) const {
#pragma unroll
    for (int first = 0; first < Count; first += 8) {
      const float4 values =
          reinterpret_cast<const float4*>(tile + (which * tile_rows) + (2 * first))[lane_in_quad()];
      const float each[4] = {values.x, values.y, values.z, values.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) use(first + i, each[(i / 4 * 2) + (i % 2)]);
    }
  }

  /// In shared memory.
  const float* tile;
};

/// In the queries' jobs.
struct RowStatistics {
  static constexpr bool of_keys = false;

  /// Of the first so many statistics. `row` is the warp's first in the tile.
  __device__ __forceinline__ void load(const float* tile, int row, int count) {
#pragma unroll
    for (int i = 0; i < 2 * count; ++i) {
      values[i / 2][i % 2] =
          tile[(i / 2 * tile_rows) + statistic_slot(row + quad_index() + (i % 2 * 8))];
    }
  }

  template <int Count, class Use>
  __device__ __forceinline__ void for_each(Statistic which, const Use& use) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) use(i, values[which][i / 2 % 2]);
  }

  float values[statistic_count][2];
};

/// A warp's rows in a job, against steps of 2 * Count columns.
template <class T, int Count>
class WarpPairs {
 public:
  using Values = float[Count];
  using Fragments = std::uint32_t[Count / 8][4];

  /// `row` is its first in the job. Rows that are not live are never stored, so they need no mask
  /// unless something is summed over them.
  __device__ __forceinline__ WarpPairs(const TensorParams& params, const Job& job, int row,
                                       bool masks_dead_rows)
      : params_(params), job_(job), row_(row) {
    const int end = min(job.others, row + job.high);
    const bool has_dead = masks_dead_rows && row + warp_rows > job.live;
    whole_begin_ = __shfl_sync(~0U, row + warp_rows - 1 + job.low, 0);
    whole_last_ = __shfl_sync(~0U, has_dead ? -1 : end - (2 * Count), 0);
  }

  /// With no options: turns q k^T into p.
  template <class Statistics>
  __device__ __forceinline__ void weigh(Values& s, const Statistics& statistics, Step step) const {
    statistics.template for_each<Count>(logsumexp_of, [&](int i, float logsumexp) {
      s[i] = fast_exp2(fmaf(s[i], params_.score_factor, -logsumexp));
    });
    if (!keeps_all(step)) leave_out(s, step, 0);
  }

  /// The same with a packed mask, for which `row_scale_of` is the scale's binary logarithm.
  __device__ __forceinline__ void weigh(Values& s, const MaskEntries<T, Count>& entries,
                                        const ColumnStatistics& statistics, Step step) const {
    float to_binary = params_.packed_mask.to_binary;
    if constexpr (dots_may_overflow<T>) {
      // Minus infinity would pass for a key that is left out. One FMA tests two dot products.
      float probes[2] = {};
#pragma unroll
      for (int i = 0; i < Count; i += 2)
        probes[i / 2 % 2] = fmaf(s[i], s[i + 1], probes[i / 2 % 2]);
      to_binary = fmaf(probes[0] + probes[1], 0, to_binary);
    }
    entries.apply(params_.packed_mask, s);
    statistics.for_each<Count>(logsumexp_of, [&](int i, float logsumexp) { s[i] -= logsumexp; });
    statistics.for_each<Count>(row_scale_of, [&](int i, float most) {
      s[i] = fast_exp2(min_or_nan(fmaf(s[i], to_binary, most), most));
    });
    if (!keeps_all(step)) leave_out(s, step, 0);
  }

  /// Turns dout v^T into ds, but for a softcap.
  template <class Statistics>
  __device__ __forceinline__ static void differentiate(Values& dp, const Values& p,
                                                       const Statistics& statistics) {
    statistics.template for_each<Count>(
        delta_of, [&](int i, float delta) { dp[i] = p[i] * (dp[i] - delta); });
  }

  /// Both `weigh` and `differentiate`, with any options.
  template <class Statistics>
  __device__ __forceinline__ void weigh_with_options(Values& s, Values& dp,
                                                     const Statistics& statistics,
                                                     Step step) const {
    statistics.template for_each<Count>(delta_of, [&](int i, float delta) { dp[i] -= delta; });
#pragma unroll
    for (float& score : s) score *= params_.score_factor;
    if (params_.softcap != 0) cap(s, dp);
    if (params_.mask.data != nullptr) add_mask<Statistics::of_keys>(s, step);
    if (!keeps_all(step)) leave_out(s, step, -INFINITY);
    statistics.template for_each<Count>(logsumexp_of, [&](int i, float logsumexp) {
      s[i] = fast_exp2(min_or_nan((s[i] - logsumexp) * log2_e, 0));
    });
    statistics.template for_each<Count>(row_scale_of, [&](int i, float row_scale) {
      s[i] *= row_scale;
      dp[i] *= s[i];
    });
    if constexpr (!Statistics::of_keys) store_dmask<false>(dp, step);
  }

  /// Of the pairs in the band, if there is a dmask.
  template <bool OfKeys>
  __device__ __forceinline__ void store_dmask(const Values& ds, Step step) const {
    const GradientArray& dmask = params_.dmask;
    if (dmask.data == nullptr) return;
    const int stride = static_cast<int>(OfKeys ? dmask.row : dmask.column);
    const auto store = [&](auto* data) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const unsigned kept = kept_bits(half, step);
        auto* const first = data + offset_in<OfKeys>(dmask, half, step);
#pragma unroll
        for (int bit = 0; bit < Count / 2; ++bit) {
          store_if(advanced(first, stride, column_of(bit)), ds[accumulator_of(half, bit)],
                   kept & (1U << bit));
        }
      }
    };
    dmask.dtype == DType::f32 ? store(static_cast<float*>(dmask.data))
                              : store(static_cast<T*>(dmask.data));
  }

  /// The accumulators' layout is that of an A operand.
  __device__ __forceinline__ static void round(Fragments& to, const Values& from) {
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) {
      to[i / 4][i % 4] = packed_pair<T>(from[2 * i], from[(2 * i) + 1]);
    }
  }

 private:
  /// `bit` is a pair's place among those of its row.
  __device__ static constexpr int accumulator_of(int half, int bit) {
    return (bit / 2 * 4) + (2 * half) + (bit % 2);
  }
  __device__ static constexpr int column_of(int bit) { return (bit / 2 * 8) + (bit % 2); }

  __device__ __forceinline__ bool keeps_all(Step step) const {
    return step.column >= whole_begin_ && step.column <= whole_last_;
  }

  /// A bit for each pair that this thread has in one of its rows.
  __device__ __forceinline__ unsigned kept_bits(int half, Step step) const {
    const auto before = [&](int column) {
      const int past = max(column - step.column - (2 * lane_in_quad()), 0);
      return __funnelshift_lc(~0U, 0, (2 * (past >> 3)) + min(past & 7, 2));
    };
    const int row = row_ + quad_index() + (8 * half);
    return row < job_.live ? before(min(job_.others, row + job_.high)) & ~before(row + job_.low)
                           : 0;
  }

  __device__ __forceinline__ void leave_out(Values& s, Step step, float value) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned kept = kept_bits(half, step);
#pragma unroll
      for (int bit = 0; bit < Count / 2; ++bit) {
        if ((kept & (1U << bit)) == 0) s[accumulator_of(half, bit)] = value;
      }
    }
  }

  __device__ __forceinline__ void cap(Values& s, Values& dp) const {
    const auto softcap = static_cast<float>(params_.softcap);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      // tanh.approx is too coarse for a logit. Near 0 the exponential form cancels.
      const float x = s[i];
      const float far = fmaf(fast_reciprocal(fast_exp2(x * (2 * log2_e)) + 1), -2, 1);
      const float capped = fabsf(x) > 0x1p-5F ? far : x * fmaf(x * (-1.0F / 3), x, 1);
      s[i] = softcap * capped;
      dp[i] *= fmaf(-capped, capped, 1);
    }
  }

  /// Of this thread's first pair in one of its rows.
  template <bool OfKeys>
  __device__ __forceinline__ std::int64_t offset_in(const HeadArray& mask, int half,
                                                    Step step) const {
    const int own = job_.row + row_ + quad_index() + (8 * half);
    const int other = job_.other_row + step.column + (2 * lane_in_quad());
    const int head = OfKeys ? (job_.head * params_.group.size()) + step.member : job_.head;
    return (job_.batch * mask.batch) + (head * mask.head) + ((OfKeys ? other : own) * mask.row) +
           ((OfKeys ? own : other) * mask.column);
  }

  template <bool OfKeys>
  __device__ __forceinline__ void add_mask(Values& s, Step step) const {
    const HeadArray& mask = params_.mask;
    const int stride = static_cast<int>(OfKeys ? mask.row : mask.column);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned kept = kept_bits(half, step);
      const std::int64_t offset = offset_in<OfKeys>(mask, half, step);
      float added[Count / 2];
      const auto load = [&](auto bits, const auto& value_of) {
        const auto* const first = static_cast<const decltype(bits)*>(mask.data) + offset;
        std::uint32_t words[Count / 2];
#pragma unroll
        for (int bit = 0; bit < Count / 2; ++bit) {
          words[bit] = load_or_zero(advanced(first, stride, column_of(bit)), kept & (1U << bit));
        }
#pragma unroll
        for (int bit = 0; bit < Count / 2; ++bit) added[bit] = value_of(words[bit]);
      };
      if (params_.mask_dtype == DType::u8) {
        load(std::uint8_t{}, [](std::uint32_t word) { return word != 0 ? 0 : -INFINITY; });
      } else if (params_.mask_dtype == DType::f32) {
        load(std::uint32_t{}, [](std::uint32_t word) { return __uint_as_float(word); });
      } else {
        load(std::uint16_t{}, [](std::uint32_t word) { return unpacked_pair<T>(word).x; });
      }
#pragma unroll
      for (int bit = 0; bit < Count / 2; ++bit) {
        float& score = s[accumulator_of(half, bit)];
        score = added[bit] == -INFINITY ? -INFINITY : nan_if_infinite(score + added[bit]);
      }
    }
  }

  const TensorParams& params_;
  const Job& job_;
  int row_;
  /// The steps from this column to that one have only pairs that are kept.
  int whole_begin_;
  int whole_last_;
};

}  // namespace gemmet::detail::cuda::kernels::attention_backward
