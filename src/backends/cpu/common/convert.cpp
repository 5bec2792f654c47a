#include "backends/cpu/common/convert.hpp"

#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/simd.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

using Complex = std::complex<double>;

template <class T, class Intermediate, bool Conjugate = false>
GEMMET_INLINE void load(const std::byte* first, std::int64_t stride, std::int64_t count,
                        std::byte* buffer) {
  const T* const source = reinterpret_cast<const T*>(first);
  auto* const values = reinterpret_cast<Intermediate*>(buffer);
  const auto at = [source](std::int64_t offset) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): i8 is a number.
    return conjugated_if<Conjugate>(static_cast<Intermediate>(source[offset]));
  };
  if (stride == 1) {
    for (std::int64_t i = 0; i < count; ++i) values[i] = at(i);
  } else {
    for (std::int64_t i = 0; i < count; ++i) values[i] = at(i * stride);
  }
}

template <class T, class Intermediate, bool Conjugate = false>
GEMMET_INLINE void store(const std::byte* buffer, std::int64_t count, std::byte* first,
                         std::int64_t stride) {
  const auto* const values = reinterpret_cast<const Intermediate*>(buffer);
  T* const destination = reinterpret_cast<T*>(first);
  for (std::int64_t i = 0; i < count; ++i) {
    destination[i * stride] = conjugated_if<Conjugate>(converted_on_host<T>(values[i]));
  }
}

template <class Intermediate>
StoreRow storer_from(const Operand& operand) {
  return with_any_type(operand.dtype, [&]<class T>() -> StoreRow {
    if constexpr (requires { typename T::value_type; }) {
      return operand.conjugate ? store<T, Intermediate, true> : store<T, Intermediate>;
    } else if constexpr (std::is_floating_point_v<Intermediate>) {
      return dispatch_avx2<store<T, Intermediate>>();
    } else {
      return store<T, Intermediate>;
    }
  });
}

}  // namespace

DType intermediate_of(DType dtype) {
  if (is_complex(dtype)) return DType::c128;
  if (dtype == DType::i32 || dtype == DType::i64) return DType::i64;
  return dtype == DType::f64 ? DType::f64 : DType::f32;
}

LoadRow converting_loader(const Operand& operand) {
  switch (operand.dtype) {
    case DType::i8: return dispatch_avx2<load<std::int8_t, float>>();
    case DType::u8: return dispatch_avx2<load<std::uint8_t, float>>();
    case DType::f8_e4m3: return dispatch_avx2<load<Float8E4M3, float>>();
    case DType::f8_e5m2: return dispatch_avx2<load<Float8E5M2, float>>();
    case DType::i32: return load<std::int32_t, std::int64_t>;
    case DType::i64: return load<std::int64_t, std::int64_t>;
    case DType::c64:
      return operand.conjugate ? load<std::complex<float>, Complex, true>
                               : load<std::complex<float>, Complex>;
    default: return row_loader(operand);
  }
}

StoreRow converting_storer(DType intermediate, const Operand& operand) {
  if (accumulator_of(operand.dtype) == intermediate && is_floating(intermediate)) {
    return row_storer(operand);
  }
  switch (intermediate) {
    case DType::f32: return storer_from<float>(operand);
    case DType::f64: return storer_from<double>(operand);
    case DType::i64: return storer_from<std::int64_t>(operand);
    default: return storer_from<Complex>(operand);
  }
}

LoadRow i8_to_f64_loader() { return dispatch_avx2<load<std::int8_t, double>>(); }

}  // namespace gemmet::detail::cpu
