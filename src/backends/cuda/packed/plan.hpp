#pragma once

#include <functional>
#include <string>

#include "backends/cuda/common/kernel_plan.hpp"
#include "backends/cuda/packed/lowering.hpp"

namespace gemmet::detail::cuda::packed {

/// Of the rows, once they are staged.
inline std::int64_t staged_pitch(const Product& product) {
  return round_up(product.weights.depth, 8);
}
inline std::size_t staged_bytes(const Product& product) {
  return static_cast<std::size_t>(2 * product.groups.rows * staged_pitch(product));
}

/// The product that reads staged rows.
inline Lowered after_staging(Lowered lowered) {
  Product& product = lowered.product;
  product.x = {.row_stride = staged_pitch(product),
               .column_stride = 1,
               .tokens = product.groups.rows,
               .take = {},
               .is_vectors = true};
  return lowered;
}

/// A kernel whose Params are a Product, after one that stages the rows if `unstaged` is given.
template <class P, class Params>
class PackedPlan final : public PlanFor<P> {
 public:
  /// Adds what a Product lacks.
  using Finish = std::function<void(Params&, const ArgumentsFor<P>&)>;

  PackedPlan(const std::string& name, kernels::Launcher<Params> launcher, const Params& params,
             Finish finish, const std::optional<kernels::packed::Input>& unstaged,
             const kernels::Target& target)
      : PlanFor<P>(unstaged ? "staged " + name : name, unstaged ? staged_bytes(params) : 0),
        launcher_(launcher),
        finish_(std::move(finish)),
        unstaged_(unstaged),
        params_(params),
        target_(target) {}

  void equip(Queue& queue) const override {
    if constexpr (reads_indices) CudaQueue::of(queue).index_fault();
  }

  void run(Queue& queue, const ArgumentsFor<P>& arguments) const override {
    CudaQueue& cuda = CudaQueue::of(queue);
    Params params = params_;
    if constexpr (reads_indices) params.fault = cuda.index_fault();
    if (unstaged_) params.x = *unstaged_;
    bind(params, arguments);
    if (unstaged_) {
      auto* const staged = reinterpret_cast<std::uint16_t*>(arguments.workspace);
      const kernels::packed::StagingParams staging{
          params.x, params.groups,        params.fault,
          staged,   params.weights.depth, kernels::Divisor{staged_pitch(params) / 8}};
      vendor::cuda::check(launch_staging(staging, target_, cuda.native()),
                          "gemmet's kernel stage_rows");
      params.x = params_.x;
      params.x.data = staged;
    }
    finish_(params, arguments);
    vendor::cuda::check(launcher_(params, target_, cuda.native()),
                        "gemmet's kernel for packed weights");
  }

 private:
  static constexpr bool reads_indices = std::is_same_v<P, GroupedMatmulProblem>;

  kernels::Launcher<Params> launcher_;
  Finish finish_;
  std::optional<kernels::packed::Input> unstaged_;
  Params params_;
  kernels::Target target_;
};

}  // namespace gemmet::detail::cuda::packed
