#include "bench/cublas_handles.hpp"
#include "families/routine.hpp"

namespace gemmet::tools {

Baseline cublas_routine(Rig& rig, const Routine& routine) {
  namespace cublas = vendor::cublas;
  using enum RoutineName;
  cublas::Handle& own = rig.get<CublasHandles>().handle;
  const cublas::DataType type = cublas::data_type(routine.dtype);
  const auto enqueue = [shape = routine.shape, &api = cublas::api().routines(type),
                        handle = own.native(),
                        factor = vendor::NativeScalar{cublas::Scalar{routine_alpha}, type, "alpha"},
                        zero = vendor::NativeScalar{cublas::Scalar{0}, type, "beta"}](
                           const Operands& operands) {
    const auto [name, n, m, step, offset] = shape;
    const void* const alpha = factor.address();
    const void* const a = operands[Routine::first].data();
    const void* const b = operands[Routine::second].data();
    void* const out = operands.out.data();
    switch (name) {
      case asum: return api.asum(handle, n, a, step, out);
      case nrm2: return api.nrm2(handle, n, a, step, out);
      case iamax: return api.iamax(handle, n, a, step, static_cast<std::int64_t*>(out));
      case dot: return api.dot(handle, n, a, step, b, step, out);
      case dotc: return api.dotc(handle, n, a, step, b, step, out);
      case axpy: return api.axpy(handle, n, alpha, a, step, out, step);
      case scal: return api.scal(handle, n, alpha, out, step);
      case swap: return api.swap(handle, n, out, step, operands.out.slice(0, 1, 2).data(), step);
      case copy: return api.copy(handle, n, a, step, out, step);
      case gemv:
        return api.gemv(handle, CUBLAS_OP_N, m, n, alpha, a, m, b, step, zero.address(), out, step);
      case ger: return api.ger(handle, m, n, alpha, a, step, b, step, out, m);
      case syrk:
        return api.syrk(handle, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N, n, m, alpha, a, n,
                        zero.address(), out, n);
      default:
        return api.trsm(handle, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N,
                        CUBLAS_DIAG_NON_UNIT, m, n, alpha, a, m, out, m);
    }
  };
  const auto mode =
      routine.shape.name <= dotc ? cublas::PointerMode::device : cublas::PointerMode::host;
  return {"cuBLAS", [&own, enqueue, mode](const Operands& operands) {
            const cublas::PointerModeScope scope{own, mode};
            cublas::check(enqueue(operands), "a routine of cuBLAS");
          }};
}

}  // namespace gemmet::tools
