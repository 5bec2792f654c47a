// OpenBLAS through its Fortran interface, which takes every argument by address whatever the dtype.

#include <fmt/core.h>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "families/routine.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::tools {
namespace {

using enum RoutineName;

std::string symbol_of(RoutineName name, DType dtype) {
  if (detail::is_16_bit_float(dtype)) {
    throw Unsupported(fmt::format("OpenBLAS takes no {}", to_string(dtype)));
  }
  const bool is_single = detail::real_part_of(dtype) == DType::f32;
  const bool is_complex = detail::is_complex(dtype);
  const char real = is_single ? 's' : 'd';
  const char letter = is_complex ? "zc"[static_cast<int>(is_single)] : real;
  if (name == iamax) return fmt::format("i{}amax_", letter);
  if (!is_complex) return fmt::format("{}{}_", letter, name_of(name == dotc ? dot : name));
  if (name <= nrm2) return fmt::format("{}{}{}_", real, letter, name_of(name));
  return fmt::format("{}{}{}_", letter, name_of(name), name == dot || name == ger ? "u" : "");
}

template <class Result = void, class... Values>
Result call(void* function, const Values*... values) {
  return reinterpret_cast<Result (*)(const Values*...)>(function)(values...);
}

template <class... Values>
void call_into(const View& out, void* function, const Values*... values) {
  const auto store = [&]<class T>(T /*type*/) {
    *static_cast<T*>(out.data()) = call<T>(function, values...);
  };
  switch (out.dtype()) {
    case DType::f32: return store(float{});
    case DType::f64: return store(double{});
    case DType::c64: return store(std::complex<float>{});
    default: return store(std::complex<double>{});
  }
}

}  // namespace

Baseline openblas_routine(const Routine& routine) {
  const RoutineShape& shape = routine.shape;
  if (std::max({shape.n, shape.m, shape.increment}) > detail::int32_limit) {
    throw Unsupported("OpenBLAS counts in 32 bits");
  }
  void* const function = vendor::openblas::symbol(symbol_of(shape.name, routine.dtype));
  const bool is_single = detail::real_part_of(routine.dtype) == DType::f32;

  return {"OpenBLAS", [=](const Operands& operands) {
            vendor::openblas::restore_threads();
            static constexpr std::array<std::complex<float>, 2> floats{routine_alpha, 0};
            static constexpr std::array<std::complex<double>, 2> doubles{routine_alpha, 0};
            const void* const alpha =
                is_single ? static_cast<const void*>(floats.data()) : doubles.data();
            const void* const zero = &doubles[1];
            const auto n = static_cast<int>(shape.n);
            const auto m = static_cast<int>(shape.m);
            const auto step = static_cast<int>(shape.increment);
            const void* const a = operands[Routine::first].data();
            const void* const b = operands[Routine::second].data();
            const View& out = operands.out;
            switch (shape.name) {
              case asum:
              case nrm2: return call_into(out, function, &n, a, &step);
              case iamax:
                *static_cast<std::int64_t*>(out.data()) = call<int>(function, &n, a, &step) - 1;
                return;
              case dot:
              case dotc: return call_into(out, function, &n, a, &step, b, &step);
              case axpy: return call(function, &n, alpha, a, &step, out.data(), &step);
              case scal: return call(function, &n, alpha, out.data(), &step);
              case swap:
                return call(function, &n, out.data(), &step, out.slice(0, 1, 2).data(), &step);
              case copy: return call(function, &n, a, &step, out.data(), &step);
              case gemv:
                return call(function, "N", &m, &n, alpha, a, &m, b, &step, zero, out.data(), &step);
              case ger: return call(function, &m, &n, alpha, a, &step, b, &step, out.data(), &m);
              case syrk:
                return call(function, "L", "N", &n, &m, alpha, a, &n, zero, out.data(), &n);
              case trsm:
                return call(function, "L", "L", "N", "N", &m, &n, alpha, a, &m, out.data(), &m);
            }
          }};
}

}  // namespace gemmet::tools
