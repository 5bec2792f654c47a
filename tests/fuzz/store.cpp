// Any bytes take an entry as a store, or are left as they are. Any choice gives a right plan or
// none.

#include "tune/store.hpp"

#include <gemmet/gemmet.hpp>

#include "core/text.hpp"
#include "fuzz/checks.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

void open_and_add(const std::string& path) {
  const detail::StoreKey key{"a device that no seed has", "libraries", "problem"};
  const std::string before = contents_of(path);
  detail::Warnings warnings;
  detail::Store store{path, false};
  store.refresh(warnings);
  const detail::StoredChoice added = store.add(key, {"choice", 1e-6}, warnings);
  for (const std::string& warning : warnings) require_text(warning);
  require(added.is_in_file || !warnings.empty(), "an entry that is not written is warned of");
  if (!added.is_in_file) return require(contents_of(path) == before, "the file is as it was");

  warnings.clear();
  detail::Store again{path, true};
  again.refresh(warnings);
  require(warnings.empty(), "a store that was written to is sound");
  require(again.find(key).has_value(), "the new entry is there");
}

Explanation multiply(const TuningOptions& tuning) {
  Context ctx{Device::cpu(), {.tuning = tuning}};
  const std::array<float, 4> a{1, 2, 3, 4};
  std::array<float, 4> out{};
  const ConstView matrix{a, {2, 2}};
  const auto explanations = explain(ctx, [&] { matmul(ctx, matrix, matrix, View{out, {2, 2}}); });
  require(out == std::array<float, 4>{7, 10, 15, 22}, "the product is right");
  return explanations.at(0);
}

/// A store for `multiply` on this machine, up to where its choice starts.
std::string store_up_to_a_choice() {
  const ScratchFolder folder;
  multiply({.enabled = true, .store = folder / "store", .budget = std::chrono::milliseconds{1}});
  std::string text = contents_of(folder / "store");
  for (int field = 0; field < 3; ++field) text.erase(text.rfind('\t'));
  return text + '\t';
}

void follow_a_choice(const std::string& path, std::string_view choice) {
  static const std::string start = store_up_to_a_choice();
  write_file(path, start + std::string{choice} + "\t1\t1\n");
  const auto on_warning = [](std::string_view warning) { require_text(warning); };
  require_text(to_string(multiply({.store = path, .read_only = true, .on_warning = on_warning})));
}

}  // namespace
}  // namespace gemmet::test

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  using namespace gemmet;
  const test::ScratchFolder folder;
  std::string_view text{data, size};
  test::write_file(folder / "store", std::string{text});
  test::open_and_add(folder / "store");
  test::follow_a_choice(folder / "choice", detail::take_until(text, '\n'));
  return 0;
}
