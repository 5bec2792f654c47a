#pragma once

// One block's work in the FMA kernel: some columns of a tile of one gradient. Heads pass through
// shared memory in chunks, so they may have any size, and delta is computed wherever it is needed,
// so there is no workspace.

#include "backends/common/attention_weights.hpp"
#include "backends/cuda/attention/backward/pairing.cuh"
#include "backends/cuda/common/any_real.cuh"
#include "core/wide_score.hpp"

namespace gemmet::detail::cuda::kernels::attention_backward {

/// Real is double for f64, and float for the other dtypes.
template <class Real>
class GeneralTile {
 public:
  static constexpr int width = per_vector<Real>;
  static constexpr int chunk_columns = 16 * width;
  static constexpr int chunks = 2;
  static constexpr int columns = chunks * chunk_columns;

  /// Rows are padded by a vector, against bank conflicts.
  using Staged = Real[tile_rows][chunk_columns + width];
  struct Shared {
    Staged own;
    Staged other;
    /// -0 marks a pair that is left out.
    Real weights[tile_rows][tile_rows + width];
    Real logsumexp[tile_rows];
    Real delta[tile_rows];
    Real row_scale[tile_rows];
  };

  __device__ __forceinline__ GeneralTile(const Params& params, int gradient, const Pairing& pairing,
                                         std::int64_t head, std::int64_t first_column)
      : params_(params),
        pairing_(pairing),
        gradient_(gradient),
        head_(head),
        first_column_(first_column) {}

  __device__ __forceinline__ bool holds_nonfinite() const {
    const GradientArray& array = params_.gradients[gradient_];
    bool found = false;
#pragma unroll 4
    for (int at = static_cast<int>(threadIdx.x); at < tile_rows * columns; at += block_threads) {
      const std::int64_t column = first_column_ + (at % columns);
      if (at / columns >= pairing_.own.size() || column >= array.columns) continue;
      found |= !isfinite(load(array.data, offset_of(at / columns, column), array.dtype));
    }
    return __syncthreads_or(found) != 0;
  }

  /// Returns false if it wrote something not finite that may come of an overflow.
  __device__ __forceinline__ bool run(bool writes_dmask) {
    const Extent band = pairing_.band(tile_rows);
    const std::int64_t group = params_.group.value;
    const Rows own{head_, pairing_.own.begin, pairing_.live};
    const bool of_keys = gradient_ != dq;
    for (std::int64_t member = 0; member < (of_keys ? group : 1); ++member) {
      const std::int64_t head = of_keys ? (head_ * group) + member : head_ / group;
      for (std::int64_t first = band.begin; first < band.end; first += tile_rows) {
        const Rows other{head, pairing_.other.begin + first, band.end - first};
        if (of_keys || first == band.begin) stage_statistics(of_keys ? other : own);
        weigh(own, other, first, writes_dmask);
        add_weighted(other);
      }
    }
    if (params_.gradients[gradient_].data != nullptr) write();
    if (__syncthreads_and(is_finite_) != 0) return true;
    // Past the weights, nothing of f16 overflows. With loss scaling, infinities in dout are common.
    return params_.dtype == DType::f16 && params_.dlogsumexp.data == nullptr &&
           __syncthreads_or(has_nan_weight_) == 0;
  }

 private:
  using Vector = Chunk<Real, width>;
  /// A thread has own rows `4 * thread_row() + i`, and other rows `thread_column() + 16 * j`.
  using Pairs = Real[4][4];

  struct Rows {
    std::int64_t head;
    std::int64_t first;
    /// It may be over a tile's.
    std::int64_t count;
  };

  __device__ static int thread_row() { return static_cast<int>(threadIdx.x / 16); }
  __device__ static int thread_column() { return static_cast<int>(threadIdx.x % 16); }
  __device__ static Shared& shared() { return *dynamic_shared<Shared>(); }
  __device__ static Vector vector_at(const Real& first) {
    return reinterpret_cast<const Vector&>(first);
  }

