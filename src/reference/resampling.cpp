#include "reference/resampling.hpp"

#include <functional>

#include "reference/layers.hpp"
#include "reference/sums.hpp"

namespace gemmet::reference {
namespace {

using Long = long double;
using Visit = std::function<void(const Dims&)>;

void for_each_index(const Dims& shape, const Visit& visit, Dims index = {}) {
  if (index.size() == shape.size()) return visit(index);
  for (index.push_back(0); index[-1] < shape[index.size() - 1]; ++index[-1]) {
    for_each_index(shape, visit, index);
  }
}

std::int64_t place_of(const Dims& index, const Dims& shape) {
  std::int64_t place = 0;
  for (int dim = 0; dim < shape.size(); ++dim) place = (place * shape[dim]) + index[dim];
  return place;
}

/// A weighted sum for each element of an array.
class WeightedSums {
 public:
  explicit WeightedSums(const Dims& shape)
      : shape_(shape), sums_(static_cast<std::size_t>(Layout{DType::u8, shape}.element_count())) {}

  void add(std::int64_t place, double value, Long weight) {
    WeightedSum& sum = sums_[static_cast<std::size_t>(place)];
    sum.total += value * weight;
    sum.size += std::abs(value * weight);
    sum.count += 1;
    sum.is_exact =
        sum.is_exact && is_small_integer(value) && weight * 64 == std::trunc(weight * 64);
  }
  void add(const Dims& index, double value, Long weight) {
    add(place_of(index, shape_), value, weight);
  }

  std::vector<Expected> rounded_to(DType dtype) const {
    const Format format = format_of(dtype);
    std::vector<Expected> results;
    results.reserve(sums_.size());
    for (const auto& [total, size, count, is_exact] : sums_) {
      const auto value = static_cast<double>(total);
      const double error =
          (8 + (2 * std::sqrt(count))) * static_cast<double>(size) / exact_limit(dtype);
      results.push_back(is_exact && size * 64 < exact_limit(dtype)
                            ? exactly(value, dtype)
                            : Expected{value, error + (format.roundoff * (std::abs(value) + error +
                                                                          format.least_normal))});
    }
    return results;
  }

 private:
  struct WeightedSum {
    Long total = 0;
    Long size = 0;
    double count = 0;
    bool is_exact = true;
  };

  Dims shape_;
  std::vector<WeightedSum> sums_;
};

/// Calls `visit(pixel, weight)` for each pixel of x that has a part in out's `index`.
void for_each_neighbour(const Dims& x, const Dims& out, const ResizeOptions& options, Dims index,
                        const std::function<void(const Dims&, Long)>& visit, int dim = 2,
                        Long weight = 1) {
  if (dim == x.size()) return visit(index, weight);
  const std::int64_t place = index[dim];
  // The position in x is a fraction.
  std::int64_t above = std::max<std::int64_t>((((2 * place) + 1) * x[dim]) - out[dim], 0);
  std::int64_t below = 2 * out[dim];
  if (options.mode == ResizeMode::nearest) {
    above = place * x[dim] / out[dim];
    below = 1;
  } else if (options.align_corners) {
    above = place * (x[dim] - 1);
    below = std::max<std::int64_t>(out[dim] - 1, 1);
  }
  index[dim] = above / below;
  const std::int64_t past = index[dim] + 1 < x[dim] ? above % below : 0;
  for_each_neighbour(x, out, options, index, visit, dim + 1, weight * (below - past) / below);
  ++index[dim];
  if (past > 0) for_each_neighbour(x, out, options, index, visit, dim + 1, weight * past / below);
}

/// Where a window starts along one dimension of an image, and where the padding ends.
struct Extent {
  std::int64_t start;
  std::int64_t padded_end;
};

Extent extent_of(const Dims& image, const Dims& window, const MaxPoolOptions& options,
                 const Dims& index, int dim) {
  const std::int64_t stride = per_axis(options.stride.empty() ? window : options.stride, dim - 2);
  const Sides padding = padding_of(options.padding, dim - 2, image[dim], per_axis(window, dim - 2),
                                   stride, per_axis(options.dilation, dim - 2));
  return {(index[dim] * stride) - padding.before, image[dim] + padding.after};
}

}  // namespace

std::vector<Expected> resize(const ConstView& x, const Dims& out, const ResizeOptions& options) {
  WeightedSums sums{out};
  for_each_index(out, [&](const Dims& index) {
    for_each_neighbour(x.shape(), out, options, index, [&](const Dims& pixel, Long weight) {
      sums.add(index, read(x, pixel).real(), weight);
    });
  });
  return sums.rounded_to(x.dtype());
}

std::vector<Expected> resize_backward(const ConstView& dout, const Dims& dx,
                                      const ResizeOptions& options) {
  WeightedSums sums{dx};
  for_each_index(dout.shape(), [&](const Dims& index) {
    for_each_neighbour(dx, dout.shape(), options, index, [&](const Dims& pixel, Long weight) {
      sums.add(pixel, read(dout, index).real(), weight);
    });
  });
  return sums.rounded_to(dout.dtype());
}

std::int64_t max_pool_tap(const ConstView& x, const Dims& window, const MaxPoolOptions& options,
                          const Dims& index) {
  std::int64_t pixel = max_pool(x, window, options, index).index;
  std::int64_t tap = 0;
  std::int64_t inner_taps = 1;
  for (int dim = x.rank() - 1; dim >= 2; pixel /= x.shape()[dim--]) {
    const std::int64_t start = extent_of(x.shape(), window, options, index, dim).start;
    tap += ((pixel % x.shape()[dim]) - start) / per_axis(options.dilation, dim - 2) * inner_taps;
    inner_taps *= per_axis(window, dim - 2);
  }
  return tap;
}

std::vector<Expected> max_pool_backward(const ConstView& x, const Dims& window,
                                        const ConstView& dout, const MaxPoolOptions& options) {
  WeightedSums sums{x.shape()};
  for_each_index(dout.shape(), [&](const Dims& index) {
    Dims corner = index;
    for (int dim = 2; dim < x.rank(); ++dim) corner[dim] = 0;
    sums.add(place_of(corner, x.shape()) + max_pool(x, window, options, index).index,
             read(dout, index).real(), 1);
  });
  return sums.rounded_to(dout.dtype());
}

std::vector<Expected> avg_pool_backward(const Dims& window, const ConstView& dout, const Dims& dx,
                                        const AvgPoolOptions& options) {
  WeightedSums sums{dx};
  for_each_index(dout.shape(), [&](const Dims& index) {
    Dims first = index;
    Dims box{1, 1};
    Long divisor = 1;
    for (int dim = 2; dim < dx.size(); ++dim) {
      const auto [start, padded_end] =
          extent_of(dx, window, {options.stride, options.padding}, index, dim);
      const std::int64_t end = start + per_axis(window, dim - 2);
      first[dim] = std::max<std::int64_t>(start, 0);
      box.push_back(std::min(end, dx[dim]) - first[dim]);
      divisor *= options.count_padding ? std::min(end, padded_end) - start : box[dim];
    }
    for_each_index(box, [&](Dims pixel) {
      for (int dim = 0; dim < dx.size(); ++dim) pixel[dim] += first[dim];
      sums.add(pixel, read(dout, index).real(), 1 / divisor);
    });
  });
  return sums.rounded_to(dout.dtype());
}

}  // namespace gemmet::reference
