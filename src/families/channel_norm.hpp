#pragma once

// Group norm, batch norm in training, batch norm with a residual or an activation, and their
// gradients.
//
// The first `image_count` operands have x's shape, [N, C, ...], of rank 3 or more. Statistics have
// shape [N, groups] in a group norm. Every other operand has one value a channel.

#include <tuple>

#include "plan/arguments.hpp"
#include "plan/problem.hpp"

namespace gemmet::detail {

enum class ChannelNormKind : std::uint8_t { group, training, inference };

struct ChannelNormAttributes {
  static constexpr std::array<std::string_view, 3> kinds{"group", "training", "inference"};

  void declare_to(AttributeVisitor& visit) {
    visit("kind", kind, kinds);
    visit("groups", groups);
    visit("activation", activation);
  }
  auto fields() const {
    const auto& [one, two, three] = *this;
    return std::tie(one, two, three);
  }

  ChannelNormKind kind = ChannelNormKind::group;
  /// In a batch norm, the channels.
  std::int64_t groups = 0;
  Activation activation;
};

struct ChannelNormValues {
  double epsilon = 0;
  double momentum = 0;
};

/// Merges the spatial dimensions of a problem's first `count` operands. In a batch norm the batch
/// joins them, where it can.
void merge_pixels(Problem& problem, std::size_t count, ChannelNormKind kind);

template <class T>
struct ChannelNormOperands {
  T x{};
  T residual{};
  T out{};
  T scale{};
  T bias{};
  T given_mean{};
  T variance{};
  T mean{};
  T inverse_deviation{};
  T running_mean{};
  T running_variance{};

  static constexpr auto declaration() {
    using Self = ChannelNormOperands;
    constexpr Use input = Use::read | Use::optional;
    constexpr Use output = Use::written | Use::optional;
    return std::array{declare(&Self::x, "x", Use::read | Use::in_place),
                      declare(&Self::residual, "residual", input | Use::in_place),
                      declare(&Self::out, "out", Use::written),
                      declare(&Self::scale, "scale", input),
                      declare(&Self::bias, "bias", input),
                      declare(&Self::given_mean, "mean", input, "given_mean"),
                      declare(&Self::variance, "variance", input),
                      declare(&Self::mean, "mean", output),
                      declare(&Self::inverse_deviation, "inverse_deviation", output),
                      declare(&Self::running_mean, "running_mean", input | output),
                      declare(&Self::running_variance, "running_variance", input | output)};
  }
};

struct ChannelNormProblem final : ProblemOf<ChannelNormProblem, ChannelNormOperands,
                                            ChannelNormValues, Tunable::no, Ranks::own> {
  static constexpr std::size_t image_count = 3;

  ChannelNormAttributes norm;

  const char* name() const override {
    constexpr std::array names{"group_norm", "batch_norm_training", "batch_norm"};
    return names[static_cast<std::size_t>(norm.kind)];
  }
  void attributes(AttributeVisitor& visit) override { norm.declare_to(visit); }
  void simplify() override { merge_pixels(*this, image_count, norm.kind); }
};

template <class T>
struct ChannelNormBackwardOperands {
  T x{};
  T residual{};
  T dout{};
  T dx{};
  T dresidual{};
  T scale{};
  T bias{};
  T mean{};
  T variance{};
  T inverse_deviation{};
  T dscale{};
  T dbias{};

  static constexpr auto declaration() {
    using Self = ChannelNormBackwardOperands;
    constexpr Use input = Use::read | Use::optional;
    constexpr Use output = Use::written | Use::optional;
    return std::array{declare(&Self::x, "x", Use::read),
                      declare(&Self::residual, "residual", input),
                      declare(&Self::dout, "dout", Use::read | Use::upstream | Use::in_place),
                      declare(&Self::dx, "dx", output),
                      declare(&Self::dresidual, "dresidual", output),
                      declare(&Self::scale, "scale", input),
                      declare(&Self::bias, "bias", input),
                      declare(&Self::mean, "mean", input),
                      declare(&Self::variance, "variance", input),
                      declare(&Self::inverse_deviation, "inverse_deviation", input),
                      declare(&Self::dscale, "dscale", input | output | Use::accumulates),
                      declare(&Self::dbias, "dbias", input | output | Use::accumulates)};
  }
};

/// dresidual has a stride of 0 where it is a sum. In a recipe it may be f32 beside 16 bits.
struct ChannelNormBackwardProblem final
    : ProblemOf<ChannelNormBackwardProblem, ChannelNormBackwardOperands, ChannelNormValues,
                Tunable::no, Ranks::own> {
  static constexpr std::size_t image_count = 5;

  ChannelNormAttributes norm;
  bool accumulate = false;

  const char* name() const override {
    constexpr std::array names{"group_norm_backward", "batch_norm_training_backward",
                               "batch_norm_backward"};
    return names[static_cast<std::size_t>(norm.kind)];
  }
  void attributes(AttributeVisitor& visit) override {
    norm.declare_to(visit);
    visit("accumulate", accumulate);
  }
  void simplify() override { merge_pixels(*this, image_count, norm.kind); }
};

/// Each element's result depends on it alone, so these are the batch-invariant ones.
inline bool is_inference(const ChannelNormProblem& problem) {
  return problem.norm.kind == ChannelNormKind::inference;
}
bool sums_dresidual(const ChannelNormBackwardProblem& problem);
/// Whether neighbouring elements of x are in different channels.
bool is_channels_last(const Operand& x);

/// Whether `holds` is true of each operand of x's shape that is present.
template <class P, class Predicate>
bool all_images(const P& problem, const Predicate& holds) {
  for (std::size_t i = 0; i < P::image_count; ++i) {
    if (problem.operand(i) && !holds(problem.operand(i))) return false;
  }
  return true;
}

}  // namespace gemmet::detail
