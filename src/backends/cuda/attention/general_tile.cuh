#pragma once

// One block's work in the general kernel: a tile of rows, against one step of keys at a time.

#include "backends/cuda/attention/general.hpp"
#include "backends/cuda/attention/scores.cuh"
#include "backends/cuda/common/chunks.cuh"

namespace gemmet::detail::cuda::kernels {

inline constexpr int general_threads = 128;

/// Half a warp shares `Rows / 8` rows, and each of its lanes has one vector of a step's keys or
/// columns. So only the steps of k and v need a block barrier.
template <class T, int Rows>
class GeneralTile {
 public:
  using Real = Accumulator<T>;
  static constexpr int width = per_vector<Real>;
  static constexpr int step = general_step_bytes / sizeof(Real);
  static constexpr int own_rows = Rows / 8;
  /// Heads of up to this many steps stay in shared memory.
  static constexpr int resident_steps = 2;
  using Vector = Chunk<Real, width>;
  /// One vector of padding spreads a column over the banks.
  using Line = Vector[17];

  struct Row {
    std::int64_t head;
    std::int64_t query;
    Extent band;
    RunningSoftmax<Real> softmax;
    Real factor;
  };

  struct Shared {
    Line q[resident_steps][Rows];
    Line k_or_v[step];
    Line weights[Rows];
    Row rows[Rows];
    /// Null for a row that is read as zeros.
    const T* q_rows[Rows];
    const T* k_rows[step];
    const T* v_rows[step];
  };

  /// A row is a query's place times the group's size, plus its head's place in the group.
  __device__ __forceinline__ GeneralTile(const GeneralAttentionParams& params,
                                         const Sequence& sequence, std::int64_t key_head,
                                         std::int64_t first_row, std::int64_t first_column)
      : params_(params), sequence_(sequence), key_head_(key_head), first_column_(first_column) {
    __syncthreads();
    if (threadIdx.x < Rows) {
      std::int64_t query = first_row + threadIdx.x;
      const std::int64_t head = (key_head * params.group.value) + params.group.divmod(query);
      const bool exists = query < sequence.queries.size();
      shared().rows[threadIdx.x] = {
          head, query, exists ? sequence.band(params, query, query) : Extent{}, {}, 1};
      shared().q_rows[threadIdx.x] =
          exists ? row_of<const T>(params.q, sequence.index, head, sequence.queries.begin + query)
                 : nullptr;
    }
  }

  /// Takes the keys from `first` on, as far as a step and `end` go.
  __device__ __forceinline__ void add_keys(std::int64_t first, std::int64_t end, bool is_first) {
    __syncthreads();
    if (threadIdx.x < step) {
      const std::int64_t key = first + threadIdx.x;
      const KeyPlace at = key < end ? place_of(params_, sequence_, key) : KeyPlace{-1, 0};
      const bool exists = at.batch >= 0;
      shared().k_rows[threadIdx.x] =
          exists ? row_of<const T>(params_.k, at.batch, key_head_, at.row) : nullptr;
      shared().v_rows[threadIdx.x] =
          exists ? row_of<const T>(params_.v, at.batch, key_head_, at.row) : nullptr;
    }
    multiply_keys(is_first);
    weigh(first, end);
    add_values();
  }

  /// Calls `visit(row)(column, total)` for each of this thread's outputs that exists.
  template <class Visit>
  __device__ __forceinline__ void for_each_total(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < own_rows; ++i) {
      const Row& row = shared().rows[first_own_row() + i];
      if (row.query >= sequence_.queries.size()) continue;
      const auto visit_column = visit(row);
#pragma unroll
      for (int j = 0; j < general_value_steps * width; ++j) {
        const std::int64_t column =
            first_column_ + (j / width * step) + (lane() * width) + (j % width);
        if (column < params_.value_size) visit_column(column, totals_[j / width][i][j % width]);
      }
    }
  }

  __device__ __forceinline__ static Shared& shared() { return *dynamic_shared<Shared>(); }

 private:
  __device__ __forceinline__ static int lane() { return threadIdx.x % 16; }
  __device__ __forceinline__ static int first_own_row() { return threadIdx.x / 16 * own_rows; }

  /// Widens a step of columns of `Count` rows. Returns whether this thread met no infinity or NaN.
  template <int Count>
  __device__ __forceinline__ static bool load(Line* lines, const T* const* rows, std::int64_t first,
                                              std::int64_t size, std::int64_t stride,
                                              bool has_vectors) {
    const std::int64_t column = first + (lane() * width);
    Real check = 0;
    const auto store = [&](int row, const Chunk<T, width>& chunk) {
      Vector vector;
#pragma unroll
      for (int j = 0; j < width; ++j) {
        vector.values[j] = static_cast<Real>(chunk.values[j]);
        check = fma(vector.values[j], Real{0}, check);
      }
      lines[row][lane()] = vector;
    };
    const int first_row = threadIdx.x / 16;
    if (has_vectors) {
      Chunk<T, width> chunks[Count / 8] = {};
#pragma unroll
      for (int i = 0; i < Count / 8; ++i) {
        const T* const row = rows[first_row + (8 * i)];
        if (row != nullptr && column < size) {
          chunks[i] = *reinterpret_cast<const Chunk<T, width>*>(row + column);
        }
      }
#pragma unroll
      for (int i = 0; i < Count / 8; ++i) store(first_row + (8 * i), chunks[i]);
    } else {
#pragma unroll 2
      for (int row = first_row; row < Count; row += 8) {
        Chunk<T, width> chunk = {};
#pragma unroll
        for (int j = 0; j < width; ++j) {
          if (rows[row] == nullptr || column + j >= size) continue;
          chunk.values[j] = rows[row][(column + j) * stride];
        }
        store(row, chunk);
      }
    }
    return check == 0;
  }

