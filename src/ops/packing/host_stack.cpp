#include "ops/packing/host_stack.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "ops/checks.hpp"

namespace gemmet::detail {

void check_reachable(const Context& ctx, const ConstView& view, std::string_view name) {
  if (view.device() != Device::cpu()) check_device(view.device(), ctx.device(), name);
}

void check_floats(const ConstView& view, std::string_view name) {
  if (!is_floating(view.dtype()) || is_complex(view.dtype())) {
    refuse(name, "must be f16, bf16, f32 or f64, not {}", to_string(view.dtype()));
  }
}

void check_matrices(const Context& ctx, const ConstView& view, std::string_view name,
                    std::string_view dims) {
  check_reachable(ctx, view, name);
  if (view.rank() != 2 && view.rank() != 3) {
    refuse(name, "needs shape [{0}] or [experts, {0}], not {1}", dims, to_string(view.shape()));
  }
}

ConstView as_stack(const ConstView& view) {
  return view.rank() == 3 ? view : view.broadcast_to(joined({1}, view.shape()));
}

HostStack::HostStack(Context& ctx, const ConstView& matrices) : dtype_(matrices.dtype()) {
  ConstView view = as_stack(matrices);
  if (view.device() != Device::cpu() && count_of(view.shape()) > 0) {
    const Dims order = order_of(view.shape(), view.strides());
    copy_ =
        Context{Device::cpu()}.empty({dtype_, view.shape(), dense_strides(view.shape(), order)});
    ctx.download(view, copy_);
    view = copy_.view();
  }
  first_ = view.data();
  std::ranges::copy(view.shape(), shape_.begin());
  // An empty array's address may be null, which no offset must move.
  if (count_of(view.shape()) > 0) std::ranges::copy(view.strides(), strides_.begin());
  if (accumulator_of(dtype_) == DType::f32) {
    Operand operand;
    operand.dtype = dtype_;
    load_ = cpu::row_loader(operand);
  }
}

void HostStack::read(std::int64_t matrix, std::int64_t index, float* values) const {
  if (columns() == 0) return;
  if (load_ != nullptr) {
    const std::int64_t offset = (matrix * strides_[0]) + (index * strides_[1]);
    load_(static_cast<const std::byte*>(first_) + (offset * bytes_of(dtype_)), column_stride(),
          columns(), reinterpret_cast<std::byte*>(values));
    return;
  }
  const auto* const source = row<double>(matrix, index);
  for (std::int64_t i = 0; i < columns(); ++i) {
    values[i] = static_cast<float>(source[i * column_stride()]);
  }
}

}  // namespace gemmet::detail
