#include "bench/checker.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "bench/layers.hpp"
#include "bench/routines.hpp"
#include "tune/samples.hpp"

namespace gemmet::tools {
namespace {

constexpr std::int64_t most_samples = 512;

/// Roughly the reference's operations for one output.
double cost_of_an_output(const Workload& workload, std::int64_t outputs) {
  if (const auto* const layer = std::get_if<Layer>(&workload.shape)) {
    const std::int64_t inputs =
        layer->is_of_rows() ? layer->c : detail::count_of(layer->window_sizes());
    return 4 * static_cast<double>(inputs);
  }
  const auto* const routine = std::get_if<Routine>(&workload.shape);
  // One unknown takes all those before it.
  const double solving = routine != nullptr && routine->name == Routine::Name::trsm
                             ? static_cast<double>(routine->m)
                             : 1;
  return solving * (1 + (operation_count(workload) / std::max(1.0, static_cast<double>(outputs))));
}

reference::Expected expect(const Workload& workload, const Operands& host, const Dims& index) {
  if (const auto* const routine = std::get_if<Routine>(&workload.shape)) {
    return expect(*routine, host, index);
  }
  if (const auto* const layer = std::get_if<Layer>(&workload.shape)) {
    return expect(*layer, host, index);
  }
  const auto options = options_of(workload, host);
  const ConstView before = host.initial.value_or(host.out);
  if (const auto* const own = std::get_if<ConvOptions>(&options)) {
    return reference::conv(host.a, host.b, before, *own, index);
  }
  return reference::matmul_on(host.out.device(), host.a, host.b, before,
                              std::get<MatmulOptions>(options), index);
}

}  // namespace

Checker::Checker(Context& ctx, const Trial& trial)
    : ctx_(ctx), out_(trial.sets.front().out), initial_(trial.sets.front().initial) {
  const std::int64_t outputs = out_.layout().element_count();
  // Long sums get fewer samples, so that the reference takes a few hundredths of a second.
  const auto count = std::clamp<std::int64_t>(
      static_cast<std::int64_t>(4e6 / cost_of_an_output(trial.workload, outputs)), 32,
      most_samples);
  indices_ = detail::sample_indices(out_.shape(), count);
  expected_.resize(indices_.size());
#pragma omp parallel for
  for (std::size_t i = 0; i < indices_.size(); ++i) {
    expected_[i] = expect(trial.workload, trial.on_host, indices_[i]);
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
