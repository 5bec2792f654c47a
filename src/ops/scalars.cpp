#include "ops/scalars.hpp"

#include "core/dtypes.hpp"
#include "ops/checks.hpp"

namespace gemmet::detail {

Factor element_of(const Scalar& scalar, std::string_view name, const ConstView& out,
                  std::string_view out_name) {
  const bool is_number = scalar.address() == nullptr;
  if (!is_complex(out.dtype()) &&
      (is_number ? scalar.value().imag() != 0 : is_complex(scalar.dtype()))) {
    refuse(name, "is complex, but {} is {}", out_name, to_string(out.dtype()));
  }
  if (is_number) return {scalar.value()};
  check_device(scalar.device(), out.device(), name);
  check_apart(scalar.address(), Layout{scalar.dtype(), {}}, name, out, out_name);
  return {scalar.value(), scalar.address(), scalar.dtype(), scalar.is_conjugate()};
}

Factor factor_of(const Scalar& scalar, std::string_view name, const ConstView& out,
                 std::string_view out_name) {
  const Factor factor = element_of(scalar, name, out, out_name);
  std::complex<double> value = scalar.value();
  // The host's own elements can be read now. Only these two dtypes outrange f32.
  if (scalar.address() != nullptr && scalar.device() == Device::cpu() &&
      real_part_of(scalar.dtype()) == DType::f64) {
    const auto* const parts = static_cast<const double*>(scalar.address());
    value = {parts[0], is_complex(scalar.dtype()) ? parts[1] : 0};
  }
  check_range(value, out.dtype(), name);
  return factor;
}

Scalars scalars_of(const Scalar& alpha, const Scalar& beta, const ConstView& out,
                   std::string_view out_name) {
  // The defaults need no check.
  static constexpr Scalars defaults;
  if (alpha_use(alpha) == ScalarUse::none && beta_use(beta) == ScalarUse::none) return defaults;
  if (out.dtype() == DType::i32 && alpha_use(alpha) != ScalarUse::none) {
    refuse_beside_integers("alpha");
  }
  return {factor_of(alpha, "alpha", out, out_name), factor_of(beta, "beta", out, out_name)};
}

void refuse_beside_integers(std::string_view name) {
  refuse(name, "needs a floating-point out, as i32 takes the bare sums");
}

}  // namespace gemmet::detail
