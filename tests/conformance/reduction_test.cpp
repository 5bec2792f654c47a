#include "reference/reduction.hpp"

#include <fmt/core.h>

#include "core/dtypes.hpp"
#include "core/strides.hpp"
#include "support/candidates.hpp"
#include "support/device_test.hpp"
#include "support/draw.hpp"

namespace gemmet::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

/// With at most one axis.
void argmax_over(Context& ctx, const ConstView& x, const View& out, const ReduceOptions& options) {
  ArgmaxOptions own{.keepdims = options.keepdims};
  if (options.axes) own.axis = static_cast<int>((*options.axes)[0]);
  argmax(ctx, x, out, own);
}

struct Reducing {
  std::string_view name;
  decltype(&sum) run;

  bool sums() const { return name == "sum" || name == "mean"; }
  bool takes(DType dtype) const { return name != "mean" || detail::is_floating(dtype); }
  DType result(DType x, bool is_wide) const {
    if (name == "argmax") return is_wide ? DType::i64 : DType::i32;
    if (!sums() || !is_wide) return x;
    return x == DType::i32 ? DType::i64 : detail::accumulator_of(x);
  }
};
constexpr std::array<Reducing, 5> reducings{
    {{"sum", sum}, {"mean", mean}, {"amax", amax}, {"amin", amin}, {"argmax", argmax_over}}};
constexpr std::array reduced_dtypes{DType::f16, DType::bf16, DType::f32,
                                    DType::f64, DType::i32,  DType::i64};
constexpr float endless = std::numeric_limits<float>::infinity();

class Reduction : public DeviceTest {
 protected:
  /// Leaves x random, or makes it small integers, which have exact sums and many ties. A few
  /// elements may become NaN or infinite.
  static void vary(Array& x, Draw& draw) {
    if (draw.one_in(2)) x.make_integers(draw.among({1, 9, 256}));
    const View view = x.initial();
    const std::int64_t count = view.layout().element_count();
    if (count == 0 || !detail::is_floating(view.dtype()) || !draw.one_in(3)) return;
    for (int done = 0; done < 3; ++done) {
      write(view, detail::index_at(draw.between(0, count - 1), view.shape()),
            draw.among<double>({std::nan(""), -std::nan(""), endless, -endless}));
    }
  }

  void conform(const Reducing& reducing, Array& x, const ReduceOptions& options, Draw& draw) {
    const View given = x.initial();
    SCOPED_TRACE(fmt::format("{} over {}", reducing.name,
                             options.axes ? to_string(*options.axes) : "everything"));
    const Dims shape = reduced_shape(given.shape(), options);
    const DType result = reducing.result(given.dtype(), draw.one_in(2));
    Placement placement = draw.placement(shape.size(), {}, false);
    placement.conjugate = false;
    Array out{ctx(), result, shape, placement, 2};
    const Output expected = expecting(out, [&](const Dims& index) {
      return reference::reduction(reducing.name, given, options, result, index);
    });
    ran_.merge(verify_every_way(ctx(), {&x}, {expected}, [&] {
      reducing.run(ctx(), x.on_device(), out.on_device(), options);
    }));
  }

  /// Of all of `elements`, which are repeated so often that they fill whole vectors too.
  float reduced(decltype(&sum) run, const Floats& elements, DType dtype, int times = 1) {
    Floats all;
    for (int done = 0; done < times; ++done) {
      all.insert(all.end(), elements.begin(), elements.end());
    }
    Tensor out = ctx().empty(run == argmax_over ? DType::i32 : dtype, {});
    const Tensor x = tensor(all, {all.size()}, dtype);
    run(ctx(), x, out, {});
    return values(out)[0];
  }

  template <class Out, class T>
  Out reduced(decltype(&sum) run, const std::vector<T>& elements) {
    Tensor out = ctx().empty(dtype_of<Out>, {1});
    const Tensor x = ctx().upload(ConstView{elements});
    run(ctx(), x, out, {.keepdims = true});
    std::vector<Out> result(1);
    ctx().download(out, View{result});
    return result[0];
  }

  std::set<std::string> ran_;
};