  /// Leaves the dot products in `weights`. A lane's vector there has keys `lane + 16 * j`, whose
  /// rows of k it reads with no bank conflict.
  __device__ __forceinline__ void multiply_keys(bool is_first) {
    Vector dots[own_rows] = {};
    const bool loads_q = is_first || params_.head_size > resident_steps * step;
    for (std::int64_t first = 0; first < params_.head_size; first += step) {
      Line* const q = shared().q[first / step % resident_steps];
      __syncthreads();
      if (loads_q) {
        load<Rows>(q, shared().q_rows, first, params_.head_size, params_.q.column,
                   params_.q_has_vectors);
      }
      load<step>(shared().k_or_v, shared().k_rows, first, params_.head_size, params_.k.column,
                 params_.k_has_vectors);
      __syncthreads();
      const int vectors = clamped((params_.head_size - first + width - 1) / width, 0, 16);
#pragma unroll 2
      for (int d = 0; d < vectors; ++d) {
        Vector keys[width];
#pragma unroll
        for (int j = 0; j < width; ++j) keys[j] = shared().k_or_v[lane() + (16 * j)][d];
#pragma unroll
        for (int i = 0; i < own_rows; ++i) {
          const Vector query = q[first_own_row() + i][d];
#pragma unroll
          for (int j = 0; j < width * width; ++j) {
            Real& dot = dots[i].values[j % width];
            dot = fma(query.values[j / width], keys[j % width].values[j / width], dot);
          }
        }
      }
    }
#pragma unroll
    for (int i = 0; i < own_rows; ++i) shared().weights[first_own_row() + i][lane()] = dots[i];
  }

  /// Turns them into weights, where -0 marks a key that is left out.
  __device__ __forceinline__ void weigh(std::int64_t first_key, std::int64_t end) {
#pragma unroll 1
    for (int i = first_own_row(); i < first_own_row() + own_rows; ++i) {
      Row& row = shared().rows[i];
      const int begin_kept = clamped(row.band.begin - first_key, 0, step);
      const int end_kept = clamped(min(row.band.end, end) - first_key, 0, step);
      RunningSoftmax<Real> softmax = row.softmax;
      Vector scores = shared().weights[i][lane()];
      bool is_kept[width];
      Real most = -INFINITY;
#pragma unroll
      for (int j = 0; j < width; ++j) {
        const int key = lane() + (16 * j);
        const Real added =
            key >= begin_kept && key < end_kept
                ? mask_at<T>(params_, sequence_, row.head, row.query, first_key + key)
                : -INFINITY;
        is_kept[j] = added != -INFINITY;
        scores.values[j] = is_kept[j] ? scaled_score(params_, scores.values[j]) + added : added;
        most = fmax(most, scores.values[j]);
      }
#pragma unroll
      for (int by = 8; by > 0; by /= 2) most = fmax(most, __shfl_xor_sync(~0U, most, by));
      const Real factor = softmax.raise_to(most);
      Real sum = 0;
#pragma unroll
      for (int j = 0; j < width; ++j) {
        scores.values[j] = is_kept[j] ? softmax.weight_of(scores.values[j]) : -Real{0};
        sum += scores.values[j];
      }
#pragma unroll
      for (int by = 8; by > 0; by /= 2) sum += __shfl_xor_sync(~0U, sum, by);
      softmax.sum += sum;
      shared().weights[i][lane()] = scores;
      __syncwarp();
      if (lane() == 0) {
        row.softmax = softmax;
        row.factor = factor;
      }
    }
  }

  /// Where some value is not finite, a key that is left out must be skipped, as 0 times it is NaN.
  template <bool Skips>
  __device__ __forceinline__ void multiply_values(Real (&totals)[own_rows][width]) {
#pragma unroll(Skips ? 1 : 2)
    for (int key = 0; key < 16; ++key) {
      Vector values[width];
#pragma unroll
      for (int j = 0; j < width; ++j) values[j] = shared().k_or_v[key + (16 * j)][lane()];
#pragma unroll
      for (int i = 0; i < own_rows; ++i) {
        const Vector weights = shared().weights[first_own_row() + i][key];
#pragma unroll
        for (int j = 0; j < width * width; ++j) {
          const Real weight = weights.values[j / width];
          if (Skips && weight == 0 && signbit(weight)) continue;
          totals[i][j % width] =
              fma(weight, values[j / width].values[j % width], totals[i][j % width]);
        }
      }
    }
  }

  __device__ __forceinline__ void add_values() {
#pragma unroll
    for (int part = 0; part < general_value_steps; ++part) {
      const std::int64_t first = first_column_ + (part * step);
      if (first >= params_.value_size) break;
      __syncthreads();
      const bool is_finite = load<step>(shared().k_or_v, shared().v_rows, first, params_.value_size,
                                        params_.v.column, params_.v_has_vectors);
#pragma unroll
      for (int i = 0; i < own_rows; ++i) {
        const Real factor = shared().rows[first_own_row() + i].factor;
#pragma unroll
        for (Real& total : totals_[part][i]) total *= factor;
      }
      if (__syncthreads_and(is_finite)) {
        multiply_values<false>(totals_[part]);
      } else {
        multiply_values<true>(totals_[part]);
      }
    }
  }

  const GeneralAttentionParams& params_;
  const Sequence& sequence_;
  std::int64_t key_head_;
  std::int64_t first_column_;
  Real totals_[general_value_steps][own_rows][width] = {};
};

}  // namespace gemmet::detail::cuda::kernels
