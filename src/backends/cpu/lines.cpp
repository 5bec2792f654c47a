#include "backends/cpu/lines.hpp"

#include <algorithm>
#include <cstring>

#include "backends/cpu/numbers.hpp"
#include "backends/cpu/simd.hpp"
#include "core/activation_math.hpp"
#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

template <class T, bool Conjugate>
GEMMET_INLINE void widen(const std::byte* first, std::int64_t stride, std::int64_t count,
                         std::byte* wide) {
  const T* const source = reinterpret_cast<const T*>(first);
  auto* const values = reinterpret_cast<Wide<T>*>(wide);
  const auto at = [source](std::int64_t offset) {
    return conjugated_if<Conjugate>(static_cast<Wide<T>>(source[offset]));
  };
  if (stride == 0) {
    const Wide<T> value = at(0);
    for (std::int64_t i = 0; i < count; ++i) values[i] = value;
  } else if (stride == 1) {
    std::int64_t i = 0;
    if constexpr (std::is_same_v<T, Float16>) i = widen_f16_in_bulk(source, count, values);
    for (; i < count; ++i) values[i] = at(i);
  } else {
    for (std::int64_t i = 0; i < count; ++i) values[i] = at(i * stride);
  }
}

template <class T, bool Conjugate>
GEMMET_INLINE void narrow(const std::byte* wide, std::int64_t count, std::byte* first,
                          std::int64_t stride) {
  const auto* const values = reinterpret_cast<const Wide<T>*>(wide);
  T* const destination = reinterpret_cast<T*>(first);
  if (stride == 1) {
    std::int64_t i = 0;
    if constexpr (std::is_same_v<T, Float16>) i = narrow_f16_in_bulk(values, count, destination);
    for (; i < count; ++i) destination[i] = static_cast<T>(conjugated_if<Conjugate>(values[i]));
  } else {
    for (std::int64_t i = 0; i < count; ++i) {
      destination[i * stride] = static_cast<T>(conjugated_if<Conjugate>(values[i]));
    }
  }
}

template <std::int64_t Bytes>
void move(const std::byte* source, std::int64_t source_stride, std::int64_t count,
          std::byte* destination, std::int64_t destination_stride) {
  if (source_stride == 1 && destination_stride == 1) {
    std::memmove(destination, source, static_cast<std::size_t>(count * Bytes));
    return;
  }
  if (source_stride == 0 && destination_stride == 1) {
    std::array<std::byte, Bytes> element;
    std::memcpy(element.data(), source, Bytes);
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(destination + (i * Bytes), element.data(), Bytes);
    }
    return;
  }
  for (std::int64_t i = 0; i < count; ++i) {
    std::memmove(destination + (i * destination_stride * Bytes),
                 source + (i * source_stride * Bytes), Bytes);
  }
}

template <class T>
GEMMET_INLINE void multiply_add(const std::byte* x, const std::byte* y, std::int64_t count,
                                std::byte* sum) {
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<T*>(sum)[i] +=
        times(reinterpret_cast<const T*>(x)[i], reinterpret_cast<const T*>(y)[i]);
  }
}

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

template <class T>
GEMMET_INLINE void apply(Activation activation, const std::byte* values, std::int64_t count,
                         std::byte* results) {
  if constexpr (is_real<T>) {
    activate_all(activation.kind(), static_cast<T>(activation.parameter()),
                 reinterpret_cast<const T*>(values), static_cast<int>(count),
                 reinterpret_cast<T*>(results));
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

Widen widener(const Operand& operand) {
  return with_type(operand.dtype, [&]<class T>() {
    return operand.conjugate ? fastest<widen<T, !is_real<T>>>() : fastest<widen<T, false>>();
  });
}

Narrow narrower(const Operand& operand) {
  return with_type(operand.dtype, [&]<class T>() {
    return operand.conjugate ? fastest<narrow<T, !is_real<T>>>() : fastest<narrow<T, false>>();
  });
}

Activate activator(DType wide) {
  return with_type(wide, []<class T>() { return fastest<apply<Wide<T>>>(); });
}

Move mover(DType dtype) {
  switch (bytes_of(dtype)) {
    case 1: return move<1>;
    case 2: return move<2>;
    case 4: return move<4>;
    case 8: return move<8>;
    default: return move<16>;
  }
}

MultiplyAdd multiply_adder(DType wide) {
  return with_type(wide, []<class T>() { return fastest<multiply_add<Wide<T>>>(); });
}

OutputLine output_line(const Problem& problem, const Dims& index, int dim, std::int64_t count) {
  OutputLine line;
  line.count = count;
  const bool has_sums = problem.kind == Kind::matmul || problem.kind == Kind::conv;
  for (const Slot slot : all_slots) {
    if (!problem[slot] || (has_sums && slot < Slot::bias)) continue;
    line.offsets[slot] = offset_of(index, problem[slot].strides);
    line.strides[slot] = problem[slot].stride(dim);
  }
  return line;
}

Epilogue::Epilogue(const Problem& problem)
    : out_bytes_(bytes_of(problem.out.dtype)),
      wide_bytes_(bytes_of(accumulator_of(problem.out.dtype))),
      has_result_(problem.a.present),
      activates_first_(problem.kind == Kind::activate),
      activation_(problem.formula.activation),
      narrow_(narrower(problem.out)),
      activate_(activator(problem.out.dtype)) {
  for (const Slot slot : {Slot::bias, Slot::residual, Slot::out}) {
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
  LineBuffer terms;
  for (std::int64_t begin = 0; begin < line.count; begin += line_capacity) {
    const std::int64_t count = std::min(line_capacity, line.count - begin);
    std::byte* const values = results + (begin * wide_bytes_);
    const auto first_of = [&](Slot slot) {
      return arguments.data[slot] +
             ((line.offsets[slot] + (begin * line.strides[slot])) * out_bytes_);
    };
    const auto add_term = [&](Slot slot, std::complex<double> factor) {
      widen_[slot](first_of(slot), line.strides[slot], count, terms.data());
      if (factor != 1.0) scale_(factor, count, terms.data());
      add_(terms.data(), count, values);
    };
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
