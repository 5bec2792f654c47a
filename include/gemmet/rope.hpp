#pragma once

// Rotary position embedding, for f16, bf16, f32 or f64. cos and sin are `[positions, R / 2]`, of
// x's dtype, or f32 when that is f16 or bf16. A pair (a, b) of a head's first R places becomes
// (a cos - b sin, a sin + b cos), and the other places pass through.

#include <gemmet/context.hpp>
#include <gemmet/export.hpp>
#include <gemmet/view.hpp>
#include <optional>

namespace gemmet {

struct RopeOptions {
  /// Each token's row of cos and sin: i32 or i64, on the device, and read when the work runs. It
  /// broadcasts against `[B, L]`. By default 0 to L - 1. One out of range is treated as in gather.
  std::optional<ConstView> positions = std::nullopt;
  /// Whether pairs are neighbours, as in GPT-J, and not places i and i + R / 2, as in Llama.
  bool interleaved = false;
};

/// x is `[B, heads, L, D]`. out has its shape and dtype, and may be x itself.
GEMMET_API void rope(Context& ctx, const ConstView& x, const ConstView& cos, const ConstView& sin,
                     const View& out, const RopeOptions& options = {});

struct RopeAndAppendOptions {
  /// As in RopeOptions. A position is also the token's place among its sequence's keys. A negative
  /// one marks padding: nothing is appended, and the token's query gives 0.
  std::optional<ConstView> positions = std::nullopt;
  bool interleaved = false;
  /// As in attention. Rows of no sequence are padding, and each sequence by default counts from 0.
  std::optional<ConstView> page_table = std::nullopt;
  std::optional<ConstView> query_starts = std::nullopt;
};

/// What new tokens need before `attention`, in one pass: q is rotated into out, which may be q
/// itself; k is rotated into k_cache; and v is copied into v_cache. q is `[B, Hq, L, D]`, k is
/// `[B, Hkv, L, D]` and v is `[B, Hkv, L, Dv]`. The caches are laid out as attention's k and v, and
/// the rest of them is left as it is. If two tokens name one slot, the CPU keeps the later, and on
/// a GPU each element of that slot is either one's.
GEMMET_API void rope_and_append(Context& ctx, const ConstView& q, const ConstView& k,
                                const ConstView& v, const ConstView& cos, const ConstView& sin,
                                const View& out, const View& k_cache, const View& v_cache,
                                const RopeAndAppendOptions& options = {});

}  // namespace gemmet
