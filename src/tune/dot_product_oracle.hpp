#pragma once

#include <cmath>
#include <cstring>
#include <limits>

#include "families/epilogue.hpp"
#include "tune/host_operands.hpp"
#include "tune/samples.hpp"

namespace gemmet::detail {

/// For a family in which each output is a dot product of its first two operands, with an Epilogue,
/// or else with an `alpha` and `accumulate`.
template <class P>
class DotProductOracle : public Oracle {
 public:
  DotProductOracle(const P& problem, Device device)
      : problem_(problem),
        device_(device),
        k_(operation_count(problem) / 2 /
           static_cast<double>(count_of(problem.operand(output).shape))),
        largest_factor_(largest_exact_input(dtype(), k_)) {
    if constexpr (HasEpilogue<P>) {
      if (problem.epilogue.alpha != ScalarUse::none && dtype() != DType::i8) {
        scalars_.alpha.value = 0.75;
      }
      if (problem.epilogue.beta != ScalarUse::none) scalars_.beta.value = -0.5;
    } else {
      if (problem.alpha != ScalarUse::none) scalars_.alpha.value = 0.75;
      if (problem.accumulate) scalars_.beta.value = 1;
    }
  }

  AnyValues values() const override { return AnyValues{scalars_}; }
  double cost() const override { return k_; }
  bool ignores(std::size_t position) const override {
    return position == output && scalars_.beta.value == 0.0;
  }

  double input(std::size_t position, Distribution distribution, double uniform) const override {
    if (distribution == Distribution::fractions) {
      return problem_.operand(position).dtype == DType::i8 ? 8 * uniform : uniform;
    }
    // Never 0, so that every addend counts.
    return std::copysign(std::ceil(largest_integer(position) * std::abs(uniform)), uniform);
  }

  reference::Expected expected(const HostOperands& operands, std::size_t position,
                               const Dims& index) const override {
    const std::vector<Addend> addends = addends_of(index);
    const auto size = static_cast<std::size_t>(bytes_of(dtype()));
    std::vector<std::byte> row(addends.size() * size);
    std::vector<std::byte> column(row.size());
    for (std::size_t i = 0; i < addends.size(); ++i) {
      std::memcpy(&row[i * size], operands.element(left, addends[i].left), size);
      std::memcpy(&column[i * size], operands.element(right, addends[i].right), size);
    }
    const std::int64_t k = std::ssize(addends);
    return reference::matmul_on(device_, host_matrix(row.data(), problem_.operand(left), 1, k),
                                host_matrix(column.data(), problem_.operand(right), k, 1),
                                *operands.view_at(position, index), options_at(operands, index),
                                {0, 0});
  }

  /// NaN, and the infinity that makes the result negative, in the first sample that has an addend.
  std::vector<Probe> probes(const HostOperands& operands,
                            std::span<const Dims> sampled) const override {
    if (is_complex(dtype()) || dtype() == DType::i8) return {};
    for (const Dims& index : sampled) {
      const std::vector<Addend> addends = addends_of(index);
      if (addends.empty()) continue;
      const Addend first = addends.front();
      const double weight =
          decoded(operands.element(right, first.right), problem_.operand(right)).real();
      const double infinity = std::copysign(std::numeric_limits<double>::infinity(), -weight);
      const std::vector<Dims> indices = with_neighbours(index);
      return {{left, first.left, std::nan(""), indices}, {left, first.left, infinity, indices}};
    }
    return {};
  }

 protected:
  /// The offsets of its two factors, in elements.
  struct Addend {
    std::int64_t left;
    std::int64_t right;
  };

  const P& problem() const { return problem_; }

  /// Appends the addends along one dimension of each factor, starting at these indices. By
  /// default they are all of the right factor's.
  void append_addends(std::vector<Addend>& addends, const Dims& in_left, int left_dim,
                      const Dims& in_right, int right_dim,
                      std::optional<std::int64_t> count = {}) const {
    const Operand& a = problem_.operand(left);
    const Operand& b = problem_.operand(right);
    Addend next{offset_of(in_left, a.strides), offset_of(in_right, b.strides)};
    for (std::int64_t step = 0; step < count.value_or(b.size(right_dim)); ++step) {
      addends.push_back(next);
      next = {next.left + a.stride(left_dim), next.right + b.stride(right_dim)};
    }
  }

  virtual std::vector<Addend> addends_of(const Dims& index) const = 0;
  /// How far along a dimension of out to look for a NaN that has spread.
  virtual std::int64_t neighbour_distance(int /*dim*/) const { return 1; }

  virtual double largest_integer(std::size_t position) const {
    return position == left || position == right ? largest_factor_ : largest_exact_term;
  }

  /// The epilogue of one output.
  virtual MatmulOptions options_at(const HostOperands& operands, const Dims& index) const {
    MatmulOptions options{.alpha = scalars_.alpha.value,
                          .beta = scalars_.beta.value,
                          .precision = problem_.precision};
    if constexpr (HasEpilogue<P>) {
      options.bias = operands.view_at(P::position_of("bias"), index);
      options.residual = operands.view_at(P::position_of("residual"), index);
      options.activation = problem_.epilogue.activation;
    }
    return options;
  }

 private:
  static constexpr std::size_t left = 0;
  static constexpr std::size_t right = 1;
  static constexpr std::size_t output = P::declared_family.output();

  DType dtype() const { return problem_.operand(left).dtype; }

  std::vector<Dims> with_neighbours(const Dims& index) const {
    std::vector indices{index};
    for (int dim = 0; dim < index.size(); ++dim) {
      Dims next = index;
      next[dim] += neighbour_distance(dim);
      if (next[dim] < problem_.operand(output).size(dim)) indices.push_back(next);
    }
    return indices;
  }

  const P& problem_;
  Device device_;
  double k_;
  double largest_factor_;
  Scalars scalars_;
};

}  // namespace gemmet::detail
