#pragma once

// A thread's chunk of a row. In general its dtype is a run-time parameter, which spares a kernel
// for each mix of them.

#include "backends/cuda/common/any_real.cuh"
#include "backends/cuda/gradients/params.hpp"

namespace gemmet::detail::cuda::kernels {

/// `count` elements of one operand. With doubles it is f64, and else f16, bf16 or f32.
template <class Accumulators>
class AnyChunk {
 public:
  using Real = Accumulators;
  static constexpr bool is_rough = false;
  static constexpr int capacity = pointwise_chunk_bytes / sizeof(Real);

  __device__ __forceinline__ AnyChunk(void* data, DType dtype, std::int64_t at, std::int64_t stride,
                                      int count)
      : is_narrow_(sizeof(Real) == 4 && dtype != DType::f32),
        is_present_(data != nullptr),
        dtype_(dtype),
        first_(static_cast<char*>(data) + (at * (is_narrow_ ? 2 : sizeof(Real)))),
        stride_(stride),
        count_(count) {}

  /// Only issues the loads, so that a thread can have several in flight before it stalls in `get`.
  __device__ __forceinline__ void load() {
    if (!is_present_) return;
    if (is_vectorised()) {
      bits_[0] = reinterpret_cast<const uint4*>(first_)[0];
      if (!is_narrow_) bits_[1] = reinterpret_cast<const uint4*>(first_)[1];
    } else if (is_narrow_) {
      gather<std::uint16_t>();
    } else {
      gather<Real>();
    }
  }

  /// What was loaded or stored, or `otherwise` for an absent operand.
  __device__ __forceinline__ void get(Real (&values)[capacity], Real otherwise = 0) const {
    if (!is_present_) {
#pragma unroll
      for (Real& value : values) value = otherwise;
    } else if (!is_narrow_) {
      memcpy(values, bits_, sizeof values);
    } else if (dtype_ == DType::f16) {
      widen<__half>(values);
    } else {
      widen<__nv_bfloat16>(values);
    }
  }

  __device__ __forceinline__ void store(const Real (&values)[capacity]) {
    const auto keep = [&](const auto& chunk) { memcpy(bits_, &chunk, sizeof chunk); };
    if (!is_narrow_) {
      keep(values);
    } else if (dtype_ == DType::f16) {
      keep(narrowed<__half>(values));
    } else {
      keep(narrowed<__nv_bfloat16>(values));
    }
    if (is_vectorised()) {
      reinterpret_cast<uint4*>(first_)[0] = bits_[0];
      if (!is_narrow_) reinterpret_cast<uint4*>(first_)[1] = bits_[1];
    } else if (is_narrow_) {
      scatter<std::uint16_t>();
    } else {
      scatter<Real>();
    }
  }

 private:
  __device__ __forceinline__ bool is_vectorised() const {
    return stride_ == 1 && count_ == capacity && reinterpret_cast<std::uintptr_t>(first_) % 16 == 0;
  }

  template <class T>
  __device__ __forceinline__ void widen(Real (&values)[capacity]) const {
    const auto chunk = as_chunk<T>(bits_[0]);
#pragma unroll
    for (int i = 0; i < capacity; ++i) values[i] = static_cast<float>(chunk.values[i]);
  }

  template <class T>
  __device__ __forceinline__ void gather() {
    T elements[capacity];
    const T* from = reinterpret_cast<const T*>(first_);
#pragma unroll
    for (int i = 0; i < capacity; ++i, from += stride_) elements[i] = i < count_ ? *from : T{};
    memcpy(bits_, elements, sizeof elements);
  }

  template <class T>
  __device__ __forceinline__ void scatter() const {
    T elements[capacity];
    memcpy(elements, bits_, sizeof elements);
    T* to = reinterpret_cast<T*>(first_);
#pragma unroll
    for (int i = 0; i < capacity; ++i, to += stride_) {
      if (i < count_) *to = elements[i];
    }
  }

  bool is_narrow_;
  bool is_present_;
  DType dtype_;
  char* first_;
  std::int64_t stride_;
  int count_;
  uint4 bits_[2] = {};
};

/// The same for one aligned vector of a 16-bit T, or with a stride of 0 one repeated element.
template <class T>
class VectorChunk {
 public:
  using Element = T;
  using Real = float;
  /// Fast-math activations are accurate enough for it.
  static constexpr bool is_rough = true;
  static constexpr int capacity = per_vector<T>;

  __device__ __forceinline__ VectorChunk(void* data, DType /*dtype*/, std::int64_t at,
                                         std::int64_t stride, int /*count*/)
      : is_present_(data != nullptr),
        is_repeated_(stride == 0),
        first_(static_cast<T*>(data) + at) {}

  __device__ __forceinline__ void load() {
    if (!is_present_) return;
    if (is_repeated_) {
      const unsigned pair = *reinterpret_cast<const std::uint16_t*>(first_) * 0x10001U;
      bits_ = {pair, pair, pair, pair};
    } else {
      bits_ = *reinterpret_cast<const uint4*>(first_);
    }
  }

  __device__ __forceinline__ void advance(std::int64_t elements) { first_ += elements; }

  __device__ __forceinline__ void get(float (&values)[capacity], float otherwise = 0) const {
    const auto chunk = as_chunk<T>(bits_);
#pragma unroll
    for (int i = 0; i < capacity; ++i)
      values[i] = is_present_ ? static_cast<float>(chunk.values[i]) : otherwise;
  }

  __device__ __forceinline__ void store(const float (&values)[capacity]) {
    const auto chunk = narrowed<T>(values);
    memcpy(&bits_, &chunk, sizeof bits_);
    __stwb(reinterpret_cast<uint4*>(first_), bits_);  // An assignment can become four stores.
  }

 private:
  bool is_present_;
  bool is_repeated_;
  T* first_;
  uint4 bits_ = {};
};

}  // namespace gemmet::detail::cuda::kernels