  __device__ __forceinline__ static Real load(const void* data, std::int64_t at, DType dtype) {
    if constexpr (std::is_same_v<Real, double>) {
      return static_cast<const double*>(data)[at];
    } else {
      return real_of(load_bits(data, at, dtype), dtype);
    }
  }

  __device__ __forceinline__ void store(const GradientArray& array, std::int64_t at, Real value) {
    is_finite_ &= isfinite(value);
    if constexpr (std::is_same_v<Real, double>) {
      static_cast<double*>(array.data)[at] = value;
    } else {
      store_real(array.data, at, array.dtype, value);
    }
  }

  __device__ __forceinline__ std::int64_t offset_of(const HeadArray& array, std::int64_t head,
                                                    std::int64_t row, std::int64_t column) const {
    return (pairing_.batch * array.batch) + (head * array.head) + (row * array.row) +
           (column * array.column);
  }
  __device__ __forceinline__ std::int64_t offset_of(int row, std::int64_t column) const {
    return offset_of(params_.gradients[gradient_], head_, pairing_.own.begin + row, column);
  }

  /// Fills up with zeros. Returns whether this thread's elements are finite.
  __device__ __forceinline__ bool stage(Staged& to, const HeadArray& array, const Rows& rows,
                                        std::int64_t first_column, std::int64_t size) const {
    constexpr int step = block_threads / chunk_columns;
    const int column = static_cast<int>(threadIdx.x % chunk_columns);
    const int row = static_cast<int>(threadIdx.x / chunk_columns);
    const int left = first_column + column < size ? clamped(rows.count, 0, tile_rows) - row : 0;
    std::int64_t at = offset_of(array, rows.head, rows.first + row, first_column + column);
    const std::int64_t stride = step * array.row;
    Real values[tile_rows / step];
    if (sizeof(Real) == 4 && params_.dtype != DType::f32) {
#pragma unroll
      for (int i = 0; i < tile_rows / step; ++i, at += stride) {
        const auto* const bits = static_cast<const std::uint16_t*>(array.data);
        values[i] = real_of(i * step < left ? bits[at] : 0,
                            params_.dtype == DType::f16 ? DType::f16 : DType::bf16);
      }
    } else {
#pragma unroll
      for (int i = 0; i < tile_rows / step; ++i, at += stride) {
        values[i] = i * step < left ? static_cast<const Real*>(array.data)[at] : 0;
      }
    }
    Real probe = 0;
#pragma unroll
    for (int i = 0; i < tile_rows / step; ++i) {
      to[row + (i * step)][column] = values[i];
      probe = fma(values[i], Real{0}, probe);
    }
    return probe == 0;
  }

  /// Four threads a query. The barriers of the products order it.
  __device__ __forceinline__ void stage_statistics(const Rows& queries) const {
    const int row = static_cast<int>(threadIdx.x / 4);
    const auto at = [&](const HeadArray& array, std::int64_t column = 0) {
      return offset_of(array, queries.head, queries.first + row, column);
    };
    const std::int64_t size = row < queries.count && gradient_ != dv ? params_.value_size : 0;
    Real delta = 0;
#pragma unroll 4
    for (std::int64_t column = threadIdx.x % 4; column < size; column += 4) {
      delta += load(params_.dout.data, at(params_.dout, column), params_.dtype) *
               load(params_.out.data, at(params_.out, column), params_.dtype);
    }
    delta += __shfl_xor_sync(~0U, delta, 1);
    delta += __shfl_xor_sync(~0U, delta, 2);
    if (threadIdx.x % 4 != 0 || row >= queries.count) return;
    const auto value_or = [&](const HeadArray& array, Real absent) {
      return array.data != nullptr ? static_cast<const Real*>(array.data)[at(array)] : absent;
    };
    const Real logsumexp = value_or(params_.logsumexp, 0);
    shared().logsumexp[row] =
        params_.row_scale.data != nullptr ? logsumexp : nan_if_huge(logsumexp);
    shared().delta[row] = delta - value_or(params_.dlogsumexp, 0);
    shared().row_scale[row] = value_or(params_.row_scale, 1);
  }

