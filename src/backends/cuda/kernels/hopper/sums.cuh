#pragma once

// A team's loop over the steps of one tile. The sums start at 0.

#include "backends/cuda/kernels/chunks.cuh"
#include "backends/cuda/kernels/hopper/tiles.cuh"
#include "backends/cuda/kernels/hopper/wgmma.cuh"

namespace gemmet::detail::cuda::kernels::hopper {

/// A team's end of the ring.
template <class Tiles>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const Matmul& work, const Schedule& schedule, int own_team)
      : team(own_team),
        ring_(work),
        has_ragged_input_(Tiles::is_narrow && work.has_ragged_input()),
        frees_(threadIdx.x % 32 < work.pair),
        producer_(work.pair == 2 ? threadIdx.x % 32 : schedule.member) {}

  __device__ __forceinline__ Stage<Tiles> take() {
    const Stage<Tiles> stage = ring_.next();
    stage.full().wait_for_phase(stage.lap);
    // The warps that wrote the stage would wait here for their later copies too.
    if (has_ragged_input_) show_to_copy_engine();
    return stage;
  }
  /// Both blocks of a pair write to each stage, so both must hear that it is free.
  __device__ __forceinline__ void free(Stage<Tiles> stage) const {
    if (frees_) stage.empty().template arrive_in<Tiles::arrivals_per_warp>(producer_);
  }

  /// A narrow tile keeps its last stage for its results, and frees it itself.
  __device__ __forceinline__ void free_last(Stage<Tiles> stage) {
    if constexpr (Tiles::is_narrow) {
      kept = stage;
    } else {
      free(stage);
    }
  }

  const int team;
  Stage<Tiles> kept;

 private:
  Ring<Tiles> ring_;
  bool has_ragged_input_;
  bool frees_;
  int producer_;
};

template <class Left, class Right, class Tiles>
__device__ __forceinline__ void sum_in_tensor_cores(typename Tiles::Sum (&sums)[Tiles::sums],
                                                    Consumer<Tiles>& ring, int steps) {
  Stage<Tiles> earlier;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const Stage<Tiles> stage = ring.take();
    open_batch();
    start_product<Left, Right>(sums, stage.left(ring.team), stage.right(), step > 0);
    close_batch();
    wait_for_batches<1>();
    if (step > 0) ring.free(earlier);
    earlier = stage;
  }
  wait_for_batches<0>();
  pin(sums);
  ring.free_last(earlier);
}

/// The tensor cores keep only 14 bits of a sum of FP8, so each step's is added outside them.
template <class Left, class Right, class Tiles>
__device__ __forceinline__ void sum_by_steps(float (&sums)[Tiles::sums], Consumer<Tiles>& ring,
                                             int steps) {
  float part[Tiles::sums] = {};
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const Stage<Tiles> stage = ring.take();
    open_batch();
    start_product<Left, Right>(part, stage.left(ring.team), stage.right(), false);
    close_batch();
    wait_for_batches<0>();
    pin(part);
    step + 1 < steps ? ring.free(stage) : ring.free_last(stage);
#pragma unroll
    for (int i = 0; i < Tiles::sums; ++i) sums[i] += part[i];
  }
}

/// Of the nine products of thirds, six show in an f32. The tensor cores round toward zero, which
/// would bias a long sum, so the high parts' product is added outside them at every step. What that
/// addition rounds away starts the next step's product, so the error does not grow with the depth.
/// The other five products are 2^-8 as large, and stay in for longer.
template <class Left, class Right, class Tiles>
__device__ __forceinline__ void sum_thirds(float (&sums)[Tiles::sums], Consumer<Tiles>& ring,
                                           int steps) {
  constexpr int stretch = 16;
  float main[Tiles::sums] = {};
  float corrections[Tiles::sums] = {};
  const auto start = [&](auto& to, Stage<Tiles> left, Stage<Tiles> right, bool adds = true) {
    start_product<Left, Right>(to, left.left(ring.team), right.right(), adds);
  };
#pragma unroll 1
  for (int left = steps; left > 0; left -= stretch) {
    Stage<Tiles> high;
    Stage<Tiles> middle;
#pragma unroll 1
    for (int step = 0; step < min(left, stretch); ++step) {
      const Stage<Tiles> low = ring.take();
      const Stage<Tiles> next_high = ring.take();
      open_batch();
      start(main, next_high, next_high);
      close_batch();
      wait_for_batches<1>();
      if (step > 0) {
        ring.free(high);
        ring.free(middle);
      }
      high = next_high;
      open_batch();
      start(corrections, low, high, step > 0);
      start(corrections, high, low);
      close_batch();
      middle = ring.take();
      open_batch();
      start(corrections, middle, middle);
      start(corrections, middle, high);
      start(corrections, high, middle);
      close_batch();
      wait_for_batches<1>();
      pin(main);
      ring.free(low);
#pragma unroll
      for (int i = 0; i < Tiles::sums; ++i) {
        // An infinity or a NaN stays where it is.
        const float moved = (sums[i] + main[i]) - sums[i];
        if (isfinite(moved)) {
          sums[i] += moved;
          main[i] -= moved;
        }
      }
      pin(main);
    }
    wait_for_batches<0>();
    pin(corrections);
    ring.free(high);
    ring.free(middle);
    // An infinity times a small part can be NaN or of either sign. The high parts have it right.
#pragma unroll
    for (int i = 0; i < Tiles::sums; ++i) main[i] += isfinite(corrections[i]) ? corrections[i] : 0;
  }
#pragma unroll
  for (int i = 0; i < Tiles::sums; ++i) sums[i] += main[i];
}

