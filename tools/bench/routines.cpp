#include "bench/routines.hpp"

namespace gemmet::tools {
namespace {

using enum Routine::Name;

const blas::TrsmOptions solving{.alpha = routine_alpha};

}  // namespace

void run(Context& ctx, const Routine& routine, const Operands& operands) {
  const auto& [a, b, out] = std::tie(operands.a, operands.b, operands.out);
  switch (routine.name) {
    case asum: return blas::asum(ctx, a, out);
    case nrm2: return blas::nrm2(ctx, a, out);
    case iamax: return blas::iamax(ctx, a, out);
    case dot: return blas::dot(ctx, a, b, out);
    case dotc: return blas::dotc(ctx, a, b, out);
    case axpy: return blas::axpy(ctx, routine_alpha, a, out);
    case scal: return blas::scal(ctx, routine_alpha, out);
    case swap:
      return blas::swap(ctx, out.slice(0, 0, 1).reshape({-1}), out.slice(0, 1, 2).reshape({-1}));
    case copy: return blas::copy(ctx, a, out);
    case gemv: return blas::gemv(ctx, a, b, out, {.alpha = routine_alpha});
    case ger: return blas::ger(ctx, a, b, out, {.alpha = routine_alpha});
    case syrk: return blas::syrk(ctx, a, out, {.alpha = routine_alpha});
    case trsm: return blas::trsm(ctx, a, out, solving);
  }
}

reference::Expected expect(const Routine& routine, const Operands& on_host, const Dims& index) {
  const auto& [a, b, out] = std::tie(on_host.a, on_host.b, on_host.out);
  const ConstView initial = on_host.initial.value_or(out);
  switch (routine.name) {
    case asum: return reference::asum(a, out.dtype());
    case nrm2: return reference::nrm2(a, out.dtype());
    case iamax: return reference::iamax(a);
    case dot: return reference::dot(a, b, out.dtype());
    case dotc: return reference::dot(a.conj(), b, out.dtype());
    case axpy: return reference::axpy(routine_alpha, a, &initial, index[0]);
    case scal: return reference::axpy(routine_alpha, initial, nullptr, index[0]);
    case swap: return {reference::read(initial, {1 - index[0], index[1]})};
    case copy: return {reference::read(a, index)};
    case gemv:
      return reference::matmul(a, b.reshape({-1, 1}), out, {.alpha = routine_alpha}, {index[0], 0});
    case ger:
      return reference::matmul(a.reshape({-1, 1}), b.reshape({1, -1}), initial,
                               {.alpha = routine_alpha, .beta = 1}, index);
    case syrk: return reference::syrk(a, initial, {.alpha = routine_alpha}, index);
    default: return reference::trsm(a, initial, solving, index);
  }
}

}  // namespace gemmet::tools
