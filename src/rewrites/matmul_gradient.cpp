#include "rewrites/matmul_gradient.hpp"

#include "core/integers.hpp"
#include "families/norm_backward.hpp"
#include "rewrites/fusion_steps.hpp"
#include "rewrites/gradient_steps.hpp"
#include "rewrites/product_steps.hpp"

namespace gemmet::detail {
namespace {

using GradientRefs = Refs<MatmulGradientProblem>;

Ref transposed(const Ref& matrices) {
  const Dims order = column_major_order(matrices.rank());
  return matrices.with(permuted(matrices.shape, order), permuted(matrices.strides, order));
}

Ref dense(RecipeBase& recipe, DType dtype, const Dims& shape) {
  return recipe.scratch(dtype, shape, row_major_order(shape.size()));
}

/// A factor of the product that makes `gradient`, in `dtype`. The batch dimensions that the
/// gradient is summed over become more of k, the factor's last dimension, by a copy if they must.
Ref with_batch_in_k(RecipeBase& recipe, const Ref& factor, const Dims& gradient, DType dtype) {
  const int rank = factor.rank();
  Dims order;
  Dims summed;
  Dims folded = factor.shape;
  for (int dim = 0; dim + 1 < rank; ++dim) {
    const bool is_summed = dim + 2 < rank && gradient[dim] != factor.size(dim);
    (is_summed ? summed : order).push_back(dim);
    if (is_summed) folded[-1] *= std::exchange(folded[dim], 1);
  }
  order = joined(joined(order, summed), {rank - 1});
  const auto strides_of = [&](const Ref& ref) {
    return reshaped_strides(permuted(ref.shape, order), permuted(ref.strides, order), folded);
  };
  if (const auto strides = strides_of(factor); strides && factor.dtype == dtype) {
    return factor.with(folded, *strides);
  }
  const Ref staged = recipe.scratch(dtype, factor.shape, order);
  recipe.copy(factor, staged);
  return staged.with(folded, strides_of(staged).value());
}

class Backward {
 public:
  Backward(const MatmulGradientProblem& problem, const Planner& planner)
      : problem_(problem),
        recipe_(problem, planner),
        given_(recipe_.operands()),
        needs_alignment_(planner.backend().traits().needs_alignment) {}

  Offer plan() {
    const bool has_k = given_.a.size(-1) > 0;
    const bool has_norm = problem_.norm != NormKind::none && has_k;
    const bool recomputes =
        (given_.gate || problem_.epilogue.has_activation()) && !given_.preactivation;
    a_ = has_norm && (recomputes || given_.db || given_.dgate) ? add_norm(recipe_, problem_)
                                                               : given_.a;
    auto [dz, dgated] = given_.gate ? through_gate() : std::pair{through_activation(), Ref{}};
    if (!has_k) return recipe_.finish("compose");
    for (Ref* factor : {&dz, &dgated}) {
      // An f32 dout is rounded for the tensor cores, if the inputs' dtype has its range.
      if (!*factor || factor->dtype != DType::f32 || given_.a.dtype != DType::bf16) continue;
      const Ref narrow = like_dout(DType::bf16);
      recipe_.copy(std::exchange(*factor, narrow), narrow);
    }
    if (given_.da && given_.db && aligning_pays(dz)) dz = with_aligned_rows(dz);

    add_sum_of_products(transposed(a_), transposed(dz), given_.db, problem_.accumulate);
    add_sum_of_products(transposed(a_), transposed(dgated), given_.dgate, problem_.accumulate);
    if (!given_.da && !given_.dnorm_scale && !given_.dnorm_bias) return recipe_.finish("compose");
    // Two products' sum is rounded once, and a norm's gradient starts from unrounded sums.
    const bool is_direct = !has_norm && !(given_.gate && is_16_bit_float(given_.a.dtype));
    Dims rows = given_.da ? given_.da.shape : distinct_rows(given_.a);
    rows[-2] = given_.a.size(-2);
    const Ref da = is_direct ? given_.da : dense(recipe_, accumulator_of(given_.a.dtype), rows);
    add_sum_of_products(dz, given_.b, da, false);
    if (given_.gate) add_sum_of_products(dgated, given_.gate, da, true);
    if (has_norm) {
      through_norm(da);
    } else if (!is_direct) {
      recipe_.copy(da, given_.da);
    }
    return recipe_.finish("compose");
  }

 private:
  Ref like_dout(DType dtype) {
    const Ref& dout = given_.dout;
    return recipe_.scratch(
        dtype, dout.shape,
        dout.stride(-2) == 1 ? column_major_order(dout.rank()) : row_major_order(dout.rank()));
  }

