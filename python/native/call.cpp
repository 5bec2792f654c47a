#include "call.hpp"

#include <algorithm>

#include "core/strides.hpp"

namespace gemmet::python {
namespace {

bool is_channels_last(const ConstView& x) {
  if (x.rank() < 3 || x.shape()[1] <= 1 || x.strides()[1] != 1) return false;
  return std::any_of(x.shape().begin() + 2, x.shape().end(), [](auto size) { return size > 1; });
}

/// The dimensions by falling stride, or nothing if that is row-major. As in NumPy and PyTorch, one
/// that is broadcast or has one element keeps its place.
std::optional<Dims> memory_order(const ConstView& x) {
  const auto step = [&](std::int64_t dim) {
    return x.shape()[static_cast<int>(dim)] > 1 ? std::abs(x.strides()[static_cast<int>(dim)]) : 0;
  };
  Dims order = detail::row_major_order(x.rank());
  for (int outer = 0; outer < x.rank(); ++outer) {
    for (int inner = outer + 1; inner < x.rank() && step(order[outer]) != 0; ++inner) {
      if (step(order[inner]) > step(order[outer])) std::swap(order[outer], order[inner]);
    }
  }
  return std::ranges::is_sorted(order) ? std::nullopt : std::optional{order};
}

}  // namespace

Call::~Call() {
  for (const Slot& slot : used()) slot.entry.~Entry();
}

View Call::add(Given value, std::string_view name, bool is_written, bool is_new) {
  return keep(read_array(framework_for(value, name), value, name, is_written), name, is_written,
              is_new);
}

View Call::keep(Array&& array, std::string_view name, bool is_written, bool is_new) {
  const Entry& entry =
      *new (&slots_.at(count_).entry) Entry{std::move(array), name, is_written, is_new};
  ++count_;
  const Device device = entry.view.device();
  if (device == Device::cpu()) return entry.view;
  if (first_on_gpu_ == nullptr) {
    first_on_gpu_ = &entry;
    device_ = device;
    stream_ = current_stream(*entry.framework, device);
  } else if (device == device_ && entry.framework != first_on_gpu_->framework &&
             current_stream(*entry.framework, device) != stream_) {
    refuse(name, "is of a framework whose current stream is not that of " +
                     std::string{first_on_gpu_->name});
  }
  return entry.view;
}

std::optional<ConstView> Call::optional_input(Given value, std::string_view name) {
  if (value.is_none()) return std::nullopt;
  return input(value, name);
}

std::optional<View> Call::optional_output(Given value, std::string_view name) {
  if (value.is_none()) return std::nullopt;
  return output(value, name);
}

Scalar Call::scalar(Given value, std::string_view name) {
  if (!is_array(value)) return complex_of(value, name);
  Array array = read_array(framework_for(value, name), value, name, false);
  if (array.view.layout().element_count() != 1) {
    refuse(name, "needs one element, not shape " + to_string(array.view.shape()));
  }
  if (array.view.device() == Device::cpu()) return complex_of(array.owner.attr("item")(), name);
  const View element = keep(std::move(array), name, false);
  try {
    return ConstView{element};
  } catch (const InvalidArgument&) {
    refuse(name, "on a GPU needs 16 bits or more of floating point, not " +
                     std::string{to_string(element.dtype())});
  }
}

Scalar Call::beta(Given value, Given out) {
  const Scalar factor = scalar(value, "beta");
  if ((out.is_none() || is_wish(out)) && (factor.address() != nullptr || factor.value() != 0.0)) {
    refuse("beta", "scales out, and none was given");
  }
  return factor;
}

View Call::make(Given wish, std::string_view name, const Dims& shape, const Like& like) {
  std::optional<Dims> order;
  if (like.format != nullptr) {
    order = memory_order(*like.format);
  } else if (like.keeps_format && is_channels_last(first().view)) {
    order = detail::channels_last_order(shape.size());
  }
  nb::object dtype = nb::none();
  if (!wish.is_none() && !wish.is(Py_True)) {
    dtype = nb::borrow(wish);
  } else if (like.dtype != nullptr) {
    dtype = nb::str(like.dtype);
  }
  const Array& kind = like.kind != nullptr ? *like.kind : first();
  return add(empty_array(kind, shape, dtype, order), name, true, true);
}

Given Call::in_gradients(const char* name) const {
  PyObject* const found = PyDict_GetItemString(gradients_.ptr(), name);
  return found != nullptr ? found : Py_None;
}

nb::dict Call::written() const {
  nb::dict arrays;
  for (const Slot& slot : used()) {
    const Entry& entry = slot.entry;
    if (entry.is_written) {
      arrays[nb::str(entry.name.data(), entry.name.size())] = entry.owner;
    }
  }
  return arrays;
}

nb::object Call::finish() {
  for (const Slot& slot : used()) {
    const Entry& entry = slot.entry;
    if (entry.is_written && !entry.is_new) note_write(*entry.framework, entry.owner);
  }
  return std::move(result_);
}

}  // namespace gemmet::python
