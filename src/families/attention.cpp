#include "families/attention.hpp"

#include <algorithm>

namespace gemmet::detail {
namespace {

/// Of the pairs of a query i and a key j, the share with j - i above `diagonal`.
double share_above(double diagonal, double queries, double keys) {
  const auto triangle = [](double side) { return side > 0 ? side * side / 2 : 0; };
  const double pairs = triangle(keys - diagonal) - triangle(keys - diagonal - queries) -
                       triangle(-diagonal) + triangle(-diagonal - queries);
  return pairs / (queries * keys);
}

}  // namespace

double operation_count(const AttentionProblem& problem) {
  const auto sequences = static_cast<double>(problem.sequences());
  if (sequences == 0 || problem.keys() == 0) return 0;
  const double queries =
      static_cast<double>(problem.queries()) / (problem.query_starts ? sequences : 1);
  const double keys = static_cast<double>(problem.keys()) / (problem.key_starts ? sequences : 1);
  const double place = problem.from_bottom_right ? keys - queries : 0;
  double share = 1;
  if (problem.before != AttentionProblem::unbounded) {
    share = share_above(place - static_cast<double>(problem.before) - 0.5, queries, keys);
  }
  if (problem.after != AttentionProblem::unbounded) {
    share -= share_above(place + static_cast<double>(problem.after) + 0.5, queries, keys);
  }
  return 2 * std::max(share, 0.0) * sequences * queries * keys *
         static_cast<double>(problem.query_heads() * (problem.head_size() + problem.value_size()));
}

}  // namespace gemmet::detail
