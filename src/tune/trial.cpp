#include "tune/trial.hpp"

#include <fmt/core.h>

#include <chrono>
#include <gemmet/error.hpp>

#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail {
namespace {

constexpr std::size_t guard_bytes = 4096;
constexpr std::size_t most_sets = 256;
/// Of a larger out, only this much at each end is looked at beyond its samples.
constexpr std::size_t stretch_bytes = std::size_t{512} << 10U;

constexpr std::byte poison{0xff};
constexpr auto guard = [] {
  std::array<std::byte, guard_bytes> bytes{};
  bytes.fill(poison);
  return bytes;
}();

bool is_poison(std::span<const std::byte> bytes) {
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == poison; });
}

/// Marks the elements that lie in the stretch. Offsets count from its start, and strides are
/// sorted.
void mark_elements(const Dims& shape, const Dims& strides, int dim, std::int64_t offset,
                   std::vector<bool>& is_element) {
  const std::int64_t inside =
      reach_of(part_of(shape, dim + 1, shape.size()), part_of(strides, dim + 1, shape.size()))
          .highest;
  const std::int64_t stride = std::max<std::int64_t>(strides[dim], 1);
  const std::int64_t first = std::max<std::int64_t>(-offset - inside, 0);
  for (std::int64_t step = divide_up(first, stride); step < shape[dim]; ++step) {
    const std::int64_t at = offset + (step * stride);
    if (at >= std::ssize(is_element)) return;
    if (dim + 1 < shape.size()) {
      mark_elements(shape, strides, dim + 1, at, is_element);
    } else {
      is_element[static_cast<std::size_t>(at)] = true;
    }
  }
}

}  // namespace

Trial::Trial(const Problem& problem, const Testbed& testbed)
    : problem_(problem), testbed_(testbed) {
  for (const Slot slot : all_slots) {
    const Operand& operand = problem[slot];
    if (!operand) continue;
    const auto below = static_cast<std::size_t>(-reach_of(operand.shape, operand.strides).lowest *
                                                bytes_of(operand.dtype));
    Place& place = places_[slot];
    // No more aligned than the caller's operand is known to be.
    place.first = round_up(set_bytes_ + guard_bytes + below, Allocator::alignment) +
                  (operand.alignment % vector_bytes);
    place.lowest = place.first - below;
    place.bytes = Layout{operand.dtype, operand.shape, operand.strides}.span_bytes();
    if (place.bytes > std::size_t{1} << 60U) throw OutOfMemory("no device holds these operands");
    set_bytes_ = round_up(place.lowest + place.bytes + guard_bytes, Allocator::alignment);
  }
  set_count_ = std::min(most_sets, 1 + (2 * testbed.backend.traits().cache_bytes /
                                        std::max(set_bytes_, guard_bytes)));
  try {
    sets_ = testbed.allocate(set_count_ * set_bytes_);
  } catch (const OutOfMemory&) {
    if (std::exchange(set_count_, 1) == 1) throw;
    sets_ = testbed.allocate(set_bytes_);
  }
  for (const Inputs inputs : {Inputs::small_integers, Inputs::fractions}) {
    oracles_.emplace_back(problem, testbed.backend.device(), inputs);
  }
  const std::size_t bytes = places_.out.bytes;
  if (bytes <= 2 * stretch_bytes) {
    stretches_ = {stretch_of(0, bytes)};
  } else {
    stretches_ = {stretch_of(0, stretch_bytes), stretch_of(bytes - stretch_bytes, stretch_bytes)};
  }
}

Trial::~Trial() {
  try {
    testbed_.queue.synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device runs nothing more.
  }
}

Trial::Stretch Trial::stretch_of(std::size_t begin, std::size_t bytes) const {
  const Operand& out = problem_.out;
  const auto size = static_cast<std::size_t>(bytes_of(out.dtype));
  Stretch stretch{begin, std::vector<bool>(bytes / size)};
  // From the lowest element, a reversed dimension covers the same places as a forward one.
  Dims strides = out.strides;
  for (std::int64_t& stride : strides) stride = std::abs(stride);
  const Dims order = order_of(out.shape, strides);
  mark_elements(permuted(out.shape, order), permuted(strides, order), 0,
                -static_cast<std::int64_t>(begin / size), stretch.is_element);
  return stretch;
}

void Trial::repeat(std::span<const std::byte> period, std::byte* first, std::size_t bytes) {
  testbed_.queue.transfer(first, period.data(), std::min(bytes, period.size()));
  for (std::size_t done = period.size(); done < bytes; done *= 2) {
    testbed_.queue.transfer(first + done, first, std::min(done, bytes - done));
  }
}

void Trial::fill_first_set(const Oracle& oracle) {
  for (const Slot slot : all_slots) {
    if (!problem_[slot]) continue;
    const Place& place = places_[slot];
    std::byte* const lowest = sets_.get() + place.lowest;
    repeat(guard, lowest - guard_bytes, guard_bytes);
    repeat(oracle.period(slot), lowest, place.bytes);
    repeat(guard, lowest + place.bytes, guard_bytes);
  }
}

void Trial::fill_sets() {
  fill_first_set(oracles_.back());
  for (std::size_t done = 1; done < set_count_; done *= 2) {
    testbed_.queue.transfer(sets_.get() + (done * set_bytes_), sets_.get(),
                            std::min(done, set_count_ - done) * set_bytes_);
  }
  is_filled_ = true;
}

void Trial::make_ready(const Plan& plan) {
  plan.equip(testbed_.queue);
  if (workspace_ && plan.workspace_bytes() <= workspace_bytes_) return;
  testbed_.queue.synchronize();
  // The old one stays if there is no room for the new, as earlier plans may still need it.
  workspace_ = testbed_.allocate(plan.workspace_bytes() + (2 * guard_bytes));
  workspace_bytes_ = plan.workspace_bytes();
}

