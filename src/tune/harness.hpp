#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "plan/backend.hpp"
#include "tune/test_case.hpp"

namespace gemmet::detail {

/// What the tuner works with. The queue is its own, and the device is current.
struct Testbed {
  const Backend& backend;
  Queue& queue;
  /// Device memory that is ready for use. Throws OutOfMemory.
  std::function<std::shared_ptr<std::byte>(std::size_t bytes)> allocate;
};

/// Checks and times plans for one problem, on private operands with guard zones round them.
class Harness {
 public:
  Harness(const Problem& problem, const Oracle& oracle, const Testbed& testbed);
  Harness(const Harness&) = delete;
  Harness& operator=(const Harness&) = delete;
  ~Harness();

  /// Makes the plan's handles and takes its workspace, which may move the workspace.
  void make_ready(const Plan& plan);
  /// Runs a plan that is ready, and says what it did wrong, if anything.
  std::string fault_of(const Plan& plan);
  /// How long the host waited for the last of those runs.
  double last_run_seconds() const { return last_run_seconds_; }

  /// Timed runs rotate through this many copies of the operands, so that the cache stays cold.
  std::size_t set_count() const { return set_count_; }
  /// A function that runs the plan `calls` times, and returns the device's seconds for one.
  std::function<double()> timer(const Plan& plan, std::size_t calls);

 private:
  /// An operand's memory, in bytes from the start of a set.
  struct Buffer {
    std::size_t position = 0;
    std::size_t lowest = 0;
    std::size_t first = 0;
    std::size_t bytes = 0;
  };

  /// A range of an output's memory that is scanned for stray writes and unwritten elements.
  struct Region {
    Buffer buffer;
    std::size_t begin = 0;
    std::vector<bool> is_element;
  };

  const Role& role_of(const Buffer& buffer) const {
    return problem_.family().roles[buffer.position];
  }
  std::byte* address_of(std::size_t position, std::int64_t offset) const;
  void add_regions(const Buffer& buffer);
  void fill_first_set(const TestCase& test);
  void fill_sets();
  void repeat(std::span<const std::byte> period, std::byte* first, std::size_t bytes);
  AnyArguments arguments_for(std::size_t set) const;
  void run_once(const Plan& plan, const TestCase& test);
  std::vector<std::byte> fetch(const std::byte* first, std::size_t bytes);
  std::string check_guards(const Plan& plan, const TestCase& test);
  std::string check_region(const Region& region, const TestCase& test);
  std::string check_samples(const std::vector<Sample>& samples);
  std::string check_probe(const Plan& plan, const TestCase& test, const ProbeCase& probed);
  std::string check(const Plan& plan, const TestCase& test);

  const Problem& problem_;
  const Testbed& testbed_;
  AnyValues values_;
  /// Of the operands that are present.
  std::vector<Buffer> buffers_;
  std::size_t set_bytes_ = 0;
  std::size_t set_count_ = 1;
  std::shared_ptr<std::byte> sets_;
  std::shared_ptr<std::byte> workspace_;
  std::size_t workspace_bytes_ = 0;
  /// Null until a plan asks for it.
  std::shared_ptr<std::byte> counter_;
  /// In the order in which they run. Plans are timed on the last one's data.
  std::vector<TestCase> tests_;
  std::vector<Region> regions_;
  bool is_filled_ = false;
  double last_run_seconds_ = 0;
};

}  // namespace gemmet::detail
