#include "backends/cuda/top_k/passes.hpp"

#include <bit>
#include <cmath>

#include "backends/cuda/common/kernel_plan.hpp"

namespace gemmet::detail::cuda {
namespace {

using kernels::largest::Pass;

std::int64_t power_of_two_in(std::int64_t count, int least_log, int most_log) {
  return std::int64_t{1} << clamped_log2(count, least_log, most_log);
}

}  // namespace

TopKPasses::TopKPasses(const TopKProblem& problem) : k_(problem.k()), length_(problem.length()) {
  const auto strides_of = [](const TopKProblem& of, int dim) {
    return kernels::largest::Offsets{of.x.stride(dim), of.out.stride(dim), of.indices.stride(dim)};
  };
  params.rows = nest_of(problem, strides_of, 0, problem.out.rank() - 1);
  params.step = strides_of(problem, -1);
  params.element_bytes = static_cast<int>(bytes_of(problem.x.dtype));
  params.has_wide_indices = problem.indices.dtype == DType::i64;
  params.index_bits = clamped_log2(length_, 0, 62);
  params.entry_bytes = params.element_bytes < 8 && params.index_bits <= 32 ? 8 : 16;
  params.narrow_key = SortKey<std::uint32_t>{problem.x.dtype};
  params.wide_key = SortKey<std::uint64_t>{problem.x.dtype};
}

bool TopKPasses::add_short_rows() {
  using kernels::largest::few_slots;
  using kernels::largest::many_slots;
  const bool has_many = params.entry_bytes == 8 && length_ > std::int64_t{32} * few_slots;
  const std::int64_t lanes = divide_up<std::int64_t>(length_, has_many ? many_slots : few_slots);
  if (lanes > 32) return false;
  Pass& pass = passes.emplace_back();
  pass.kind = Pass::Kind::short_rows;
  pass.length = length_;
  pass.keep = k_;
  pass.threads = static_cast<int>(power_of_two_in(lanes, 0, 5));
  return true;
}

void TopKPasses::add(Pass::Kind kind, std::int64_t segment, const DeviceTraits& device) {
  const std::int64_t segments = divide_up(length_, segment);
  Pass& pass = passes.emplace_back();
  pass.kind = kind;
  pass.length = length_;
  pass.segment = kernels::Divisor{segment};
  pass.segments = kernels::Divisor{segments};
  pass.keep = std::min(k_, segment);
  const std::int64_t before_last = segments - 1;
  length_ = (before_last * pass.keep) + std::min(pass.keep, length_ - (before_last * segment));
  pass.to_length = length_;

  // Few blocks are bound by latency, and want all the threads that they can use.
  const bool are_few = params.rows.count * segments <= device.multiprocessors;
  if (kind == Pass::Kind::sort) {
    // Some spare room lets the radix select stop a digit sooner.
    const std::int64_t room = std::min(std::max<std::int64_t>(pass.keep, 128), segment);
    pass.capacity = static_cast<int>(std::min(power_of_two_in(room, 0, 30), most_sorted()));
  }
  const std::int64_t held = kernels::largest::held_bytes / params.entry_bytes;
  const std::int64_t threads = std::max<std::int64_t>(divide_up(segment, are_few ? held / 4 : held),
                                                      pass.capacity / (are_few ? 2 : 8));
  pass.threads = static_cast<int>(power_of_two_in(threads, are_few ? 8 : 6, 10));
}

void TopKPasses::add_final_sort(const DeviceTraits& device) {
  add(Pass::Kind::sort, length_, device);
}

void TopKPasses::add_tournament(const DeviceTraits& device) {
  const bool rows_are_many = params.rows.count >= device.multiprocessors;
  const bool needs_merging = k_ > most_sorted();
  // A merge sort of few rows fills the card, where a selection would leave it idle.
  const std::int64_t least_ratio = needs_merging && !rows_are_many ? 16 : 2;
  while (length_ / least_ratio >= k_ && (needs_merging || length_ > 16384)) {
    // This segment balances the pass against the next, and fits a block's registers.
    const double balanced = std::sqrt(static_cast<double>(length_) * static_cast<double>(k_));
    const std::int64_t wanted = power_of_two_in(static_cast<std::int64_t>(balanced * 0.7),
                                                params.rows.count >= 8 ? 13 : 12, 14);
    const std::int64_t segment = std::min({std::max(wanted, 8 * k_), length_, int32_limit});
    if (segment < 2 * k_) break;
    add(Pass::Kind::select, segment, device);
  }
  if (!needs_merging) return add_final_sort(device);
  add(Pass::Kind::sort, most_sorted(), device);
  while (passes.back().segments.value > 1) add(Pass::Kind::merge, 2 * passes.back().keep, device);
}

}  // namespace gemmet::detail::cuda