  /// Large products on tensor cores would each make such a copy, as of a vocabulary's logits.
  bool aligning_pays(const Ref& dz) const {
    const std::int64_t per_vector = vector_bytes / bytes_of(dz.dtype);
    return needs_alignment_ && is_16_bit_float(dz.dtype) && dz.rank() == 2 && dz.stride(1) == 1 &&
           dz.stride(0) % per_vector != 0 &&
           std::min({dz.size(0), dz.size(1), given_.a.size(-1)}) >= 512 &&
           2 * distinct_bytes(dz) <= static_cast<double>(problem_.workspace_limit);
  }

  /// A copy whose rows start at cache lines.
  Ref with_aligned_rows(const Ref& matrix) {
    const std::int64_t pitch = round_up(matrix.size(1), 128 / bytes_of(matrix.dtype));
    const Ref rows =
        dense(recipe_, matrix.dtype, {matrix.size(0), pitch}).slice(1, 0, matrix.size(1));
    recipe_.copy(matrix, rows);
    return rows;
  }

  Ref recomputed(const Ref& matrix, const Ref& bias) {
    const Ref z = like_dout(given_.dout.dtype);
    add_product(recipe_, problem_, {.alpha = problem_.epilogue.alpha},
                {a_, matrix, bias, given_.residual, z});
    return z;
  }

  /// Returns the gradient of the activation's input. The bias's shares its pass.
  Ref through_activation() {
    const bool is_whole = given_.dresidual && given_.dresidual.shape == given_.dout.shape;
    if (!problem_.epilogue.has_activation()) {
      add_addend_gradient(recipe_, given_.dout, given_.dbias, problem_.accumulate);
      add_addend_gradient(recipe_, given_.dout, given_.dresidual, false);
      return given_.dout;
    }
    const Ref z = given_.preactivation ? given_.preactivation : recomputed(given_.b, given_.bias);
    const Ref dz =
        is_whole ? given_.dresidual : (given_.preactivation ? like_dout(given_.dout.dtype) : z);
    if (given_.dbias && given_.dbias.shape != dz.shape) {
      PointwiseGradientProblem both;
      both.derivative = Derivative::activation;
      both.activation = problem_.epilogue.activation;
      both.accumulate = problem_.accumulate;
      recipe_.part(both, {.x = z, .dout = given_.dout, .dx = given_.dbias, .terms = dz});
    } else {
      add_activation_gradient(recipe_, problem_.epilogue.activation, z, given_.dout, dz);
      add_addend_gradient(recipe_, dz, given_.dbias, problem_.accumulate);
    }
    if (!is_whole) add_addend_gradient(recipe_, dz, given_.dresidual, false);
    return dz;
  }

  /// Returns the gradients of the product by b, and of that by the gate.
  std::pair<Ref, Ref> through_gate() {
    const bool is_kept = given_.preactivation.present;
    const DType dtype = given_.dout.dtype;
    const Ref linear = is_kept ? like_dout(dtype) : recomputed(given_.b, given_.bias);
    const Ref gated = is_kept ? like_dout(dtype) : recomputed(given_.gate, given_.gate_bias);
    PointwiseGradientProblem both;
    both.derivative = Derivative::activation;
    both.activation = problem_.epilogue.activation;
    recipe_.part(both, {.x = is_kept ? given_.preactivation : gated,
                        .y = is_kept ? given_.factor : linear,
                        .dout = given_.dout,
                        .dx = gated,
                        .dy = linear});
    add_addend_gradient(recipe_, linear, given_.dbias, problem_.accumulate);
    add_addend_gradient(recipe_, gated, given_.dgate_bias, problem_.accumulate);
    return {linear, gated};
  }

  void through_norm(const Ref& dnormalised) {
    const Dims& shape = dnormalised.shape;
    RowNormBackwardProblem norm;
    norm.is_rms = problem_.norm == NormKind::rms;
    norm.accumulate = problem_.accumulate;
    recipe_.part(norm,
                 {.x = given_.a.with(shape, given_.a.strides),
                  .scale = given_.norm_scale.repeated_to(shape),
                  .dout = dnormalised,
                  .dx = given_.da,
                  .dscale = given_.dnorm_scale.repeated_to(shape),
                  .dbias = given_.dnorm_bias.repeated_to(shape)},
                 [](const AnyValues& outer) {
                   return AnyValues{NormValues{outer.as<FusedMatmulValues>().epsilon}};
                 });
  }

