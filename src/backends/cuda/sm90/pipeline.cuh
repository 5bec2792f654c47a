#pragma once

// A producer/consumer pipeline: a circular buffer of stages in shared memory, with a `full` and an
// `empty` mbarrier each.
//
//   producer                                  consumer
//   stage = pipeline.acquire();               stage = pipeline.wait();
//   stage.full().arrive_expect_tx(bytes);     ... wgmma from stage.address(), and wait for it ...
//   box.load(stage.address(), stage.full());  stage.empty().arrive();
//
// `Storage` says where it lies. It is a type, so that the addresses are constants and cost no
// registers. A kernel with several pipelines has one such type for each:
//
//   struct Storage {
//     static constexpr int stages, stage_bytes;
//     static unsigned char* buffers();
//     static PipelineBarriers& barriers();
//   };

#include "backends/cuda/sm90/barriers.cuh"

namespace gemmet::detail::cuda::kernels::sm90 {

inline constexpr int max_stages = 8;

struct PipelineBarriers {
  std::uint64_t full[max_stages];
  std::uint64_t empty[max_stages];
};

/// One use of one stage.
template <class Storage>
struct Stage {
  int index = 0;
  /// The parity of its barriers' phase, which flips each time that the pipeline wraps around.
  int phase = 0;

  /// One thread calls this for each stage, and the block then synchronises. The counts are how
  /// many arrivals fill the stage, and how many release it.
  __device__ __forceinline__ void init(int producer_arrivals, int consumer_arrivals) const {
    full().init(producer_arrivals);
    empty().init(consumer_arrivals);
  }

  __device__ __forceinline__ Mbarrier full() const {
    return Mbarrier::at(Storage::barriers().full[index]);
  }
  __device__ __forceinline__ Mbarrier empty() const {
    return Mbarrier::at(Storage::barriers().empty[index]);
  }
  __device__ __forceinline__ unsigned char* memory() const {
    return Storage::buffers() + (index * Storage::stage_bytes);
  }
  __device__ __forceinline__ SharedAddress address() const {
    return shared_address(Storage::buffers()) + (index * Storage::stage_bytes);
  }
};

/// One thread's position in the pipeline. It carries over from tile to tile.
template <class Storage>
class Pipeline {
 public:
  static_assert(Storage::stages <= max_stages);

  /// It may use only the first `stages`, if all threads agree on that.
  __device__ __forceinline__ explicit Pipeline(int stages = Storage::stages) : stages_(stages) {}

  /// The next stage, with no wait.
  __device__ __forceinline__ Stage<Storage> next() {
    const Stage<Storage> stage = next_;
    if (++next_.index == stages_) next_ = {0, next_.phase ^ 1};
    return stage;
  }

  /// For a producer: the next stage, once the consumers have released its previous use.
  __device__ __forceinline__ Stage<Storage> acquire() {
    const Stage<Storage> stage = next();
    stage.empty().wait(stage.phase ^ 1);
    return stage;
  }

  /// For a consumer: the next stage, once it is full.
  __device__ __forceinline__ Stage<Storage> wait() {
    const Stage<Storage> stage = next();
    stage.full().wait(stage.phase);
    return stage;
  }

  /// For a producer that is done: waits until every stage is released. A block must not exit while
  /// another block of its cluster may still arrive at its barriers.
  __device__ __forceinline__ void drain() {
#pragma unroll 1
    for (int i = 0; i < stages_; ++i) acquire();
  }

 private:
  int stages_;
  Stage<Storage> next_;
};

}  // namespace gemmet::detail::cuda::kernels::sm90
