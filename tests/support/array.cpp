#include "support/array.hpp"

#include <fmt/core.h>

#include <cstring>
#include <random>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "reference/layers.hpp"
#include "support/placement.hpp"

namespace gemmet::test {
namespace {

constexpr std::int64_t guard_elements = 256;
constexpr std::byte poison{0xff};

double largest_value(DType dtype) {
  return detail::is_floating(dtype) || detail::is_fp8(dtype) ? 1 : 100;
}

}  // namespace

Layout layout_for(DType dtype, const Dims& shape, const Placement& placement) {
  const Dims order =
      placement.order.empty() ? detail::row_major_order(shape.size()) : placement.order;
  Dims strides = shape;
  std::int64_t next = placement.step;
  for (int at = order.size() - 1; at >= 0; --at) {
    const int dim = static_cast<int>(order[at]);
    const unsigned bit = 1U << static_cast<unsigned>(dim);
    strides[dim] = (placement.reversed & bit) != 0 ? -next : next;
    if ((placement.repeated & bit) != 0) strides[dim] = 0;
    next = (next * std::max<std::int64_t>(shape[dim], 1)) + placement.gap;
  }
  return {dtype, shape, strides};
}

void write(const View& view, const Dims& index, std::complex<double> value) {
  const auto store = [&](auto element) {
    static_cast<decltype(element)*>(view.data())[detail::offset_of(index, view.strides())] =
        element;
  };
  if (view.is_conjugate()) value = std::conj(value);
  const std::complex<float> narrow{value};
  switch (view.dtype()) {
    case DType::f16: return store(Float16{narrow.real()});
    case DType::bf16: return store(BFloat16{narrow.real()});
    case DType::f8_e4m3: return store(Float8E4M3{narrow.real()});
    case DType::f8_e5m2: return store(Float8E5M2{narrow.real()});
    case DType::f32: return store(narrow.real());
    case DType::f64: return store(value.real());
    case DType::c64: return store(narrow);
    case DType::c128: return store(value);
    default: break;
  }
  // The largest double that i64 holds.
  const double whole =
      std::min(reference::converted(value, view.dtype()).value.real(), 0x1p63 - 1024);
  switch (view.dtype()) {
    case DType::i8: return store(static_cast<std::int8_t>(whole));
    case DType::u8: return store(static_cast<std::uint8_t>(whole));
    case DType::i32: return store(static_cast<std::int32_t>(whole));
    default: return store(static_cast<std::int64_t>(whole));
  }
}

Placement column_major(int rank) { return {.order = detail::column_major_order(rank)}; }
Placement channels_last(int rank) { return {.order = detail::channels_last_order(rank)}; }

Array::Array(Context& ctx, DType dtype, const Dims& shape, const Placement& placement,
             unsigned seed)
    : ctx_(ctx), layout_(layout_for(dtype, shape, placement)), conjugate_(placement.conjugate) {
  const std::int64_t count = layout_.element_count();
  const detail::Reach reach =
      count > 0 ? detail::reach_of(shape, layout_.strides()) : detail::Reach{};
  first_ = guard_elements + placement.offset - reach.lowest;
  is_element_.resize(first_ + reach.highest + 1 + guard_elements);
  initial_.resize(is_element_.size() * detail::bytes_of(dtype), poison);
  fetched_ = initial_;

  std::mt19937 generator{seed};
  const double most = largest_value(dtype);
  std::uniform_real_distribution<double> uniform{-most, most};
  const View view = initial();
  Dims index = detail::filled(shape.size(), 0);
  for (std::int64_t done = 0; done < count; ++done, detail::advance(index, shape)) {
    write(view, index, {uniform(generator), uniform(generator)});
    is_element_[first_ + detail::offset_of(index, layout_.strides())] = true;
  }
  memory_ = ctx.upload(ConstView{initial_});
}

View Array::view_of(Device device, void* storage) const {
  const View view{device, storage, initial_.size(), layout_, first_};
  return conjugate_ ? view.conj() : view;
}

void Array::edit(const std::function<std::complex<double>(std::complex<double>)>& change) {
  const View view = initial();
  std::vector<bool> is_done(is_element_.size());
  Dims index = detail::filled(view.rank(), 0);
  for (std::int64_t left = layout_.element_count(); left > 0;
       --left, detail::advance(index, view.shape())) {
    auto done = is_done[first_ + detail::offset_of(index, view.strides())];
    if (!done) write(view, index, change(reference::read(view, index)));
    done = true;
  }
}

void Array::make_integers(double most) {
  edit([factor = most / largest_value(layout_.dtype())](std::complex<double> value) {
    return std::complex{std::round(factor * value.real()), std::round(factor * value.imag())};
  });
}

void Array::reset() { ctx_.download(ConstView{initial_}, memory_); }

View Array::fetch() {
  ctx_.download(memory_, View{fetched_});
  return view_of(Device::cpu(), fetched_.data());
}

bool Array::guards_are_intact() const {
  const std::size_t element_bytes = fetched_.size() / is_element_.size();
  for (std::size_t at = 0; at < fetched_.size(); ++at) {
    if (fetched_[at] != poison && !is_element_[at / element_bytes]) return false;
  }
  return true;
}

std::string Array::text() const {
  return fmt::format("{} {} strides {} at {}{}", to_string(layout_.dtype()),
                     to_string(layout_.shape()), to_string(layout_.strides()),
                     first_ - guard_elements, conjugate_ ? " conjugated" : "");
}

}  // namespace gemmet::test
