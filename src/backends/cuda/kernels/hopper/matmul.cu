// A block stays on its multiprocessor and walks over tiles. One thread keeps the copy engine
// filling a ring of stages, two teams multiply from it, and two warps send their results out.

#include "backends/cuda/kernels/hopper/epilogue.cuh"
#include "backends/cuda/kernels/hopper/outbox.cuh"
#include "backends/cuda/kernels/hopper/ragged.cuh"
#include "backends/cuda/kernels/hopper/stores.cuh"
#include "backends/cuda/kernels/hopper/sums.cuh"
#include "backends/cuda/kernels/launch.cuh"

namespace gemmet::detail::cuda::kernels::hopper {
namespace {

/// What a block fetches of one input for a tile. Rows that the product lacks are left as they are
/// in shared memory, as they reach no result.
template <class Tiles, int Rows>
class Fetcher {
 public:
  /// Each block of a pair takes one `part` of the lines.
  __device__ __forceinline__ Fetcher(const Matmul::Input& input, int matrix, int first, int size,
                                     int part, int parts)
      : array_(&input.boxes),
        is_along_depth_(input.is_along_depth),
        matrix_(input.is_batched ? matrix * Tiles::planes : 0),
        first_(first) {
    const int rows = max(min(size - first, Rows), 0);
    const int lines = (is_along_depth_ ? Rows : 64) / parts;
    line_ = part * lines;
    if (input.ragged.first != nullptr) {
      boxes_ = bytes_ = 0;
    } else if (is_along_depth_) {
      boxes_ = rows > line_ ? 1 : 0;
      if (rows < line_ + lines) array_ = &input.last_box;
      bytes_ = rows * step_bytes;
    } else {
      boxes_ = (rows + 63) / 64;
      bytes_ = boxes_ * square_bytes;
    }
  }

  /// That arrive in a stage, from both blocks of a pair.
  __device__ __forceinline__ int bytes() const { return bytes_; }

  /// `visit(box, bytes into the input's part of a stage)`
  template <class Visit>
  __device__ __forceinline__ void for_each_box(int stage, Visit visit) const {
    const int depth = stage / Tiles::planes * Tiles::step_terms;
    const int matrix = matrix_ + (stage % Tiles::planes);
#pragma unroll
    for (int box = 0; box < Rows / 64; ++box) {
      if (box >= boxes_) return;
      visit(Box{array_, is_along_depth_ ? depth : first_ + (64 * box),
                line_ + (is_along_depth_ ? first_ : depth), matrix},
            (box * square_bytes) + (line_ * step_bytes));
    }
  }

