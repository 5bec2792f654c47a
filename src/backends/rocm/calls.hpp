#pragma once

// Every plan of this back end is some calls on a rocBLAS handle and its stream.

#include <gemmet/vendor/rocblas.hpp>

#include "backends/rocm/queue.hpp"
#include "plan/planner.hpp"

namespace gemmet::detail::rocm {

namespace rocblas = vendor::rocblas;

using Calls = std::function<void(rocblas::Handle&, const Arguments&)>;

struct Room {
  /// Bytes at the start of the workspace that the calls use themselves.
  std::size_t own_bytes = 0;
  /// Whether rocBLAS makes do with less than it asks for.
  bool is_elastic = false;
  /// What rocBLAS gets within the limit, even if it asks for less.
  std::size_t offered_bytes = 0;
};

/// For calls that need no memory of rocBLAS's.
Offer offer_calls(std::string name, Calls calls, std::size_t own_bytes = 0);
/// Rehearses the calls in a size query, to learn how much memory rocBLAS wants for them.
Offer offer_rehearsed(std::string name, const Problem& problem, const Planner& planner, Calls calls,
                      Room room = {});

/// Addresses that are never followed, and scalars with nothing special about them.
Arguments rehearsal_of(const Problem& problem);

/// A matrix or a batch of them, or a vector: all that `operand` reaches from `first`.
rocblas::Output native_operand(const Operand& operand, std::byte* first, std::int64_t step,
                               std::int64_t batch_stride = 0);

/// A vector, with an increment of 1 if it has one element.
rocblas::Output native_vector(const Operand& vector, std::byte* first);

/// Waits for the stream if the scalar is on the device.
std::complex<double> value_of(const Factor& factor, const hip::Stream& stream);

/// Enqueues the writing of whole words from the host, which need not outlive the call.
void store_words(std::span<const std::byte> bytes, std::byte* destination,
                 const hip::Stream& stream);

}  // namespace gemmet::detail::rocm
