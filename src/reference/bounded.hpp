#pragma once

// Running error bounds, for the references of backward passes that have several steps.

#include <functional>
#include <vector>

#include "reference/derivatives.hpp"

namespace gemmet::reference {

/// A true value, and how far from it a computed one may be.
struct Bounded {
  double value = 0;
  double error = 0;

  friend Bounded operator+(Bounded x, Bounded y) { return {x.value + y.value, x.error + y.error}; }
  friend Bounded operator-(Bounded x, Bounded y) { return {x.value - y.value, x.error + y.error}; }
  friend Bounded operator*(Bounded x, Bounded y) {
    const auto part = [](double size, double bound) { return bound == 0 ? 0 : size * bound; };
    return {x.value * y.value,
            part(std::abs(x.value) + x.error, y.error) + part(std::abs(y.value), x.error)};
  }

  /// After it has been rounded to `dtype` so many times. An exact number that fits stays exact.
  Bounded stored_as(DType dtype, double times = 1) const {
    const Format format = format_of(dtype);
    if (error == 0 && is_whole(4 * value) && rounded(value, format) == value) return *this;
    return {value,
            error + (times * format.roundoff * (std::abs(value) + error + format.least_normal))};
  }
};

inline DType sums_dtype(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }

/// A sum in f32 or f64, in any order. Exact quarters add up exactly.
class BoundedSum {
 public:
  void add(Bounded term) {
    total_ = total_ + term;
    size_ += std::abs(term.value);
    count_ += 1;
    is_exact_ = is_exact_ && term.error == 0 && is_whole(4 * term.value);
  }

  Bounded total(DType dtype) const {
    if (is_exact_ && 4 * size_ < exact_limit(dtype)) return total_;
    return total_ + Bounded{0, (4 + (2 * std::sqrt(count_))) * size_ / exact_limit(dtype)};
  }

 private:
  Bounded total_;
  double size_ = 0;
  double count_ = 0;
  bool is_exact_ = true;
};

/// A result that is rounded once to `dtype`.
inline Expected expected_in(DType dtype, Bounded result) {
  if (result.error == 0) return exactly(result.value, dtype);
  return {result.value, result.stored_as(dtype).error};
}

/// The derivative at an x that was itself computed, in the accumulators of `dtype`.
inline Bounded bounded_slope(Activation activation, Bounded x, DType dtype) {
  const double own = activation.kind() > ActivationKind::clipped_relu ? 16 / exact_limit(dtype) : 0;
  return {slope_of(activation, x.value),
          slope_error(activation, x.value, x.error) + (own * steepest_slope(activation))};
}

inline Bounded bounded_activation(Activation activation, Bounded x, DType dtype) {
  const double value = activate(activation, x.value);
  const double own = activation.kind() > ActivationKind::clipped_relu ? 8 / exact_limit(dtype) : 0;
  return {value, (steepest_slope(activation) * x.error) + (own * (1 + std::abs(value)))};
}

/// Row-major elements, which an index of higher rank finds by broadcasting.
template <class Element>
class Table {
 public:
  explicit Table(const Dims& shape) : shape_(shape) {
    std::size_t count = 1;
    for (const std::int64_t size : shape) count *= static_cast<std::size_t>(size);
    elements_.resize(count);
  }

  Element& operator[](const Dims& index) {
    std::int64_t at = 0;
    for (int dim = 0; dim < shape_.size(); ++dim) {
      at = (at * shape_[dim]) + (shape_[dim] == 1 ? 0 : index[index.size() - shape_.size() + dim]);
    }
    return elements_[static_cast<std::size_t>(at)];
  }

 private:
  Dims shape_;
  std::vector<Element> elements_;
};

/// Calls `visit` with each index of `shape`, in row-major order.
inline void each_index(const Dims& shape, const std::function<void(const Dims&)>& visit) {
  if (std::ranges::count(shape, 0) > 0) return;
  Dims index = shape;
  std::ranges::fill(index, 0);
  for (int dim = 0; dim >= 0;) {
    visit(index);
    for (dim = shape.size() - 1; dim >= 0 && ++index[dim] == shape[dim]; --dim) index[dim] = 0;
  }
}

}  // namespace gemmet::reference