 private:
  const CUtensorMap* array_;
  bool is_along_depth_;
  int matrix_;
  int first_;
  int line_;
  int boxes_;
  int bytes_;
};

template <class Tiles>
__device__ __forceinline__ void produce(const Matmul& work, const Schedule& schedule) {
  const int begin = schedule.first_step * Tiles::planes;
  const int end = begin + (schedule.steps * Tiles::planes);
  const bool is_pair = !Tiles::is_narrow && work.pair == 2;
  Ring<Tiles> ring{work};
  for (int tile = schedule.first_tile; tile < work.tiles; tile += schedule.tile_stride) {
    const Corner corner = schedule.corner(work, tile, Tiles::columns);
    const Fetcher<Tiles, Tiles::rows> left{work.left, corner.matrix, corner.row, work.rows, 0, 1};
    const Fetcher<Tiles, Tiles::columns> right{work.right,   corner.matrix, corner.column,
                                               work.columns, schedule.half, work.pair};
    if (tile == schedule.first_tile) {
      // The L2 cache is coherent, so it may be filled while an earlier kernel still runs. More than
      // one step's worth would hold that kernel up.
      const auto prefetch = [](Box box, int /*bytes*/) { box.prefetch(); };
      left.for_each_box(begin, prefetch);
      right.for_each_box(begin, prefetch);
      wait_for_earlier_kernels();
    }
#pragma unroll 1
    for (int number = begin; number < end; ++number) {
      const Stage<Tiles> stage = ring.next();
      stage.empty().wait_for_phase(stage.lap ^ 1);
      stage.full().arrive_expecting(left.bytes() + right.bytes());
      left.for_each_box(number,
                        [&](Box box, int at) { box.load(stage.left() + at, stage.full()); });
      right.for_each_box(number, [&](Box box, int at) {
        if (is_pair) return box.load_for_pair(stage.right() + at, stage.full());
        box.load(stage.right() + at, stage.full());
      });
    }
  }
  // A block must outlast the other's last word to it.
  for (int number = 0; is_pair && number < Tiles::stages; ++number) {
    const Stage<Tiles> stage = ring.next();
    stage.empty().wait_for_phase(stage.lap ^ 1);
  }
}

template <class Tiles>
__device__ __forceinline__ void store(const float (&values)[Tiles::sums], const Matmul& work,
                                      const Consumer<Tiles>& ring, Corner tile, Corner own) {
  if (work.out_dtype != DType::f16 && work.out_dtype != DType::bf16)
    return store_words(values, work, own);
  std::uint32_t pairs[Tiles::sums / 2];
  pack(values, work.out_dtype, pairs);
  if constexpr (Tiles::is_narrow) {
    if (work.splits == 1) return store_by_lines(pairs, work, tile, ring.kept.memory());
  }
  if (Outbox<Tiles>::suits(work)) return Outbox<Tiles>{work, tile, ring.team}.fill(pairs);
  store_halves(pairs, work, own);
}

template <class Tiles>
__device__ __forceinline__ void consume(const Matmul& work, const Schedule& schedule, int team) {
  Consumer<Tiles> ring{work, schedule, team};
  for (int tile = schedule.first_tile; tile < work.tiles; tile += schedule.tile_stride) {
    const Corner corner = schedule.corner(work, tile, Tiles::columns);
    const int thread = threadIdx.x;
    const Corner own{corner.matrix, corner.row + (thread / 32 * 16) + (thread % 32 / 4),
                     corner.column + (thread % 4 * 2)};
    if (tile == schedule.first_tile) wait_for_earlier_kernels();
    const float alpha = value_of<float>(work.formula.alpha);
    const float beta = value_of<float>(work.formula.beta);
    const VectorTerms<Tiles> terms{work, corner, own.row};
    prefetch_matrix<Tiles>(work, work.terms[beta != 0 ? out : residual], corner);
    typename Tiles::Sum sums[Tiles::sums] = {};
    sum_tile(sums, work, ring, schedule.steps);
    terms.share(work, team);
    if constexpr (Tiles::is_narrow) {
      if (work.splits > 1 &&
          !gather_splits<Tiles>(sums, work.splits, schedule.member, work.columns - corner.column))
        return;
    }

    float values[Tiles::sums];
#pragma unroll
    for (int i = 0; i < Tiles::sums; ++i) {
      values[i] = static_cast<float>(sums[i]);
      if constexpr (Tiles::feed == Feed::int8) {
        if (work.out_dtype == DType::i32) values[i] = __int_as_float(sums[i]);
      }
    }
    terms.apply(values, work, team, alpha);
    complete(values, work, own, beta);
    store(values, work, ring, corner, own);
    if constexpr (Tiles::is_narrow) {
      if (tile + schedule.tile_stride >= work.tiles) return;
      show_to_copy_engine();
      // Without this the compiler takes the next tile's addresses to differ between lanes.
      __syncwarp();
      ring.kept.empty().arrive();
    }
  }
}

template <class Tiles>
__global__ void __launch_bounds__(Tiles::threads, Tiles::blocks_per_multiprocessor)
    matmul(const __grid_constant__ Matmul work) {
  // Read from one lane, so that the compiler knows it to be the same for all.
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  constexpr int team_warps = team_threads / 32;
  if (threadIdx.x < Tiles::stages) {
    const Stage<Tiles> stage{static_cast<int>(threadIdx.x)};
    stage.full().initialise(work.has_ragged_input() ? 1 + (ragged_warps * Tiles::arrivals_per_warp)
                                                    : 1);
    stage.empty().initialise(Tiles::teams * team_warps * Tiles::arrivals_per_warp * work.pair);
    if (threadIdx.x == 0) Barrier{shared_address(&Tiles::rest().gathered)}.initialise(1);
  }
  __syncthreads();
  if (work.pair == 2) {
    arrive_in_cluster();
    wait_for_cluster();
  }
  const Schedule schedule{work};

  if (const int spare = warp - (Tiles::teams * team_warps); spare >= 0) {
    if constexpr (!Tiles::is_narrow) give_up_registers_to<40>();
    if (spare == 0) {
      if (is_elected()) produce<Tiles>(work, schedule);
    } else if constexpr (Tiles::is_narrow) {
      load_ragged<Tiles>(work, schedule, spare - 1);
    } else if (spare <= Tiles::teams && Outbox<Tiles>::suits(work)) {
      wait_for_earlier_kernels();
      for (int tile = schedule.first_tile; tile < work.tiles; tile += schedule.tile_stride) {
        Outbox<Tiles>{work, schedule.corner(work, tile, Tiles::columns), spare - 1}.drain();
      }
    }
  } else {
    if constexpr (!Tiles::is_narrow) take_registers_to<232>();
    consume<Tiles>(work, schedule, warp / team_warps);
  }
}

template <Feed Fed, int... Columns>
Launcher<Matmul> launcher_among(int columns) {
  Launcher<Matmul> found = nullptr;
  const auto offer = [&](auto tiling) {
    using Tiles = decltype(tiling);
    if (columns != Tiles::columns) return;
    if (cudaFuncSetAttribute(matmul<Tiles>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             Tiles::shared_bytes) != cudaSuccess) {
      cudaGetLastError();
      return;
    }
    found = [](const Matmul& work, const Target& target, cudaStream_t stream) {
      const int resident = target.multiprocessors * Tiles::blocks_per_multiprocessor / work.pair;
      const int clusters = work.splits > 1 ? work.tiles : std::min(work.tiles, resident);
      const int members = work.pair * work.splits;
      if (Tiles::is_narrow && !work.has_ragged_input()) {
        return launch_clusters<Tiles::threads - (32 * ragged_warps)>(
            matmul<Tiles>, clusters * members, members, Tiles::shared_bytes, target, stream, work);
      }
      return launch_clusters<Tiles::threads>(matmul<Tiles>, clusters * members, members,
                                             Tiles::shared_bytes, target, stream, work);
    };
  };
  (offer(Tiling<Fed, Columns>{}), ...);
  return found;
}

}  // namespace

Launcher<Matmul> matmul_launcher(Feed feed, int columns) {
  switch (feed) {
    case Feed::halves: return launcher_among<Feed::halves, 64, 128, 192, 256>(columns);
    case Feed::thirds: return launcher_among<Feed::thirds, 128>(columns);
    case Feed::float8: return launcher_among<Feed::float8, 64, 128>(columns);
    case Feed::int8: return launcher_among<Feed::int8, 64, 256>(columns);
  }
  return nullptr;
}

}  // namespace gemmet::detail::cuda::kernels::hopper
