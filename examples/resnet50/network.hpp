#pragma once

#include <deque>
#include <functional>
#include <gemmet/gemmet.hpp>
#include <optional>

#include "common/safetensors.hpp"

/// ResNet-50, planned for one input: `[N, 3, height, width]` on the Context's device, in the dtype
/// to compute in. The weights have timm's and torchvision's names.
class Network {
 public:
  Network(gemmet::Context& ctx, const Safetensors& weights, const gemmet::ConstView& input);

  /// Enqueues every layer.
  void run() const;
  /// `[N, classes]`, in f32.
  gemmet::ConstView logits() const { return tensors_.back(); }

 private:
  struct Layer {
    std::string conv;
    std::string norm;
    int stride = 1;
    gemmet::Activation activation = gemmet::Activation::relu();
    /// If present, it is added in the epilogue, and the output overwrites it.
    std::optional<gemmet::View> residual = std::nullopt;
  };

  gemmet::View keep(gemmet::Tensor tensor) { return tensors_.emplace_back(std::move(tensor)); }
  gemmet::View add_conv(const Safetensors& weights, const gemmet::ConstView& x, const Layer& layer);
  gemmet::View add_pool(const gemmet::ConstView& x);
  void add_classifier(const Safetensors& weights, const gemmet::ConstView& x);

  gemmet::Context& ctx_;
  std::deque<gemmet::Tensor> tensors_;
  std::deque<gemmet::Prepared> filters_;
  std::vector<std::function<void()>> steps_;
};
