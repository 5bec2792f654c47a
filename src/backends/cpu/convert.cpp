#include "backends/cpu/convert.hpp"

#include "backends/cpu/numbers.hpp"
#include "backends/cpu/simd.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

using Complex = std::complex<double>;

template <class T, class Carrier, bool Conjugate = false>
GEMMET_INLINE void read(const std::byte* first, std::int64_t stride, std::int64_t count,
                        std::byte* carried) {
  const T* const source = reinterpret_cast<const T*>(first);
  auto* const values = reinterpret_cast<Carrier*>(carried);
  const auto at = [source](std::int64_t offset) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): i8 is a number.
    return conjugated_if<Conjugate>(static_cast<Carrier>(source[offset]));
  };
  if (stride == 1) {
    for (std::int64_t i = 0; i < count; ++i) values[i] = at(i);
  } else {
    for (std::int64_t i = 0; i < count; ++i) values[i] = at(i * stride);
  }
}

template <class T, class Carrier, bool Conjugate = false>
GEMMET_INLINE void write(const std::byte* carried, std::int64_t count, std::byte* first,
                         std::int64_t stride) {
  const auto* const values = reinterpret_cast<const Carrier*>(carried);
  T* const destination = reinterpret_cast<T*>(first);
  for (std::int64_t i = 0; i < count; ++i) {
    destination[i * stride] = conjugated_if<Conjugate>(converted_on_host<T>(values[i]));
  }
}

template <class Carrier>
Narrow writer_from(const Operand& operand) {
  return with_any_type(operand.dtype, [&]<class T>() -> Narrow {
    if constexpr (requires { typename T::value_type; }) {
      return operand.conjugate ? write<T, Carrier, true> : write<T, Carrier>;
    } else if constexpr (std::is_floating_point_v<Carrier>) {
      return fastest<write<T, Carrier>>();
    } else {
      return write<T, Carrier>;
    }
  });
}

}  // namespace

DType carrier_of(DType dtype) {
  if (is_complex(dtype)) return DType::c128;
  if (dtype == DType::i32 || dtype == DType::i64) return DType::i64;
  return dtype == DType::f64 ? DType::f64 : DType::f32;
}

Widen carrier_reader(const Operand& operand) {
  switch (operand.dtype) {
    case DType::i8: return fastest<read<std::int8_t, float>>();
    case DType::u8: return fastest<read<std::uint8_t, float>>();
    case DType::f8_e4m3: return fastest<read<Float8E4M3, float>>();
    case DType::f8_e5m2: return fastest<read<Float8E5M2, float>>();
    case DType::i32: return read<std::int32_t, std::int64_t>;
    case DType::i64: return read<std::int64_t, std::int64_t>;
    case DType::c64:
      return operand.conjugate ? read<std::complex<float>, Complex, true>
                               : read<std::complex<float>, Complex>;
    default: return widener(operand);
  }
}

Narrow carrier_writer(DType carrier, const Operand& operand) {
  if (accumulator_of(operand.dtype) == carrier && is_floating(carrier)) return narrower(operand);
  switch (carrier) {
    case DType::f32: return writer_from<float>(operand);
    case DType::f64: return writer_from<double>(operand);
    case DType::i64: return writer_from<std::int64_t>(operand);
    default: return writer_from<Complex>(operand);
  }
}

DType sum_dtype(const Problem& problem) {
  if (problem.kind != Kind::scaled_matmul) return accumulator_of(problem.out.dtype);
  // Products of i8 reach 2^14, and f32 holds every integer up to 2^24.
  return problem.a.dtype == DType::i8 && problem.a.size(-1) > 1024 ? DType::f64 : DType::f32;
}

Widen factor_reader(const Problem& problem, Slot slot) {
  if (problem.kind != Kind::scaled_matmul) return widener(problem[slot]);
  return sum_dtype(problem) == DType::f64 ? fastest<read<std::int8_t, double>>()
                                          : carrier_reader(problem[slot]);
}

}  // namespace gemmet::detail::cpu
