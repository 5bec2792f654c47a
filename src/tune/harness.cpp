#include "tune/harness.hpp"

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
/// Of a large output, only this much at each end is scanned.
constexpr std::size_t region_bytes = std::size_t{512} << 10U;

constexpr std::array<std::byte, sizeof(std::uint32_t)> zero_counter{};
constexpr std::byte poison{0xff};
constexpr auto guard = [] {
  std::array<std::byte, guard_bytes> bytes{};
  bytes.fill(poison);
  return bytes;
}();

bool is_poison(std::span<const std::byte> bytes) {
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == poison; });
}

/// Marks the elements that lie in a region. Offsets count from its start, and strides are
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

Harness::Harness(const Problem& problem, const Oracle& oracle, const Testbed& testbed)
    : problem_(problem), testbed_(testbed), values_(oracle.values()) {
  for (std::size_t position = 0; position < problem.operand_count(); ++position) {
    const Operand& operand = problem.operand(position);
    if (!operand) continue;
    const auto below = static_cast<std::size_t>(-reach_of(operand.shape, operand.strides).lowest *
                                                bytes_of(operand.dtype));
    // No more aligned than the caller's operand is known to be.
    const std::size_t first = round_up(set_bytes_ + guard_bytes + below, Allocator::alignment) +
                              (operand.alignment % vector_bytes);
    const std::size_t bytes = Layout{operand.dtype, operand.shape, operand.strides}.span_bytes();
    if (bytes > std::size_t{1} << 60U) throw OutOfMemory("no device holds these operands");
    buffers_.push_back({position, first - below, first, bytes});
    set_bytes_ = round_up(first - below + bytes + guard_bytes, Allocator::alignment);
  }
  set_count_ = std::min(most_sets, 1 + (2 * testbed.backend.traits().cache_bytes /
                                        std::max(set_bytes_, guard_bytes)));
  try {
    sets_ = testbed.allocate(set_count_ * set_bytes_);
  } catch (const OutOfMemory&) {
    if (std::exchange(set_count_, 1) == 1) throw;
    sets_ = testbed.allocate(set_bytes_);
  }
  for (const Distribution distribution : {Distribution::small_integers, Distribution::fractions}) {
    tests_.emplace_back(problem, oracle, distribution);
  }
  for (const Buffer& buffer : buffers_) {
    if (role_of(buffer).is(Use::written)) add_regions(buffer);
  }
}

Harness::~Harness() {
  try {
    testbed_.queue.synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device runs nothing more.
  }
}

std::byte* Harness::address_of(std::size_t position, std::int64_t offset) const {
  return sets_.get() + std::ranges::find(buffers_, position, &Buffer::position)->first +
         (offset * bytes_of(problem_.operand(position).dtype));
}

void Harness::add_regions(const Buffer& buffer) {
  const Operand& output = problem_.operand(buffer.position);
  const auto size = static_cast<std::size_t>(bytes_of(output.dtype));
  // From the lowest element, a reversed dimension covers the same places as a forward one.
  Dims strides = output.strides;
  for (std::int64_t& stride : strides) stride = std::abs(stride);
  const Dims order = order_of(output.shape, strides);
  const auto add = [&](std::size_t begin, std::size_t bytes) {
    regions_.push_back({buffer, begin, std::vector<bool>(bytes / size)});
    mark_elements(permuted(output.shape, order), permuted(strides, order), 0,
                  -static_cast<std::int64_t>(begin / size), regions_.back().is_element);
  };
  if (buffer.bytes <= 2 * region_bytes) return add(0, buffer.bytes);
  add(0, region_bytes);
  add(buffer.bytes - region_bytes, region_bytes);
}

void Harness::repeat(std::span<const std::byte> period, std::byte* first, std::size_t bytes) {
  testbed_.queue.transfer(first, period.data(), std::min(bytes, period.size()));
  for (std::size_t done = period.size(); done < bytes; done *= 2) {
    testbed_.queue.transfer(first + done, first, std::min(done, bytes - done));
  }
}

void Harness::fill_first_set(const TestCase& test) {
  for (const Buffer& buffer : buffers_) {
    std::byte* const lowest = sets_.get() + buffer.lowest;
    repeat(guard, lowest - guard_bytes, guard_bytes);
    repeat(test.operands.period(buffer.position), lowest, buffer.bytes);
    repeat(guard, lowest + buffer.bytes, guard_bytes);
  }
  if (counter_) repeat(zero_counter, counter_.get(), zero_counter.size());
}

void Harness::fill_sets() {
  fill_first_set(tests_.back());
  for (std::size_t done = 1; done < set_count_; done *= 2) {
    testbed_.queue.transfer(sets_.get() + (done * set_bytes_), sets_.get(),
                            std::min(done, set_count_ - done) * set_bytes_);
  }
  is_filled_ = true;
}

void Harness::make_ready(const Plan& plan) {
  plan.equip(testbed_.queue);
  if (plan.uses_counter() && !counter_) counter_ = testbed_.allocate(zero_counter.size());
  if (workspace_ && plan.workspace_bytes() <= workspace_bytes_) return;
  testbed_.queue.synchronize();
  // The old one stays if there is no room for the new, as earlier plans may still need it.
  workspace_ = testbed_.allocate(plan.workspace_bytes() + (2 * guard_bytes));
  workspace_bytes_ = plan.workspace_bytes();
}

AnyArguments Harness::arguments_for(std::size_t set) const {
  AnyArguments arguments;
  for (const Buffer& buffer : buffers_) {
    arguments.data[buffer.position] = sets_.get() + (set * set_bytes_) + buffer.first;
  }
  arguments.values = values_;
  arguments.workspace = workspace_.get() + guard_bytes;
  arguments.counter = counter_.get();
  return arguments;
}

