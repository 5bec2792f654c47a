#include "backends/rocm/calls.hpp"

#include <cstring>

#include "backends/rocm/backend.hpp"
#include "core/dtypes.hpp"
#include "core/element_types.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::rocm {
namespace {

/// It always has a workspace. With none rocBLAS would allocate and free, perhaps under capture.
class PlansHandle : public rocblas::Handle {
 public:
  PlansHandle() { use({}); }
  void use(vendor::Memory workspace) { set_workspace(workspace.bytes() > 0 ? workspace : least_); }

 private:
  hip::DeviceBuffer<std::byte> least_{Allocator::alignment};
};

class CallsPlan final : public Plan {
 public:
  CallsPlan(std::string name, Calls calls, std::size_t own_bytes, std::size_t vendor_bytes)
      : Plan(std::move(name), own_bytes + vendor_bytes),
        calls_(std::move(calls)),
        own_bytes_(own_bytes) {}

  void equip(Queue& queue) const override { RocmQueue::of(queue).handle<PlansHandle>(); }

  void run(Queue& queue, const Arguments& arguments) const override {
    auto& handle = RocmQueue::of(queue).handle_on_stream<PlansHandle>();
    handle.use({arguments.workspace + own_bytes_, workspace_bytes() - own_bytes_});
    calls_(handle, arguments);
  }

 private:
  Calls calls_;
  std::size_t own_bytes_;
};

}  // namespace

Offer offer_calls(std::string name, Calls calls, std::size_t own_bytes) {
  return offer<CallsPlan>(std::move(name), std::move(calls), own_bytes, std::size_t{0});
}

Offer offer_rehearsed(std::string name, const Problem& problem, const Planner& planner, Calls calls,
                      Room room) {
  std::size_t bytes = 0;
  RocmBackend::of(planner).with_planning_handle([&](rocblas::Handle& handle) {
    rocblas::SizeQuery query{handle};
    calls(handle, rehearsal_of(problem));
    bytes = query.finish();
  });
  if (room.is_elastic) bytes = std::min(bytes, problem.workspace_limit);
  bytes = std::max(bytes, std::min(room.offered_bytes, problem.workspace_limit));
  return offer<CallsPlan>(std::move(name), std::move(calls),
                          round_up(room.own_bytes, Allocator::alignment), bytes);
}

Arguments rehearsal_of(const Problem& problem) {
  std::uintptr_t address = 0;
  const auto far_on = [&] {
    return reinterpret_cast<std::byte*>(address += std::uintptr_t{1} << 59U);
  };
  Arguments arguments;
  for (const Slot slot : all_slots) arguments.data[slot] = far_on();
  arguments.workspace = far_on();
  if (problem.formula.alpha != ScalarUse::none) arguments.alpha.value = 0.5;
  if (problem.formula.beta != ScalarUse::none) arguments.beta.value = 0.5;
  return arguments;
}

rocblas::Output native_operand(const Operand& operand, std::byte* first, std::int64_t step,
                               std::int64_t batch_stride) {
  const std::size_t bytes = Layout{operand.dtype, operand.shape, operand.strides}.span_bytes();
  if (bytes > 0) first += reach_of(operand.shape, operand.strides).lowest * bytes_of(operand.dtype);
  return {rocblas::data_type(operand.dtype), {first, bytes}, step, batch_stride};
}

rocblas::Output native_vector(const Operand& vector, std::byte* first) {
  return native_operand(vector, first, vector.size(0) > 1 ? vector.stride(0) : 1);
}

std::complex<double> value_of(const Factor& factor, const hip::Stream& stream) {
  if (factor.address == nullptr) return factor.value;
  if (stream.is_capturing()) {
    throw Unsupported(
        "on AMD this call reads its scalars back from the device, and cannot be captured");
  }
  const auto value = with_any_type(factor.dtype, [&]<class T>() {
    T element{};
    hip::copy({factor.address, sizeof element}, {&element, sizeof element}, stream);
    stream.synchronize();
    if constexpr (std::is_arithmetic_v<T>) {
      return std::complex{static_cast<double>(element)};
    } else if constexpr (sizeof element <= 2) {
      return std::complex<double>{static_cast<float>(element)};
    } else {
      return std::complex<double>{element};
    }
  });
  return factor.conjugate ? std::conj(value) : value;
}

void store_words(std::span<const std::byte> bytes, std::byte* destination,
                 const hip::Stream& stream) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(std::uint32_t)) {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[at], sizeof word);
    hip::fill_words({destination + at, sizeof word}, word, stream);
  }
}

}  // namespace gemmet::detail::rocm
