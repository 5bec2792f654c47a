#include "plan/key.hpp"

#include "plan/problem.hpp"

namespace gemmet::detail {
namespace {

class KeyWriter final : public AttributeVisitor {
 public:
  explicit KeyWriter(Key& key) : key_(key) {}

 private:
  void visit(std::string_view /*name*/, std::int64_t& value) override { key_.add(value); }
  void visit(std::string_view /*name*/, std::uint64_t& value) override { key_.add(value); }
  void visit(std::string_view /*name*/, std::size_t& index, Spellings /*spellings*/) override {
    key_.add(index);
  }
  void visit(std::string_view /*name*/, Dims& value) override { key_.add(value); }
  void visit(std::string_view /*name*/, Activation& value) override { key_.add(value); }

  Key& key_;
};

}  // namespace

Key::Key(const Problem& problem) {
  add(reinterpret_cast<std::uintptr_t>(&problem.family()));
  for (std::size_t position = 0; position < problem.operand_count(); ++position) {
    if (const Operand& operand = problem.operand(position)) {
      add_array(operand.dtype, operand.conjugate, operand.alignment, operand.shape,
                operand.strides);
    } else {
      add(0);
    }
  }
  KeyWriter writer{*this};
  read_attributes(problem, writer);
  add(problem.deterministic);
  add(problem.batch_invariant);
  add(problem.workspace_limit);
  add(problem.store);
}

}  // namespace gemmet::detail