void Harness::run_once(const Plan& plan, const TestCase& test) {
  for (const Buffer& buffer : buffers_) {
    if (!role_of(buffer).is(Use::written)) continue;
    repeat(test.operands.period(buffer.position), sets_.get() + buffer.lowest, buffer.bytes);
  }
  testbed_.queue.synchronize();
  const auto start = std::chrono::steady_clock::now();
  plan.run_any(testbed_.queue, arguments_for(0));
  testbed_.queue.synchronize();
  last_run_seconds_ =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<std::byte> Harness::fetch(const std::byte* first, std::size_t bytes) {
  std::vector<std::byte> copy(bytes);
  testbed_.queue.transfer(copy.data(), first, bytes);
  testbed_.queue.synchronize();
  return copy;
}

std::string Harness::check_guards(const Plan& plan, const TestCase& test) {
  const auto are_intact = [&](const std::byte* lowest, std::size_t bytes) {
    return is_poison(fetch(lowest - guard_bytes, guard_bytes)) &&
           is_poison(fetch(lowest + bytes, guard_bytes));
  };
  if (!are_intact(workspace_.get() + guard_bytes, plan.workspace_bytes())) {
    return "it wrote outside its workspace";
  }
  for (const Buffer& buffer : buffers_) {
    const std::byte* const lowest = sets_.get() + buffer.lowest;
    if (!are_intact(lowest, buffer.bytes)) return "it wrote outside its operands";
    const std::span<const std::byte> period = test.operands.period(buffer.position);
    if (!role_of(buffer).is(Use::written) &&
        !std::ranges::equal(fetch(lowest, period.size()), period)) {
      return "it wrote to an input";
    }
  }
  return "";
}

std::string Harness::check_region(const Region& region, const TestCase& test) {
  const Buffer& buffer = region.buffer;
  const DType dtype = problem_.operand(buffer.position).dtype;
  const auto size = static_cast<std::size_t>(bytes_of(dtype));
  const std::vector<std::byte> now =
      fetch(sets_.get() + buffer.lowest + region.begin, region.is_element.size() * size);
  const std::span<const std::byte> before = test.operands.period(buffer.position);
  const bool began_as_nan = test.operands.is_poisoned(buffer.position) && is_floating(dtype);
  for (std::size_t at = 0; at < region.is_element.size(); ++at) {
    const std::span element{&now[at * size], size};
    if (!region.is_element[at]) {
      if (!std::ranges::equal(element,
                              before.subspan((region.begin + (at * size)) % before.size(), size))) {
        return fmt::format("it wrote between the elements of {}", role_of(buffer).name);
      }
    } else if (began_as_nan && is_poison(element)) {
      return fmt::format("it left some of {} unwritten", role_of(buffer).name);
    }
  }
  return "";
}

std::string Harness::check_samples(const std::vector<Sample>& samples) {
  const Family& family = problem_.family();
  for (const auto& [position, index, expected] : samples) {
    const Operand& output = problem_.operand(position);
    const std::vector<std::byte> element =
        fetch(address_of(position, offset_of(index, output.strides)),
              static_cast<std::size_t>(bytes_of(output.dtype)));
    const reference::Value value = decoded(element.data(), output);
    if (expected.accepts(value, output.dtype)) continue;
    return fmt::format("its {} is wrong: {} at {}, not {} within {:.1e}",
                       position == family.output() ? "result" : family.roles[position].name,
                       value.real(), to_string(index), expected.value.real(), expected.tolerance);
  }
  return "";
}

std::string Harness::check_probe(const Plan& plan, const TestCase& test, const ProbeCase& probed) {
  const Probe& probe = probed.probe;
  const DType dtype = problem_.operand(probe.position).dtype;
  const auto size = static_cast<std::size_t>(bytes_of(dtype));
  const ElementBytes value = encoded(probe.value, dtype);
  std::byte* const element = address_of(probe.position, probe.offset);
  testbed_.queue.transfer(element, value.data(), size);
  run_once(plan, test);
  testbed_.queue.transfer(element, test.operands.element(probe.position, probe.offset), size);
  return check_samples(probed.samples);
}

std::string Harness::check(const Plan& plan, const TestCase& test) {
  fill_first_set(test);
  repeat(guard, workspace_.get(), plan.workspace_bytes() + (2 * guard_bytes));
  run_once(plan, test);
  std::string fault = check_guards(plan, test);
  if (fault.empty()) fault = check_samples(test.samples);
  // Where a plan writes does not depend on the data.
  for (const Region& region : regions_) {
    if (fault.empty() && &test == &tests_.front()) fault = check_region(region, test);
  }
  for (const ProbeCase& probed : test.probes) {
    if (fault.empty()) fault = check_probe(plan, test, probed);
  }
  return fault;
}

std::string Harness::fault_of(const Plan& plan) {
  // A plan that is at fault may spoil any set.
  const bool was_filled = std::exchange(is_filled_, false);
  for (const TestCase& test : tests_) {
    if (std::string fault = check(plan, test); !fault.empty()) return fault;
  }
  is_filled_ = was_filled;
  return "";
}

std::function<double()> Harness::timer(const Plan& plan, std::size_t calls) {
  if (!is_filled_) fill_sets();
  return [calls, timed = testbed_.queue.timed([this, &plan, calls] {
    for (std::size_t call = 0; call < calls; ++call) {
      plan.run_any(testbed_.queue, arguments_for(call % set_count_));
    }
  })] { return timed() / static_cast<double>(calls); };
}

}  // namespace gemmet::detail
