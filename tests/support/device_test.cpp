#include "support/device_test.hpp"

#include <gemmet/vendor/rocblas.hpp>

#include "core/strides.hpp"
#include "reference/reference.hpp"
#include "support/array.hpp"

namespace gemmet::test {

bool lacks_sums(Device device, DType dtype) {
  return device.kind() == DeviceKind::rocm && dtype == DType::bf16 &&
         vendor::rocblas::version().major < 3;
}

void WithContext::open(Device device) {
  try {
    context_ = std::make_unique<Context>(device);
  } catch (const Unavailable& absence) {
    const char* const needed = secure_getenv("GEMMET_TEST_NEEDS");
    if (needed != nullptr && Device::parse(needed) == device) FAIL() << absence.what();
    GTEST_SKIP() << absence.what();
  }
}

Tensor WithContext::tensor(const Floats& values, const Layout& layout) {
  Tensor on_host = Context{Device::cpu()}.empty(layout);
  if (std::ssize(values) != layout.element_count()) throw std::logic_error("wrong count of values");
  Dims index = detail::filled(layout.rank(), 0);
  for (const float value : values) {
    write(on_host, index, value);
    detail::advance(index, layout.shape());
  }
  return ctx().upload(on_host);
}

Tensor WithContext::tensor(const Floats& values, const Dims& shape, DType dtype) {
  return tensor(values, Layout{dtype, shape});
}

Tensor WithContext::full(float value, const Dims& shape, DType dtype) {
  const Tensor one = tensor({value}, Dims{}, dtype);
  Tensor all = ctx().empty(dtype, shape);
  ctx().copy(one.broadcast_to(shape), all);
  return all;
}

Floats WithContext::values(const ConstView& view) {
  Tensor on_host = Context{Device::cpu()}.empty(view.dtype(), view.shape());
  ctx().download(view, on_host);
  Floats result(static_cast<std::size_t>(view.layout().element_count()));
  Dims index = detail::filled(view.rank(), 0);
  for (float& value : result) {
    value = static_cast<float>(reference::read(on_host, index).real());
    detail::advance(index, view.shape());
  }
  return result;
}

}  // namespace gemmet::test
