#include "backends/cuda/packed/lowering.hpp"

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/gemm/bind_norm.hpp"

namespace gemmet::detail::cuda::packed {
namespace {

using kernels::Addends;

/// These keep a tile's bytes and the outputs within 32 bits.
constexpr std::int64_t max_depth = 1 << 26;
constexpr std::int64_t max_outputs = 1 << 30;

/// Whether its last dimension is whole aligned vectors.
bool is_vectors(const Operand& operand) {
  return !operand ||
         (operand.stride(-1) == 1 && operand.size(-1) % per_vector(operand.dtype) == 0 &&
          rows_are_aligned(operand, operand.rank() - 1));
}

/// See Output::epilogue.
template <class T>
Addends<T> addends_of(bool is_gated, const T& bias, const T& gate_bias, const T& residual,
                      const T& out) {
  if (is_gated) return {gate_bias, bias, out};
  return {bias, residual, out};
}

Addends<std::int64_t> strides_along(const Addends<Operand>& addends, int dim) {
  return {addends.bias.stride(dim), addends.residual.stride(dim), addends.out.stride(dim)};
}

/// What both families share. x and the addends are matrices.
Lowered lowered_product(const Problem& problem, const Packing& packing, const Operand& x,
                        bool has_order, const Addends<Operand>& addends,
                        const kernels::experts::Groups& groups) {
  const PackedFormat& format = packing.format;
  if (!is_16_bit_float(x.dtype)) return {"packed weights take f16 or bf16 rows on NVIDIA"};
  if (format.arrangement != Arrangement::fragments) return {"the weights are packed for the CPU"};
  if (packing.gate_differs) return {"the gate is packed otherwise"};
  if (format.depth > max_depth || format.n > max_outputs || !groups.fits_int()) {
    return {"k is past 2^26, n past 2^30 or the rows past 2^31"};
  }
  Lowered result{
      .refusal = {}, .format = format, .dtype = x.dtype, .is_invariant = problem.batch_invariant};
  Product& product = result.product;
  product.groups = groups;
  product.weights = {.matrix_bytes = format.bytes(),
                     .records_offset = format.records_offset(),
                     .ranges_offset = format.ranges_offset(),
                     .group = kernels::Divisor{format.groups() == 1 ? 2 * max_depth : format.group},
                     .groups = static_cast<int>(format.groups()),
                     .tiles = static_cast<int>(format.tiles()),
                     .depth = static_cast<int>(format.depth),
                     .tile_bytes = static_cast<int>(format.tile_code_bytes()),
                     .record_bytes = format.record_bytes(),
                     .scale_dtype = format.scale_dtype,
                     .zeros = format.zeros};
  product.x.row_stride = x.stride(0);
  product.x.column_stride = x.stride(1);
  product.x.tokens = x.size(0);
  product.x.is_vectors = !has_order && is_vectors(x);

  kernels::packed::Output& out = product.out;
  out.row_strides = strides_along(addends, 0);
  out.column_strides = strides_along(addends, 1);
  out.columns = static_cast<int>(format.n);
  out.has_addends = addends.bias || addends.residual;
  out.is_wide = addends.out.dtype == DType::f32;
  const Operand& addend = addends.bias ? addends.bias : addends.residual;
  out.has_wide_addends = addend && addend.dtype == DType::f32;
  out.is_vectors = !out.is_wide && !out.has_wide_addends && is_vectors(addends.bias) &&
                   is_vectors(addends.residual) && is_vectors(addends.out);
  out.is_gated = packing.gate_format.bits != 0;
  return result;
}

void bind_weights(Product& product, const std::byte* b, const std::byte* gate,
                  const std::byte* order) {
  product.weights.second = reinterpret_cast<const unsigned char*>(b);
  product.weights.first = reinterpret_cast<const unsigned char*>(product.out.is_gated ? gate : b);
  product.x.order = reinterpret_cast<const std::int32_t*>(order);
}

}  // namespace

Lowered lowered(const PackedMatmulProblem& problem) {
  if (problem.out.rank() != 2) return {"the rows are no matrix"};
  Lowered result = lowered_product(problem, problem.packing, problem.a, problem.order.present,
                                   addends_of(problem.gate.present, problem.bias, problem.gate_bias,
                                              problem.residual, problem.out),
                                   {.ends = {}, .count = 1, .rows = problem.out.size(0)});
  if (!result.refusal.empty()) return result;
  result.product.out.epilogue = kernel_epilogue(problem);
  result.product.out.has_addends |= problem.epilogue.beta != ScalarUse::none;
  result.is_chained = problem.norm != NormKind::none || problem.gate || problem.residual;
  if (problem.norm == NormKind::none) return result;
  // The prologue's order of sums depends on the number of rows.
  if (problem.batch_invariant || problem.out.size(0) > kernels::prologue::max_rows ||
      !result.product.x.is_vectors || !is_vectors(problem.norm_scale) ||
      !is_vectors(problem.norm_bias)) {
    return {"only a few aligned rows are normalised in the kernel"};
  }
  result.norm = kernel_norm(problem);
  return result;
}

Lowered lowered(const GroupedMatmulProblem& problem) {
  if (problem.combines()) return {"it has a put, row weights or a residual"};
  Lowered result = lowered_product(
      problem, problem.packing, problem.x, problem.order.present,
      addends_of(problem.gate.present, problem.bias, problem.gate_bias, Operand{}, problem.out),
      {kernel_indices(problem.ends), problem.groups(), problem.rows()});
  result.has_groups = true;
  result.has_take = problem.take.present;
  result.product.x.take = kernel_indices(problem.take);
  kernels::packed::Output& out = result.product.out;
  std::swap(out.group_strides.bias, out.row_strides.bias);
  std::swap(out.group_strides.residual, out.row_strides.residual);
  out.epilogue.alpha.real = 1;
  out.epilogue.activation = problem.activation.kind();
  out.epilogue.parameter = problem.activation.parameter();
  return result;
}

void bind(Product& product, const PackedMatmulArguments& arguments) {
  const auto& data = arguments.data;
  bind_weights(product, data.b, data.gate, data.order);
  product.x.data = reinterpret_cast<const std::uint16_t*>(data.a);
  kernels::Epilogue& epilogue = product.out.epilogue;
  epilogue.data =
      addends_of<void*>(product.out.is_gated, data.bias, data.gate_bias, data.residual, data.out);
  epilogue.alpha = kernel_factor(arguments.alpha.factor());
  epilogue.beta = kernel_factor(arguments.beta.factor());
}

void bind(Product& product, const GroupedMatmulArguments& arguments) {
  const auto& data = arguments.data;
  bind_weights(product, data.w, data.gate, data.order);
  product.x.data = reinterpret_cast<const std::uint16_t*>(data.x);
  product.x.take.data = data.take;
  product.groups.ends.data = data.ends;
  product.out.epilogue.data =
      addends_of<void*>(product.out.is_gated, data.bias, data.gate_bias, nullptr, data.out);
}

}  // namespace gemmet::detail::cuda::packed
