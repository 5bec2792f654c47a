#include "core/bad_index.hpp"

#include "core/errors.hpp"

namespace gemmet::detail {
namespace {

struct IndexOwner {
  std::string_view argument;
  std::string_view operation;
};

IndexOwner owner_of(BadIndex which) {
  switch (which) {
    case BadIndex::gather: return {"indices", "gather"};
    case BadIndex::scatter: return {"indices", "scatter"};
    case BadIndex::positions: return {"positions", "rope or rope_and_append"};
    case BadIndex::page_table: return {"page_table", "attention or rope_and_append"};
    case BadIndex::query_starts: return {"query_starts", "attention or rope_and_append"};
    case BadIndex::ends: return {"ends", "grouped_matmul"};
    case BadIndex::take: return {"take", "grouped_matmul"};
    case BadIndex::put: return {"put", "grouped_matmul"};
    case BadIndex::choices: return {"choices", "route"};
    case BadIndex::targets: return {"targets", "cross_entropy"};
    case BadIndex::pool_indices: return {"indices", "max_pool_backward"};
    case BadIndex::pool_taps: return {"taps", "max_pool_backward"};
    case BadIndex::key_starts: break;
  }
  return {"key_starts", "attention"};
}

}  // namespace

void refuse_index(BadIndex which, std::int64_t place, std::int64_t index, std::int64_t least,
                  std::int64_t most) {
  const std::string_view argument = owner_of(which).argument;
  if (most < least) {
    refuse(argument, "entry {} is {}, which is out of range: there is nothing to index", place,
           index);
  }
  refuse(argument, "entry {} is {}, which is out of range: {} to {}", place, index, least, most);
}

void refuse_earlier_index(BadIndex which) {
  const auto [argument, operation] = owner_of(which);
  refuse(argument,
         "an entry was out of range in an earlier {} on this Context, whose output is therefore "
         "incomplete",
         operation);
}

}  // namespace gemmet::detail
