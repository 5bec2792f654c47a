#include "lists/workload_list.hpp"

#include "core/errors.hpp"
#include "families/workload.hpp"

namespace gemmet::tools {
namespace {

void add_to(std::int64_t& total, std::int64_t count) {
  if (__builtin_add_overflow(total, count, &total)) {
    detail::refuse("count", "the total is too large");
  }
}

}  // namespace

std::size_t WorkloadList::insert(std::shared_ptr<Workload> workload) {
  validate(*workload);
  std::string identity = identity_of(*workload);
  if (const auto known = positions_.find(identity); known != positions_.end()) return known->second;
  workload->check_call();
  entries_.push_back({std::move(workload), 0});
  return positions_[std::move(identity)] = entries_.size() - 1;
}

void WorkloadList::add_calls(std::size_t position, std::int64_t count) {
  add_to(entries_[position].count, count);
}

void WorkloadList::skip(const std::string& reason, std::int64_t count) {
  constexpr std::size_t most_reasons = 1000;
  const bool has_room = skipped_.size() < most_reasons || skipped_.contains(reason);
  add_to(skipped_[has_room ? reason : "yet other reasons"], count);
}

}  // namespace gemmet::tools
