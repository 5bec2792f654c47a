#include "backends/cpu/common/epilogue.hpp"

#include <algorithm>

#include "backends/cpu/common/convert.hpp"
#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/simd.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T>
GEMMET_INLINE void scale(std::complex<double> factor, std::int64_t count, std::byte* values) {
  const T own = scalar_as<T>(factor);
  T* const typed = reinterpret_cast<T*>(values);
  for (std::int64_t i = 0; i < count; ++i) typed[i] = times(own, typed[i]);
}

template <class T>
GEMMET_INLINE void add(const std::byte* others, std::int64_t count, std::byte* values) {
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<T*>(values)[i] += reinterpret_cast<const T*>(others)[i];
  }
}

GEMMET_INLINE void multiply(const std::byte* factors, std::int64_t count, std::byte* values) {
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<float*>(values)[i] *= reinterpret_cast<const float*>(factors)[i];
  }
}

}  // namespace

RowEpilogue::RowEpilogue(const OutputOperands<Operand>& operands, DType accumulator,
                         Activation activation, FirstStep first_step)
    : operands_(operands),
      out_bytes_(bytes_of(operands.out.dtype)),
      accumulator_bytes_(bytes_of(accumulator)),
      first_step_(first_step),
      activation_(activation) {
  const Operand& out = operands.out;
  if (out.dtype == DType::i32) {
    store_ = converting_storer(accumulator, out);
    return;
  }
  load_ = operands.map([](const Operand& one) { return one ? row_loader(one) : nullptr; });
  store_ = row_storer(out);
  activate_ = row_activator(out.dtype);
  multiply_ = dispatch_avx2<multiply>();
  if (accumulator != accumulator_of(out.dtype)) {
    to_f32_ = converting_storer(DType::f64, {.dtype = DType::f32, .shape = {}, .strides = {}});
  }
  with_type(out.dtype, [&]<class T>() {
    scale_ = dispatch_avx2<scale<Accumulator<T>>>();
    add_ = dispatch_avx2<add<Accumulator<T>>>();
  });
}

OutputRow RowEpilogue::row_at(const Dims& index, int dim, std::int64_t count) const {
  return {
      operands_.map([&](const Operand& one) { return one ? offset_of(index, one.strides) : 0; }),
      operands_.map([&](const Operand& one) { return one.stride(dim); }), count};
}

void RowEpilogue::apply(const EpilogueParams& params, std::byte* accumulators,
                        const OutputRow& row) const {
  const auto& [data, alpha, beta] = params;
  const auto& [offsets, strides, length] = row;
  if (activate_ == nullptr) {
    return store_(accumulators, length, data.out + (offsets.out * out_bytes_), strides.out);
  }
  const std::int64_t bias_bytes = bytes_of(operands_.bias.dtype);
  RowBuffer loaded;
  RowBuffer narrowed;
  for (std::int64_t begin = 0; begin < length; begin += row_capacity) {
    const std::int64_t count = std::min(row_capacity, length - begin);
    std::byte* values = accumulators + (begin * accumulator_bytes_);
    const auto multiply_by = [&](LoadRow load, const std::byte* first, std::int64_t offset,
                                 std::int64_t stride) {
      if (load == nullptr) return;
      load(first + ((offset + (begin * stride)) * bytes_of(DType::f32)), stride, count,
           loaded.data());
      multiply_(loaded.data(), count, values);
    };
    const auto add_addend = [&](LoadRow load, const std::byte* first, std::int64_t bytes,
                                std::int64_t offset, std::int64_t stride,
                                std::complex<double> factor = 1) {
      if (load == nullptr) return;
      load(first + ((offset + (begin * stride)) * bytes), stride, count, loaded.data());
      if (factor != 1.0) scale_(factor, count, loaded.data());
      add_(loaded.data(), count, values);
    };
    if (to_f32_ != nullptr) {
      to_f32_(values, count, narrowed.data(), 1);
      values = narrowed.data();
    }
    multiply_by(load_.a_scale, data.a_scale, offsets.a_scale, strides.a_scale);
    multiply_by(load_.b_scale, data.b_scale, offsets.b_scale, strides.b_scale);
    const bool activates_first = first_step_ == FirstStep::activate_and_scale;
    if (activates_first) activate_(activation_, values, count, values);
    if (first_step_ != FirstStep::none && alpha != 1.0) scale_(alpha, count, values);
    if (beta != 0.0) add_addend(load_.out, data.out, out_bytes_, offsets.out, strides.out, beta);
    add_addend(load_.bias, data.bias, bias_bytes, offsets.bias, strides.bias);
    add_addend(load_.residual, data.residual, out_bytes_, offsets.residual, strides.residual);
    if (!activates_first) activate_(activation_, values, count, values);
    std::byte* const out = data.out + ((offsets.out + (begin * strides.out)) * out_bytes_);
    if (values != out) store_(values, count, out, strides.out);
  }
}

}  // namespace gemmet::detail::cpu
