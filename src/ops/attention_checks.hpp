#pragma once

// The checks that attention and its backward pass share.

#include <gemmet/attention.hpp>

#include "families/attention.hpp"
#include "ops/call.hpp"

namespace gemmet::detail {

struct AttentionSettings {
  Causal causal;
  std::int64_t before;
  std::int64_t after;
  bool has_softcap;
  bool may_tune;

  auto fields() const {
    const auto& [first, second, third, fourth, fifth] = *this;
    return std::tie(first, second, third, fourth, fifth);
  }
};

AttentionSettings attention_settings(const AttentionOptions& options);
void reduce_attention(Request<AttentionProblem>& request, const AttentionSettings& settings);
/// For a q that has passed its checks.
AttentionValues attention_values(const ConstView& q, const AttentionOptions& options);

}  // namespace gemmet::detail
