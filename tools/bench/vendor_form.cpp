#include "bench/vendor_form.hpp"

#include "core/strides.hpp"
#include "plan/blas_form.hpp"

namespace gemmet::tools {
namespace {

using detail::Operand;
using detail::Problem;
using detail::Slot;

[[noreturn]] void give_up() { throw Unsupported("the vendor's call does not take these layouts"); }

Workload as_product(const Problem& problem, const detail::BlasForm& form) {
  const bool is_batch = problem.out.rank() == 3;
  const auto letter = [](const detail::BlasInput& input) {
    return "NTC"[static_cast<int>(input.transpose)];
  };
  const auto stride = [&](Slot slot) { return is_batch ? problem[slot].stride(0) : 0; };
  const Product product{.m = form.m,
                        .n = form.n,
                        .k = form.k,
                        .trans_a = letter(form.a),
                        .trans_b = letter(form.b),
                        .batch = is_batch ? problem.out.size(0) : 1,
                        .lda = form.a.leading,
                        .ldb = form.b.leading,
                        .ldc = form.ldc,
                        .stride_a = stride(form.a.slot),
                        .stride_b = stride(form.b.slot),
                        .stride_c = stride(Slot::out),
                        .adds_out = problem.formula.beta != ScalarUse::none,
                        .has_wide_out = problem.out.dtype != problem.a.dtype,
                        .precision = problem.precision};
  const Operand& bias = problem.bias;
  const bool takes_epilogue =
      std::ranges::all_of(detail::all_slots,
                          [&](Slot slot) {
                            return !problem[slot] ||
                                   problem[slot].alignment == detail::vector_bytes;
                          }) &&
      (!bias || (bias.stride(form.m_dim) == 1 && bias.stride(form.n_dim()) == 0 &&
                 stride(Slot::bias) == 0)) &&
      (!problem.residual || (problem.residual.strides == problem.out.strides && !product.adds_out));
  return {product, problem.a.dtype,
          takes_epilogue
              ? Epilogue{bias.present, problem.residual.present, problem.formula.activation.kind()}
              : Epilogue{}};
}

Workload as_convolution(const Problem& problem) {
  const auto all_are_in = [&](const Dims& order) {
    return std::ranges::all_of(
        std::array{Slot::a, Slot::b, Slot::residual, Slot::out}, [&](Slot slot) {
          return !problem[slot] ||
                 detail::is_dense(problem[slot].shape, problem[slot].strides, order);
        });
  };
  const detail::WindowAxis& down = problem.window.at(2);
  const detail::WindowAxis& along = problem.window.at(3);
  if (problem.out.rank() != 4 || down.before != down.after || along.before != along.after ||
      problem.formula.beta != ScalarUse::none || problem.out.dtype != problem.a.dtype ||
      (problem.bias && problem.bias.size(1) > 1 && problem.bias.stride(1) != 1)) {
    give_up();
  }
  const bool channels_last = all_are_in(detail::channels_last_order(4));
  if (!channels_last && !all_are_in(detail::row_major_order(4))) give_up();
  const Dims& x = problem.a.shape;
  const Dims& w = problem.b.shape;
  return {Convolution{x[0], x[1], x[2], x[3], w[0], w[2], w[3], down.before, along.before,
                      down.stride, along.stride, down.dilation, along.dilation,
                      problem.window.groups, channels_last},
          problem.a.dtype,
          {problem.bias.present, problem.residual.present, problem.formula.activation.kind()}};
}

}  // namespace

Baseline baseline_for(Rig& rig, Context& ctx, const Trial& trial) {
  const auto* const product = std::get_if<Product>(&trial.workload.shape);
  if (product != nullptr ? product->trans_c == 'N'
                         : !std::holds_alternative<Recorded>(trial.workload.shape)) {
    return rig.baseline(trial);
  }
  const Problem problem = reduce(ctx, trial.workload, trial.sets.front()).problem;
  if (problem.kind == detail::Kind::conv) {
    return rig.baseline({as_convolution(problem), trial.sets, trial.on_host});
  }

  const auto form = problem.kind == detail::Kind::matmul ? blas_form(problem) : std::nullopt;
  if (!form || problem.out.rank() > 3) give_up();
  const Workload listed = as_product(problem, *form);
  Baseline baseline = rig.baseline({listed, trial.sets, trial.on_host});
  const bool is_bare = listed.epilogue != trial.workload.epilogue;
  baseline.is_complete = baseline.is_complete && !is_bare;
  baseline.run = [run = baseline.run, swaps = form->a.slot == Slot::b, is_bare](Operands operands) {
    if (swaps) std::swap(operands.a, operands.b);
    if (is_bare) operands.bias = operands.residual = std::nullopt;
    run(operands);
  };
  return baseline;
}

}  // namespace gemmet::tools
