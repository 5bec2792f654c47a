#pragma once

// The tensor-core kernel's shared memory: q stays, and a cp.async pipeline brings each step's
// chunks of k and then of v. A chunk is 64 rows of 128 bytes, whose vectors are swizzled.

#include "backends/cuda/attention/general/part.cuh"
#include "backends/cuda/common/ptx.cuh"

namespace gemmet::detail::cuda::kernels::general {

inline constexpr int tensor_step = step_bytes / sizeof(float);

__device__ __forceinline__ int offset_in_chunk(int row, int vector) {
  return (row * tensor_row_bytes) + ((vector ^ (row % 8)) * 16);
}

template <class T>
class Chunks {
 public:
  static constexpr int columns = tensor_row_bytes / sizeof(T);

  __device__ __forceinline__ Chunks(const Params& params, const Part& part, int first_column)
      : key_chunks((static_cast<int>(params.head_size) + columns - 1) / columns),
        value_chunks(
            min((static_cast<int>(params.value_size) - first_column + columns - 1) / columns,
                tensor_value_chunks)),
        params_(params),
        part_(part),
        first_column_(first_column),
        key_(part.keys.begin) {
    __syncthreads();
    if (threadIdx.x < tall_rows) rows()[threadIdx.x] = part.row(params, threadIdx.x);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < own_rows; ++i) sources_[i] = part.query_row<T>(params, rows()[own_row(i)]);
    for (int chunk = 0; chunk < key_chunks; ++chunk) {
      copy(q(chunk), chunk * columns, static_cast<int>(params.head_size));
    }
#pragma unroll 1
    for (int stage = 0; stage < tensor_stages - 1; ++stage) fetch(stage);
  }

  __device__ __forceinline__ ~Chunks() { cp_async_wait<0>(); }

  __device__ __forceinline__ static Row* rows() { return dynamic_shared<Row>(); }
  __device__ __forceinline__ static char* q(int chunk) { return stage(tensor_stages + chunk); }

  /// The next chunk, which holds until the call after.
  __device__ __forceinline__ const char* next() {
    cp_async_wait<tensor_stages - 2>();
    __syncthreads();
    fetch((taken_ + tensor_stages - 1) % tensor_stages);
    return stage(taken_++ % tensor_stages);
  }

  const int key_chunks;
  const int value_chunks;

 private:
  static_assert(sizeof(Row) * tall_rows <= tensor_header_bytes && tensor_step == tall_rows);
  /// A thread copies one vector of so many rows.
  static constexpr int own_rows = tall_rows * 8 / threads;

  __device__ __forceinline__ static int own_row(int i) {
    return (threadIdx.x / 8) + (i * threads / 8);
  }
  __device__ __forceinline__ static char* stage(int index) {
    return dynamic_shared() + tensor_header_bytes + (index * tensor_chunk_bytes);
  }

  __device__ __forceinline__ void copy(char* chunk, int first_column, int size) const {
    const int column = first_column + (threadIdx.x % 8 * per_vector<T>);
    const unsigned first = shared_address(chunk) + offset_in_chunk(own_row(0), threadIdx.x % 8);
#pragma unroll
    for (int i = 0; i < own_rows; ++i) {
      cp_async_or_zero<16>(first + (i * threads * 16), sources_[i] + column,
                           sources_[i] != nullptr && column < size);
    }
  }

  __device__ __forceinline__ void fetch(int index) {
    if (key_ < part_.keys.end) {
      const bool is_key = chunk_ < key_chunks;
      if (chunk_ == 0 || chunk_ == key_chunks) {
#pragma unroll
        for (int i = 0; i < own_rows; ++i) {
          sources_[i] =
              part_.key_row<T>(params_, is_key ? params_.k : params_.v, key_ + own_row(i));
        }
      }
      copy(stage(index),
           is_key ? chunk_ * columns : first_column_ + ((chunk_ - key_chunks) * columns),
           static_cast<int>(is_key ? params_.head_size : params_.value_size));
      if (++chunk_ == key_chunks + value_chunks) {
        chunk_ = 0;
        key_ += tensor_step;
      }
    }
    cp_async_commit();
  }

  const Params& params_;
  const Part& part_;
  int first_column_;
  /// What is fetched next.
  std::int64_t key_;
  int chunk_ = 0;
  const T* sources_[own_rows];
  unsigned taken_ = 0;
};

}  // namespace gemmet::detail::cuda::kernels::general
