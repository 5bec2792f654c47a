#include "families/gemm.hpp"

#include "bench/operand_pool.hpp"
#include "bench/rocblas_handle.hpp"
#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "families/blas_form.hpp"
#include "families/family.hpp"
#include "families/recorded.hpp"
#include "lists/csv_record.hpp"
#include "lists/words.hpp"
#include "ops/matmul.hpp"

namespace gemmet::tools {
namespace {

using detail::refuse;

constexpr TableKind gemm_table{
    .needed = "m,n,k",
    .optional = "trans_a,trans_b,batch,lda,ldb,ldc,stride_a,stride_b,stride_c,beta,precision",
    .unless = "routine"};

std::shared_ptr<Workload> read_gemm(const CsvRow& row) {
  GemmShape shape{.m = row.number("m", 0),
                  .n = row.number("n", 0),
                  .k = row.number("k", 0),
                  .trans_a = parse_transpose(row.text("trans_a"), "trans_a"),
                  .trans_b = parse_transpose(row.text("trans_b"), "trans_b"),
                  .batch = row.number("batch", 0, 1)};
  shape.lda = row.number("lda", shape.a_columns() > 1 ? shape.a_leading() : 0, 0);
  shape.ldb = row.number("ldb", shape.b_columns() > 1 ? shape.b_leading() : 0, 0);
  shape.ldc = row.number("ldc", shape.c_columns() > 1 ? shape.c_leading() : 0, 0);
  for (const auto& [name, stride] : {std::pair{"stride_a", &shape.stride_a},
                                     {"stride_b", &shape.stride_b},
                                     {"stride_c", &shape.stride_c}}) {
    if (!row.text(name).empty()) *stride = row.number(name, 0);
  }
  const std::string_view beta = row.text("beta");
  if (!beta.empty() && !detail::number_in<double>(beta)) {
    refuse("beta", "'{}' is not a number", beta);
  }
  shape.has_beta = !beta.empty() && !is_zero(beta);
  if (const std::string_view name = row.text("precision"); !name.empty()) {
    shape.precision = detail::parse_precision(name);
  }
  return std::make_shared<Gemm>(shape.canonical());
}

Baseline rocblas_gemm(Rig& rig, const Gemm& gemm) {
  namespace rocblas = vendor::rocblas;
  const auto run = [&handle = rig.get<RocblasHandle>().handle, shape = gemm.shape,
                    dtype = gemm.dtype,
                    layouts = gemm.shape.layouts(gemm.dtype)](const Operands& operands) {
    handle.set_math_mode(shape.precision == Precision::tf32 ? rocblas::MathMode::xf32
                                                            : rocblas::MathMode::standard);
    rocblas::gemm(
        handle,
        {shape.m, shape.n, shape.k, operation_for<rocblas::Operation>(shape.trans_a, dtype),
         operation_for<rocblas::Operation>(shape.trans_b, dtype), shape.batch},
        {1, shape.beta()},
        rocblas_array(operands[Gemm::a], shape.a_leading(), layouts.a.strides()[0]),
        rocblas_array(operands[Gemm::b], shape.b_leading(), layouts.b.strides()[0]),
        rocblas_array(operands.out, shape.c_leading(), layouts.out.strides()[0]));
  };
  return {"rocblas_gemm_ex", run, gemm.epilogue == Epilogue{}};
}

GemmShape shape_of(const detail::MatmulProblem& problem, const detail::BlasForm& form) {
  const bool is_batch = problem.out.rank() == 3;
  const auto strides = is_batch ? problem.strides_along(0) : detail::MatmulOperands<std::int64_t>{};
  const auto letter = [](const detail::BlasInput& input) {
    return "NTC"[static_cast<int>(input.transpose)];
  };
  return {.m = form.m,
          .n = form.n,
          .k = form.k,
          .trans_a = letter(form.a),
          .trans_b = letter(form.b),
          .batch = is_batch ? problem.out.size(0) : 1,
          .lda = form.a.leading,
          .ldb = form.b.leading,
          .ldc = form.ldc,
          .stride_a = form.a_of(strides),
          .stride_b = form.b_of(strides),
          .stride_c = strides.out,
          .has_beta = problem.epilogue.beta != ScalarUse::none,
          .has_wide_out = problem.out.dtype != problem.a.dtype,
          .precision = problem.precision};
}

/// The problem's epilogue if its operands lie as a listed GEMM's do, and else none.
Epilogue listed_epilogue(const detail::MatmulProblem& problem, const detail::BlasForm& form) {
  bool fits = true;
  for_each_operand(problem, [&](const detail::Operand& operand) {
    fits = fits && operand.alignment == detail::vector_bytes;
  });
  if (const detail::Operand& bias = problem.bias) {
    fits = fits && bias.stride(form.m_dim) == 1 && bias.stride(form.n_dim()) == 0 &&
           (bias.rank() < 3 || bias.stride(0) == 0);
  }
  if (problem.residual) {
    fits = fits && problem.residual.strides == problem.out.strides &&
           problem.epilogue.beta == ScalarUse::none;
  }
  if (!fits) return {};
  return {problem.bias.present, problem.residual.present, problem.epilogue.activation.kind()};
}

}  // namespace

extern const Family gemm_family{gemm_table, read_gemm};

char parse_transpose(std::string_view text, std::string_view name) {
  if (text.empty() || text == "n" || text == "0" || text == "false") return 'N';
  if (text == "t" || text == "1" || text == "true") return 'T';
  if (text == "c") return 'C';
  refuse(name, "'{}' is not N, T or C", text);
}

void GemmShape::set_dtypes(DType a, DType b, DType out) {
  has_wide_out = out != a;
  if (b == a && (out == a || out == detail::accumulator_of(a))) return;
  throw Unsupported(fmt::format("{} by {} into {}", to_string(a), to_string(b), to_string(out)));
}

GemmShape GemmShape::canonical() const {
  GemmShape plain = *this;
  // Returns the batch stride, which a dropped leading dimension may have implied.
  const auto tidy = [](const char* name, std::int64_t& leading, std::int64_t rows,
                       std::int64_t columns, std::optional<std::int64_t> stride) {
    if (columns == 1 && leading > rows) stride = stride.value_or(leading);
    // A single column's leading dimension is never used, and PyTorch logs any value for it.
    if (columns <= 1 || leading == std::max<std::int64_t>(rows, 1)) leading = 0;
    if (leading != 0 && leading < rows) refuse(name, "must be {} or more, not {}", rows, leading);
    return stride;
  };
  const auto step_a = tidy("lda", plain.lda, a_rows(), a_columns(), stride_a);
  const auto step_b = tidy("ldb", plain.ldb, b_rows(), b_columns(), stride_b);
  const auto step_c = tidy("ldc", plain.ldc, c_rows(), c_columns(), stride_c);
  plain.stride_a = plain.stride_b = plain.stride_c = std::nullopt;
  if (batch == 1) return plain;
  const GemmLayouts packed = plain.layouts();
  if (step_a != packed.a.strides()[0]) plain.stride_a = step_a;
  if (step_b != packed.b.strides()[0]) plain.stride_b = step_b;
  if (step_c != packed.out.strides()[0]) plain.stride_c = step_c;
  return plain;
}

GemmLayouts GemmShape::layouts(DType dtype) const {
  const auto matrices = [&](DType own, std::int64_t rows, std::int64_t columns, char trans,
                            std::int64_t leading, std::optional<std::int64_t> stride) {
    // Making the stored matrix first checks that its size does not overflow.
    const Layout stored{own, {trans == 'N' ? columns : rows, leading}};
    const std::int64_t step = stride.value_or(stored.element_count());
    return Layout{own,
                  {batch, rows, columns},
                  trans == 'N' ? Dims{step, 1, leading} : Dims{step, leading, 1}};
  };
  const DType out = has_wide_out ? detail::accumulator_of(dtype) : dtype;
  return {matrices(dtype, m, k, trans_a, a_leading(), stride_a),
          matrices(dtype, k, n, trans_b, b_leading(), stride_b), Layout{out, {m, 1}},
          matrices(out, m, n, trans_c, c_leading(), stride_c)};
}

void MatmulWorkload::check_call() const { dry_run(*this); }

detail::Call MatmulWorkload::reduce(Context& ctx, const Operands& operands) const {
  return check_matmul(detail::ContextState::of(ctx), operands[a], operands[b], operands.out,
                      options(operands));
}

reference::Expected MatmulWorkload::expected(const Operands& on_host, const Dims& index) const {
  return reference::matmul_on(on_host.out.device(), on_host[a], on_host[b],
                              on_host.initial.value_or(on_host.out), options(on_host), index);
}

Baseline MatmulWorkload::baseline(Rig& rig, const Trial& trial) const {
  const detail::Call call = reduce(rig.context(), trial.sets.front());
  const auto* const problem = call.problem ? call.problem->as<detail::MatmulProblem>() : nullptr;
  const auto form = problem != nullptr && !is_scaled(*problem) ? blas_form(*problem) : std::nullopt;
  if (!form || problem->out.rank() > 3) throw_layouts_unsupported();

  const Gemm listed{shape_of(*problem, *form), problem->a.dtype, listed_epilogue(*problem, *form)};
  Baseline vendors = listed.baseline(rig, trial);
  const bool drops_epilogue = listed.epilogue != epilogue;
  vendors.is_complete = vendors.is_complete && !drops_epilogue;
  // BLAS computes a row-major out as its transpose, with a and b swapped.
  for (Contender* const way : {&vendors.run, &vendors.alternative}) {
    if (!*way) continue;
    *way = [multiply = *way, swaps = form->m_dim == -1, drops_epilogue](Operands operands) {
      if (swaps) std::swap(operands.inputs[a], operands.inputs[b]);
      if (drops_epilogue) operands.inputs[bias] = operands.inputs[residual] = std::nullopt;
      multiply(operands);
    };
  }
  return vendors;
}

void Gemm::apply(const Overrides& overrides) {
  Workload::apply(overrides);
  shape.has_wide_out = shape.has_wide_out && detail::is_16_bit_float(dtype);
  if (dtype != DType::f32) shape.precision = Precision::strict;
}

std::string Gemm::summary() const {
  std::string text =
      fmt::format("{}x{}x{} {}{}", shape.m, shape.n, shape.k, shape.trans_a, shape.trans_b);
  if (shape.trans_c != 'N') text += " by rows";
  if (shape.batch != 1) text += fmt::format(" batch {}", shape.batch);
  if (shape.lda != 0 || shape.ldb != 0 || shape.ldc != 0) {
    text += fmt::format(" ld {},{},{}", shape.a_leading(), shape.b_leading(), shape.c_leading());
  }
  if (shape.stride_a || shape.stride_b || shape.stride_c) {
    const GemmLayouts layouts = shape.layouts();
    text += fmt::format(" strides {},{},{}", layouts.a.strides()[0], layouts.b.strides()[0],
                        layouts.out.strides()[0]);
  }
  if (shape.has_beta) text += " beta";
  if (shape.has_wide_out) text += " to f32";
  if (shape.precision != Precision::strict) {
    text += fmt::format(" {}", detail::name_of(shape.precision));
  }
  return text;
}

Fields Gemm::fields() const {
  const GemmLayouts layouts = shape.layouts();
  return {{"m", shape.m},
          {"n", shape.n},
          {"k", shape.k},
          {"batch", shape.batch},
          {"trans_a", std::string{shape.trans_a}},
          {"trans_b", std::string{shape.trans_b}},
          {"lda", shape.a_leading()},
          {"ldb", shape.b_leading()},
          {"ldc", shape.c_leading()},
          {"stride_a", layouts.a.strides()[0]},
          {"stride_b", layouts.b.strides()[0]},
          {"stride_c", layouts.out.strides()[0]},
          {"row_major_out", shape.trans_c != 'N'},
          {"beta", std::int64_t{shape.has_beta ? 1 : 0}},
          {"wide_out", shape.has_wide_out},
          {"precision", std::string{detail::name_of(shape.precision)}}};
}

std::optional<double> Gemm::flop_count() const {
  return (detail::is_complex(dtype) ? 8 : 2) * static_cast<double>(shape.k) *
         static_cast<double>(shape.layouts(dtype).out.element_count());
}

std::optional<double> Gemm::bytes_moved() const {
  std::array sides{shape.m, shape.n, shape.k};
  std::ranges::sort(sides);
  const OperandSpecs specs = operands();
  std::size_t bytes = specs.out.layout.span_bytes();
  for (const std::optional<OperandSpec>& input : specs.inputs) {
    if (input) bytes += input->layout.span_bytes();
  }
  // Memory bounds a product with two short sides, unless it is so small that latency does.
  if (sides[1] > 32 || bytes < 4'000'000) return std::nullopt;
  return static_cast<double>(bytes);
}

OperandSpecs Gemm::operands() const {
  const GemmLayouts layouts = shape.layouts(dtype);
  return {{OperandSpec{layouts.a, shape.trans_a == 'C'},
           OperandSpec{layouts.b, shape.trans_b == 'C'}, only_if(epilogue.bias, layouts.bias),
           only_if(epilogue.residual, layouts.out), only_if(shape.has_beta, layouts.out)},
          {layouts.out},
          initial};
}

MatmulOptions Gemm::options(const Operands& operands) const {
  return with_epilogue<Input>(MatmulOptions{.precision = shape.precision}, operands,
                              with_default_parameter(epilogue.activation));
}

void Gemm::run(Context& ctx, const Operands& operands) const {
  matmul(ctx, operands[a], operands[b], operands.out, options(operands));
}

Baseline Gemm::baseline(Rig& rig, const Trial& trial) const {
  if (shape.trans_c != 'N') return MatmulWorkload::baseline(rig, trial);
  if constexpr (has_cublas) {
    if (rig.is(DeviceKind::cuda)) {
      return epilogue == Epilogue{} ? cublas_gemm(rig, *this) : cublaslt_gemm(rig, *this);
    }
  }
  return rig.is(DeviceKind::rocm) ? rocblas_gemm(rig, *this) : cpu_gemm(*this);
}

}  // namespace gemmet::tools
