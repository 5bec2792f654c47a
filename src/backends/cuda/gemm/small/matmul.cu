// Batches of small matrices, and a tall matrix by a small one. A block copies a step's matrices or
// rows to shared memory, multiplies them into a staging box there, and stores that as whole
// vectors. Several blocks share an SM, so that some load while others multiply.

#include "backends/cuda/common/epilogue.cuh"
#include "backends/cuda/common/ptx.cuh"
#include "backends/cuda/gemm/small/boxes.cuh"
#include "backends/cuda/gemm/small/launch.cuh"
#include "backends/cuda/gemm/small/tiles.cuh"

namespace gemmet::detail::cuda::kernels::small {
namespace {

struct MultiplyBoxes {
  template <class Tile>
  __device__ __forceinline__ static void with(const MatmulParams& params, int a, int b, int out) {
    const Product& product = params.product;
    const Box& out_box = params.out_box;
#pragma unroll 1
    for (int first = uniform_warp_index() * (32 / Tile::lanes); first < params.tiles;
         first += threads / Tile::lanes) {
      const int index = first + static_cast<int>(threadIdx.x % 32 / Tile::lanes);
      const auto [matrix, tile_m, tile_n] = place_of_tile(product, min(index, params.tiles - 1));
      Tile tile{product, tile_m, tile_n};
      tile.accumulate(a + (matrix * product.a_box.batch_stride),
                      b + (matrix * product.b_box.batch_stride), product.k, 0, 1);
      if (index >= params.tiles) continue;
      tile.store(out + (matrix * out_box.batch_stride), out_box.row_stride, out_box.column_stride);
    }
  }
};

/// One step's box of out, which begins at `at`.
template <class Out>
class OutBox {
  using Sum = Accumulator<Out>;
  static constexpr int count = per_vector<Out>;

 public:
  __device__ __forceinline__ OutBox(const MatmulParams& params, bool is_last,
                                    const Addends<std::int64_t>& at)
      : params_(params), is_last_(is_last), at_(at) {}

  __device__ __forceinline__ int staging() const { return shared(skew_of(out())); }

  /// Brings the matrices that the epilogue adds into the L2 cache, while the inputs load.
  __device__ __forceinline__ void prefetch_addends() const {
    const Epilogue& epilogue = params_.epilogue;
    const auto prefetch = [&](auto select) {
      const Out* const from = static_cast<const Out*>(select(epilogue.data)) + select(at_);
      for_each([&](const Vector& vector) { prefetch_to_l2(from + vector.global); });
    };
    if (params_.has_beta) prefetch(SelectOut{});
    if (params_.is_like_out.residual) prefetch(SelectResidual{});
  }

  __device__ __forceinline__ void store() const {
    const Epilogue& epilogue = params_.epilogue;
    const bool is_plain = params_.is_plain;
    if (is_plain && params_.out_box.is_one_run && skew_of(out()) == 0) {
      const int length = params_.out_box.limits[is_last_ ? 1 : 0].run_length;
      const int whole = length & -count;
#pragma unroll 2
      for (int i = threadIdx.x * count; i < whole; i += threads * count) {
        const Vector vector{i, i, 0, 0, count};
        put(vector, sums_of(vector).values);
      }
      if (const int i = whole + threadIdx.x; i < length) {
        out()[i] = static_cast<Out>(shared_at<Sum>(shared(i)));
      }
      return;
    }
    if (is_plain) {
      return for_each([&](const Vector& vector) { put(vector, sums_of(vector).values); });
    }
    for_each([&](const Vector& vector) {
      Chunk<Sum, count> sums = sums_of(vector);
      apply_epilogue<sizeof(Out) == 2>(epilogue, sums.values,
                                       [&](auto select) { return addend(vector, select); });
      put(vector, sums.values);
    });
  }

 private:
  __device__ __forceinline__ Out* out() const {
    return static_cast<Out*>(params_.epilogue.data.out) + at_.out;
  }
  __device__ __forceinline__ int shared(int element) const {
    return shared_base() + params_.out_box.byte_offset + (element * static_cast<int>(sizeof(Sum)));
  }

  template <class Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
    for_each_vector<count>(params_.out_box, is_last_, skew_of(out()), visit);
  }

  __device__ __forceinline__ Chunk<Sum, count> sums_of(const Vector& vector) const {
    return shared_at<Chunk<Sum, count>>(shared(vector.shared));
  }

