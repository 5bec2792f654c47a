#include "backends/cpu/lines.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/numbers.hpp"
#include "backends/cpu/simd.hpp"
#include "core/activation_math.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T, bool Conjugate>
GEMMET_INLINE void widen(const std::byte* first, std::int64_t stride, std::int64_t count,
                         std::byte* wide) {
  const T* const source = reinterpret_cast<const T*>(first);
  auto* const values = reinterpret_cast<Wide<T>*>(wide);
  const auto at = [source](std::int64_t offset) {
    return conjugated_if<Conjugate>(static_cast<Wide<T>>(source[offset]));
  };
  if (stride == 0) {
    const Wide<T> value = at(0);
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
GEMMET_INLINE void narrow(const std::byte* wide, std::int64_t count, std::byte* first,
                          std::int64_t stride) {
  const auto* const values = reinterpret_cast<const Wide<T>*>(wide);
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
void move(const std::byte* source, std::int64_t source_stride, std::int64_t count,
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

}  // namespace

Widen widener(const Operand& operand) {
  return with_type(operand.dtype, [&]<class T>() {
    return operand.conjugate ? fastest<widen<T, !is_real<T>>>() : fastest<widen<T, false>>();
  });
}

Narrow narrower(const Operand& operand) {
  return with_type(operand.dtype, [&]<class T>() {
    return operand.conjugate ? fastest<narrow<T, !is_real<T>>>() : fastest<narrow<T, false>>();
  });
}

Activate activator(DType wide) {
  if (accumulator_of(wide) == DType::f32) return widest<apply<float>>();
  return with_type(wide, []<class T>() { return fastest<apply<Wide<T>>>(); });
}

Move mover(DType dtype) {
  switch (bytes_of(dtype)) {
    case 1: return move<1>;
    case 2: return move<2>;
    case 4: return move<4>;
    case 8: return move<8>;
    default: return move<16>;
  }
}

MultiplyAdd multiply_adder(DType wide) {
  return with_type(wide, []<class T>() { return fastest<multiply_add<Wide<T>>>(); });
}

}  // namespace gemmet::detail::cpu
