#pragma once

#include <cstdint>
#include <gemmet/causal.hpp>
#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

/// How many keys a query keeps on each side of its own place, beside the key at that place.
/// An empty side has no bound.
struct SlidingWindow {
  std::optional<std::int64_t> before = std::nullopt;
  std::optional<std::int64_t> after = std::nullopt;
};

/// Indices (lengths, page_table and the starts) are i32 or i64, on the device, and read when the
/// work runs. Whatever these options leave out of k and v may hold anything, NaN too.
struct AttentionOptions {
  /// By default 1 / sqrt(D).
  std::optional<double> scale = std::nullopt;
  /// It counts each sequence's own queries and keys.
  Causal causal = Causal::none;
  /// A query's place is counted as `causal` counts it, or else from the bottom right.
  std::optional<SlidingWindow> window = std::nullopt;
  /// It broadcasts against `[B, Hq, Lq, Lk]`. A boolean mask is u8, and keeps the keys where it is
  /// not 0. One of q's dtype, or f32 beside a 16-bit q, is added, and minus infinity leaves a key
  /// out.
  std::optional<ConstView> mask = std::nullopt;
  /// Positive. A scaled score s becomes softcap * tanh(s / softcap), before the mask is added.
  std::optional<double> softcap = std::nullopt;
  /// `[Hq]`, of a dtype that an added mask may have: a logit that joins the softmax's sum alone.
  std::optional<ConstView> sinks = std::nullopt;
  /// `[B]`: how many leading keys each sequence has, clamped to those that k has for it.
  std::optional<ConstView> lengths = std::nullopt;
  /// `[B, pages]`: each sequence's pages of k and v, which are then `[all pages, Hkv, page size,
  /// D]`. Lk is pages * page size. Entries past a sequence's length may hold anything.
  std::optional<ConstView> page_table = std::nullopt;
  /// `[B + 1]`, never decreasing: sequence b has rows starts[b] up to starts[b + 1] of a q whose
  /// batch is 1. Other rows give 0. mask, out and logsumexp have q's rows, in a batch of 1.
  std::optional<ConstView> query_starts = std::nullopt;
  /// The same for k and v, and for mask's keys.
  std::optional<ConstView> key_starts = std::nullopt;
  /// An output, `[B, Hq, Lq]` in f32, or f64 for f64: the logarithm of the softmax's sum.
  std::optional<View> logsumexp = std::nullopt;
  /// False exempts this call from autotuning, as when its shape keeps changing.
  bool tune = true;
  /// False allows `attention_backward` atomics, whose last bits can differ between runs.
  bool deterministic = true;
};

/// out = softmax(scale * q k^T) v, for f16, bf16, f32 or f64. The scores are never stored.
///
/// q is `[B, Hq, Lq, D]`, k is `[B, Hkv, Lk, D]`, v is `[B, Hkv, Lk, Dv]` and out is
/// `[B, Hq, Lq, Dv]`. A batch of 1 broadcasts. Each key head serves Hq / Hkv neighbouring query
/// heads. A query that keeps no key gives 0.
GEMMET_API void attention(Context& ctx, const ConstView& q, const ConstView& k, const ConstView& v,
                          const View& out, const AttentionOptions& options = {});

/// The shape that attention's out must have.
GEMMET_API Dims attention_shape(const Dims& q, const Dims& k, const Dims& v,
                                const AttentionOptions& options = {});

}  // namespace gemmet
