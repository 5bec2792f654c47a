#pragma once

#include <functional>
#include <set>
#include <string>

#include "ops/call.hpp"
#include "reference/reference.hpp"
#include "support/array.hpp"

namespace gemmet::test {

/// A workspace of exactly the size asked for, full of NaN, with a guard on each side.
class GuardedWorkspace {
 public:
  GuardedWorkspace(Context& ctx, std::size_t bytes, std::int64_t offset);
  View view() { return memory_.slice(0, begin_, end_); }
  bool guards_are_intact() const;

 private:
  Context& ctx_;
  std::int64_t begin_;
  std::int64_t end_;
  Tensor memory_;
};

/// An output, and what each of its elements must be, row by row.
struct Output {
  Array* array;
  std::vector<reference::Expected> expected;
  /// If there are any, only these are checked.
  std::vector<Dims> samples{};
};

/// `expect(index)` for each index of the array, or for a sample of `most`.
Output expecting(Array& array, const std::function<reference::Expected(const Dims&)>& expect,
                 std::int64_t most = INT64_MAX);
/// Fails unless every finite result is to be compared exactly.
void expect_no_tolerance(const Output& output);

/// Resets the outputs, has `compute` write them, and checks them and their guards.
void verify(const std::vector<Output>& outputs, const std::string& way,
            const std::function<void()>& compute);

/// One plan that a candidate offers for a call.
struct Way {
  std::string candidate;
  detail::PlanPtr plan;
  /// Takes the workspace, or null for the Context's.
  std::function<void(std::byte*)> run;
};

/// Makes a one-shot call, and returns the problem and the arguments that it ran, if any.
detail::Call watched(Context& ctx, const std::function<void()>& one_shot);
/// Every candidate and variant of the call's family. Those that compile a kernel take up to
/// seconds.
std::vector<Way> ways_to_run(Context& ctx, const detail::Call& call, bool may_compile);

/// Verifies each candidate that offers a plan for the call, and returns their names.
std::set<std::string> verify_candidates(Context& ctx, const detail::Call& call,
                                        const std::vector<Output>& outputs, bool may_compile);

/// Verifies these variants of one candidate, which must all be offered.
void verify_variants(Context& ctx, const detail::Call& call, std::string_view candidate,
                     const std::vector<std::string>& variants, const std::vector<Output>& outputs);

/// Verifies a one-shot call, then each candidate for the problem that it ran, and that no input
/// was written. Null inputs are passed over.
std::set<std::string> verify_every_way(Context& ctx, const std::vector<Array*>& inputs,
                                       const std::vector<Output>& outputs,
                                       const std::function<void()>& one_shot);

void expect_unchanged(const std::vector<Array*>& inputs);

}  // namespace gemmet::test
