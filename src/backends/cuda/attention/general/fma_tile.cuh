#pragma once

// One block's work in the FMA kernel: a tile of rows, against one step of keys at a time.

#include "backends/cuda/attention/general/part.cuh"
#include "backends/cuda/attention/redo.cuh"

namespace gemmet::detail::cuda::kernels::general {

/// Half a warp shares `Rows / 8` rows, and each of its lanes has one vector of a step's keys or
/// columns. So only the steps of k and v need a block barrier.
template <class T, int Rows>
class FmaTile {
 public:
  using Real = Accumulator<T>;
  static constexpr int width = per_vector<Real>;
  static constexpr int step = step_bytes / sizeof(Real);
  static constexpr int own_rows = Rows / 8;
  /// Heads of up to this many steps stay in shared memory.
  static constexpr int resident_steps = 2;
  using Vector = Chunk<Real, width>;
  /// One vector of padding spreads a column over the banks.
  using Line = Vector[17];

  struct RowState : Row {
    RunningSoftmax<Real> softmax;
    Real factor;
  };

  struct Shared {
    Line q[resident_steps][Rows];
    Line k_or_v[step];
    Line weights[Rows];
    RowState rows[Rows];
    /// Null for a row that is read as zeros.
    const T* q_rows[Rows];
    const T* k_rows[step];
    const T* v_rows[step];
  };

  __device__ __forceinline__ FmaTile(const Params& params, const Part& part,
                                     std::int64_t first_column)
      : params_(params), part_(part), first_column_(first_column) {
    __syncthreads();
    if (threadIdx.x < Rows) {
      const Row row = part.row(params, threadIdx.x);
      shared().rows[threadIdx.x] = {row, {}, 1};
      shared().q_rows[threadIdx.x] = part.query_row<T>(params, row);
    }
  }

  /// Takes a step of the part's keys.
  __device__ __forceinline__ void add_keys(std::int64_t first) {
    __syncthreads();
    if (threadIdx.x < step) {
      // A key before the part's first is no more read than one after its last.
      const std::int64_t own = first + threadIdx.x;
      const std::int64_t key = own < part_.keys.begin ? part_.keys.end : own;
      shared().k_rows[threadIdx.x] = part_.key_row<T>(params_, params_.k, key);
      shared().v_rows[threadIdx.x] = part_.key_row<T>(params_, params_.v, key);
    }
    multiply_keys(first <= part_.keys.begin);
    weigh(first);
    add_values();
  }

  __device__ __forceinline__ void write() const {
    __syncthreads();
    unsigned failed_rows = 0;
#pragma unroll
    for (int i = 0; i < own_rows; ++i) {
      const RowState& row = shared().rows[first_own_row() + i];
      if (!part_.has(row)) continue;
      const RowWriter<T> writer{params_, part_, row, row.softmax, first_column_ + lane() == 0};
#pragma unroll
      for (int j = 0; j < fma_value_chunks * width; ++j) {
        writer.write(first_column_ + (j / width * step) + (lane() * width) + (j % width),
                     Chunk<Real, 1>{totals_[j / width][i][j % width]});
        failed_rows |= unsigned{!isfinite(totals_[j / width][i][j % width])} << i;
      }
    }
    if (params_.splits > 1 || !__any_sync(~0U, failed_rows != 0)) return;
    const Extent columns{first_column_,
                         min(first_column_ + (fma_value_chunks * step), params_.value_size)};
#pragma unroll 1
    for (int i = 0; i < own_rows; ++i) {
      const RowState& row = shared().rows[first_own_row() + i];
      redo_failed<T>(params_, (failed_rows >> i & 1U) != 0,
                     {part_.sequence.index, row.head, row.query}, columns);
    }
  }

 private:
  __device__ __forceinline__ static Shared& shared() { return *dynamic_shared<Shared>(); }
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
  __device__ __forceinline__ void weigh(std::int64_t first_key) {
#pragma unroll 1
    for (int i = first_own_row(); i < first_own_row() + own_rows; ++i) {
      RowState& row = shared().rows[i];
      const int begin_kept = clamped(row.band.begin - first_key, 0, step);
      const int end_kept = clamped(row.band.end - first_key, 0, step);
      RunningSoftmax<Real> softmax = row.softmax;
      Vector scores = shared().weights[i][lane()];
      bool is_kept[width];
      Real most = -INFINITY;
#pragma unroll
      for (int j = 0; j < width; ++j) {
        const int key = lane() + (16 * j);
        const Real added =
            key >= begin_kept && key < end_kept
                ? mask_at<T>(params_, part_.sequence, row.head, row.query, first_key + key)
                : -INFINITY;
        is_kept[j] = added != -INFINITY;
        scores.values[j] = is_kept[j] ? checked_score(params_, scores.values[j], added) : added;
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
    for (int chunk = 0; chunk < fma_value_chunks; ++chunk) {
      const std::int64_t first = first_column_ + (chunk * step);
      if (first >= params_.value_size) break;
      __syncthreads();
      const bool is_finite = load<step>(shared().k_or_v, shared().v_rows, first, params_.value_size,
                                        params_.v.column, params_.v_has_vectors);
#pragma unroll
      for (int i = 0; i < own_rows; ++i) {
        const Real factor = shared().rows[first_own_row() + i].factor;
#pragma unroll
        for (Real& total : totals_[chunk][i]) total *= factor;
      }
      if (__syncthreads_and(is_finite)) {
        multiply_values<false>(totals_[chunk]);
      } else {
        multiply_values<true>(totals_[chunk]);
      }
    }
  }

  const Params& params_;
  const Part& part_;
  std::int64_t first_column_;
  Real totals_[fma_value_chunks][own_rows][width] = {};
};

}  // namespace gemmet::detail::cuda::kernels::general
