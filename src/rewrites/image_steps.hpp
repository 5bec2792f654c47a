#pragma once

// What the staging of a convolution and of its gradients share.

#include "core/strides.hpp"
#include "families/window.hpp"
#include "rewrites/recipe.hpp"

namespace gemmet::detail {

inline bool is_packed(const Operand& operand, const Dims& order) {
  return operand.alignment == vector_bytes && is_dense(operand.shape, operand.strides, order);
}

/// A copy of an image with the window's padding written out as zeros. The window is left with none.
inline Ref add_padded_image(RecipeBase& recipe, const Ref& image, Window& window,
                            const Dims& order) {
  Dims shape = image.shape;
  for (int dim = 2; dim < image.rank(); ++dim) {
    shape[dim] += window.at(dim).before + window.at(dim).after;
  }
  const Ref padded = recipe.scratch(image.dtype, shape, order, image.place.operand);
  Ref interior = padded;
  for (int dim = 2; dim < image.rank(); ++dim) {
    WindowAxis& axis = window.at(dim);
    interior = interior.slice(dim, axis.before, image.shape[dim]);
    axis.before = axis.after = 0;
  }
  recipe.zero(padded);
  recipe.copy(image, interior);
  return padded;
}

}  // namespace gemmet::detail
