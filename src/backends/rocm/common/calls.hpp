#pragma once

// Every plan of this back end is some calls on a rocBLAS handle and its stream.

#include <gemmet/vendor/rocblas.hpp>

#include "backends/rocm/backend.hpp"
#include "backends/rocm/queue.hpp"
#include "core/integers.hpp"
#include "families/epilogue.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::rocm {

namespace rocblas = vendor::rocblas;

template <class P>
using Calls = std::function<void(rocblas::Handle&, const ArgumentsFor<P>&)>;

/// It always has a workspace. With none rocBLAS would allocate and free, perhaps under capture.
class PlanHandle : public rocblas::Handle {
 public:
  PlanHandle() { use({}); }
  void use(vendor::Memory workspace) { set_workspace(workspace.bytes() > 0 ? workspace : least_); }

 private:
  hip::DeviceBuffer<std::byte> least_{Allocator::alignment};
};

/// Its workspace is `own_bytes` for the calls themselves, and then `vendor_bytes` for rocBLAS.
template <class P>
class CallsPlan final : public PlanFor<P> {
 public:
  CallsPlan(std::string name, Calls<P> calls, std::size_t own_bytes, std::size_t vendor_bytes)
      : PlanFor<P>(std::move(name), own_bytes + vendor_bytes),
        calls_(std::move(calls)),
        own_bytes_(own_bytes) {}

  void equip(Queue& queue) const override { RocmQueue::of(queue).handle<PlanHandle>(); }

  void run(Queue& queue, const ArgumentsFor<P>& arguments) const override {
    auto& handle = RocmQueue::of(queue).handle_on_stream<PlanHandle>();
    handle.use({arguments.workspace + own_bytes_, this->workspace_bytes() - own_bytes_});
    calls_(handle, arguments);
  }

 private:
  Calls<P> calls_;
  std::size_t own_bytes_;
};

/// For calls that need no workspace.
template <class P>
Offer offer_calls(std::string name, Calls<P> calls) {
  return offer<CallsPlan<P>>(std::move(name), std::move(calls), std::size_t{0}, std::size_t{0});
}

/// For queries: disjoint addresses that are never followed, and scalars that are neither 0 nor 1.
template <class P>
ArgumentsFor<P> dummy_arguments(const P& problem) {
  std::uintptr_t address = 0;
  const auto next_address = [&] {
    return reinterpret_cast<std::byte*>(address += std::uintptr_t{1} << 59U);
  };
  ArgumentsFor<P> arguments;
  for (std::size_t i = 0; i < problem.operand_count(); ++i) {
    operand_at(arguments.data, i) = next_address();
  }
  arguments.workspace = next_address();
  if constexpr (requires { problem.epilogue; }) {
    if (problem.epilogue.alpha != ScalarUse::none) arguments.alpha.value = 0.5;
    if (problem.epilogue.beta != ScalarUse::none) arguments.beta.value = 0.5;
  }
  return arguments;
}

struct WorkspacePolicy {
  /// Bytes at the start of the workspace that the calls use themselves.
  std::size_t own_bytes = 0;
  /// Whether rocBLAS can run with less than it asks for.
  bool accepts_less = false;
  /// What rocBLAS gets within the limit, even if it asks for less.
  std::size_t offered_bytes = 0;
};

/// Makes the calls in a device memory size query, to learn how much workspace rocBLAS wants.
template <class P>
Offer offer_with_size_query(std::string name, const P& problem, const Planner& planner,
                            std::type_identity_t<Calls<P>> calls, WorkspacePolicy policy = {}) {
  std::size_t bytes = 0;
  RocmBackend::of(planner).with_planning_handle([&](rocblas::Handle& handle) {
    rocblas::SizeQuery query{handle};
    calls(handle, dummy_arguments(problem));
    bytes = query.finish();
  });
  if (policy.accepts_less) bytes = std::min(bytes, problem.workspace_limit);
  bytes = std::max(bytes, std::min(policy.offered_bytes, problem.workspace_limit));
  return offer<CallsPlan<P>>(std::move(name), std::move(calls),
                             round_up(policy.own_bytes, Allocator::alignment), bytes);
}

/// A matrix or a batch of them, or a vector: the memory that `operand` spans from `first`.
rocblas::Output native_operand(const Operand& operand, std::byte* first, std::int64_t step,
                               std::int64_t batch_stride = 0);

/// A vector, with an increment of 1 if it has one element.
rocblas::Output native_vector(const Operand& vector, std::byte* first);

/// Waits for the stream if the scalar is on the device.
std::complex<double> value_of(const Factor& factor, const hip::Stream& stream);

/// Enqueues a memset for each 32-bit word, so `bytes` need not outlive the call.
void store_words(std::span<const std::byte> bytes, std::byte* destination,
                 const hip::Stream& stream);

}  // namespace gemmet::detail::rocm
