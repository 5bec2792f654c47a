#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "core/dtypes.hpp"
#include "families/workload.hpp"

namespace gemmet::tools {

struct GemmLayouts {
  Layout a;
  Layout b;
  Layout bias;
  Layout out;
};

/// A strided-batched GEMM as BLAS states it: column-major, with a and b perhaps transposed.
struct GemmShape {
  std::int64_t m = 1;
  std::int64_t n = 1;
  std::int64_t k = 1;
  /// 'N', 'T' or 'C'.
  char trans_a = 'N';
  char trans_b = 'N';
  std::int64_t batch = 1;
  /// 0 stands for packed.
  std::int64_t lda = 0;
  std::int64_t ldb = 0;
  std::int64_t ldc = 0;
  /// Batch strides, where the matrices are not packed one after another.
  std::optional<std::int64_t> stride_a = std::nullopt;
  std::optional<std::int64_t> stride_b = std::nullopt;
  std::optional<std::int64_t> stride_c = std::nullopt;
  /// 'T' for an output that is row-major.
  char trans_c = 'N';
  /// Whether beta is anything but 0. No plan depends on its value, nor on alpha's.
  bool has_beta = false;
  /// Whether 16-bit inputs give f32.
  bool has_wide_out = false;
  Precision precision = Precision::strict;

  std::int64_t a_rows() const { return trans_a == 'N' ? m : k; }
  std::int64_t b_rows() const { return trans_b == 'N' ? k : n; }
  std::int64_t c_rows() const { return trans_c == 'N' ? m : n; }
  std::int64_t a_columns() const { return trans_a == 'N' ? k : m; }
  std::int64_t b_columns() const { return trans_b == 'N' ? n : k; }
  std::int64_t c_columns() const { return trans_c == 'N' ? n : m; }
  std::int64_t a_leading() const { return std::max({lda, a_rows(), std::int64_t{1}}); }
  std::int64_t b_leading() const { return std::max({ldb, b_rows(), std::int64_t{1}}); }
  std::int64_t c_leading() const { return std::max({ldc, c_rows(), std::int64_t{1}}); }
  double beta() const { return has_beta ? listed_beta : 0; }

  /// Sets has_wide_out. Throws Unsupported for a mix that matmul does not take.
  void set_dtypes(DType a, DType b, DType out);
  /// The one form that all ways of stating this GEMM share. Throws InvalidArgument for a leading
  /// dimension that makes columns overlap.
  GemmShape canonical() const;
  /// The matrices are [batch, rows, columns], whose strides do not depend on the dtype.
  GemmLayouts layouts(DType dtype = DType::f16) const;
};

/// N, T or C in lower case, or 0, 1, false or true. Empty is N. Throws InvalidArgument.
char parse_transpose(std::string_view text, std::string_view name);

/// A call of matmul, whether listed or recorded.
class MatmulWorkload : public TunableWorkload {
 public:
  enum Input : std::uint8_t { a, b, bias, residual, initial, a_scale, b_scale };

  std::string_view name() const final { return "matmul"; }
  bool takes_epilogue() const final { return true; }
  void check_call() const final;
  detail::Call reduce(Context& ctx, const Operands& operands) const override;
  reference::Expected expected(const Operands& on_host, const Dims& index) const final;
  /// That of the column-major GEMM that the call amounts to, if its layouts allow one.
  Baseline baseline(Rig& rig, const Trial& trial) const override;

 protected:
  using TunableWorkload::TunableWorkload;
  virtual MatmulOptions options(const Operands& operands) const = 0;
};

class Gemm final : public MatmulWorkload {
 public:
  explicit Gemm(const GemmShape& own_shape, DType own_dtype = DType::f32,
                const Epilogue& own_epilogue = {})
      : MatmulWorkload(own_dtype, own_epilogue), shape(own_shape) {}

  void apply(const Overrides& overrides) override;
  std::string summary() const override;
  Fields fields() const override;
  std::optional<double> flop_count() const override;
  std::optional<double> bytes_moved() const override;
  OperandSpecs operands() const override;
  void run(Context& ctx, const Operands& operands) const override;
  Baseline baseline(Rig& rig, const Trial& trial) const override;

  GemmShape shape;

 private:
  MatmulOptions options(const Operands& operands) const override;
};

/// 'N', 'T' or 'C' as a vendor's enum.
template <class Operation>
Operation operation_for(char trans, DType dtype) {
  if (trans == 'N') return Operation::none;
  return trans == 'C' && detail::is_complex(dtype) ? Operation::conjugate_transpose
                                                   : Operation::transpose;
}

/// OpenBLAS and oneDNN, or whichever has an optimised kernel for the dtype.
Baseline cpu_gemm(const Gemm& gemm);
/// cublasGemmEx, or its strided-batched form.
Baseline cublas_gemm(Rig& rig, const Gemm& gemm);
/// cublasLtMatmul on its heuristic's first algorithm, with descriptors made beforehand and as much
/// of the epilogue as it can fuse.
Baseline cublaslt_gemm(Rig& rig, const Gemm& gemm);

}  // namespace gemmet::tools
