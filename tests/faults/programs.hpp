#pragma once

// Small programs to run again and again, while one thing after another fails under them.

#include "support/device_test.hpp"
#include "support/operations.hpp"

namespace gemmet::test {

/// A sample with its arrays, and the result that it gives when nothing fails.
class Program {
 public:
  /// Throws Unsupported if the device cannot run it.
  Program(Context& ctx, Sample sample, Draw* placements);

  /// Puts the arrays back, and drops the cached plans and the idle handles.
  void reset();
  /// Enqueues the work on another Context of the device, and waits for it.
  void run(Context& own) const;
  testing::AssertionResult result_is_right();
  testing::AssertionResult wrote_only_its_outputs();

 private:
  Context& ctx_;
  Sample sample_;
  SampleArrays arrays_;
  Views views_;
  std::vector<std::complex<double>> expected_;
};

/// Calls `test` with each operation that the device has, dense in f32 and strided in f16, and with
/// programs that use plans, graphs, events and the host's memory. It stops at a failure.
void for_each_program(Context& ctx, const std::function<void(Program&)>& test);

}  // namespace gemmet::test