  /// q . k, or dout . v.
  __device__ __forceinline__ void multiply(Pairs& dots, bool of_values, const Rows& own,
                                           const Rows& other) const {
    const std::int64_t size = of_values ? params_.value_size : params_.head_size;
    for (std::int64_t first = 0; first < size; first += chunk_columns) {
      __syncthreads();
#pragma unroll 1
      for (int is_other = 0; is_other < 2; ++is_other) {
        const bool of_queries = (gradient_ == dq) != (is_other != 0);
        stage(is_other != 0 ? shared().other : shared().own,
              of_values ? (of_queries ? params_.dout : params_.v)
                        : (of_queries ? params_.q : params_.k),
              is_other != 0 ? other : own, first, size);
      }
      __syncthreads();
      const int end = static_cast<int>(clamped(size - first, 0, chunk_columns));
#pragma unroll 2
      for (int column = 0; column < end; column += width) {
        Vector others[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          others[j] = vector_at(shared().other[thread_column() + (16 * j)][column]);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const Vector mine = vector_at(shared().own[(4 * thread_row()) + i][column]);
#pragma unroll
          for (int at = 0; at < 4 * width; ++at) {
            dots[i][at % 4] += mine.values[at / 4] * others[at % 4].values[at / 4];
          }
        }
      }
    }
  }

  /// p for dv, and else ds times the softcap's slope. `query` counts from the tile's first, and
  /// `at(array)` is the pair's offset in a mask.
  template <class At>
  __device__ __forceinline__ Real weight_of(Real dot, Real dp, int query, const At& at,
                                            bool writes_dmask) {
    Real added = 0;
    if (const void* const mask = params_.mask.data) {
      if (params_.mask_dtype != DType::u8) {
        added = load(mask, at(params_.mask), params_.mask_dtype);
      } else if (static_cast<const std::uint8_t*>(mask)[at(params_.mask)] == 0) {
        added = -INFINITY;
      }
    }
    if (added == -INFINITY) {
      if (writes_dmask) store(params_.dmask, at(params_.dmask), 0);
      return -Real{0};
    }
    dot = nan_if_infinite(dot);
    Real score = dot * static_cast<Real>(params_.scale);
    Real slope = 1;
    if (const auto softcap = static_cast<Real>(params_.softcap); softcap != 0) {
      const Real capped = tanh(dot * (static_cast<Real>(params_.scale) / softcap));
      score = softcap * capped;
      slope = (1 - capped) * (1 + capped);
    }
    score += added;
    const Real exponent = score - shared().logsumexp[query];
    Real weight = exp(exponent > 0 ? 0 : exponent);
    weight *= shared().row_scale[query];
    has_nan_weight_ |= isnan(weight);
    if (gradient_ != dv) {
      weight *= dp - shared().delta[query];
      if (writes_dmask) store(params_.dmask, at(params_.dmask), weight);
      weight *= slope;
    }
    return weight == 0 ? 0 : weight;
  }

  /// Fills in the weights. `first` counts the other rows from their sequence's first.
  __device__ __forceinline__ void weigh(const Rows& own, const Rows& other, std::int64_t first,
                                        bool writes_dmask) {
    const auto weight = [](int i, int j) -> Real& {
      return shared().weights[(4 * thread_row()) + i][thread_column() + (16 * j)];
    };
    // One loop serves both products, and the scores wait in the weights' place.
    Pairs dots;
#pragma unroll 1
    for (int pass = 0; pass < (gradient_ == dv ? 1 : 2); ++pass) {
#pragma unroll
      for (int at = 0; at < 16; ++at) dots[at / 4][at % 4] = 0;
      multiply(dots, pass == 1, own, other);
      if (pass == 1) break;
#pragma unroll
      for (int at = 0; at < 16; ++at) weight(at / 4, at % 4) = dots[at / 4][at % 4];
    }
    const bool of_keys = gradient_ != dq;
#pragma unroll 1
    for (int pair = 0; pair < 16; ++pair) {
      const int row = (4 * thread_row()) + (pair / 4);
      const int column = thread_column() + (16 * (pair % 4));
      const auto at = [&](const HeadArray& mask) {
        return of_keys ? offset_of(mask, other.head, other.first + column, own.first + row)
                       : offset_of(mask, own.head, own.first + row, other.first + column);
      };
      const std::int64_t distance = first + column - row;
      const bool is_kept = row < own.count && column < other.count && distance >= pairing_.low &&
                           distance < pairing_.high;
      Real& slot = weight(pair / 4, pair % 4);
      slot = is_kept ? weight_of(slot, dots[0][0], of_keys ? column : row, at, writes_dmask)
                     : -Real{0};
      // Registers cannot be indexed, so they move up.
#pragma unroll
      for (int i = 1; i < 16; ++i) dots[(i - 1) / 4][(i - 1) % 4] = dots[i / 4][i % 4];
    }
  }

