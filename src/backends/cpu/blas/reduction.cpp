// A vector is cut into chunks by its length alone, so the result does not depend on the threads.

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/blas/candidates.hpp"
#include "backends/cpu/common/numbers.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/row_ops.hpp"
#include "backends/cpu/common/simd.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"
#include "core/strides.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Independent accumulators, which the compiler keeps in SIMD lanes.
constexpr std::int64_t lane_count = 32;

template <class T>
GEMMET_INLINE auto parts_of(T value) {
  if constexpr (is_real<T>) {
    return Parts<T>{value};
  } else {
    return Parts<typename T::value_type>{value.real(), value.imag()};
  }
}

template <class State, class T>
GEMMET_INLINE void add_row(State* states, const T* x, const T* y, std::int64_t first,
                           std::int64_t count) {
  std::array<State, lane_count> own;
  std::copy_n(states, lane_count, own.data());
  std::int64_t at = 0;
  for (; at + lane_count <= count; at += lane_count) {
    for (std::int64_t lane = 0; lane < lane_count; ++lane) {
      own.data()[lane].add(parts_of(x[at + lane]), parts_of(y[at + lane]), first + at + lane);
    }
  }
  std::copy_n(own.data(), lane_count, states);
  for (; at < count; ++at) {
    states[at % lane_count].add(parts_of(x[at]), parts_of(y[at]), first + at);
  }
}

/// An integer that is ordered as the magnitudes are, and is the same for every NaN.
template <class Bits, class T>
GEMMET_INLINE Bits rank_of(T value) {
  const auto size = std::abs(magnitude<!is_real<T>>(parts_of(value)));
  constexpr auto infinity = std::bit_cast<Bits>(std::numeric_limits<decltype(size)>::infinity());
  const auto bits = std::bit_cast<Bits>(size);
  return bits > infinity ? infinity + 1 : bits;
}

/// iamax's add_row. Indices would keep the loop from being vectorised, so it first finds the
/// block that holds the largest magnitude, and then searches that block alone.
template <class State, class T>
GEMMET_INLINE void search_row(State* states, const T* x, const T* /*y*/, std::int64_t first,
                              std::int64_t count) {
  using Bits = typename State::Bits;
  constexpr std::int64_t block = 256;
  Bits largest = -1;
  std::int64_t found = 0;
  for (std::int64_t start = 0; start < count; start += block) {
    Bits own = -1;
    const std::int64_t end = std::min(count, start + block);
    for (std::int64_t at = start; at < end; ++at) {
      const Bits rank = rank_of<Bits>(x[at]);
      own = rank > own ? rank : own;
    }
    if (own > largest) {
      largest = own;
      found = start;
    }
  }
  while (found + 1 < count && rank_of<Bits>(x[found]) != largest) ++found;
  states->add(parts_of(x[found]), {}, first + found);
}

template <Routine Which, class State, class T>
auto row_adder() {
  if constexpr (Which == Routine::iamax) {
    return dispatch_avx2<search_row<State, T>>();
  } else {
    return dispatch_avx2<add_row<State, T>>();
  }
}

void store(std::int64_t index, const Operand& /*out*/, std::byte* address) {
  std::memcpy(address, &index, sizeof index);
}

void store(Parts<double> result, const Operand& out, std::byte* address) {
  with_type(out.dtype, [&]<class T>() {
    T value{};
    if constexpr (is_real<T>) {
      value = static_cast<T>(static_cast<Accumulator<T>>(result.real));
    } else {
      value = T{std::complex{result.real, out.conjugate ? -result.imaginary : result.imaginary}};
    }
    std::memcpy(address, &value, sizeof value);
  });
}

/// T is the accumulator's type.
template <Routine Which, class T>
class ReductionPlan final : public PlanFor<VectorReductionProblem> {
  using State = Reduction<Which, decltype(parts_of(T{}).real), !is_real<T>>;

