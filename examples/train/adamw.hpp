#pragma once

#include "parameters.hpp"

/// AdamW as in PyTorch, after the gradient's norm is clipped to 1. Only matrices decay. What
/// changes from step to step is on the device, so that one graph serves every step.
class AdamW {
 public:
  AdamW(gemmet::Context& ctx, Parameters& parameters);

  /// Steps count from 1.
  void set_step(int step, double rate);
  /// Enqueues the update.
  void update();

 private:
  gemmet::Context& ctx_;
  Parameters& parameters_;
  /// The running means of the gradient and of its square.
  gemmet::Tensor first_;
  gemmet::Tensor second_;
  gemmet::Tensor scratch_;
  gemmet::Tensor clip_;
  /// The step's size, epsilon, and what decay leaves of a weight.
  gemmet::Tensor scalars_;
};
