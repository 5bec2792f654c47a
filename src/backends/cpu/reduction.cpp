// A vector is cut into parts by its length alone, so the result does not depend on the threads.

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/candidates.hpp"
#include "backends/cpu/lines.hpp"
#include "backends/cpu/numbers.hpp"
#include "backends/cpu/parallel.hpp"
#include "backends/cpu/simd.hpp"
#include "core/dtypes.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

/// Independent states, which the compiler keeps side by side in vector registers.
constexpr std::int64_t lanes = 32;

template <class T>
GEMMET_INLINE auto parts_of(T value) {
  if constexpr (is_real<T>) {
    return Parts<T>{value};
  } else {
    return Parts<typename T::value_type>{value.real(), value.imag()};
  }
}

template <class State, class T>
GEMMET_INLINE void add_line(State* states, const T* x, const T* y, std::int64_t first,
                            std::int64_t count) {
  std::array<State, lanes> own;
  std::copy_n(states, lanes, own.data());
  std::int64_t at = 0;
  for (; at + lanes <= count; at += lanes) {
    for (std::int64_t lane = 0; lane < lanes; ++lane) {
      own.data()[lane].add(parts_of(x[at + lane]), parts_of(y[at + lane]), first + at + lane);
    }
  }
  std::copy_n(own.data(), lanes, states);
  for (; at < count; ++at) states[at % lanes].add(parts_of(x[at]), parts_of(y[at]), first + at);
}

/// An integer that rises with the value's size, and is the same for every NaN.
template <class Bits, class T>
GEMMET_INLINE Bits rank_of(T value) {
  const auto size = std::abs(magnitude<!is_real<T>>(parts_of(value)));
  constexpr auto infinity = std::bit_cast<Bits>(std::numeric_limits<decltype(size)>::infinity());
  const auto bits = std::bit_cast<Bits>(size);
  return bits > infinity ? infinity + 1 : bits;
}

/// iamax's add_line. Indices would keep the loop from being vectorised, so it first finds the
/// block that holds the largest size, and then looks for that size in that block alone.
template <class State, class T>
GEMMET_INLINE void search_line(State* states, const T* x, const T* /*y*/, std::int64_t first,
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
auto line_adder() {
  if constexpr (Which == Routine::iamax) {
    return fastest<search_line<State, T>>();
  } else {
    return fastest<add_line<State, T>>();
  }
}

void store(std::int64_t index, const Operand& /*out*/, std::byte* address) {
  std::memcpy(address, &index, sizeof index);
}

void store(Parts<double> result, const Operand& out, std::byte* address) {
  with_type(out.dtype, [&]<class T>() {
    T value{};
    if constexpr (is_real<T>) {
      value = static_cast<T>(static_cast<Wide<T>>(result.real));
    } else {
      value = T{std::complex{result.real, out.conjugate ? -result.imaginary : result.imaginary}};
    }
    std::memcpy(address, &value, sizeof value);
  });
}

/// T is the accumulator's type.
template <Routine Which, class T>
class ReductionPlan final : public Plan {
  using State = Reduction<Which, decltype(parts_of(T{}).real), !is_real<T>>;

 public:
  explicit ReductionPlan(const Problem& problem) : Plan("reduction"), problem_(problem) {
    for (const Slot slot : {Slot::a, Slot::b}) {
      const Operand& input = problem[slot];
      if (input && (input.stride(0) != 1 || input.conjugate || input.dtype != dtype_of<T>)) {
        widen_[slot] = widener(input);
      }
    }
  }

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    constexpr std::int64_t most_parts = 256;
    const std::int64_t n = problem_.a.size(0);
    const std::int64_t length =
        round_up(std::max(divide_up(n, most_parts), least_length), line_capacity);
    const std::int64_t parts = divide_up(n, length);
    std::array<State, most_parts> states;
    parallel_for(parts, length, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t part = begin; part < end; ++part) {
        states.data()[part] = reduce(arguments, part * length, std::min(n, (part + 1) * length));
      }
    });
    for (std::int64_t part = 1; part < parts; ++part) states[0].merge(states.data()[part]);
    store(states[0].result(), problem_.out, arguments.data.out);
  }

 private:
  static constexpr std::int64_t least_length = 1 << 14;

  State reduce(const Arguments& arguments, std::int64_t begin, std::int64_t end) const {
    // Pairwise summation, or a lane's last addends would be lost beside its total.
    if (end - begin > least_length) {
      const std::int64_t middle = begin + round_up((end - begin) / 2, line_capacity);
      State first = reduce(arguments, begin, middle);
      first.merge(reduce(arguments, middle, end));
      return first;
    }
    std::array<State, lanes> states;
    std::array<LineBuffer, 2> buffers;
    const std::int64_t step =
        widen_.a != nullptr || widen_.b != nullptr ? line_capacity : end - begin;
    for (std::int64_t first = begin; first < end; first += step) {
      const std::int64_t count = std::min(step, end - first);
      const auto line = [&](Slot slot, LineBuffer& buffer) {
        const Operand& input = problem_[slot];
        const std::byte* const start =
            arguments.data[slot] + (first * input.stride(0) * bytes_of(input.dtype));
        if (widen_[slot] == nullptr) return reinterpret_cast<const T*>(start);
        widen_[slot](start, input.stride(0), count, buffer.data());
        return reinterpret_cast<const T*>(buffer.data());
      };
      const T* const x = line(Slot::a, buffers[0]);
      add_line_(states.data(), x, problem_.b ? line(Slot::b, buffers[1]) : x, first, count);
    }
    for (std::size_t half = lanes / 2; half > 0; half /= 2) {
      for (std::size_t lane = 0; lane < half; ++lane) states[lane].merge(states[lane + half]);
    }
    return states[0];
  }

  Problem problem_;
  /// Null for an input that is read where it lies.
  PerSlot<Widen> widen_;
  decltype(&add_line<State, T>) add_line_ = line_adder<Which, State, T>();
};

}  // namespace

Offer reduction(const Problem& problem, const Planner& /*planner*/) {
  if (!is_reduction(problem.routine)) return refusal("it is no reduction");
  return with_type(problem.a.dtype, [&]<class T>() {
    switch (problem.routine) {
      case Routine::asum: return offer<ReductionPlan<Routine::asum, Wide<T>>>(problem);
      case Routine::nrm2: return offer<ReductionPlan<Routine::nrm2, Wide<T>>>(problem);
      case Routine::dot: return offer<ReductionPlan<Routine::dot, Wide<T>>>(problem);
      default: return offer<ReductionPlan<Routine::iamax, Wide<T>>>(problem);
    }
  });
}

}  // namespace gemmet::detail::cpu
