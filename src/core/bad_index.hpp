#pragma once

// Indices that turn out to be out of range when the work runs. C++17, for nvcc.

#include <cstdint>

namespace gemmet::detail {

/// Whose index it was.
enum class BadIndex : std::uint8_t {
  gather,
  scatter,
  positions,
  page_table,
  query_starts,
  key_starts,
  ends,
  take,
  put,
  choices,
  targets,
  pool_indices,
  pool_taps,
};

/// For the CPU, which sees the index before it writes anything. `place` is where it stands among
/// the indices, in row-major order, and the valid ones are from `least` to `most`.
[[noreturn]] void refuse_index(BadIndex which, std::int64_t place, std::int64_t index,
                               std::int64_t least, std::int64_t most);
/// For a GPU, which reports it after the call has returned.
[[noreturn]] void refuse_earlier_index(BadIndex which);

}  // namespace gemmet::detail
