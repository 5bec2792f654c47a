#include "backends/cpu/common/row_ops.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/simd.hpp"
#include "core/activation_math.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T, bool Conjugate>
GEMMET_INLINE void load(const std::byte* first, std::int64_t stride, std::int64_t count,
                        std::byte* buffer) {
  const T* const source = reinterpret_cast<const T*>(first);
  auto* const values = reinterpret_cast<Accumulator<T>*>(buffer);
  const auto at = [source](std::int64_t offset) {
    return conjugated_if<Conjugate>(static_cast<Accumulator<T>>(source[offset]));
  };
  if (stride == 0) {
    const Accumulator<T> value = at(0);
    for (std::int64_t i = 0; i < count; ++i) values[i] = value;
  } else if (stride == 1) {
    std::int64_t i = 0;
    if constexpr (std::is_same_v<T, Float16>) i = widen_f16_in_bulk(source, count, values);
    for (; i < count; ++i) values[i] = at(i);
  } else {
    for (std::int64_t i = 0; i < count; ++i) values[i] = at(i * stride);
  }
}

template <class T, bool Conjugate>
GEMMET_INLINE void store(const std::byte* buffer, std::int64_t count, std::byte* first,
                         std::int64_t stride) {
  const auto* const values = reinterpret_cast<const Accumulator<T>*>(buffer);
  T* const destination = reinterpret_cast<T*>(first);
  if (stride == 1) {
    std::int64_t i = 0;
    if constexpr (std::is_same_v<T, Float16>) i = narrow_f16_in_bulk(values, count, destination);
    for (; i < count; ++i) destination[i] = static_cast<T>(conjugated_if<Conjugate>(values[i]));
  } else {
    for (std::int64_t i = 0; i < count; ++i) {
      destination[i * stride] = static_cast<T>(conjugated_if<Conjugate>(values[i]));
    }
  }
}

template <std::int64_t Bytes>
void copy(const std::byte* source, std::int64_t source_stride, std::int64_t count,
          std::byte* destination, std::int64_t destination_stride) {
  if (source_stride == 1 && destination_stride == 1) {
    std::memmove(destination, source, static_cast<std::size_t>(count * Bytes));
    return;
  }
  if (source_stride == 0 && destination_stride == 1) {
    std::array<std::byte, Bytes> element;
    std::memcpy(element.data(), source, Bytes);
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(destination + (i * Bytes), element.data(), Bytes);
    }
    return;
  }
  for (std::int64_t i = 0; i < count; ++i) {
    std::memmove(destination + (i * destination_stride * Bytes),
                 source + (i * source_stride * Bytes), Bytes);
  }
}

template <class T>
GEMMET_INLINE void multiply_add(const std::byte* x, const std::byte* y, std::int64_t count,
                                std::byte* sum) {
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<T*>(sum)[i] +=
        times(reinterpret_cast<const T*>(x)[i], reinterpret_cast<const T*>(y)[i]);
  }
}

template <class T>
GEMMET_INLINE void apply(Activation activation, const std::byte* values, std::int64_t count,
                         std::byte* results) {
  if constexpr (is_real<T>) {
    activate_all(activation.kind(), static_cast<T>(activation.parameter()),
                 reinterpret_cast<const T*>(values), static_cast<int>(count),
                 reinterpret_cast<T*>(results));
  }
}

/// The compiler may fuse other FMAs in a scalar tail than in the vector loop, and an element's bits
/// would then depend on its place. So the tail is padded to a vector.
void activate_in_vectors(Activation activation, const std::byte* values, std::int64_t count,
                         std::byte* results) {
  if (activation.kind() == ActivationKind::identity) return;
  const ActivateRow activate = dispatch_avx512<apply<float>>();
  alignas(64) std::array<std::byte, 64> tail{};
  const std::int64_t whole = count / 16 * 16;
  const std::int64_t tail_bytes = 4 * (count - whole);
  activate(activation, values, whole, results);
  if (tail_bytes == 0) return;
  std::memcpy(tail.data(), values + (4 * whole), tail_bytes);
  activate(activation, tail.data(), 16, tail.data());
  std::memcpy(results + (4 * whole), tail.data(), tail_bytes);
}

}  // namespace

LoadRow row_loader(const Operand& operand) {
  return with_type(operand.dtype, [&]<class T>() {
    return operand.conjugate ? dispatch_avx2<load<T, !is_real<T>>>()
                             : dispatch_avx2<load<T, false>>();
  });
}

StoreRow row_storer(const Operand& operand) {
  return with_type(operand.dtype, [&]<class T>() {
    return operand.conjugate ? dispatch_avx2<store<T, !is_real<T>>>()
                             : dispatch_avx2<store<T, false>>();
  });
}

ActivateRow row_activator(DType accumulator) {
  if (accumulator_of(accumulator) == DType::f32) return activate_in_vectors;
  return with_type(accumulator, []<class T>() { return dispatch_avx2<apply<Accumulator<T>>>(); });
}

CopyRow row_copier(DType dtype) {
  switch (bytes_of(dtype)) {
    case 1: return copy<1>;
    case 2: return copy<2>;
    case 4: return copy<4>;
    case 8: return copy<8>;
    default: return copy<16>;
  }
}

MultiplyAddRow row_multiply_adder(DType accumulator) {
  return with_type(accumulator,
                   []<class T>() { return dispatch_avx2<multiply_add<Accumulator<T>>>(); });
}

}  // namespace gemmet::detail::cpu
