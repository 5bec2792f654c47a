// Context::item. The conversion is done on the host, so it needs no kernel on any device.

#include <cstring>
#include <gemmet/context.hpp>

#include "core/dtypes.hpp"
#include "core/element_types.hpp"
#include "core/errors.hpp"
#include "runtime/context_state.hpp"

namespace gemmet {
namespace {

void check_item(const ConstView& element, Device device, DType wanted) {
  if (element.layout().element_count() != 1) {
    detail::refuse("element", "needs one element, not shape {}", to_string(element.shape()));
  }
  if (element.device() != device && element.device() != Device::cpu()) {
    detail::refuse("element", "is on {}, but the Context is on {}", to_string(element.device()),
                   to_string(device));
  }
  if (detail::is_complex(element.dtype()) && !detail::is_complex(wanted)) {
    detail::refuse("element", "is {}, so call item<std::complex<double>>",
                   to_string(element.dtype()));
  }
}

/// `value` is an int64_t or a complex double, one of which holds any element exactly.
template <class Wide>
void store(Wide value, DType dtype, void* destination) {
  detail::with_any_type(dtype, [&]<class T>() {
    const T result = detail::converted_on_host<T>(value);
    std::memcpy(destination, &result, sizeof result);
  });
}

}  // namespace

void Context::read_item(const ConstView& element, DType dtype, void* value) {
  check_item(element, device(), dtype);
  const detail::Submission submission{state()};
  submission.forbid_capture("return an item to the host");
  detail::with_any_type(element.dtype(), [&]<class T>() {
    T given{};
    if (element.device() == Device::cpu()) {
      submission.synchronize();  // An enqueued copy may still be writing it.
      std::memcpy(static_cast<void*>(&given), element.data(), sizeof given);
    } else {
      submission.queue().transfer(&given, element.data(), sizeof given);
      submission.synchronize();
    }
    if constexpr (std::is_integral_v<T>) {
      store(std::int64_t{given}, dtype, value);
    } else {
      const std::complex<double> number(given);
      store(element.is_conjugate() ? std::conj(number) : number, dtype, value);
    }
  });
}

}  // namespace gemmet
