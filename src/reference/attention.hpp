#pragma once

// The reference for attention, one query at a time, so that a large call can be sampled.

#include <functional>
#include <gemmet/attention.hpp>
#include <optional>
#include <span>
#include <vector>

#include "reference/reference.hpp"

namespace gemmet::reference {

/// An input that need not lie whole in the host's memory, as the tuner's do not.
struct Source {
  Layout layout;
  /// Reads elements `stride` apart, starting `offset` elements past the first.
  std::function<void(std::int64_t offset, std::int64_t stride, std::span<double> line)> read;
};

struct AttentionInputs {
  Source q;
  Source k;
  Source v;
  std::optional<Source> mask;
  std::optional<Source> sinks;
  std::optional<Source> lengths;
  std::optional<Source> page_table;
  std::optional<Source> query_starts;
  std::optional<Source> key_starts;
};

/// Of views on the host.
AttentionInputs attention_inputs(const ConstView& q, const ConstView& k, const ConstView& v,
                                 const AttentionOptions& options);

struct AttentionRow {
  std::vector<Expected> out;
  Expected logsumexp;
};

/// The query whose batch, head and row in out are the first three of `index`. The views in
/// `options` are ignored. All indices must be in range.
AttentionRow attention(const AttentionInputs& inputs, const AttentionOptions& options,
                       const Dims& index);

}  // namespace gemmet::reference
