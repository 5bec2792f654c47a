#include "backends/cpu/top_k/candidates.hpp"

#include <functional>

#include "backends/cpu/common/extreme_key.hpp"
#include "backends/cpu/common/parallel.hpp"
#include "backends/cpu/common/simd.hpp"
#include "core/dtypes.hpp"
#include "core/sort_key.hpp"
#include "core/strides.hpp"
#include "families/top_k.hpp"

namespace gemmet::detail::cpu {
namespace {

// An entry is an element's sort key with the complement of its index below it. A row's entries all
// differ, and the larger comes first.

struct NarrowEntry {
  static NarrowEntry of(std::uint64_t key, std::int64_t index) {
    return {(key << 32U) | ~static_cast<std::uint32_t>(index)};
  }
  std::uint64_t key() const { return bits >> 32U; }
  std::int64_t index() const { return ~static_cast<std::uint32_t>(bits); }
  bool operator>(const NarrowEntry& other) const { return bits > other.bits; }

  std::uint64_t bits;
};

struct WideEntry {
  static WideEntry of(std::uint64_t key, std::int64_t index) { return {key, index}; }
  std::uint64_t key() const { return own_key; }
  std::int64_t index() const { return own_index; }
  bool operator>(const WideEntry& other) const {
    return own_key != other.own_key ? own_key > other.own_key : own_index < other.own_index;
  }

  std::uint64_t own_key;
  std::int64_t own_index;
};

/// Keys are made for this many elements at a time.
constexpr std::int64_t run_of_keys = 64;
/// Up to this k, the entries so far are kept in order by insertion.
constexpr std::int64_t most_inserted = 16;
/// Scratch of up to this size is on the stack.
constexpr std::size_t stack_bytes = std::size_t{64} << 10U;

/// The entries that a row gathers before it drops all but k.
std::int64_t room_for(std::int64_t k, std::int64_t length) {
  return std::min(length, (2 * k) + run_of_keys);
}

/// Part of a row, as keys.
template <class Bits>
struct KeyRun {
  std::int64_t first;
  std::int64_t count;
  std::array<Bits, run_of_keys> keys;
};

/// Moves on to the next run that has a key above `floor`. Past the row's end, its count is 0.
template <class Bits>
GEMMET_INLINE void find_run(DType dtype, const Bits* x, std::int64_t stride, std::int64_t length,
                            Bits floor, KeyRun<Bits>* __restrict run) {
  const SortKey<Bits> key_of{dtype};
  const ExtremeKey<Bits> quick_key{dtype};
  std::int64_t first = run->first + run->count;
  std::int64_t count = 0;
  for (; (count = std::min(run_of_keys, length - first)) > 0; first += count) {
    if (key_of(quick_key.element_of(quick_key.largest(x + (first * stride), count, stride))) >
        floor) {
      break;
    }
  }
  for (std::int64_t i = 0; i < count; ++i) run->keys[i] = key_of(x[(first + i) * stride]);
  run->first = first;
  run->count = count;
}

/// One pass over a row. Only an element above the k-th largest known becomes an entry, and on most
/// of a long row whole runs are passed over.
template <class Bits, class Entry>
class Selection {
 public:
  Selection(const TopKProblem& problem, std::byte* scratch)
      : dtype_(problem.x.dtype),
        key_of_(dtype_),
        length_(problem.length()),
        k_(problem.k()),
        stride_(problem.x.stride(-1)),
        entries_(reinterpret_cast<Entry*>(scratch)) {}

  /// The first k are in order.
  const Entry* largest_of(const Bits* x) {
    for (std::int64_t i = 0; i < k_; ++i) entries_[i] = Entry::of(key_of_(x[i * stride_]), i);
    const bool inserts = k_ <= most_inserted;
    if (inserts) std::sort(entries_, entries_ + k_, std::greater{});
    count_ = k_;
    std::uint64_t floor = std::max_element(entries_, entries_ + k_, std::greater{})->key();
    const std::int64_t room = room_for(k_, length_);

    KeyRun<Bits> run;
    auto& [first, count, keys] = run;
    for (first = k_, count = 0; first + count < length_;) {
      find_run_(dtype_, x, stride_, length_, static_cast<Bits>(floor), &run);
      if (inserts) {
        for (std::int64_t i = 0; i < count; ++i) {
          if (keys[i] > floor) floor = insert(Entry::of(keys[i], first + i));
        }
        continue;
      }
      if (count_ + count > room) floor = keep_largest();
      for (std::int64_t i = 0; i < count; ++i) {
        entries_[count_] = Entry::of(keys[i], first + i);
        count_ += keys[i] > floor ? 1 : 0;
      }
    }
    if (count_ > k_) keep_largest();
    if (!inserts) std::sort(entries_, entries_ + k_, std::greater{});
    return entries_;
  }

 private:
  // Both return the key of the k-th largest.

  std::uint64_t insert(Entry entry) {
    std::int64_t place = k_ - 1;
    for (; place > 0 && entry > entries_[place - 1]; --place) entries_[place] = entries_[place - 1];
    entries_[place] = entry;
    return entries_[k_ - 1].key();
  }

