#pragma once

#include "model.hpp"
#include "sampler.hpp"

/// Generates a batch of sequences: one pass over all their prompts, and then one Graph a token.
class Decoder {
 public:
  /// `capacities` has the most tokens that each sequence will pass through the model.
  Decoder(gemmet::Context& ctx, const Model& model, const std::vector<std::int64_t>& capacities,
          const Sampling& sampling);
  /// The Graph refers to the members.
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  /// Returns the token that follows each prompt. `all_logits` gets a row for each of their tokens.
  Tokens prefill(const std::vector<Tokens>& prompts,
                 const std::optional<gemmet::View>& all_logits = std::nullopt);
  /// Puts a token at a position of each sequence, or of -1 if it has ended. Returns the next ones.
  Tokens step(const Tokens& tokens, const std::vector<std::int32_t>& positions);

  /// Enqueues the last step again.
  void replay() const { graph_->launch(ctx_); }
  /// `[sequences, vocabulary]`: what the last tokens were chosen from.
  gemmet::ConstView logits() const { return logits_; }
  /// Throws if they have overflowed.
  void check_logits() const;
  Cache& cache() { return cache_; }

 private:
  Tokens download_chosen();

  gemmet::Context& ctx_;
  const Model& model_;
  Cache cache_;
  Activations activations_;
  /// `[3, sequences]`: a step's tokens, positions and lengths, which one copy brings.
  gemmet::Tensor inputs_;
  gemmet::Tensor logits_;
  gemmet::Tensor chosen_;
  Sampler sampler_;
  std::optional<gemmet::Graph> graph_;
};
