#pragma once

#include <functional>
#include <vector>

#include "families/workload.hpp"
#include "reference/reference.hpp"

namespace gemmet::tools {

struct Verdict {
  /// Over the outputs that were checked: the error's Euclidean norm over the reference's.
  double error = 0;
  /// Whether each of them was within the bound for its dtype and the length of its sum.
  bool ok = true;
};

/// Checks a trial's first output against the f64 reference: all of a small one, and of a large
/// one its corners, and points on its edges and inside it.
class Checker {
 public:
  Checker(Context& ctx, const Workload& workload, const Trial& trial);

  /// Fills the output with NaN or its initial values, has `compute` write it, and judges the
  /// result.
  Verdict check(const std::function<void()>& compute) const;

 private:
  Context& ctx_;
  View out_;
  /// What out holds beforehand, for a call that reads it.
  std::optional<ConstView> initial_;
  std::vector<Dims> indices_;
  std::vector<reference::Expected> expected_;
};

}  // namespace gemmet::tools
