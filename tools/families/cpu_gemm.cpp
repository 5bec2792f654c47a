// The baselines of a GEMM on the CPU.

#include <fmt/core.h>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "families/gemm.hpp"
#include "runtime/context_state.hpp"
#include "vendor/onednn.hpp"
#include "vendor/openblas.hpp"

namespace gemmet::tools {
namespace {

Baseline openblas_gemm(const Gemm& gemm) {
  namespace openblas = vendor::openblas;
  const GemmShape& shape = gemm.shape;
  if (std::max({shape.n, shape.k, shape.a_leading(), shape.b_leading(), shape.c_leading()}) >
      detail::int32_limit) {
    throw Unsupported("OpenBLAS counts in 32 bits");
  }
  if (shape.has_wide_out) throw Unsupported("OpenBLAS has no 16-bit products");
  const openblas::Multiply multiply = openblas::multiplier(gemm.dtype);
  const auto op_a = operation_for<openblas::Operation>(shape.trans_a, gemm.dtype);
  const auto op_b = operation_for<openblas::Operation>(shape.trans_b, gemm.dtype);
  const auto run = [=](const Operands& operands) {
    openblas::restore_threads();
    for (std::int64_t index = 0; index < shape.batch; ++index) {
      const auto matrix = [&](const ConstView& view) {
        return detail::bytes_at(view) +
               (index * view.strides()[0] * detail::bytes_of(view.dtype()));
      };
      multiply({shape.m,
                shape.n,
                shape.k,
                1,
                {matrix(operands[Gemm::a]), op_a, shape.a_leading()},
                {matrix(operands[Gemm::b]), op_b, shape.b_leading()},
                shape.beta(),
                matrix(operands.out),
                shape.c_leading()});
    }
  };
  return {"OpenBLAS", run, gemm.epilogue == Epilogue{}};
}

/// oneDNN's out is row-major, so it is given the transposed GEMM.
Baseline onednn_gemm(const Gemm& gemm) {
  namespace onednn = vendor::onednn;
  const GemmLayouts layouts = gemm.shape.layouts(gemm.dtype);
  if (gemm.shape.has_beta || gemm.shape.k == 0) {
    throw Unsupported("oneDNN is given only plain GEMMs");
  }
  const auto transposed = [](const Layout& layout) {
    const auto swapped = [](const Dims& dims) { return Dims{dims[0], dims[2], dims[1]}; };
    return onednn::Format{layout.dtype(), swapped(layout.shape()), swapped(layout.strides())};
  };
  const auto matmul = onednn::Primitive::matmul(transposed(layouts.b), transposed(layouts.a),
                                                transposed(layouts.out));
  const auto scratch = std::make_shared<std::vector<std::byte>>(matmul.scratch_bytes());
  const auto run = [=](const Operands& operands) {
    matmul.execute({operands[Gemm::b].data(), operands[Gemm::a].data(), nullptr,
                    operands.out.data(), scratch->data()});
  };
  return {"oneDNN", run, gemm.epilogue == Epilogue{}};
}

}  // namespace

Baseline cpu_gemm(const Gemm& gemm) {
  std::vector<Baseline> found;
  std::string reasons;
  for (const auto make : {openblas_gemm, onednn_gemm}) {
    try {
      found.push_back(make(gemm));
    } catch (const Error& absence) {
      reasons += fmt::format("{}{}", reasons.empty() ? "" : "; ", absence.what());
    }
  }
  if (found.empty()) throw Unsupported(reasons);
  if (found.size() == 1) return found.front();
  return {"the faster of OpenBLAS and oneDNN", found[0].run, found[0].is_complete, found[1].run};
}

}  // namespace gemmet::tools
