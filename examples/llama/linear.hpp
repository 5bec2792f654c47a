#pragma once

#include <functional>
#include <gemmet/gemmet.hpp>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

/// A matrix `[outputs, inputs]`, dense or packed, or two of them if there is a gate.
class Linear {
 public:
  /// `[1, outputs, inputs]`, or `[2, outputs, inputs]` with the gate first.
  using Dense = std::shared_ptr<const gemmet::Tensor>;
  using Packed = std::vector<gemmet::PackedWeights>;

  Linear() = default;
  explicit Linear(std::variant<Dense, Packed> matrices) : matrices_(std::move(matrices)) {}

  /// Enqueues x times the transpose of the matrix.
  void operator()(gemmet::Context& ctx, const gemmet::ConstView& x, const gemmet::View& out,
                  gemmet::MatmulOptions options) const;

 private:
  std::variant<Dense, Packed> matrices_;
};

struct Quantisation {
  /// 4 or 8, or 0 to keep the weights dense.
  int bits = 0;
  /// Whether matrices of one shape may all hold the first one's values, as random ones can. Each
  /// still has memory of its own.
  bool repeats = false;
};

/// Makes a model's Linears.
class LinearMaker {
 public:
  LinearMaker(gemmet::Context& ctx, gemmet::DType dtype, Quantisation quantisation)
      : ctx_(ctx), dtype_(dtype), quantisation_(quantisation) {}

  /// `fill` writes the dense weights, whose shape is as in Linear::Dense.
  Linear operator()(const gemmet::Dims& shape,
                    const std::function<void(const gemmet::View&)>& fill);

 private:
  gemmet::Context& ctx_;
  gemmet::DType dtype_;
  Quantisation quantisation_;
  std::map<std::string, Linear::Packed> by_shape_;
};
