#pragma once

#include <gemmet/gemmet.hpp>
#include <optional>
#include <vector>

#include "config.hpp"
#include "linear.hpp"
#include "weights.hpp"

/// The keys and values of a batch of sequences, in pages.
struct Cache {
  static constexpr std::int64_t page_size = 16;

  /// `[layers, 2, pages, key heads, page size, head size]`
  gemmet::Tensor pages;
  /// `[sequences, pages of the longest]`
  gemmet::Tensor page_table;
  /// `[positions, head size / 2]`
  gemmet::Tensor cos;
  gemmet::Tensor sin;
};

/// The tokens of one pass. All of these are on the device, so that a Graph replays with new ones.
struct Batch {
  /// `[rows]`
  gemmet::ConstView tokens;
  /// `[sequences, 1]`, or with `starts`, `[1, rows]`. A row at position -1 is padding.
  gemmet::ConstView positions;
  /// How many tokens each sequence has, these included.
  gemmet::ConstView lengths;
  /// Where each sequence's rows start, if they are packed end to end.
  std::optional<gemmet::ConstView> starts = std::nullopt;
};

/// What a pass writes, with a row for each token.
struct Activations {
  /// The residual stream.
  gemmet::Tensor x;
  gemmet::Tensor qkv;
  gemmet::Tensor attended;
  gemmet::Tensor hidden;
};

class Model {
 public:
  Model(gemmet::Context& ctx, Config config, gemmet::DType dtype, const Weights& weights,
        Quantisation quantisation);

  const Config& config() const { return config_; }
  /// With room for so many tokens of each sequence.
  Cache make_cache(const std::vector<std::int64_t>& capacities) const;
  Activations make_activations(std::int64_t rows) const;

  /// Enqueues the embedding and every layer. They append to the cache, and leave their result in x.
  void forward(const Batch& batch, Cache& cache, Activations& activations) const;
  /// Enqueues the logits of the token that follows each row of x.
  void predict(const gemmet::ConstView& x, const gemmet::View& logits) const;

 private:
  struct Layer {
    gemmet::Tensor attention_norm;
    Linear qkv;
    Linear output;
    gemmet::Tensor mlp_norm;
    Linear gate_and_up;
    Linear down;
  };

  gemmet::InputNorm rms_norm(const gemmet::Tensor& scale) const {
    return {.scale = scale, .epsilon = config_.epsilon};
  }

  gemmet::Context& ctx_;
  Config config_;
  Linear::Dense embedding_;
  std::vector<Layer> layers_;
  gemmet::Tensor last_norm_;
  Linear head_;
};
