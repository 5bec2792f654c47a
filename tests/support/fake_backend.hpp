#pragma once

#include "plan/planner.hpp"
#include "runtime/backends.hpp"

namespace gemmet::test {

/// The CPU's queue and memory, with a test's own candidates.
class FakeBackend : public detail::Backend {
 public:
  explicit FakeBackend(detail::CandidateTable table)
      : Backend(Device::cpu(), {"fake"}, std::move(table)) {}

  std::unique_ptr<detail::Queue> make_queue(std::optional<NativeStream> borrowed) const override {
    return detail::backend_for(Device::cpu()).make_queue(borrowed);
  }
  std::shared_ptr<Allocator> default_allocator() const override {
    return detail::backend_for(Device::cpu()).default_allocator();
  }
};

template <class P>
detail::CandidateTable table_of(std::initializer_list<detail::CandidateFor<P>> candidates) {
  detail::CandidateTable table;
  table.add<P>(candidates);
  return table;
}

/// Calls a function on the host.
template <class P>
class FakePlan final : public detail::PlanFor<P> {
 public:
  using Body = std::function<void(const detail::ArgumentsFor<P>&)>;

  explicit FakePlan(std::string name, Body body = nullptr, std::size_t workspace_bytes = 0,
                    bool uses_counter = false)
      : detail::PlanFor<P>(std::move(name), workspace_bytes, uses_counter),
        body_(std::move(body)) {}

  void run(detail::Queue& /*queue*/, const detail::ArgumentsFor<P>& arguments) const override {
    if (body_) body_(arguments);
  }

 private:
  Body body_;
};

inline detail::Operand dense_operand(DType dtype, const Dims& shape) {
  return {true, dtype, false, detail::vector_bytes, shape, Layout{dtype, shape}.strides()};
}

}  // namespace gemmet::test