  /// gradient (+)= alpha * left right^T, summed over the batch dimensions that it lacks.
  void add_sum_of_products(const Ref& left, const Ref& right, const Ref& gradient, bool adds) {
    if (!gradient) return;
    // f16 lacks the range of an f32 dout, so it widens, and TF32 keeps as many bits as it has.
    const bool widens = given_.dout.dtype == DType::f32 && given_.a.dtype == DType::f16;
    const DType dtype = widens ? DType::f32 : given_.a.dtype;
    const Ref a = with_batch_in_k(recipe_, left, gradient.shape, dtype);
    const Ref b = transposed(with_batch_in_k(recipe_, right, gradient.shape, dtype));
    const bool is_direct = !widens || gradient.dtype == DType::f32;
    const Ref out = is_direct ? gradient : dense(recipe_, dtype, gradient.shape);
    const bool has_beta = adds && is_direct;
    MatmulProblem like;
    like.precision = widens ? Precision::tf32 : problem_.precision;
    like.deterministic = problem_.deterministic;
    add_product(recipe_, like,
                {problem_.epilogue.alpha, has_beta ? ScalarUse::host : ScalarUse::none},
                {.a = a, .b = b, .out = out}, [has_beta](const AnyValues& outer) {
                  return AnyValues{Scalars{outer.as<FusedMatmulValues>().alpha.factor(),
                                           {.value = has_beta ? 1 : 0}}};
                });
    if (!is_direct) add_addend_gradient(recipe_, out, gradient, adds);
  }

  const MatmulGradientProblem& problem_;
  Recipe<MatmulGradientProblem> recipe_;
  GradientRefs given_;
  bool needs_alignment_;
  /// The product's own a: after the norm, if there is one.
  Ref a_;
};

/// Of dout's batch and rows, the longest dimension in which neither da nor dresidual is summed.
std::optional<int> dimension_to_cut(const MatmulGradientProblem& problem) {
  std::optional<int> best;
  for (int dim = 0; dim + 1 < problem.dout.rank(); ++dim) {
    const std::int64_t size = problem.dout.size(dim);
    const auto is_summed = [&](const Operand& gradient) {
      return gradient && gradient.size(dim) != size;
    };
    if (is_summed(problem.da) || is_summed(problem.dresidual)) continue;
    if (size > (best ? problem.dout.size(*best) : 1)) best = dim;
  }
  return best;
}

}  // namespace

Offer matmul_gradient(const MatmulGradientProblem& problem, const Planner& planner) {
  return Backward{problem, planner}.plan();
}

Offer split_matmul_gradient(const MatmulGradientProblem& problem, const Planner& planner) {
  constexpr std::size_t most_pieces = 256;
  const std::optional<int> dim = dimension_to_cut(problem);
  const std::size_t wanted = matmul_gradient(problem, planner).wanted_bytes;
  const std::size_t pieces =
      divide_up(3 * wanted, std::max<std::size_t>(problem.workspace_limit, 1));
  if (!dim || wanted == 0 || pieces > most_pieces) {
    return refusal("no pieces of the rows would fit");
  }

  // Each piece adds to the parameters' gradients, which are f32 meanwhile.
  Recipe recipe{problem, planner};
  const GradientRefs given = recipe.operands();
  GradientRefs whole = given;
  const auto for_each_parameter = [&](const auto& visit) {
    for (std::size_t i = 0; i < problem.operand_count(); ++i) {
      const Ref& own = operand_at(given, i);
      if (own && count_of(own.shape) > 0 && problem.family().roles[i].is(Use::accumulates)) {
        visit(own, operand_at(whole, i));
      }
    }
  };
  for_each_parameter([&](const Ref& own, Ref& sums) {
    if (is_16_bit_float(own.dtype)) sums = dense(recipe, DType::f32, own.shape);
    if (is_16_bit_float(own.dtype) || !problem.accumulate) recipe.zero(sums);
  });
  MatmulGradientProblem piece = problem;
  piece.accumulate = true;
  const bool cuts_rows = *dim + 2 == problem.dout.rank();
  const std::int64_t size = problem.dout.size(*dim);
  const std::int64_t length = std::max<std::int64_t>(size / static_cast<std::int64_t>(pieces), 1);
  for (std::int64_t begin = 0; begin < size; begin += length) {
    recipe.part(piece, map_operands(whole, [&](const Ref& ref) {
                  const bool is_like_b = &ref == &whole.b || &ref == &whole.gate ||
                                         &ref == &whole.db || &ref == &whole.dgate;
                  const bool is_shared = ref.size(*dim) != size || (cuts_rows && is_like_b);
                  return is_shared ? ref : ref.slice(*dim, begin, std::min(length, size - begin));
                }));
  }
  for_each_parameter([&](const Ref& own, const Ref& sums) {
    if (is_16_bit_float(own.dtype)) add_addend_gradient(recipe, sums, own, problem.accumulate);
  });
  return recipe.finish("split");
}

}  // namespace gemmet::detail
