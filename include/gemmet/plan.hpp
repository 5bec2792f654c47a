#pragma once

#include <cstddef>
#include <cstdint>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/scalar.hpp>
#include <gemmet/tensor.hpp>
#include <memory>
#include <optional>
#include <string>

namespace gemmet {

namespace detail {
struct PlannedCall;
}

/// Which values of alpha or beta a plan must be ready for. The narrower, the faster it can be.
enum class ScalarUse : std::uint8_t {
  /// alpha is 1; beta is 0.
  none = 0,
  /// Any number on the host, except an alpha of 0.
  host = 1,
  /// Any Scalar, those in device memory included.
  any = 2,
};

/// One of an operation's two inputs: a and b of matmul, x and w of conv.
enum class Input : std::uint8_t { first = 0, second = 1 };

/// A constant input, prepacked in the form that its plan reads. It owns its memory: move-only.
/// The view that it was made from is no longer needed.
class Prepared {
 public:
  /// One that no plan accepts.
  Prepared() = default;
  std::size_t size_bytes() const noexcept { return memory_.layout().span_bytes(); }

 private:
  friend class Plan;
  std::shared_ptr<const detail::PlannedCall> call_;
  Input input_ = Input::second;
  Tensor memory_;
};

/// The scalars and views that the plan's options declared.
struct RunOptions {
  Scalar alpha = 1;
  Scalar beta = 0;
  std::optional<ConstView> bias = std::nullopt;
  std::optional<ConstView> residual = std::nullopt;
  /// Dense memory of at least Plan::workspace_size() bytes, at any address.
  /// By default the Context's workspace is used.
  std::optional<View> workspace = std::nullopt;
  std::optional<ConstView> a_scale = std::nullopt;
  std::optional<ConstView> b_scale = std::nullopt;
};

/// An operation planned once for fixed layouts: a MatmulPlan or a ConvPlan.
/// It is immutable, is cheap to copy, can be shared by threads, and outlives the plan cache.
class GEMMET_API Plan {
 public:
  // Copying stands in for moving, so that no Plan is ever empty.
  Plan(const Plan&) = default;
  Plan& operator=(const Plan&) = default;
  ~Plan() = default;

  /// What it runs, such as "pad[a,out](cublaslt)". The wording may change between releases.
  const std::string& name() const noexcept;
  Device device() const noexcept;
  /// The bytes that RunOptions::workspace needs, with room to align them.
  std::size_t workspace_size() const noexcept;

  /// How it was chosen, and what the other candidates were. Not during stream capture.
  Explanation explain() const;

  /// Creates the handles and allocates the workspace that `run` needs on `ctx`, so that its first
  /// run does not. The Context that the plan was made with is ready already.
  void reserve(Context& ctx) const;

  /// Does once the padding or reordering of a constant input that `run` would do each time.
  Prepared prepare(Context& ctx, const ConstView& constant, Input input = Input::second) const;

  /// Enqueues the work on any Context of the plan's device. Views must have the planned layouts.
  void run(Context& ctx, const ConstView& first, const ConstView& second, const View& out,
           const RunOptions& options = {}) const;
  void run(Context& ctx, const ConstView& first, const Prepared& second, const View& out,
           const RunOptions& options = {}) const;
  void run(Context& ctx, const Prepared& first, const ConstView& second, const View& out,
           const RunOptions& options = {}) const;

 protected:
  explicit Plan(std::shared_ptr<const detail::PlannedCall> call);

 private:
  const Tensor& memory_of(const Prepared& prepared, Input input) const;
  std::shared_ptr<const detail::PlannedCall> call_;
};

}  // namespace gemmet
