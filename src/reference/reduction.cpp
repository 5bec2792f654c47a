#include "reference/reduction.hpp"

#include <algorithm>
#include <numeric>

#include "reference/sums.hpp"

namespace gemmet::reference {
namespace {

/// Calls `visit` with each element that one output is made from, in row-major order.
template <class Visit>
void for_each_reduced(const ConstView& x, const ReduceOptions& options, const Dims& index,
                      const Visit& visit) {
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> strides;
  std::int64_t offset = 0;
  std::int64_t count = 1;
  for (int dim = 0, in_out = 0; dim < x.rank(); ++dim) {
    const auto names_it = [&](std::int64_t axis) { return axis == dim || axis == dim - x.rank(); };
    if (options.axes && std::ranges::none_of(*options.axes, names_it)) {
      offset += index[in_out++] * x.strides()[dim];
      continue;
    }
    if (options.keepdims) ++in_out;
    sizes.push_back(x.shape()[dim]);
    strides.push_back(x.strides()[dim]);
    count *= sizes.back();
  }
  std::vector<std::int64_t> place(sizes.size());
  for (; count > 0; --count) {
    visit(element(x, offset).real());
    for (std::size_t dim = sizes.size(); dim-- > 0;) {
      offset += strides[dim];
      if (++place[dim] < sizes[dim]) break;
      offset -= sizes[dim] * strides[dim];
      place[dim] = 0;
    }
  }
}

/// NaN is the largest.
bool is_above(double value, double other) {
  return value > other || (std::isnan(value) && !std::isnan(other));
}

Expected summed(bool is_mean, const ConstView& x, const ReduceOptions& options, DType result,
                const Dims& index) {
  long double sum = 0;
  long double size = 0;
  double count = 0;
  bool is_exact = true;
  for_each_reduced(x, options, index, [&](double value) {
    sum += value;
    size += std::abs(value);
    count += 1;
    is_exact = is_exact && is_small_integer(value);
  });
  if (result == DType::i64) return {static_cast<double>(sum)};
  if (result == DType::i32) return {static_cast<std::int32_t>(static_cast<std::int64_t>(sum))};
  const double divisor = is_mean ? count : 1;
  if (is_exact) return exactly(static_cast<double>(sum) / divisor, result);
  // Only a few dozen addends are ever summed in f32, however many there are.
  const double growth = x.dtype() == DType::f64 ? (8 + (2 * std::sqrt(count))) * 0x1p-53 : 0x1p-19;
  const auto value = static_cast<double>(sum / divisor);
  const auto error = static_cast<double>(growth * size / divisor);
  const Format stored = format_of(result);
  return {value, error + (stored.roundoff * (std::abs(value) + error + stored.least_normal))};
}

}  // namespace

Expected reduction(std::string_view operation, const ConstView& x, const ReduceOptions& options,
                   DType result, const Dims& index) {
  if (operation == "sum" || operation == "mean") {
    return summed(operation == "mean", x, options, result, index);
  }
  const double sign = operation == "amin" ? -1 : 1;
  double best = -std::numeric_limits<double>::infinity();
  double best_place = 0;
  double place = 0;
  for_each_reduced(x, options, index, [&](double value) {
    if (is_above(sign * value, best)) {
      best = sign * value;
      best_place = place;
    }
    place += 1;
  });
  return {operation == "argmax" ? best_place : sign * best};
}

std::vector<std::int64_t> top_k(const ConstView& x, std::int64_t k, const Dims& index) {
  std::vector<double> row;
  for_each_reduced(x, {.axes = -1}, index, [&](double value) { row.push_back(value); });
  std::vector<std::int64_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, is_above,
                           [&](std::int64_t at) { return row[static_cast<std::size_t>(at)]; });
  order.resize(static_cast<std::size_t>(k));
  return order;
}

}  // namespace gemmet::reference