  template <class Select>
  __device__ __forceinline__ Chunk<Out, count> addend(const Vector& vector, Select select) const {
    const Out* const from = static_cast<const Out*>(select(params_.epilogue.data)) + select(at_);
    if (select(params_.is_like_out) && vector.is_whole(count)) {
      return as_chunk<Out>(*reinterpret_cast<const uint4*>(from + vector.global));
    }
    // Only the first element's coordinates take divisions. The rest follow by carries.
    const auto& [inner_size, middle_size] = params_.sizes;
    const std::int64_t strides[3] = {select(params_.strides[0]), select(params_.strides[1]),
                                     select(params_.strides[2])};
    int outer = (vector.run * params_.out_box.limits[0].run_length) + max(vector.first, 0);
    int inner = inner_size.divmod(outer);
    int middle = middle_size.divmod(outer);
    const Out* element = from + (inner * strides[0]) + (middle * strides[1]) + (outer * strides[2]);
    Chunk<Out, count> chunk{};
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (!vector.has(i)) continue;
      chunk.values[i] = *element;
      element += strides[0];
      if (++inner < static_cast<int>(inner_size.value)) continue;
      inner = 0;
      element += select(params_.carries[0]);
      if (++middle < static_cast<int>(middle_size.value)) continue;
      middle = 0;
      element += select(params_.carries[1]);
    }
    return chunk;
  }

  __device__ __forceinline__ void put(const Vector& vector, const Sum (&values)[count]) const {
    const Chunk<Out, count> chunk = narrowed<Out>(values);
    Out* const to = out() + vector.global;
    if (vector.is_whole(count)) {
      // With a plain assignment, the compiler splits this to share the stores below.
      return __stwb(reinterpret_cast<uint4*>(to), as_chunk<uint4>(chunk).values[0]);
    }
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (vector.has(i)) to[i] = chunk.values[i];
    }
  }

  const MatmulParams& params_;
  bool is_last_;
  Addends<std::int64_t> at_;
};

template <class T>
__global__ void __launch_bounds__(threads, blocks_per_sm(sizeof(T)))
    small_matmul(const __grid_constant__ MatmulParams params) {
  const Product& product = params.product;
  const int splits = static_cast<int>(product.splits.value);
  int item = blockIdx.x;
  int step = product.splits.divmod(item);
  Offsets at = advanced(origin_of(product, item), product.step_strides, step);
  const auto is_last = [&](int which) { return which == product.steps - 1; };
  const auto with_out = [&](const auto& use) {
    if constexpr (sizeof(T) == 2) {
      if (params.is_wide) return use(OutBox<float>{params, is_last(step), at.addends});
    }
    use(OutBox<T>{params, is_last(step), at.addends});
  };

  pdl_wait_and_trigger();
  load_box<T>(product.a_box, is_last(step), product.a, at.a);
  load_box<T>(product.b_box, is_last(step), product.b, at.b);
  while (true) {
    int staging = 0;
    with_out([&](const auto& out) {
      out.prefetch_addends();
      staging = out.staging();
    });
    cp_async_wait_all();
    __syncthreads();
    with_tile<T, MultiplyBoxes>(product.tile, params, loaded_box<T>(product.a_box, product.a, at.a),
                                loaded_box<T>(product.b_box, product.b, at.b), staging);
    __syncthreads();

    // The next step's loads overlap this one's stores. An input that all steps share stays.
    const bool has_next = step + splits < product.steps;
    const Offsets next = advanced(at, product.step_strides, splits);
    if (has_next && next.a != at.a) {
      load_box<T>(product.a_box, is_last(step + splits), product.a, next.a);
    }
    if (has_next && next.b != at.b) {
      load_box<T>(product.b_box, is_last(step + splits), product.b, next.b);
    }
    with_out([](const auto& out) { out.store(); });
    if (!has_next) return;
    step += splits;
    at = next;
  }
}

template <class T>
Launcher<MatmulParams> matmul_launcher_for(T /*element*/) {
  if (!allow_shared_memory(small_matmul<T>, max_shared_bytes)) return nullptr;
  return [](const MatmulParams& params, const Target& target, cudaStream_t stream) {
    return launch_product(small_matmul<T>, params, target, stream);
  };
}

}  // namespace

Launcher<MatmulParams> matmul_launcher(DType input) {
  const auto use = [](auto element) { return matmul_launcher_for(element); };
  return input == DType::f16 || input == DType::bf16 ? with_real_type(input, use)
                                                     : with_blas_type(input, use);
}

}  // namespace gemmet::detail::cuda::kernels::small
