// matmul with a norm or a gate, whether listed or recorded.

#include "families/fused_product.hpp"

#include "bench/operand_pool.hpp"
#include "core/dtypes.hpp"
#include "core/errors.hpp"
#include "core/strides.hpp"
#include "families/family.hpp"
#include "families/packed_operand.hpp"
#include "families/retype.hpp"
#include "lists/csv_record.hpp"
#include "ops/matmul.hpp"
#include "plan/problem_text.hpp"
#include "reference/fused_matmul.hpp"

namespace gemmet::tools {
namespace {

using detail::FusedMatmulProblem;
using detail::Gating;
using detail::norm_names;
using detail::NormKind;
using detail::Operand;

constexpr std::array<std::string_view, 4> gate_names{"none", "apart", "first_half", "second_half"};

std::shared_ptr<Workload> read_fused_product(const CsvRow& row) {
  const auto choice = [&](std::string_view column, std::span<const std::string_view> names) {
    return row.text(column).empty() ? 0 : row.choice(column, names);
  };
  const auto operand = [](const Layout& layout) {
    Operand described;
    describe(described, layout, false, {});
    return described;
  };
  const std::int64_t rows = row.number("rows", 0);
  const std::int64_t n = row.number("n", 0);
  const std::int64_t k = row.number("k", 0);
  FusedMatmulProblem problem;
  problem.workspace_limit = ContextOptions{}.workspace_limit;
  problem.norm = static_cast<NormKind>(choice("norm", norm_names));
  problem.gating = static_cast<Gating>(choice("gate", gate_names));
  problem.a = operand({DType::f32, {rows, k}});
  problem.out = operand({DType::f32, {rows, n}});
  // A Layout has checked that the matrix can be counted before it is doubled.
  const std::int64_t columns =
      Layout{DType::f32, {n}}.element_count() * (problem.gating > Gating::apart ? 2 : 1);
  static constexpr std::array<std::string_view, 2> orders{"nk", "kn"};
  problem.b = choice("weights", orders) == 0 ? operand({DType::f32, {k, columns}, {1, k}})
                                             : operand({DType::f32, {k, columns}});
  if (problem.gating == Gating::apart) problem.gate = problem.b;
  if (problem.norm != NormKind::none) problem.norm_scale = operand({DType::f32, {k}});
  if (problem.norm == NormKind::layer) problem.norm_bias = problem.norm_scale;
  if (lists_packed_weights(row)) return listed_packed_product(problem, row);
  return std::make_shared<FusedProduct>(problem, true);
}

constexpr TableKind fused_product_table{
    .needed = "rows,n,k", .optional = "norm,gate,weights,bits,group,zeros,scales,g_idx"};

}  // namespace

FusedProduct::FusedProduct(const FusedMatmulProblem& problem, bool is_listed)
    : TunableWorkload(problem.a.dtype, {problem.bias.present, problem.residual.present,
                                        problem.epilogue.activation.kind()}),
      given_(problem),
      is_listed_(is_listed) {}

void FusedProduct::check_call() const { dry_run(*this); }

std::string_view FusedProduct::norm_name() const {
  return norm_names[static_cast<std::size_t>(given_.norm)];
}

Fields FusedProduct::fields() const { return {{"call", exact_text(problem())}}; }

std::string FusedProduct::summary() const {
  return fmt::format("{} by {}{} norm {} gate {}", to_string(given_.a.shape),
                     to_string(given_.b.shape), given_.b.stride(-2) == 1 ? "T" : "", norm_name(),
                     gate_names[static_cast<std::size_t>(given_.gating)]);
}

std::optional<double> FusedProduct::bytes_moved() const {
  const FusedMatmulProblem own = problem();
  double bytes = 0;
  for_each_operand(own, [&](const Operand& operand) { bytes += distinct_bytes(operand); });
  return bytes;
}

OperandSpecs FusedProduct::operands() const {
  const FusedMatmulProblem own = problem();
  std::vector<std::optional<OperandSpec>> inputs(own.operand_count());
  for (std::size_t position = 0; position < inputs.size(); ++position) {
    if (const Operand& one = own.operand(position)) {
      inputs[position] = {Layout{one.dtype, one.shape, one.strides, one.alignment}};
    }
  }
  if (!own.a || !own.b || !own.out) detail::refuse("call", "needs a, b and out");
  const OperandSpec out = *inputs[initial];
  if (own.epilogue.beta == ScalarUse::none) inputs[initial].reset();
  return {inputs, out, initial};
}

detail::Call FusedProduct::reduce(Context& ctx, const Operands& operands) const {
  const auto [weights, options] = call_on(operands);
  detail::Call call =
      check_matmul(detail::ContextState::of(ctx), operands[a], weights, operands.out, options);
  // A record may ask for a plan that takes any scalars, which takes these too.
  if (!is_listed_ && call.problem && call.problem->is<FusedMatmulProblem>()) {
    static_cast<FusedMatmulProblem&>(*call.problem).epilogue = given_.epilogue;
  }
  return call;
}

void FusedProduct::run(Context& ctx, const Operands& operands) const {
  if (!is_listed_) return submit(detail::ContextState::of(ctx), reduce(ctx, operands));
  const auto [weights, options] = call_on(operands);
  matmul(ctx, operands[a], weights, operands.out, options);
}

reference::Expected FusedProduct::expected(const Operands& on_host, const Dims& index) const {
  const auto [weights, options] = call_on(on_host);
  return reference::FusedMatmul{on_host[a], weights, on_host.initial.value_or(on_host.out),
                                options}(index);
}

/// What a user would call without the fusions. It rounds a gate's products to out's dtype.
Baseline FusedProduct::baseline(Rig& rig, const Trial& trial) const {
  Context& ctx = rig.context();
  const Operands& first = trial.sets.front();
  const std::int64_t n = first.out.shape()[-1];
  Dims wide = first.out.shape();
  wide[-1] *= 2;
  const auto rows = std::make_shared<Tensor>(ctx.empty(dtype, first[a].shape()));
  const auto sums = std::make_shared<Tensor>(ctx.empty(first.out.dtype(), wide));
  const auto calls = [this, &ctx, rows, sums, n](const Operands& operands) {
    auto [weights, options] = call_on(operands);
    const std::optional<InputNorm> norm = std::exchange(options.norm, std::nullopt);
    if (norm && norm->centred) layer_norm(ctx, operands[a], *rows, {norm->scale, norm->bias});
    if (norm && !norm->centred) rms_norm(ctx, operands[a], *rows, {norm->scale});
    const ConstView x = norm ? ConstView{*rows} : operands[a];
    if (!options.gate) return matmul(ctx, x, weights, operands.out, options);
    View gates = View{*sums}.slice(-1, 0, n);
    View values = View{*sums}.slice(-1, n, 2 * n);
    if (given_.gating == Gating::apart || options.bias || options.gate_bias) {
      matmul(ctx, x, *options.gate, gates, {.bias = options.gate_bias});
      matmul(ctx, x, weights, values, {.bias = options.bias});
    } else {
      matmul(ctx, x, operands[b], *sums);
      if (given_.gating == Gating::second_half) std::swap(gates, values);
    }
    gated_activate(ctx, values, gates, options.activation, operands.out);
  };
  return {"gemmet's separate calls", calls};
}

FusedMatmulProblem FusedProduct::problem() const {
  FusedMatmulProblem own = given_;
  if (is_listed_) {
    own.epilogue.activation = with_default_parameter(epilogue.activation);
    if (epilogue.residual) own.residual = own.out;
    if (epilogue.bias) {
      own.bias = own.out;
      own.bias.strides[0] = 0;
      if (own.gating != Gating::none) own.gate_bias = own.bias;
    }
  }
  if (dtype == given_.a.dtype) return own;
  for_each_operand(own, [&](Operand& operand) { retype(operand, given_.a.dtype, dtype); });
  return own;
}

std::pair<ConstView, MatmulOptions> FusedProduct::call_on(const Operands& operands) const {
  MatmulOptions options = with_epilogue<Input>(
      MatmulOptions{.precision = given_.precision,
                    .deterministic = given_.deterministic,
                    .gate = operands.inputs[gate],
                    .gate_bias = operands.inputs[gate_bias]},
      operands,
      is_listed_ ? with_default_parameter(epilogue.activation) : given_.epilogue.activation);
  if (given_.norm != NormKind::none) {
    const auto vector = [&](Input input) -> std::optional<ConstView> {
      return operands.inputs[input] ? std::optional{operands[input].reshape({-1})} : std::nullopt;
    };
    options.norm = {.scale = vector(scale),
                    .bias = vector(norm_bias),
                    .centred = given_.norm == NormKind::layer};
  }
  if (given_.gating <= Gating::apart) return {operands[b], options};
  const std::int64_t n = given_.b.size(-1) / 2;
  const std::int64_t first = given_.gating == Gating::first_half ? 0 : n;
  options.gate = operands[b].slice(-1, first, first + n);
  return {operands[b].slice(-1, n - first, (2 * n) - first), options};
}

std::shared_ptr<TunableWorkload> recorded_fused_product(const detail::Problem& problem) {
  const auto* const fused = problem.as<FusedMatmulProblem>();
  return fused != nullptr ? std::make_shared<FusedProduct>(*fused, false) : nullptr;
}

extern const Family fused_product_family{fused_product_table, read_fused_product};

}  // namespace gemmet::tools
