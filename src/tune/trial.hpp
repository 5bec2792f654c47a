#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "plan/backend.hpp"
#include "tune/oracle.hpp"

namespace gemmet::detail {

/// What the tuner works with. The queue is its own, and the device is current.
struct Testbed {
  const Backend& backend;
  Queue& queue;
  /// Device memory that is ready for use. Throws OutOfMemory.
  std::function<std::shared_ptr<std::byte>(std::size_t bytes)> allocate;
};

/// Private operands for one problem, with guard zones round them, on which plans are tried.
class Trial {
 public:
  Trial(const Problem& problem, const Testbed& testbed);
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial();

  /// Makes the plan's handles and takes its workspace, which may move the workspace.
  void make_ready(const Plan& plan);
  /// Runs a plan that is ready, and says what it did wrong, if anything.
  std::string fault_of(const Plan& plan);
  /// How long the host waited for the last of those runs.
  double last_run_seconds() const { return last_run_seconds_; }

  /// The operands have this many copies, which outgrow the device's cache when used in turn.
  std::size_t set_count() const { return set_count_; }
  /// A function that runs the plan `calls` times, and returns the device's seconds for one.
  std::function<double()> lap(const Plan& plan, std::size_t calls);

 private:
  /// Bytes from the start of a set.
  struct Place {
    std::size_t lowest = 0;
    std::size_t first = 0;
    std::size_t bytes = 0;
  };

  /// A part of out's memory that is looked at byte by byte.
  struct Stretch {
    std::size_t begin = 0;
    std::vector<bool> is_element;
  };

  void fill_first_set(const Oracle& oracle);
  void fill_sets();
  void repeat(std::span<const std::byte> period, std::byte* first, std::size_t bytes);
  Stretch stretch_of(std::size_t begin, std::size_t bytes) const;
  Arguments arguments_for(std::size_t set) const;
  void run_once(const Plan& plan, const Oracle& oracle);
  std::vector<std::byte> fetch(const std::byte* first, std::size_t bytes);
  std::string check_guards(const Plan& plan, const Oracle& oracle);
  std::string check_stretch(const Stretch& stretch, const Oracle& oracle);
  std::string check_outputs(const std::vector<Sample>& samples);
  std::string check(const Plan& plan, const Oracle& oracle);

  const Problem& problem_;
  const Testbed& testbed_;
  PerSlot<Place> places_;
  std::size_t set_bytes_ = 0;
  std::size_t set_count_ = 1;
  std::shared_ptr<std::byte> sets_;
  std::shared_ptr<std::byte> workspace_;
  std::size_t workspace_bytes_ = 0;
  /// In the order of the checks. The last one's data is what plans are timed on.
  std::vector<Oracle> oracles_;
  std::vector<Stretch> stretches_;
  bool is_filled_ = false;
  double last_run_seconds_ = 0;
};

}  // namespace gemmet::detail