TEST_P(Reduction, RandomAxesAndLayouts) {
  Draw draw{71};
  for (unsigned done = 0; done < draw_count() && !HasFailure(); ++done) {
    const Reducing& reducing = reducings[draw.between(0, 4)];
    const DType dtype = reduced_dtypes[draw.between(0, reducing.name == "mean" ? 3 : 5)];
    Dims shape = draw.shape(static_cast<int>(draw.between(0, 5)));
    if (!reducing.sums()) std::ranges::replace(shape, 0, 1);
    ReduceOptions options{.keepdims = draw.one_in(2)};
    if (!shape.empty() && !draw.one_in(5)) {
      options.axes.emplace();
      for (int dim = shape.size() - 1; dim >= 0; --dim) {
        if (draw.one_in(2)) options.axes->push_back(draw.one_in(2) ? dim : dim - shape.size());
      }
      if (reducing.name == "argmax") options.axes = draw.between(-shape.size(), shape.size() - 1);
    }
    Placement placement = draw.placement(shape.size(), {}, true);
    placement.conjugate = false;
    Array x{ctx(), dtype, shape, placement, done};
    vary(x, draw);
    conform(reducing, x, options, draw);
  }
}

TEST_P(Reduction, WorkThatIsSharedAmongThreadsAndBlocks) {
  struct Large {
    Dims shape;
    std::optional<Dims> axes;
    Placement placement{};
  };
  const std::vector<Large> cases{
      {{70001}, {}, {.offset = 3}},
      {{3, 33000}, {{1}}},
      {{90, 777}, {}, {.gap = 5}},
      {{260, 260}, {}, column_major()},
      {{9000, 3}, {{1}}, {.offset = 1}},
      {{1100, 32}, {{1}}},
      {{5000, 2}, {{1}}},
      {{900, 4, 3}, {{1}}},
      {{20, 1000, 3}, {{1}}},
      {{300, 131}, {{1}}},
      {{23000, 3}, {{0}}},
      {{1100, 64}, {{0}}},
      {{700, 101}, {{0}}, {.offset = 1}},
      {{3, 9001}, {{0}}},
      {{5, 4104}, {{0}}},
      {{700, 5, 6}, {{1}}},
      {{3, 600, 40}, {{1}}, {.reversed = 5}},
      {{70, 20, 7, 7}, {{0, 2, 3}}},
      {{30, 2, 1200}, {{0, 2}}},
      {{40, 3, 50, 16}, {{0, 2}}},
      {{40000, 2}, {}, {.step = 2, .reversed = 1}},
  };
  Draw draw{72};
  // A GPU has kernels for each pair of operation and dtype, which take no time to run.
  const bool is_thorough = GetParam() != Device::cpu();
  for (const auto& [shape, axes, placement] : cases) {
    for (const DType dtype : reduced_dtypes) {
      if (!is_thorough && !draw.one_in(3)) continue;
      Array x{ctx(), dtype, shape, placement, 1};
      vary(x, draw);
      for (const Reducing& reducing : reducings) {
        if (!reducing.takes(dtype) || (reducing.name == "argmax" && axes && axes->size() > 1)) {
          continue;
        }
        conform(reducing, x, {axes}, draw);
        if (HasFailure()) return;
      }
    }
  }
  if (is_thorough) {
    EXPECT_THAT(ran_, ElementsAre("columns", "general", "rows", "slabs"));
  }
}

TEST_P(Reduction, NeedsNoWorkspace) {
  ctx().set_workspace_limit(0);
  Draw draw{73};
  Array x{ctx(), DType::f32, {4000, 20}, {}, 1};
  conform(reducings[0], x, {}, draw);
  conform(reducings[4], x, {.axes = 0}, draw);
  EXPECT_EQ(ctx().workspace_size(), 0);
}

TEST_P(Reduction, LongSumsDoNotStagnate) {
  // A running sum in f32 stops at 2^24 ones, and loses digits of these long before.
  const std::int64_t rows = GetParam() == Device::cpu() ? 1 << 13 : 1 << 19;
  const Tensor line = full(0.1F, {4096});
  const ConstView x = line.broadcast_to({rows, 4096});
  Tensor total = ctx().empty(DType::f32, {});
  sum(ctx(), x, total);
  EXPECT_FLOAT_EQ(values(total)[0], 0.1F * 4096 * static_cast<float>(rows));
  Tensor means = ctx().empty(DType::f32, {4096});
  mean(ctx(), x, means, {.axes = 0});
  EXPECT_THAT(values(means), Each(0.1F));
}

