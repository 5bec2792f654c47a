#pragma once

#include <complex>

#include "backends/cpu/common/numbers.hpp"
#include "families/epilogue.hpp"

namespace gemmet::detail::cpu {

/// Reads the scalar from memory if it was passed by address.
inline std::complex<double> value_of(const Factor& factor) {
  if (factor.address == nullptr) return factor.value;
  const std::complex<double> stored = with_type(factor.dtype, [&]<class T>() {
    return std::complex<double>(
        static_cast<Accumulator<T>>(*static_cast<const T*>(factor.address)));
  });
  return factor.conjugate ? std::conj(stored) : stored;
}

}  // namespace gemmet::detail::cpu
