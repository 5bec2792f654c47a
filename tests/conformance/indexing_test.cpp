#include "reference/indexing.hpp"

#include <fmt/core.h>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "support/candidates.hpp"
#include "support/draw.hpp"
#include "support/index_test.hpp"
#include "tune/samples.hpp"

namespace gemmet::test {
namespace {

using testing::ElementsAre;
using testing::IsSupersetOf;
using Ways = std::set<std::string>;

enum class Move : std::uint8_t { gathers, sets, adds };

struct IndexingCase {
  Move move = Move::gathers;
  DType dtype = DType::f32;
  Dims table;
  Dims indices;
  int axis = 0;
  DType index_dtype = DType::i32;
  Placement x{};
  Placement of_indices{};
  Placement out{};
  bool is_exact = true;
  /// How many times in 100 an index is one of three frequent ones.
  int frequent = 0;
};

class Indexing : public IndexTest {
 protected:
  Ways conform(const IndexingCase& call) {
    const bool gathers = call.move == Move::gathers;
    SCOPED_TRACE(fmt::format("move {} along {}", static_cast<int>(call.move), call.axis));
    const Dims slices = gather_shape(call.table, call.indices, call.axis);
    Array x{ctx(), call.dtype, gathers ? call.table : slices, call.x, 1};
    Array out{ctx(), call.dtype, gathers ? slices : call.table, call.out, 2};
    Array chosen{ctx(), call.index_dtype, call.indices, call.of_indices, 3};
    const std::int64_t last = std::max<std::int64_t>(call.table[call.axis] - 1, 0);
    chosen.edit([&](auto) {
      if (!gathers && draw_.one_in(9)) {
        return static_cast<double>(draw_.among({-1, -100, INT32_MIN}));
      }
      const bool is_frequent = draw_.between(0, 99) < call.frequent;
      return static_cast<double>(is_frequent ? draw_.among({last, last, last / 2, last / 3})
                                             : draw_.between(0, last));
    });
    if (call.move == Move::adds && call.is_exact) {
      for (Array* array : {&x, &out}) array->make_integers(100);
    }
    const ScatterOptions options{.axis = call.axis, .add = call.move == Move::adds};
    std::function<reference::Expected(const Dims&)> expect =
        [&, table = x.initial(), given = chosen.initial()](const Dims& index) {
          return reference::gather(table, given, call.axis, index);
        };
    if (!gathers) {
      expect = reference::Scatter{x.initial(), chosen.initial(), out.initial(), options};
    }
    const Output output = expecting(out, expect);
    if (call.is_exact) expect_no_tolerance(output);
    return verify_every_way(ctx(), {&x, &chosen}, {output}, [&] {
      if (gathers) {
        return gather(ctx(), x.on_device(), chosen.on_device(), out.on_device(), {call.axis});
      }
      scatter(ctx(), x.on_device(), chosen.on_device(), out.on_device(), options);
    });
  }

  IndexingCase drawn(Move move) {
    IndexingCase call{.move = move, .table = {}, .indices = {}};
    do {
      call.dtype = static_cast<DType>(draw_.between(0, 11));
    } while (move == Move::adds && size_in_bits(call.dtype) == 8);
    call.table = draw_.shape(static_cast<int>(draw_.between(1, 4)));
    const int rank = call.table.size();
    call.axis = static_cast<int>(draw_.between(-rank, rank - 1));
    const std::int64_t size = call.table[call.axis];
    std::int64_t room =
        size == 0 ? 1 : 8000 * size / std::max<std::int64_t>(detail::count_of(call.table), 1);
    for (int dim = draw_.among({0, 1, 1, 1, 1, 2, 3}); dim > 0; --dim) {
      call.indices.push_back(
          std::min(room, draw_.among({draw_.between(1, 5), draw_.between(1, 90)})));
      room /= call.indices[-1];
    }
    if (size == 0 || draw_.one_in(40)) call.indices = {0};
    const int slices_rank = rank - 1 + call.indices.size();
    call.index_dtype = draw_.among({DType::i32, DType::i64});
    call.x = draw_.placement(move == Move::gathers ? rank : slices_rank, {}, true);
    call.out = draw_.placement(move == Move::gathers ? slices_rank : rank, {}, false);
    call.of_indices = draw_.placement(call.indices.size(), {}, true);
    call.is_exact = move != Move::adds || draw_.one_in(2);
    call.frequent = draw_.among({0, 50});
    return call;
  }

  Ways conform_at_random(Move move) {
    Ways ran;
    for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
      ran.merge(conform(drawn(move)));
    }
    // Few draws suit these two. Tests of their own require that they run.
    ran.erase("long_planes");
    ran.erase("short_rows");
    return ran;
  }