TEST_P(Reduction, OnlyTheResultCanOverflow) {
  for (const int times : {1, 100}) {
    EXPECT_EQ(reduced(mean, {60000, 60000}, DType::f16, times), 60000);
    EXPECT_EQ(reduced(sum, {60000, 60000}, DType::f16, times), endless);
    for (const DType dtype : {DType::bf16, DType::f32}) {
      EXPECT_EQ(reduced(mean, {0x1p127F, 0x1p127F}, dtype, times), 0x1p127F);
      EXPECT_EQ(reduced(sum, {0x1p127F, 0x1p127F, -0x1p127F, -0x1p127F}, dtype, times), 0);
      EXPECT_EQ(reduced(mean, {0x1p-133F, 0x1p-133F}, dtype, times), 0x1p-133F);
    }
  }
}

TEST_P(Reduction, PartialSumsMayPassTheLargestF64) {
  using Doubles = std::vector<double>;
  constexpr double largest = std::numeric_limits<double>::max();
  constexpr double least = std::numeric_limits<double>::denorm_min();
  EXPECT_EQ(reduced<double>(mean, Doubles{1e308, 1e308}), 1e308);
  EXPECT_EQ(reduced<double>(sum, Doubles{1e308, 1e308}), endless);
  EXPECT_EQ(reduced<double>(sum, Doubles{1e308, 1e308, -1e308}), 1e308);
  EXPECT_EQ(reduced<double>(mean, Doubles{1e308, 1e308, -endless}), -endless);
  EXPECT_EQ(reduced<double>(mean, Doubles{least, least}), least);
  for (const std::size_t count : {3, 7, 1001}) {
    const double mean_of_largest = reduced<double>(mean, Doubles(count, -largest));
    EXPECT_THAT(mean_of_largest, testing::DoubleNear(-largest, 1e-14 * largest));
  }
  Draw draw{5};
  for (const Dims& shape : {Dims{3, 70000}, Dims{9000, 5}, Dims{40, 6, 37}}) {
    Array x{ctx(), DType::f64, shape, {}, 1};
    x.edit([](auto value) { return (value + 0.5) * 0x1p1023; });
    for (int axis = 0; axis < shape.size(); ++axis) conform(reducings[1], x, {.axes = axis}, draw);
  }
}

TEST_P(Reduction, ZerosInfinitiesAndNan) {
  const float nan = std::nanf("");
  for (const DType dtype : real_dtypes) {
    for (const int times : {1, 100}) {
      SCOPED_TRACE(fmt::format("{}, {} times", to_string(dtype), times));
      const auto of = [&](decltype(&sum) run, const Floats& elements) {
        return reduced(run, elements, dtype, times);
      };
      for (const Floats& zeros : {Floats{0.0F, -0.0F}, Floats{-0.0F, 0.0F}}) {
        EXPECT_FALSE(std::signbit(of(amax, zeros)));
        EXPECT_TRUE(std::signbit(of(amin, zeros)));
        EXPECT_EQ(of(argmax_over, zeros), 0);
      }
      EXPECT_TRUE(std::signbit(of(amax, {-0.0F, -1})));
      EXPECT_FALSE(std::signbit(of(amin, {0.0F, 1})));
      EXPECT_FALSE(std::signbit(of(sum, {-0.0F, -0.0F})));
      EXPECT_THAT(of(sum, {endless, -endless}), IsNan());
      EXPECT_EQ(of(mean, {1, -endless}), -endless);
      EXPECT_EQ(of(amax, {-endless, -endless}), -endless);
      EXPECT_EQ(of(amin, {endless, endless}), endless);
      EXPECT_EQ(of(argmax_over, {-endless, -endless}), 0);
      for (const float either : {nan, -nan}) {
        EXPECT_THAT(of(amax, {endless, either, 1}), IsNan());
        EXPECT_THAT(of(amin, {-endless, either, 1}), IsNan());
        EXPECT_EQ(of(argmax_over, {endless, either, -either}), 1);
      }
    }
  }
}

TEST_P(Reduction, IntegersKeepEveryBitAndWrapAround) {
  using Long = std::int64_t;
  constexpr Long most = std::numeric_limits<Long>::max();
  const std::vector<Long> longs{-most - 1, most - 1, most, -most};
  EXPECT_EQ(reduced<Long>(amax, longs), most);
  EXPECT_EQ(reduced<Long>(amin, longs), -most - 1);
  EXPECT_EQ(reduced<Long>(argmax_over, longs), 2);
  EXPECT_EQ(reduced<Long>(sum, std::vector<Long>{most, 2}), -most);
  const std::vector<std::int32_t> ints{INT32_MAX, INT32_MAX, -5};
  EXPECT_EQ(reduced<Long>(sum, ints), (2 * Long{INT32_MAX}) - 5);
  EXPECT_EQ(reduced<std::int32_t>(sum, ints), -7);
  EXPECT_EQ(reduced<Long>(argmax_over, std::vector<std::int32_t>(40, INT32_MIN)), 0);
}

