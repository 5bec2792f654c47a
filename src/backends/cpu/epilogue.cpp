#include "backends/cpu/epilogue.hpp"

#include <algorithm>

#include "backends/cpu/convert.hpp"
#include "backends/cpu/numbers.hpp"
#include "backends/cpu/simd.hpp"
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
GEMMET_INLINE void add(const std::byte* terms, std::int64_t count, std::byte* values) {
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<T*>(values)[i] += reinterpret_cast<const T*>(terms)[i];
  }
}

GEMMET_INLINE void multiply(const std::byte* factors, std::int64_t count, std::byte* values) {
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<float*>(values)[i] *= reinterpret_cast<const float*>(factors)[i];
  }
}

Factor read(const Factor& factor) {
  if (factor.address == nullptr) return factor;
  const std::complex<double> stored = with_type(factor.dtype, [&]<class T>() {
    return std::complex<double>(static_cast<Wide<T>>(*static_cast<const T*>(factor.address)));
  });
  return {.value = factor.conjugate ? std::conj(stored) : stored};
}

}  // namespace

OutputLine output_line(const Problem& problem, const Dims& index, int dim, std::int64_t count) {
  OutputLine line;
  line.count = count;
  const bool has_sums = problem.is_product() || problem.kind == Kind::conv;
  for (const Slot slot : all_slots) {
    if (!problem[slot] || (has_sums && slot < Slot::bias)) continue;
    line.offsets[slot] = offset_of(index, problem[slot].strides);
    line.strides[slot] = problem[slot].stride(dim);
  }
  return line;
}

Epilogue::Epilogue(const Problem& problem)
    : out_bytes_(bytes_of(problem.out.dtype)),
      result_bytes_(bytes_of(sum_dtype(problem))),
      has_result_(problem.a.present),
      activates_first_(problem.kind == Kind::activate),
      activation_(problem.formula.activation) {
  if (problem.out.dtype == DType::i32) {
    narrow_ = carrier_writer(sum_dtype(problem), problem.out);
    return;
  }
  narrow_ = narrower(problem.out);
  activate_ = activator(problem.out.dtype);
  multiply_ = fastest<multiply>();
  if (sum_dtype(problem) != accumulator_of(problem.out.dtype)) {
    to_f32_ = carrier_writer(DType::f64, Operand{});
  }
  for (const Slot slot : {Slot::bias, Slot::residual, Slot::out, Slot::c, Slot::d}) {
    if (problem[slot]) widen_[slot] = widener(problem[slot]);
  }
  with_type(problem.out.dtype, [&]<class T>() {
    scale_ = fastest<scale<Wide<T>>>();
    add_ = fastest<add<Wide<T>>>();
  });
}

Arguments Epilogue::resolve(const Arguments& arguments) {
  Arguments resolved = arguments;
  resolved.alpha = read(arguments.alpha);
  resolved.beta = read(arguments.beta);
  return resolved;
}

void Epilogue::finish(const Arguments& arguments, std::byte* results,
                      const OutputLine& line) const {
  if (activate_ == nullptr) {
    return narrow_(results, line.count, arguments.data.out + (line.offsets.out * out_bytes_),
                   line.strides.out);
  }
  LineBuffer terms;
  LineBuffer narrowed;
  for (std::int64_t begin = 0; begin < line.count; begin += line_capacity) {
    const std::int64_t count = std::min(line_capacity, line.count - begin);
    std::byte* values = results + (begin * result_bytes_);
    const auto first_of = [&](Slot slot) {
      const std::int64_t bytes = slot > Slot::out ? bytes_of(DType::f32) : out_bytes_;
      return arguments.data[slot] + ((line.offsets[slot] + (begin * line.strides[slot])) * bytes);
    };
    const auto add_term = [&](Slot slot, std::complex<double> factor) {
      widen_[slot](first_of(slot), line.strides[slot], count, terms.data());
      if (factor != 1.0) scale_(factor, count, terms.data());
      add_(terms.data(), count, values);
    };
    if (to_f32_ != nullptr) {
      to_f32_(values, count, narrowed.data(), 1);
      values = narrowed.data();
    }
    for (const Slot slot : {Slot::c, Slot::d}) {
      if (widen_[slot] == nullptr) continue;
      widen_[slot](first_of(slot), line.strides[slot], count, terms.data());
      multiply_(terms.data(), count, values);
    }
    if (activates_first_) activate_(activation_, values, count, values);
    if (has_result_ && arguments.alpha.value != 1.0) scale_(arguments.alpha.value, count, values);
    if (arguments.beta.value != 0.0) add_term(Slot::out, arguments.beta.value);
    if (widen_.bias != nullptr) add_term(Slot::bias, 1);
    if (widen_.residual != nullptr) add_term(Slot::residual, 1);
    if (!activates_first_) activate_(activation_, values, count, values);
    if (values != first_of(Slot::out)) {
      narrow_(values, count, first_of(Slot::out), line.strides.out);
    }
  }
}

}  // namespace gemmet::detail::cpu
