#pragma once

#include <gemmet/gemmet.hpp>
#include <random>
#include <vector>

struct Sampling {
  /// 0 is greedy.
  double temperature = 0;
  std::int64_t top_k = 50;
  std::uint32_t seed = 0;
};

/// Chooses each sequence's next token on the device. It samples by the Gumbel-max trick: the argmax
/// of logits plus Gumbel noise is a draw from their softmax.
class Sampler {
 public:
  Sampler(gemmet::Context& ctx, const Sampling& sampling, const gemmet::Dims& logits);

  /// Makes a sequence's draws follow from the seed and its prompt, and not from its place.
  void seed_by_prompt(std::size_t sequence, const std::vector<std::int32_t>& prompt);
  /// Sends the device new noise. The last choice must have completed.
  void draw();
  /// Enqueues the choice, which a Graph may capture.
  void choose(const gemmet::ConstView& logits, const gemmet::View& tokens);

 private:
  gemmet::Context& ctx_;
  double temperature_;
  std::uint32_t seed_;
  /// One for each sequence, so that its answer does not depend on those after it.
  std::vector<std::mt19937> engines_;
  std::vector<float> drawn_;
  /// These three are `[sequences, k]`.
  gemmet::Tensor noise_;
  gemmet::Tensor scores_;
  gemmet::Tensor candidates_;
  /// These two index the flattened candidates.
  gemmet::Tensor row_starts_;
  gemmet::Tensor winners_;
};
