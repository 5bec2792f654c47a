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
};

/// `expect(index)` for each index of the array.
Output expecting(Array& array, const std::function<reference::Expected(const Dims&)>& expect);

/// Resets the outputs, has `compute` write them, and checks them and their guards.
void verify(const std::vector<Output>& outputs, const std::string& way,
            const std::function<void()>& compute);

/// Verifies each candidate that offers a plan for the call, and returns their names.
/// Those that compile a kernel take up to seconds.
std::set<std::string> verify_candidates(Context& ctx, detail::Call call,
                                        const std::vector<Output>& outputs, bool may_compile);

/// Verifies a one-shot call, then each candidate for the problem that it ran, and that no input
/// was written. Null inputs are passed over.
std::set<std::string> verify_every_way(Context& ctx, const std::vector<Array*>& inputs,
                                       const std::vector<Output>& outputs,
                                       const std::function<void()>& one_shot);

void expect_unchanged(const std::vector<Array*>& inputs);

}  // namespace gemmet::test
