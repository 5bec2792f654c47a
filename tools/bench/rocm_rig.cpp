// AMD: rocBLAS's default, on a handle of its own.

#include <gemmet/vendor/rocblas.hpp>

#include "bench/rig.hpp"
#include "bench/routines.hpp"
#include "core/dtypes.hpp"

namespace gemmet::tools {
namespace {

namespace rocblas = vendor::rocblas;

rocblas::Output native(const ConstView& view, std::int64_t step, std::int64_t batch_stride = 0) {
  return {rocblas::data_type(view.dtype()),
          {const_cast<void*>(view.data()), view.layout().span_bytes()},
          step,
          batch_stride};
}

void multiply(rocblas::Handle& handle, const Product& product, const WorkloadLayouts& layouts,
              const Operands& operands) {
  const auto operation = [&](char letter) {
    if (letter == 'N') return rocblas::Operation::none;
    return letter == 'C' && detail::is_complex(operands.a.dtype())
               ? rocblas::Operation::conjugate_transpose
               : rocblas::Operation::transpose;
  };
  handle.set_math_mode(product.precision == Precision::tf32 ? rocblas::MathMode::xf32
                                                            : rocblas::MathMode::standard);
  rocblas::gemm(handle,
                {product.m, product.n, product.k, operation(product.trans_a),
                 operation(product.trans_b), product.batch},
                {1, product.adds_out ? listed_beta : 0},
                native(operands.a, product.a_leading(), layouts.a.strides()[0]),
                native(operands.b, product.b_leading(), layouts.b.strides()[0]),
                native(operands.out, product.c_leading(), layouts.out.strides()[0]));
}

void run(rocblas::Handle& handle, const Routine& routine, const Operands& operands) {
  using enum Routine::Name;
  const auto [name, n, m, step, offset] = routine;
  const auto& [a, b, out] = std::tie(operands.a, operands.b, operands.out);
  const rocblas::Output x = native(a, step);
  const rocblas::Output y = native(b, step);
  switch (name) {
    case asum: return rocblas::asum(handle, n, x, native(out, 1));
    case nrm2: return rocblas::nrm2(handle, n, x, native(out, 1));
    case iamax:
      return rocblas::iamax(handle, n, x,
                            {rocblas::DataType::i32, {out.data(), sizeof(std::int32_t)}});
    case dot: return rocblas::dot(handle, n, x, y, native(out, 1));
    case dotc: return rocblas::dotc(handle, n, x, y, native(out, 1));
    case axpy: return rocblas::axpy(handle, n, routine_alpha, x, native(out, step));
    case scal: return rocblas::scal(handle, n, routine_alpha, native(out, step));
    case swap:
      return rocblas::swap(handle, n, native(out.slice(0, 0, 1), step),
                           native(out.slice(0, 1, 2), step));
    case copy: return rocblas::copy(handle, n, x, native(out, step));
    case gemv:
      return rocblas::gemv(handle, rocblas::Operation::none, m, n, {routine_alpha}, native(a, m), y,
                           native(out, step));
    case ger: return rocblas::ger(handle, m, n, routine_alpha, x, y, native(out, m));
    case syrk:
      return rocblas::syrk(handle, rocblas::Fill::lower, rocblas::Operation::none, n, m,
                           {routine_alpha}, native(a, n), native(out, n));
    case trsm:
      return rocblas::trsm(handle, {.m = m, .n = n}, routine_alpha, native(a, m), native(out, m));
  }
}

class RocmRig final : public Rig {
 public:
  explicit RocmRig(Context& ctx)
      : scope_(ctx.device().index()),
        handle_({vendor::borrow, static_cast<ihipStream_t*>(ctx.stream())}) {}

  double budget_seconds() const override { return 0.03; }

  Baseline baseline(const Trial& trial) override {
    const Workload& workload = trial.workload;
    if (const auto* const routine = std::get_if<Routine>(&workload.shape)) {
      return {"rocBLAS",
              [this, own = *routine](const Operands& operands) { run(handle_, own, operands); }};
    }
    const auto* const product = std::get_if<Product>(&workload.shape);
    if (product == nullptr) throw Unsupported("rocBLAS has no such call");
    return {"rocblas_gemm_ex",
            [this, own = *product, layouts = layouts_of(*product, workload.dtype)](
                const Operands& operands) { multiply(handle_, own, layouts, operands); },
            workload.epilogue == Epilogue{}};
  }

 private:
  vendor::hip::DeviceScope scope_;
  rocblas::Handle handle_;
};

}  // namespace

std::unique_ptr<Rig> make_rocm_rig(Context& ctx) { return std::make_unique<RocmRig>(ctx); }

}  // namespace gemmet::tools
