#pragma once

#include <filesystem>
#include <functional>

#include "model.hpp"
#include "sampler.hpp"

struct Generation {
  int max_tokens = 256;
  Sampling sampling;
  /// A file for rows of logits: one for each token of the prompts, and then one for each sequence
  /// at each step.
  std::filesystem::path logits;
};

/// In tokens a second, over the whole batch.
struct Speed {
  double prefill = 0;
  double decoding = 0;
};

/// Calls `emit` with each token of each answer as soon as it is chosen. An answer stops at an end
/// token, at `max_tokens`, or at the model's last position.
Speed generate(gemmet::Context& ctx, const Model& model, const std::vector<Tokens>& prompts,
               const Generation& options,
               const std::function<void(std::size_t sequence, Token token)>& emit);