Arguments Trial::arguments_for(std::size_t set) const {
  Arguments arguments = oracles_.back().arguments();
  for (const Slot slot : all_slots) {
    if (problem_[slot]) {
      arguments.data[slot] = sets_.get() + (set * set_bytes_) + places_[slot].first;
    }
  }
  arguments.workspace = workspace_.get() + guard_bytes;
  return arguments;
}

void Trial::run_once(const Plan& plan, const Oracle& oracle) {
  repeat(oracle.period(Slot::out), sets_.get() + places_.out.lowest, places_.out.bytes);
  testbed_.queue.synchronize();
  const auto start = std::chrono::steady_clock::now();
  plan.run(testbed_.queue, arguments_for(0));
  testbed_.queue.synchronize();
  last_run_seconds_ =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<std::byte> Trial::fetch(const std::byte* first, std::size_t bytes) {
  std::vector<std::byte> copy(bytes);
  testbed_.queue.transfer(copy.data(), first, bytes);
  testbed_.queue.synchronize();
  return copy;
}

std::string Trial::check_guards(const Plan& plan, const Oracle& oracle) {
  const auto are_intact = [&](const std::byte* lowest, std::size_t bytes) {
    return is_poison(fetch(lowest - guard_bytes, guard_bytes)) &&
           is_poison(fetch(lowest + bytes, guard_bytes));
  };
  if (!are_intact(workspace_.get() + guard_bytes, plan.workspace_bytes())) {
    return "it wrote outside its workspace";
  }
  for (const Slot slot : all_slots) {
    if (!problem_[slot]) continue;
    const std::byte* const lowest = sets_.get() + places_[slot].lowest;
    if (!are_intact(lowest, places_[slot].bytes)) return "it wrote outside its operands";
    const std::span<const std::byte> period = oracle.period(slot);
    if (slot != Slot::out && !std::ranges::equal(fetch(lowest, period.size()), period)) {
      return "it wrote to an input";
    }
  }
  return "";
}

std::string Trial::check_stretch(const Stretch& stretch, const Oracle& oracle) {
  const auto size = static_cast<std::size_t>(bytes_of(problem_.out.dtype));
  const std::vector<std::byte> now =
      fetch(sets_.get() + places_.out.lowest + stretch.begin, stretch.is_element.size() * size);
  const std::span<const std::byte> before = oracle.period(Slot::out);
  const bool began_as_nan =
      problem_.formula.beta == ScalarUse::none && is_floating(problem_.out.dtype);
  for (std::size_t at = 0; at < stretch.is_element.size(); ++at) {
    const std::span element{&now[at * size], size};
    if (!stretch.is_element[at]) {
      if (!std::ranges::equal(
              element, before.subspan((stretch.begin + (at * size)) % before.size(), size))) {
        return "it wrote between the elements of out";
      }
    } else if (began_as_nan && is_poison(element)) {
      return "it left some of out unwritten";
    }
  }
  return "";
}

std::string Trial::check_outputs(const std::vector<Sample>& samples) {
  const Operand& out = problem_.out;
  const std::int64_t size = bytes_of(out.dtype);
  for (const auto& [index, expected] : samples) {
    const std::byte* const element =
        sets_.get() + places_.out.first + (offset_of(index, out.strides) * size);
    const reference::Value value =
        value_at(fetch(element, static_cast<std::size_t>(size)).data(), out);
    if (expected.accepts(value, out.dtype)) continue;
    return fmt::format("its result is wrong: {} at {}, not {} within {:.1e}", value.real(),
                       to_string(index), expected.value.real(), expected.tolerance);
  }
  return "";
}

std::string Trial::check(const Plan& plan, const Oracle& oracle) {
  fill_first_set(oracle);
  repeat(guard, workspace_.get(), plan.workspace_bytes() + (2 * guard_bytes));
  run_once(plan, oracle);
  std::string fault = check_guards(plan, oracle);
  if (fault.empty()) fault = check_outputs(oracle.samples());
  // Where a plan writes does not depend on the data.
  for (const Stretch& stretch : stretches_) {
    if (fault.empty() && &oracle == &oracles_.front()) fault = check_stretch(stretch, oracle);
  }
  for (const Probe& probe : oracle.probes()) {
    if (!fault.empty()) break;
    const std::int64_t size = bytes_of(problem_.a.dtype);
    std::byte* const element = sets_.get() + places_.a.first + (probe.offset * size);
    const std::vector<std::byte> before = fetch(element, static_cast<std::size_t>(size));
    testbed_.queue.transfer(element, probe.value.data(), before.size());
    run_once(plan, oracle);
    testbed_.queue.transfer(element, before.data(), before.size());
    fault = check_outputs(probe.samples);
  }
  return fault;
}

std::string Trial::fault_of(const Plan& plan) {
  // A plan that is at fault may spoil any set.
  const bool was_filled = std::exchange(is_filled_, false);
  for (const Oracle& oracle : oracles_) {
    if (std::string fault = check(plan, oracle); !fault.empty()) return fault;
  }
  is_filled_ = was_filled;
  return "";
}

std::function<double()> Trial::lap(const Plan& plan, std::size_t calls) {
  if (!is_filled_) fill_sets();
  return [calls, timed = testbed_.queue.timed([this, &plan, calls] {
    for (std::size_t call = 0; call < calls; ++call) {
      plan.run(testbed_.queue, arguments_for(call % set_count_));
    }
  })] { return timed() / static_cast<double>(calls); };
}

}  // namespace gemmet::detail
