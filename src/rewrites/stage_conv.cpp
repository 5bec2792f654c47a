#include "rewrites/stage_conv.hpp"

#include <algorithm>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"
#include "rewrites/image_steps.hpp"
#include "rewrites/preactivation.hpp"
#include "rewrites/split.hpp"

namespace gemmet::detail {
namespace {

bool has_wider_out(const ConvProblem& problem) { return problem.out.dtype != problem.x.dtype; }

bool image_is_usable(const ConvProblem& problem, const Operand& image, const Dims& order) {
  const bool is_channels_last = order == channels_last_order(image.rank());
  // cuDNN's engine for an f32 out writes over gaps, and misaligns its own copies of NCHW images.
  if (has_wider_out(problem)) return is_channels_last && is_packed(image, order);
  if (is_packed(image, order)) return true;
  if (!is_channels_last || image.alignment < vector_bytes) return false;
  const std::int64_t multiple = vector_bytes / bytes_of(image.dtype);
  for (int dim = 0; dim < image.rank(); ++dim) {
    if ((dim == 1 ? image.shape[dim] : image.strides[dim]) % multiple != 0) return false;
  }
  return is_nested(image.shape, image.strides, order);
}

bool bias_is_usable(const Operand& bias) {
  return !bias || (bias.alignment == vector_bytes && (bias.size(1) == 1 || bias.stride(1) == 1));
}

bool residual_is_usable(const Operand& residual, const Operand& out) {
  if (!residual) return true;
  for (int dim = 0; dim < out.rank(); ++dim) {
    if (out.shape[dim] > 1 && residual.strides[dim] != out.strides[dim]) return false;
  }
  return residual.shape == out.shape && residual.alignment == vector_bytes;
}

Offer restage(const ConvProblem& problem, const Planner& planner, const Dims& order,
              std::int64_t multiple, const std::string& name) {
  Recipe recipe{problem, planner};
  const Refs<ConvProblem> given = recipe.operands();
  Refs<ConvProblem> staged = given;
  std::string copied;

  // Padded channels would shift the boundaries between groups.
  if (problem.groups > 1) multiple = 1;
  Dims x_shape = problem.x.shape;
  Dims w_shape = problem.w.shape;
  Dims y_shape = problem.out.shape;
  for (std::int64_t* size : {&x_shape[1], &w_shape[1], &w_shape[0], &y_shape[1]}) {
    *size = round_up(*size, multiple);
  }

  if (x_shape != problem.x.shape || !image_is_usable(problem, problem.x, order)) {
    staged.x = recipe.stage(given.x, x_shape, order);
    copied += ",x";
  }
  if (w_shape != problem.w.shape || !is_packed(problem.w, order)) {
    staged.w = recipe.stage(given.w, w_shape, order);
    copied += ",w";
  }
  if (problem.bias && (y_shape != problem.out.shape || !bias_is_usable(problem.bias))) {
    Dims shape = filled(y_shape.size(), 1);
    shape[1] = problem.out.shape[1];
    const Ref source = given.bias.with(shape, given.bias.strides);
    shape[1] = y_shape[1];
    staged.bias = recipe.stage(source, shape, order).repeated_to(y_shape);
    copied += ",bias";
  }
  const bool copies_out =
      y_shape != problem.out.shape || !image_is_usable(problem, problem.out, order) ||
      (!residual_is_usable(problem.residual, problem.out) && !is_packed(problem.out, order));
  if (copies_out) {
    if (problem.epilogue.beta != ScalarUse::none) return refusal("beta needs out where it is");
    staged.out = recipe.scratch(problem.out.dtype, y_shape, order);
    copied += ",out";
  }
  if (!residual_is_usable(problem.residual, staged.out)) {
    staged.residual = recipe.stage(given.residual, y_shape, order);
    copied += ",residual";
  }
  if (copied.empty()) return refusal("no operand needs a copy");

  ConvProblem part = problem;
  const Activation afterwards =
      copies_out ? deferred_activation(staged.out.dtype, part.epilogue) : Activation{};
  recipe.part(part, staged);
  if (copies_out) {
    recipe.epilogue({.x = staged.out.with(problem.out.shape, staged.out.strides), .out = given.out},
                    {.activation = afterwards});
  }
  return or_tiled(recipe.finish(name + "[" + copied.substr(1) + "]"), problem, planner);
}

}  // namespace

bool conv_is_in_order(const ConvProblem& problem, const Dims& order) {
  return image_is_usable(problem, problem.x, order) && is_packed(problem.w, order) &&
         image_is_usable(problem, problem.out, order) && bias_is_usable(problem.bias) &&
         residual_is_usable(problem.residual, problem.out);
}

Offer stage_conv(const ConvProblem& problem, const Planner& planner) {
  const Dims first = row_major_order(problem.out.rank());
  const Dims last = channels_last_order(problem.out.rank());
  const auto bytes_in = [&](const Dims& order) {
    double bytes = 0;
    for (const Operand* operand : {&problem.x, &problem.w, &problem.out}) {
      if (is_nested(operand->shape, operand->strides, order)) bytes += distinct_bytes(*operand);
    }
    return bytes;
  };
  if (conv_is_in_order(problem, first) || conv_is_in_order(problem, last)) {
    return refusal("no operand needs a copy");
  }
  const bool stays_first = bytes_in(first) > bytes_in(last) && !has_wider_out(problem);
  return restage(problem, planner, stays_first ? first : last, 1, "stage");
}

Offer pad_channels(const ConvProblem& problem, const Planner& planner) {
  return restage(problem, planner, channels_last_order(problem.out.rank()),
                 vector_bytes / bytes_of(problem.x.dtype), "pad_channels");
}

Offer pad_image(const ConvProblem& problem, const Planner& planner) {
  if (!problem.window.has_padding()) return refusal("there is no padding");
  Recipe recipe{problem, planner};
  Refs<ConvProblem> operands = recipe.operands();
  const int rank = problem.x.rank();
  const Dims last = channels_last_order(rank);
  const bool is_channels_last = is_nested(problem.out.shape, problem.out.strides, last) &&
                                is_nested(problem.w.shape, problem.w.strides, last);
  ConvProblem part = problem;
  operands.x = add_padded_image(recipe, operands.x, part.window,
                                is_channels_last ? last : row_major_order(rank));
  recipe.part(part, operands);
  return or_tiled(recipe.finish("pad_image"), problem, planner);
}

}  // namespace gemmet::detail
