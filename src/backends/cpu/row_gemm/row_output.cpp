#include "backends/cpu/row_gemm/row_output.hpp"

#include "core/dtypes.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

/// One whose out is a contiguous row of accumulators.
RowEpilogue in_place_epilogue(const Operand& out, const Operand& bias, Activation activation) {
  const Operand sums{.present = true,
                     .dtype = accumulator_of(out.dtype),
                     .shape = out.shape,
                     .strides = joined(filled(out.rank() - 1, 0), {1})};
  const OutputOperands<Operand> operands{sums, bias, {}, {}, {}};
  return {operands, sums.dtype, activation};
}

void apply_in_place(const RowEpilogue& epilogue, EpilogueParams params, std::byte* bias,
                    const Dims& index, std::int64_t count, std::byte* sums) {
  params.data.out = sums;
  params.data.bias = bias;
  OutputRow row = epilogue.row_at(index, -1, count);
  row.offsets.out = 0;
  epilogue.apply(params, sums, row);
}

template <class Real>
void multiply_sums(const std::byte* gates, std::int64_t count, std::byte* sums) {
  for (std::int64_t i = 0; i < count; ++i) {
    reinterpret_cast<Real*>(sums)[i] *= reinterpret_cast<const Real*>(gates)[i];
  }
}

}  // namespace

RowOutput::RowOutput(const RowGemm& gemm)
    : out_(gemm.out),
      is_gated_(gemm.gate),
      of_sums_(is_gated_ ? in_place_epilogue(out_, gemm.bias, Activation::identity())
                         : RowEpilogue{output_operands<MatmulOperands, Operand>(gemm),
                                       accumulator_of(out_.dtype), gemm.activation}),
      of_gate_(in_place_epilogue(out_, gemm.gate_bias, gemm.activation)),
      store_(row_storer(out_)) {}

void RowOutput::store(const EpilogueParams& params, std::byte* gate_bias, const Dims& index,
                      std::int64_t count, std::byte* sums, std::byte* gate_sums) const {
  if (!is_gated_) return of_sums_.apply(params, sums, of_sums_.row_at(index, -1, count));
  apply_in_place(of_sums_, params, params.data.bias, index, count, sums);
  apply_in_place(of_gate_, params, gate_bias, index, count, gate_sums);
  (out_.dtype == DType::f64 ? multiply_sums<double> : multiply_sums<float>)(gate_sums, count, sums);
  store_(sums, count, params.data.out + (offset_of(index, out_.strides) * bytes_of(out_.dtype)),
         out_.stride(-1));
}

}  // namespace gemmet::detail::cpu