TEST_P(Reduction, OfNoElements) {
  const Tensor x = ctx().empty(DType::f32, {3, 0});
  Tensor out = full(7, {3});
  Tensor indices = ctx().empty(DType::i32, {3});
  EXPECT_THAT([&] { amax(ctx(), x, out, {.axes = 1}); }, refuses("x", "amax of no elements"));
  EXPECT_THAT([&] { amin(ctx(), x, out, {.axes = 1}); }, refuses("x", "amin of no elements"));
  EXPECT_THAT([&] { argmax(ctx(), x, indices, {.axis = 1}); }, refuses("x", "argmax of no"));
  amax(ctx(), x, out.slice(0, 0, 0), {.axes = 0});
  EXPECT_THAT(values(out), Each(7));
  sum(ctx(), x, out, {.axes = 1});
  EXPECT_THAT(values(out), Each(0));
  mean(ctx(), x, out, {.axes = 1});
  EXPECT_THAT(values(out), Each(IsNan()));
}

TEST_P(Reduction, WrongCallsAreRefusedByName) {
  const Tensor x = full(1, {3, 4});
  Tensor out = full(7, {3});
  EXPECT_THAT([&] { sum(ctx(), x, out, {.axes = 2}); }, refuses("axis", "no dimension"));
  EXPECT_THAT([&] { sum(ctx(), x, out, {.axes = INT64_MIN}); }, refuses("axis"));
  EXPECT_THAT([&] { sum(ctx(), x, out, {.axes = Dims{1, -1}}); }, refuses("axis", "twice"));
  EXPECT_THAT([&] { sum(ctx(), x, out, {.axes = 1, .keepdims = true}); }, refuses("out", "(3, 1)"));
  EXPECT_THAT([&] { argmax(ctx(), x, out, {.axis = 1}); }, refuses("out", "i32 or i64"));
  const Tensor halves = full(1, {3, 4}, DType::f16);
  EXPECT_THAT([&] { amax(ctx(), halves, out, {.axes = 1}); }, refuses("out"));
  EXPECT_THAT([&] { reduced_shape({3, -4}); }, refuses("shape"));
  Tensor index = ctx().empty(DType::i32, {});
  EXPECT_THAT([&] { argmax(ctx(), x.broadcast_to({1 << 30, 3, 4}), index); },
              refuses("out", "cannot index"));
  EXPECT_THAT(values(out), Each(7));
}

GEMMET_ON_CPU_AND_CUDA(Reduction);

using CudaReduction = CudaTest;

TEST_F(CudaReduction, MoreThanTwoTo31Elements) {
  constexpr std::int64_t count = (std::int64_t{1} << 31U) + 1000;
  Tensor x;
  try {
    x = full(1, {count}, DType::bf16);
  } catch (const OutOfMemory& shortage) {
    GTEST_SKIP() << shortage.what();
  }
  fill(ctx(), 25, x.slice(0, count - 3, count - 2));
  Tensor total = ctx().empty(DType::f32, {});
  sum(ctx(), x, total);
  EXPECT_EQ(values(total)[0], static_cast<float>(count + 24));
  Tensor indices = ctx().empty(DType::i64, {2});
  std::vector<std::int64_t> found(2);
  Tensor largest = ctx().empty(DType::bf16, {2});
  top_k(ctx(), x, largest, indices);
  ctx().download(indices, View{found});
  EXPECT_THAT(found, ElementsAre(count - 3, 0));
  argmax(ctx(), x.reshape({count / 2, 2}), indices, {.axis = 0});
  ctx().download(indices, View{found});
  EXPECT_THAT(found, ElementsAre(0, (count - 3) / 2));
  argmax(ctx(), x, indices.slice(0, 0, 1), {.keepdims = true});
  ctx().download(indices, View{found});
  EXPECT_EQ(found[0], count - 3);
}

}  // namespace
}  // namespace gemmet::test
