#include "backends/rocm/common/calls.hpp"

#include <cstring>

#include "core/dtypes.hpp"
#include "core/element_types.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::rocm {

rocblas::Output native_operand(const Operand& operand, std::byte* first, std::int64_t step,
                               std::int64_t batch_stride) {
  const std::size_t bytes = Layout{operand.dtype, operand.shape, operand.strides}.span_bytes();
  if (bytes > 0) first += reach_of(operand.shape, operand.strides).lowest * bytes_of(operand.dtype);
  return {rocblas::data_type(operand.dtype), {first, bytes}, step, batch_stride};
}

rocblas::Output native_vector(const Operand& vector, std::byte* first) {
  return native_operand(vector, first, vector.size(0) > 1 ? vector.stride(0) : 1);
}

std::complex<double> value_of(const Factor& factor, const hip::Stream& stream) {
  if (factor.address == nullptr) return factor.value;
  if (stream.is_capturing()) {
    throw Unsupported(
        "on AMD this call reads its scalars back from the device, and cannot be captured");
  }
  const auto value = with_any_type(factor.dtype, [&]<class T>() {
    T element{};
    hip::copy({factor.address, sizeof element}, {&element, sizeof element}, stream);
    stream.synchronize();
    if constexpr (std::is_arithmetic_v<T>) {
      return std::complex{static_cast<double>(element)};
    } else if constexpr (sizeof element <= 2) {
      return std::complex<double>{static_cast<float>(element)};
    } else {
      return std::complex<double>{element};
    }
  });
  return factor.conjugate ? std::conj(value) : value;
}

void store_words(std::span<const std::byte> bytes, std::byte* destination,
                 const hip::Stream& stream) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(std::uint32_t)) {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    hip::fill_words({destination + at, sizeof word}, word, stream);
  }
}

}  // namespace gemmet::detail::rocm
