#pragma once

#include <cstdint>
#include <gemmet/dtype.hpp>

#include "backends/cuda/common/divisor.hpp"
#include "backends/cuda/common/head_array.hpp"
#include "backends/cuda/common/indices.hpp"
#include "backends/cuda/common/target.hpp"

namespace gemmet::detail::cuda::kernels {

/// q and out, or k or v and its cache.
struct RopePart {
  HeadArray from;
  HeadArray to;
  std::int64_t heads = 0;
  std::int64_t size = 0;
  /// 0 for v.
  std::int64_t pairs = 0;
  /// Its first group of heads among all three parts'.
  std::int64_t first_group = 0;
};

/// How a token learns that a later one names its slot, so that it appends nothing.
enum class Collisions : std::uint8_t {
  impossible,
  /// Its warp computes all the later tokens' slots.
  searched,
  /// An earlier kernel has filled a SlotTable.
  hashed,
};

struct SlotTable {
  /// Both for each token.
  std::int64_t* slots = nullptr;
  bool* is_overridden = nullptr;
  /// At least twice as many as the tokens.
  std::int32_t* entries = nullptr;
  int entry_bits = 0;
};

/// A thread takes two chunks of each head in a group, for one token. RopeProblem has the meanings.
struct RopeParams {
  RopePart parts[3];
  /// Their `row` is a position's.
  HeadArray cos;
  HeadArray sin;
  bool has_f32_angles = false;
  bool interleaved = false;
  bool inverse = false;
  bool appends = false;

  Indices positions;
  std::int64_t positions_batch = 0;
  std::int64_t position_bound = 0;
  Indices query_starts;
  std::int64_t sequences = 0;
  Indices page_table;
  std::int64_t page_table_batch = 0;
  std::int64_t all_pages = 0;
  Divisor page_size;
  IndexFault fault;
  Collisions collisions = Collisions::impossible;
  SlotTable slot_table;
  std::int64_t tokens = 0;

  /// The threads of a head, the groups of a token, and the tokens of a batch.
  Divisor lanes;
  Divisor groups;
  Divisor rows;
  std::int64_t threads = 0;
  int group_heads = 1;
};

/// Small, so that the registers of an SM go to as many threads as they can.
inline constexpr int rope_block_threads = 128;
/// The heads that a thread has in flight, where a group has several.
inline constexpr int rope_batch_heads = 4;

/// A chunk is an aligned 16-byte vector, or else one element. A group has one head, or else any
/// number, which share the thread's angles.
Launcher<RopeParams> rope_launcher(DType dtype, bool by_vectors, bool groups_heads);

cudaError_t fill_slot_table(const RopeParams& params, const Target& target, cudaStream_t stream);

}  // namespace gemmet::detail::cuda::kernels