/// `use(Left, Right)`, for 16-bit inputs that lie as `work` says.
template <DType Type, class Use>
__device__ __forceinline__ void with_sides(const Matmul& work, Use use) {
  const auto with_left = [&](auto left) {
    if (work.right.is_along_depth) return use(left, Side<Type, true>{});
    use(left, Side<Type, false>{});
  };
  if (work.left.is_along_depth) return with_left(Side<Type, true>{});
  with_left(Side<Type, false>{});
}

/// An instruction names its dtypes and layouts, so each mix has a loop of its own. They are chosen
/// as the kernel runs, to share one copy of the much longer code that follows them.
template <class Tiles>
__device__ __forceinline__ void sum_tile(typename Tiles::Sum (&sums)[Tiles::sums],
                                         const Matmul& work, Consumer<Tiles>& ring, int steps) {
  if constexpr (Tiles::feed == Feed::halves) {
    const auto sum = [&](auto left, auto right) {
      sum_in_tensor_cores<decltype(left), decltype(right)>(sums, ring, steps);
    };
    if (work.left.dtype == DType::f16) return with_sides<DType::f16>(work, sum);
    with_sides<DType::bf16>(work, sum);
  } else if constexpr (Tiles::feed == Feed::thirds) {
    with_sides<DType::bf16>(work, [&](auto left, auto right) {
      sum_thirds<decltype(left), decltype(right)>(sums, ring, steps);
    });
  } else if constexpr (Tiles::feed == Feed::float8) {
    using E4M3 = Side<DType::f8_e4m3, true>;
    using E5M2 = Side<DType::f8_e5m2, true>;
    const auto with_left = [&](auto left) {
      using Left = decltype(left);
      if (work.right.dtype == E4M3::dtype) return sum_by_steps<Left, E4M3>(sums, ring, steps);
      sum_by_steps<Left, E5M2>(sums, ring, steps);
    };
    if (work.left.dtype == E4M3::dtype) return with_left(E4M3{});
    with_left(E5M2{});
  } else {
    sum_in_tensor_cores<Side<DType::i8, true>, Side<DType::i8, true>>(sums, ring, steps);
  }
}

/// Adds up what the blocks of a cluster have made of one tile, in the order of their ranks. Each
/// warp's sums go to one block, and it returns whether that is this one.
template <class Tiles>
__device__ __forceinline__ bool gather_splits(typename Tiles::Sum (&sums)[Tiles::sums], int splits,
                                              int member, int columns) {
  using Sum = typename Tiles::Sum;
  constexpr int most_fours = Tiles::sums / 4;
  constexpr int warps = team_threads / 32;
  const int fours = min((columns + 7) / 8, most_fours);
  const int warp = threadIdx.x / 32;
  const int owner = warp & (splits - 1);
  const Barrier gathered{shared_address(&Tiles::rest().gathered)};
  const uint4* const slots = reinterpret_cast<const uint4*>(Tiles::memory()) +
                             ((warp - owner) * most_fours * 32) + (threadIdx.x % 32);
  // The slots lie where the stages were.
  arrive_in_cluster();
  if (threadIdx.x == 0) gathered.arrive_expecting(max(warps, splits) * fours * 32 * sizeof(uint4));
  wait_for_cluster();
#pragma unroll
  for (int i = 0; i < most_fours; ++i) {
    uint4 four;
    memcpy(&four, &sums[4 * i], sizeof four);
    if (i < fours)
      send(owner, shared_address(slots + (((member * most_fours) + i) * 32)), four, gathered);
  }
  if (owner != member) return false;
  gathered.wait_for_phase(0);
#pragma unroll
  for (Sum& sum : sums) sum = 0;
#pragma unroll 1
  for (int from = 0; from < splits; ++from) {
#pragma unroll
    for (int i = 0; i < most_fours; ++i) {
      const auto four = as_chunk<Sum>(slots[((from * most_fours) + min(i, fours - 1)) * 32]);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[(4 * i) + j] += four.values[j];
    }
  }
  return true;
}

}  // namespace gemmet::detail::cuda::kernels::hopper