  __device__ __forceinline__ void add_weighted(const Rows& other) {
    const HeadArray& array =
        gradient_ == dq ? params_.k : (gradient_ == dk ? params_.q : params_.dout);
    const std::int64_t size = params_.gradients[gradient_].columns;
#pragma unroll
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const std::int64_t first = first_column_ + (chunk * chunk_columns);
      __syncthreads();
      if (first >= size) break;
      if (__syncthreads_and(stage(shared().other, array, other, first, size)) != 0) {
        add_chunk(totals_[chunk]);
      } else {
        add_kept(totals_[chunk]);
      }
    }
  }

  __device__ __forceinline__ static void add_chunk(Real (&totals)[4][width]) {
#pragma unroll 2
    for (int row = 0; row < tile_rows; row += width) {
      Vector values[width];
#pragma unroll
      for (int j = 0; j < width; ++j) {
        values[j] = vector_at(shared().other[row + j][width * thread_column()]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Vector weights = vector_at(shared().weights[(4 * thread_row()) + i][row]);
#pragma unroll
        for (int at = 0; at < width * width; ++at) {
          totals[i][at % width] +=
              weights.values[at / width] * values[at / width].values[at % width];
        }
      }
    }
  }

  /// The same where a weight of 0 would spread a NaN.
  __device__ __forceinline__ static void add_kept(Real (&totals)[4][width]) {
#pragma unroll 1
    for (int row = 0; row < tile_rows; ++row) {
      const Vector values = vector_at(shared().other[row][width * thread_column()]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Real weight = shared().weights[(4 * thread_row()) + i][row];
        if (weight == 0 && signbit(weight)) continue;
#pragma unroll
        for (int j = 0; j < width; ++j) totals[i][j] += weight * values.values[j];
      }
    }
  }

  /// By way of shared memory, so that a warp's stores are contiguous.
  __device__ __forceinline__ void write() {
    const GradientArray& array = params_.gradients[gradient_];
    const Real factor = gradient_ == dv ? 1 : static_cast<Real>(params_.scale);
    __syncthreads();
#pragma unroll
    for (int at = 0; at < chunks * 4 * width; ++at) {
      const int chunk = at / (4 * width);
      const int i = at / width % 4;
      Staged& to = chunk == 0 ? shared().own : shared().other;
      to[(4 * thread_row()) + i][(width * thread_column()) + (at % width)] =
          totals_[chunk][i][at % width] * factor;
    }
    __syncthreads();
#pragma unroll 1
    for (int at = static_cast<int>(threadIdx.x); at < tile_rows * columns; at += block_threads) {
      const int row = at / columns;
      const int column = at % columns;
      if (row >= pairing_.own.size() || first_column_ + column >= array.columns) continue;
      const Staged& from = column < chunk_columns ? shared().own : shared().other;
      store(array, offset_of(row, first_column_ + column), from[row][column % chunk_columns]);
    }
  }

  const Params& params_;
  const Pairing& pairing_;
  int gradient_;
  std::int64_t head_;
  std::int64_t first_column_;
  bool is_finite_ = true;
  bool has_nan_weight_ = false;
  Real totals_[chunks][4][width] = {};
};

}  // namespace gemmet::detail::cuda::kernels::attention_backward
