#pragma once

#include <complex>
#include <gemmet/export.hpp>
#include <gemmet/view.hpp>
#include <type_traits>

namespace gemmet {

/// alpha or beta: a real or complex number, or one element in the device's memory.
/// The last form is read when the work runs, so a captured graph sees its current value.
class GEMMET_API Scalar {
 public:
  template <class Real>
    requires std::is_arithmetic_v<Real>
  constexpr Scalar(Real value) noexcept : value_(static_cast<double>(value)) {}

  template <class Real>
  constexpr Scalar(std::complex<Real> value) noexcept : value_(value) {}

  /// One floating-point or complex element.
  Scalar(const ConstView& element);
  Scalar(const Tensor& element) : Scalar(ConstView{element}) {}
  Scalar(const Tensor&& temporary) = delete;

  /// The number, when address() is null.
  constexpr std::complex<double> value() const noexcept { return value_; }
  /// The element's address, or null for a number.
  constexpr const void* address() const noexcept { return address_; }
  /// These three describe the element at address().
  constexpr DType dtype() const noexcept { return dtype_; }
  constexpr Device device() const noexcept { return device_; }
  constexpr bool is_conjugate() const noexcept { return conjugate_; }

 private:
  std::complex<double> value_;
  const void* address_ = nullptr;
  Device device_ = Device::cpu();
  DType dtype_ = DType::c128;
  bool conjugate_ = false;
};

}  // namespace gemmet
