#include "core/strides.hpp"
#include "families/gated_activate.hpp"
#include "rewrites/matmul_gradient.hpp"
#include "rewrites/preactivation.hpp"
#include "rewrites/product_steps.hpp"

namespace gemmet::detail {
namespace {

using Keeping = KeepingMatmulProblem;

class Forward {
 public:
  Forward(const Keeping& problem, const Planner& planner)
      : problem_(problem), recipe_(problem, planner), given_(recipe_.operands()) {}

  Offer activate_afterwards() {
    keep();
    if (given_.gate) {
      gate({.x = given_.factor, .gate = given_.preactivation, .out = given_.out});
    } else {
      ActivateProblem pass;
      pass.epilogue.activation = problem_.epilogue.activation;
      recipe_.part(pass, {given_.preactivation, given_.out});
    }
    return recipe_.finish("activate");
  }

  Offer keep_accumulators() {
    const Ref sums = accumulators(given_.b);
    if (given_.gate) {
      const Ref gate_sums = accumulators(given_.gate);
      finish({}, {.x = gate_sums, .bias = given_.gate_bias, .out = given_.preactivation});
      finish({}, {.x = sums, .bias = given_.bias, .out = given_.factor});
      gate({.x = sums,
            .gate = gate_sums,
            .bias = given_.bias,
            .gate_bias = given_.gate_bias,
            .out = given_.out});
    } else {
      carry_out();
      finish({}, {sums, given_.bias, given_.residual, given_.preactivation});
      finish(problem_.epilogue.activation, {sums, given_.bias, given_.residual, given_.out});
    }
    return recipe_.finish("unfuse[scratch]");
  }

  Offer multiply_twice() {
    keep();
    multiply(problem_.epilogue, {.b = given_.b,
                                 .bias = given_.bias,
                                 .residual = given_.residual,
                                 .out = given_.out,
                                 .gate = given_.gate,
                                 .gate_bias = given_.gate_bias});
    return recipe_.finish("twice");
  }

 private:
  /// A product of the caller's a, after its norm.
  void multiply(const Epilogue& epilogue, Refs<FusedMatmulProblem> operands) {
    const auto values = [has_beta = epilogue.beta != ScalarUse::none](const AnyValues& outer) {
      FusedMatmulValues own = outer.as<FusedMatmulValues>();
      if (!has_beta) own.beta = {};
      return AnyValues{own};
    };
    if (problem_.norm == NormKind::none && !operands.gate) {
      return add_product(
          recipe_, problem_, epilogue,
          {given_.a, operands.b, operands.bias, operands.residual, operands.out},
          [values](const AnyValues& outer) { return product_scalars(values(outer)); });
    }
    FusedMatmulProblem fused;
    fused.epilogue = epilogue;
    fused.precision = problem_.precision;
    fused.deterministic = problem_.deterministic;
    fused.norm = problem_.norm;
    fused.gating = operands.gate ? Gating::apart : Gating::none;
    operands.a = given_.a;
    operands.norm_scale = given_.norm_scale;
    operands.norm_bias = given_.norm_bias;
    recipe_.part(fused, operands, values);
  }

  /// The preactivation starts as out if beta is to scale that.
  void carry_out() {
    if (problem_.epilogue.beta != ScalarUse::none) recipe_.copy(given_.out, given_.preactivation);
  }

  /// Writes what is kept, by a product for each array.
  void keep() {
    const Epilogue linear{problem_.epilogue.alpha, problem_.epilogue.beta};
    carry_out();
    multiply(linear, {.b = given_.b,
                      .bias = given_.bias,
                      .residual = given_.residual,
                      .out = given_.gate ? given_.factor : given_.preactivation});
    if (!given_.gate) return;
    multiply(linear, {.b = given_.gate, .bias = given_.gate_bias, .out = given_.preactivation});
  }

  /// alpha * a matrix, unrounded.
  Ref accumulators(const Ref& matrix) {
    const Ref& out = given_.out;
    const Ref sums = recipe_.scratch(
        accumulator_of(out.dtype), out.shape,
        out.stride(-2) == 1 ? column_major_order(out.rank()) : row_major_order(out.rank()));
    multiply({.alpha = problem_.epilogue.alpha}, {.b = matrix, .out = sums});
    return sums;
  }

  /// The epilogue that follows alpha.
  void finish(Activation activation, const Refs<EpilogueProblem>& operands) {
    EpilogueProblem pass;
    pass.epilogue = {ScalarUse::none, problem_.epilogue.beta, activation};
    recipe_.part(pass, operands, [](const AnyValues& outer) {
      return AnyValues{Scalars{.beta = outer.as<FusedMatmulValues>().beta.factor()}};
    });
  }

  void gate(const Refs<GatedActivateProblem>& operands) {
    GatedActivateProblem pass;
    pass.activation = problem_.epilogue.activation;
    recipe_.part(pass, operands);
  }

  const Keeping& problem_;
  Recipe<Keeping> recipe_;
  Refs<Keeping> given_;
};

}  // namespace

bool would_round_twice(const Keeping& problem) {
  return problem.gate ? is_16_bit_float(problem.out.dtype)
                      : would_round_twice(problem.out.dtype, problem.epilogue);
}

bool has_long_sums(const Keeping& problem, const DeviceTraits& device) {
  return outlasts_scratch(problem.a.size(-1), device);
}

Offer activate_rounded(const Keeping& problem, const Planner& planner) {
  return Forward{problem, planner}.activate_afterwards();
}

Offer activate_afterwards(const Keeping& problem, const Planner& planner) {
  if (would_round_twice(problem)) return refusal("out would be rounded twice");
  return activate_rounded(problem, planner);
}

Offer keep_accumulators(const Keeping& problem, const Planner& planner) {
  return Forward{problem, planner}.keep_accumulators();
}

Offer multiply_twice(const Keeping& problem, const Planner& planner) {
  return Forward{problem, planner}.multiply_twice();
}

}  // namespace gemmet::detail
