#include "bench/checker.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "tune/samples.hpp"

namespace gemmet::tools {

Checker::Checker(Context& ctx, const Workload& workload, const Trial& trial)
    : ctx_(ctx), out_(trial.sets.front().out), initial_(trial.sets.front().initial) {
  const std::int64_t outputs = out_.layout().element_count();
  // Long reductions get fewer samples, so that the reference takes a few hundredths of a second.
  const auto count = std::clamp<std::int64_t>(
      static_cast<std::int64_t>(4e6 / workload.reference_cost(outputs)), 32, 512);
  indices_ = detail::sample_indices(out_.shape(), count);
  expected_.resize(indices_.size());
#pragma omp parallel for
  for (std::size_t i = 0; i < indices_.size(); ++i) {
    expected_[i] = workload.expected(trial.on_host, indices_[i]);
  }
}

Verdict Checker::check(const std::function<void()>& compute) const {
  // All ones is a NaN in every floating-point dtype.
  alignas(16) std::array<std::uint64_t, 2> bits{~std::uint64_t{0}, ~std::uint64_t{0}};
  const Layout one{out_.dtype(), {1}};
  const Tensor poison = ctx_.upload(ConstView{Device::cpu(), bits.data(), sizeof bits, one});
  ctx_.copy(initial_.value_or(poison.broadcast_to(out_.shape())), out_);
  compute();

  Verdict verdict;
  double error = 0;
  double size = 0;
  const View result{Device::cpu(), bits.data(), sizeof bits, one};
  for (std::size_t i = 0; i < indices_.size(); ++i) {
    View element = out_;
    for (int dim = 0; dim < out_.rank(); ++dim) {
      element = element.slice(dim, indices_[i][dim], indices_[i][dim] + 1);
    }
    ctx_.download(element.reshape({1}), result);
    const reference::Value value = reference::read(result, {0});
    verdict.ok = verdict.ok && expected_[i].accepts(value, out_.dtype());
    error += std::norm(value - expected_[i].value);
    size += std::norm(expected_[i].value);
  }
  verdict.error = std::sqrt(size > 0 ? error / size : error);
  return verdict;
}

}  // namespace gemmet::tools
