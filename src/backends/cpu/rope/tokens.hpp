#pragma once

// Where each of a rope's tokens stands, from the indices that it reads as it runs.

#include "backends/cpu/indexing/index_array.hpp"
#include "core/bad_index.hpp"
#include "core/errors.hpp"
#include "families/rope.hpp"

namespace gemmet::detail::cpu {

struct RopeToken {
  /// Its place in q, k, v and out.
  std::int64_t batch = 0;
  std::int64_t row = 0;
  /// Negative for padding.
  std::int64_t position = -1;
  /// Its place in the caches. Without pages, a sequence is one page. With no caches, and for
  /// padding, these are `batch` and `row`.
  std::int64_t page = 0;
  std::int64_t slot = 0;
};

class RopeTokens {
 public:
  /// Refuses the first index that is out of range.
  RopeTokens(const RopeProblem& problem, const RopeArguments& arguments)
      : problem_(problem),
        positions_(problem.positions, arguments.data.positions),
        pages_(problem.page_table, arguments.data.page_table),
        starts_(problem.query_starts, arguments.data.query_starts) {
    for (std::int64_t at = 0, least = 0; at < problem.query_starts.size(0); ++at) {
      if (start(at) < least || start(at) > problem.q.size(2)) {
        refuse_index(BadIndex::query_starts, at, start(at), least, problem.q.size(2));
      }
      least = start(at);
    }
    for_each([](const RopeToken& /*token*/) {});
  }

  template <class Visit>
  void for_each(const Visit& visit) const {
    const std::int64_t sequences = problem_.sequences();
    for (std::int64_t batch = 0; batch < problem_.q.size(0); ++batch) {
      std::int64_t sequence = problem_.query_starts ? -1 : batch;
      for (std::int64_t row = 0; row < problem_.q.size(2); ++row) {
        while (problem_.query_starts && sequence < sequences && start(sequence + 1) <= row) {
          ++sequence;
        }
        RopeToken token{batch, row, -1, batch, row};
        if (sequence >= 0 && sequence < sequences) place(token, sequence);
        visit(token);
      }
    }
  }

 private:
  std::int64_t start(std::int64_t sequence) const {
    return starts_[sequence * problem_.query_starts.stride(0)];
  }

  std::int64_t position_of(const RopeToken& token, std::int64_t sequence) const {
    const std::int64_t bound = problem_.position_bound();
    if (const Operand& given = problem_.positions) {
      const std::int64_t position =
          positions_[(token.batch * given.stride(0)) + (token.row * given.stride(1))];
      if (position < bound && (position >= 0 || problem_.appends())) return position;
      refuse_index(BadIndex::positions, (token.batch * given.size(1)) + token.row, position, 0,
                   bound - 1);
    }
    if (!problem_.query_starts) return token.row;
    if (token.row - start(sequence) >= bound) {
      refuse("query_starts", "sequence {} has {} tokens, but cos and the caches have room for {}",
             sequence, start(sequence + 1) - start(sequence), bound);
    }
    return token.row - start(sequence);
  }

  void place(RopeToken& token, std::int64_t sequence) const {
    token.position = position_of(token, sequence);
    if (token.position < 0 || !problem_.appends()) return;
    token.page = sequence;
    token.slot = token.position;
    const Operand& table = problem_.page_table;
    if (!table) return;
    const std::int64_t entry = token.position / problem_.k_cache.size(2);
    token.slot = token.position % problem_.k_cache.size(2);
    token.page = pages_[(sequence * table.stride(0)) + (entry * table.stride(1))];
    if (token.page < 0 || token.page >= problem_.k_cache.size(0)) {
      refuse_index(BadIndex::page_table, (sequence * table.size(1)) + entry, token.page, 0,
                   problem_.k_cache.size(0) - 1);
    }
  }

  const RopeProblem& problem_;
  IndexArray positions_;
  IndexArray pages_;
  IndexArray starts_;
};

}  // namespace gemmet::detail::cpu