  Draw draw_{211};
};

TEST_P(Indexing, RandomGathers) {
  const Ways all = is_cpu() ? Ways{"in_order"} : Ways{"staged", "realigned", "plain", "strided"};
  EXPECT_EQ(conform_at_random(Move::gathers), all);
}

TEST_P(Indexing, RandomScatters) {
  const Ways all =
      is_cpu() ? Ways{"in_order"} : Ways{"staged", "batched", "realigned", "plain", "strided"};
  EXPECT_EQ(conform_at_random(Move::sets), all);
}

TEST_P(Indexing, RandomSums) {
  const Ways all = is_cpu() ? Ways{"in_order", "dense", "sorted"} : Ways{"searched", "sorted"};
  EXPECT_EQ(conform_at_random(Move::adds), all);
}

TEST_P(Indexing, ManyIndicesOfWhichSomeAreFrequent) {
  // Several batches, tiles of the sort, digits, levels of windows and threads.
  for (const Move move : {Move::sets, Move::adds}) {
    conform({.move = move,
             .dtype = DType::bf16,
             .table = {300, 32},
             .indices = {4500},
             .frequent = 80});
    conform({.move = move, .table = {40, 24}, .indices = {3, 1100}, .of_indices = {.gap = 1}});
    conform(
        {.move = move, .dtype = DType::f16, .table = {70000}, .indices = {140000}, .frequent = 90});
  }
  if (!is_cpu()) conform({.move = Move::adds, .table = {500}, .indices = {300000}, .frequent = 30});
}

TEST_P(Indexing, InnerAxesOfManyPlanes) {
  for (const Move move : {Move::gathers, Move::sets, Move::adds}) {
    const std::int64_t planes = is_cpu() ? 800 : 1500;
    for (const IndexingCase& call : std::initializer_list<IndexingCase>{
             {move, DType::bf16, {planes, 37}, {50}, 1, DType::i64, {.gap = 2, .offset = 3}},
             {move, DType::f32, {planes, 9, 3}, {7}, 1, DType::i32, {.reversed = 1}},
             {move, DType::f32, {2, is_cpu() ? 2000 : 20000}, {is_cpu() ? 1100 : 11000}, 1}}) {
      const Ways ran = conform(call);
      if (!is_cpu() && move != Move::adds) {
        EXPECT_THAT(ran, IsSupersetOf({"staged"}));
      }
    }
  }
}

TEST_P(Indexing, InnerAxesOfLongPlanes) {
  for (const Move move : {Move::gathers, Move::sets}) {
    const bool gathers = move == Move::gathers;
    // Several planes a block; room for one plane alone; the most indices and choices.
    for (const IndexingCase& call : std::initializer_list<IndexingCase>{
             {move, DType::bf16, {420, 1031}, {1100}, 1, DType::i64, {.gap = 2, .offset = 3}},
             {move,
              DType::f32,
              {is_cpu() ? 2 : 140, gathers ? 30001 : 300},
              {gathers ? 300 : 30001},
              1},
             {move, DType::f16, {2, gathers ? 65534 : 64512}, {gathers ? 64512 : 65534}, 1}}) {
      const Ways ran = conform(call);
      const bool fits = call.dtype == DType::bf16 ||
                        detail::ContextState::of(ctx()).backend().traits().architecture == 90;
      EXPECT_TRUE(is_cpu() || !fits || ran.contains("long_planes"));
    }
  }
}

TEST_P(Indexing, ShortRowsOfEveryLength) {
  for (std::int64_t length = 16; length <= 1024; length += length < 50 ? 1 : 487) {
    const Ways ran = conform(
        {.dtype = DType::u8,
         .table = {7, length},
         .indices = {length < 50 ? 530 + length : 67},
         .x = {.gap = length % 3, .offset = length % 7, .reversed = length % 4 == 0 ? 1U : 0U}});
    EXPECT_EQ(ran.contains("short_rows"), !is_cpu());
  }
}

TEST_P(Indexing, LongRowsAtEveryAlignment) {
  for (const Move move : {Move::gathers, Move::sets}) {
    for (const std::int64_t length : {1025, 2050, 4100, 4104, 16400}) {
      conform({.move = move, .dtype = DType::u8, .table = {4, length}, .indices = {5}});
    }
    conform({move,
             DType::f16,
             {2, 9, 67},
             {20},
             1,
             DType::i64,
             {.gap = 2, .reversed = 2},
             {},
             {.offset = 7}});
    conform({move, DType::c64, {3, 1100}, {4}, 0, DType::i32, {.conjugate = true}});
  }
  conform({.move = Move::adds, .dtype = DType::f16, .table = {3, 2600}, .indices = {6}});
}

TEST_P(Indexing, TheLastOfEqualIndicesWinsAndANegativeOneSkips) {
  Tensor out = full(9, {4});
  scatter(ctx(), kept(tensor({1, 2, 3, 4, 5}, {5})), indices({2, 0, 2, -1, 0}), out);
  EXPECT_THAT(values(out), ElementsAre(5, 9, 3, 9));
}

TEST_P(Indexing, SumsAreRoundedOnce) {
  // In bf16, 256 + 1 is 256.
  for (const std::int64_t count : {2, 4096}) {
    Tensor out = full(256, {2}, DType::bf16);
    scatter(ctx(), kept(full(1, {count}, DType::bf16)),
            indices(std::vector<std::int64_t>(count, 1)), out, {.add = true});
    EXPECT_THAT(values(out), ElementsAre(256, 256 + count));
  }
}

TEST_P(Indexing, SumsMayPassTheLargestNumberOnTheWay) {
  for (const DType dtype : {DType::bf16, DType::f32, DType::f64, DType::c64, DType::c128}) {
    const double huge = dtype == DType::f64 || dtype == DType::c128 ? 0x1p1023 : 0x1p127;
    const std::complex<double> unit{huge, detail::is_complex(dtype) ? -huge : 0};
    for (const auto& [count, width] : {std::pair{8, 1}, {8, 600}, {1200, 8}, {40, 3}}) {
      // Rows 0 and 2 take turns. Each gains for half of its addends, and then loses as much.
      Array x{
          ctx(), dtype, {count, width}, {.conjugate = detail::is_complex(dtype) && width == 3}, 1};
      Array out{ctx(), dtype, {3, width}, {}, 2};
      Array chosen{ctx(), DType::i32, {count}, {}, 3};
      const auto is_huge = [](const Dims& at) { return at[1] % 3 == 0; };
      for (const Dims& at : detail::every_index({count, width})) {
        const double sign = 2 * at[0] < count ? 1 : -1;
        write(x.initial(), at, is_huge(at) ? sign * unit : sign);
        write(chosen.initial(), {at[0]}, at[0] % 2 == 0 ? 0 : 2);
        write(out.initial(), {at[0] % 3, at[1]}, is_huge(at) ? unit : 5);
      }
      const Output unchanged = expecting(out, [old = out.initial()](const Dims& at) {
        return reference::Expected{reference::read(old, at)};
      });
      verify_every_way(ctx(), {&x, &chosen}, {unchanged}, [&] {
        scatter(ctx(), x.on_device(), chosen.on_device(), out.on_device(), {.add = true});
      });
    }
  }
  Tensor out = full(0, {4});
  scatter(ctx(),
          kept(tensor({3e38F, 3e38F, -3e38F, -3e38F, -3e38F, INFINITY, INFINITY, -INFINITY}, {8})),
          indices({0, 0, 0, 1, 1, 2, 3, 3}), out, {.add = true});
  EXPECT_THAT(values(out), ElementsAre(3e38F, -INFINITY, INFINITY, testing::IsNan()));
}

TEST_P(Indexing, HugeAddendsAreNotRoundedApart) {
  // Slices of 1 and of 24 take different candidates on the CPU.
  for (const std::int64_t width : {1, 24}) {
    const auto sum_of = [&](DType dtype, float old, float first, float second) {
      Tensor out = full(old, {1, width}, dtype);
      Tensor x = full(first, {2, width}, dtype);
      fill(ctx(), second, x.select(0, 1));
      scatter(ctx(), x, indices({0, 0}), out, {.add = true});
      return values(out);
    };
    EXPECT_THAT(sum_of(DType::f16, 60000, 60000, -INFINITY), testing::Each(-INFINITY));
    EXPECT_THAT(sum_of(DType::bf16, 0x1p64F, -0x1p64F, 0x1p55F), testing::Each(0x1p55F));
  }
}

TEST_P(Indexing, IntegerSumsWrap) {
  Tensor& out = indices({INT64_MAX});
  scatter(ctx(), indices({1, 2}), indices({0, 0}), out, {.add = true});
  EXPECT_EQ(ctx().item<std::int64_t>(out), INT64_MIN + 2);
}

TEST_P(Indexing, SumsRepeatBitForBit) {
  Array x{ctx(), DType::f32, {5000, 16}, {}, 1};
  Array chosen{ctx(), DType::i32, {5000}, {}, 2};
  const auto sums = [&] {
    Tensor out = full(0, {101, 16});
    scatter(ctx(), x.on_device(), chosen.on_device(), out, {.add = true});
    return values(out);
  };
  EXPECT_EQ(sums(), sums());
}

TEST_P(Indexing, ANaNReachesOnlyItsOwnRow) {
  const float nan = std::nanf("");
  Tensor out = full(1, {3}, DType::f16);
  scatter(ctx(), kept(tensor({nan, 2, nan, 3}, {4}, DType::f16)), indices({-1, 0, 1, 0}), out,
          {.add = true});
  EXPECT_THAT(values(out), ElementsAre(6, testing::IsNan(), 1));
}

TEST_P(Indexing, ScratchStaysWithinTheLimit) {
  ctx().set_workspace_limit(0);
  conform({.move = Move::sets, .table = {500, 2}, .indices = {9000}});
  conform({.move = Move::adds, .dtype = DType::bf16, .table = {50, 2}, .indices = {1000}});
  const IndexingCase many{
      .move = Move::adds, .dtype = DType::bf16, .table = {9, 8}, .indices = {40000}};
  Tensor out = full(7, many.table, many.dtype);
  const Tensor x = full(1, {40000, 8}, many.dtype);
  const Tensor& zeros = indices(std::vector<std::int64_t>(40000));
  EXPECT_THAT([&] { scatter(ctx(), x, zeros, out, {.add = true}); },
              testing::ThrowsMessage<Unsupported>(testing::HasSubstr("bytes of workspace")));
  // Room for the keys and the sort's counts, but not for the smallest windows.
  ctx().set_workspace_limit(820'000);
  conform(many);
  EXPECT_LE(ctx().workspace_size(), ctx().workspace_limit());
}

TEST_P(Indexing, RowsMoreThanTwoTo31Apart) {
  constexpr std::int64_t stride = (std::int64_t{1} << 31U) + 3;
  Tensor storage;
  try {
    storage = ctx().empty(DType::u8, {stride + 8});
  } catch (const OutOfMemory& shortage) {
    GTEST_SKIP() << shortage.what();
  }
  const View rows{ctx().device(), storage.data(), storage.layout().span_bytes(),
                  Layout{DType::u8, {2, 2}, {stride, 1}}};
  scatter(ctx(), kept(tensor({1, 2, 3, 4}, {2, 2}, DType::u8)), indices({1, 0}), rows);
  Tensor out = full(0, {3, 2}, DType::u8);
  gather(ctx(), rows, indices({1, 1, 0}), out);
  EXPECT_THAT(values(out), ElementsAre(1, 2, 1, 2, 3, 4));
  Tensor one = full(0, {1}, DType::u8);
  gather(ctx(), storage, indices({stride + 1}), one);
  EXPECT_THAT(values(one), ElementsAre(2));
}

TEST_P(Indexing, WrongCallsAreRefusedByName) {
  const Tensor x = full(1, {3, 2});
  const Tensor& two = indices({0, 1});
  Tensor out = full(7, {2, 2});
  EXPECT_EQ(gather_shape({3, 4, 5}, {6, 7}, -2), (Dims{3, 6, 7, 5}));
  EXPECT_THAT([] { gather_shape({3, -4}, {6}); }, refuses("x"));
  EXPECT_THAT([] { gather_shape({1, 1, 1, 1, 1}, {1, 1, 1, 1, 1}); }, refuses("indices"));
  EXPECT_THAT([&] { gather(ctx(), x, two, out, {.axis = 2}); }, refuses("axis"));
  EXPECT_THAT([&] { scatter(ctx(), x, two, out, {.axis = -3}); }, refuses("axis", "out"));
  EXPECT_THAT([&] { gather(ctx(), x, two, out, {.axis = 1}); }, refuses("out", "(3, 2)"));
  EXPECT_THAT([&] { scatter(ctx(), x, two, out); }, refuses("x", "(2, 2)"));
  EXPECT_THAT([&] { gather(ctx(), x, kept(full(0, {2})), out); }, refuses("indices"));
  EXPECT_THAT([&] { gather(ctx(), out, two, out); }, refuses("out", "overlaps"));
  Tensor bytes = full(0, {2}, DType::u8);
  EXPECT_THROW(scatter(ctx(), kept(full(0, {2}, DType::u8)), two, bytes, {.add = true}),
               Unsupported);
  EXPECT_THAT(values(out), testing::Each(7));
}

GEMMET_ON_CPU_AND_CUDA(Indexing);

}  // namespace
}  // namespace gemmet::test
