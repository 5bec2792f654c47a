#include "backends/cpu/common/gemm_stages.hpp"

#include "backends/cpu/common/convert.hpp"
#include "core/dtypes.hpp"

namespace gemmet::detail::cpu {
namespace {

LoadRow loader_for(const Operand& input, DType accumulator) {
  if (bytes_of(input.dtype) > 1) return row_loader(input);
  return accumulator == DType::f64 ? i8_to_f64_loader() : converting_loader(input);
}

}  // namespace

DType accumulator_dtype(const MatmulProblem& problem) {
  if (!is_scaled(problem)) return accumulator_of(problem.out.dtype);
  // Products of i8 reach 2^14, and f32 holds every integer up to 2^24.
  return problem.a.dtype == DType::i8 && problem.a.size(-1) > 1024 ? DType::f64 : DType::f32;
}

DType accumulator_dtype(const ConvProblem& problem) { return accumulator_of(problem.out.dtype); }

InputLoader::InputLoader(const Operand& input, DType accumulator)
    : load_(loader_for(input, accumulator)), element_bytes_(bytes_of(input.dtype)) {}

GemmStages::GemmStages(const MatmulProblem& problem)
    : accumulator(accumulator_dtype(problem)),
      load_a(problem.a, accumulator),
      load_b(problem.b, accumulator),
      epilogue(output_operands(problem.named()), accumulator, problem.epilogue.activation) {}

GemmStages::GemmStages(const ConvProblem& problem)
    : accumulator(accumulator_dtype(problem)),
      load_a(problem.x, accumulator),
      load_b(problem.w, accumulator),
      epilogue(output_operands(problem.named()), accumulator, problem.epilogue.activation) {}

}  // namespace gemmet::detail::cpu