  std::uint64_t keep_largest() {
    std::nth_element(entries_, entries_ + k_ - 1, entries_ + count_, std::greater{});
    count_ = k_;
    return entries_[k_ - 1].key();
  }

  DType dtype_;
  SortKey<Bits> key_of_;
  decltype(&find_run<Bits>) find_run_ = dispatch_avx2<find_run<Bits>>();
  std::int64_t length_;
  std::int64_t k_;
  std::int64_t stride_;
  Entry* entries_;
  std::int64_t count_ = 0;
};

using SelectRows = void (*)(const TopKProblem&, const TopKArguments&, std::int64_t begin,
                            std::int64_t end, std::byte* scratch);

template <class Bits, class Entry>
void select_rows(const TopKProblem& problem, const TopKArguments& arguments, std::int64_t begin,
                 std::int64_t end, std::byte* scratch) {
  Selection<Bits, Entry> selection{problem, scratch};
  const Dims rows = without(problem.x.shape, problem.x.rank() - 1);
  const TopKOperands<std::int64_t> step = problem.strides_along(-1);
  const std::int64_t k = problem.k();
  Dims row = index_at(begin, rows);
  for (std::int64_t done = begin; done < end; ++done, advance(row, rows)) {
    const Bits* const x =
        reinterpret_cast<Bits*>(arguments.data.x) + offset_of(row, problem.x.strides);
    Bits* const values =
        reinterpret_cast<Bits*>(arguments.data.out) + offset_of(row, problem.out.strides);
    const Entry* const entries = selection.largest_of(x);
    const auto store_as = [&](auto type) {
      using Index = decltype(type);
      Index* const indices = reinterpret_cast<Index*>(arguments.data.indices) +
                             offset_of(row, problem.indices.strides);
      for (std::int64_t i = 0; i < k; ++i) {
        const std::int64_t index = entries[i].index();
        values[i * step.out] = x[index * step.x];
        indices[i * step.indices] = static_cast<Index>(index);
      }
    };
    problem.indices.dtype == DType::i32 ? store_as(std::int32_t{}) : store_as(std::int64_t{});
  }
}

/// Each chunk of rows has `scratch_bytes` of the workspace, or if that is 0, uses its stack.
class TopKByRows final : public PlanFor<TopKProblem> {
 public:
  TopKByRows(TopKProblem problem, SelectRows select, std::int64_t chunks, std::size_t scratch_bytes)
      : PlanFor("threshold", static_cast<std::size_t>(chunks) * scratch_bytes),
        problem_(std::move(problem)),
        select_(select),
        chunks_(chunks),
        scratch_bytes_(static_cast<std::int64_t>(scratch_bytes)) {}

  void run(Queue& /*queue*/, const Arguments& arguments) const override {
    const std::int64_t rows = count_of(problem_.out.shape) / problem_.k();
    parallel_chunks(chunks_, [&](std::int64_t chunk) {
      alignas(16) std::array<std::byte, stack_bytes> own;
      select_(problem_, arguments, rows * chunk / chunks_, rows * (chunk + 1) / chunks_,
              scratch_bytes_ > 0 ? arguments.workspace + (chunk * scratch_bytes_) : own.data());
    });
  }

 private:
  TopKProblem problem_;
  SelectRows select_;
  std::int64_t chunks_;
  std::int64_t scratch_bytes_;
};

template <class Bits, class Entry>
Offer offer_selection(const TopKProblem& problem) {
  const std::int64_t elements = count_of(problem.x.shape);
  std::int64_t chunks = std::clamp<std::int64_t>(
      std::min(elements / (1 << 12), elements / problem.length()), 1, thread_count());
  auto bytes = static_cast<std::size_t>(room_for(problem.k(), problem.length())) * sizeof(Entry);
  if (bytes <= stack_bytes) {
    bytes = 0;
  } else if (bytes > problem.workspace_limit) {
    return over_limit(bytes);
  } else {
    chunks = static_cast<std::int64_t>(
        std::min(static_cast<std::size_t>(chunks), problem.workspace_limit / bytes));
  }
  return offer<TopKByRows>(problem, select_rows<Bits, Entry>, chunks, bytes);
}

template <class Bits>
Offer offer_selection(const TopKProblem& problem) {
  if constexpr (sizeof(Bits) < 8) {
    if (problem.length() <= UINT32_MAX) return offer_selection<Bits, NarrowEntry>(problem);
  }
  return offer_selection<Bits, WideEntry>(problem);
}

Offer by_threshold(const TopKProblem& problem, const Planner& /*planner*/) {
  if (bytes_of(problem.x.dtype) == 2) return offer_selection<std::uint16_t>(problem);
  if (bytes_of(problem.x.dtype) == 4) return offer_selection<std::uint32_t>(problem);
  return offer_selection<std::uint64_t>(problem);
}

}  // namespace

void add_top_k_candidates(CandidateTable& table) {
  table.add<TopKProblem>({{"threshold", always, by_threshold}}, Serves::both);
}

}  // namespace gemmet::detail::cpu