 public:
  explicit ReductionPlan(const VectorReductionProblem& problem)
      : PlanFor("reduction"),
        problem_(problem),
        load_x_(loader_for(problem.x)),
        load_y_(loader_for(problem.y)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    constexpr std::int64_t most_chunks = 256;
    const std::int64_t n = count_of(problem_.x.shape);
    const std::int64_t length =
        round_up(std::max(divide_up(n, most_chunks), least_length), row_capacity);
    const std::int64_t chunks = divide_up(n, length);
    std::array<State, most_chunks> states;
    parallel_for(chunks, length, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t chunk = begin; chunk < end; ++chunk) {
        states.data()[chunk] = reduce(arguments, chunk * length, std::min(n, (chunk + 1) * length));
      }
    });
    for (std::int64_t chunk = 1; chunk < chunks; ++chunk) states[0].merge(states.data()[chunk]);
    store(states[0].result(), problem_.result, arguments.data.result);
  }

 private:
  static constexpr std::int64_t least_length = 1 << 14;

  /// Null for an input that is absent, or can be read in place.
  static LoadRow loader_for(const Operand& input) {
    const bool is_plain =
        input.rank() == 1 && input.stride(0) == 1 && !input.conjugate && input.dtype == dtype_of<T>;
    return input && !is_plain ? row_loader(input) : nullptr;
  }

  /// Loads `count` elements from the row-major position `first` on, a run of the last dimension at
  /// a time.
  static void gather(const Operand& input, const std::byte* data, LoadRow load, std::int64_t first,
                     std::int64_t count, std::byte* buffer) {
    const int last = input.rank() - 1;
    for (Dims index = index_at(first, input.shape); count > 0; advance(index, input.shape)) {
      const std::int64_t run = std::min(count, input.size(last) - index[last]);
      load(data + (offset_of(index, input.strides) * bytes_of(input.dtype)), input.stride(last),
           run, buffer);
      buffer += run * sizeof(T);
      count -= run;
      index[last] += run - 1;
    }
  }

  State reduce(const Arguments& arguments, std::int64_t begin, std::int64_t end) const {
    // Pairwise summation, or a lane's last addends would be rounded away.
    if (end - begin > least_length) {
      const std::int64_t middle = begin + round_up((end - begin) / 2, row_capacity);
      State first = reduce(arguments, begin, middle);
      first.merge(reduce(arguments, middle, end));
      return first;
    }
    std::array<State, lane_count> states;
    std::array<RowBuffer, 2> buffers;
    const std::int64_t step = load_x_ != nullptr || load_y_ != nullptr ? row_capacity : end - begin;
    for (std::int64_t first = begin; first < end; first += step) {
      const std::int64_t count = std::min(step, end - first);
      const auto row = [&](const Operand& input, const std::byte* data, LoadRow load,
                           RowBuffer& buffer) {
        if (load == nullptr) return reinterpret_cast<const T*>(data) + first;
        gather(input, data, load, first, count, buffer.data());
        return reinterpret_cast<const T*>(buffer.data());
      };
      const T* const x = row(problem_.x, arguments.data.x, load_x_, buffers[0]);
      const T* const y = problem_.y ? row(problem_.y, arguments.data.y, load_y_, buffers[1]) : x;
      add_row_(states.data(), x, y, first, count);
    }
    for (std::size_t half = lane_count / 2; half > 0; half /= 2) {
      for (std::size_t lane = 0; lane < half; ++lane) states[lane].merge(states[lane + half]);
    }
    return states[0];
  }

  VectorReductionProblem problem_;
  LoadRow load_x_;
  LoadRow load_y_;
  decltype(&add_row<State, T>) add_row_ = row_adder<Which, State, T>();
};

}  // namespace

Offer reduction(const VectorReductionProblem& problem, const Planner& /*planner*/) {
  return with_type(problem.x.dtype, [&]<class T>() {
    switch (problem.routine) {
      case Routine::asum: return offer<ReductionPlan<Routine::asum, Accumulator<T>>>(problem);
      case Routine::nrm2: return offer<ReductionPlan<Routine::nrm2, Accumulator<T>>>(problem);
      case Routine::dot: return offer<ReductionPlan<Routine::dot, Accumulator<T>>>(problem);
      default: return offer<ReductionPlan<Routine::iamax, Accumulator<T>>>(problem);
    }
  });
}

}  // namespace gemmet::detail::cpu
