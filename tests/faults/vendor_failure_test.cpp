// Each vendor call of a program fails in turn, from the making of its Context to its end.

#include "faults/programs.hpp"
#include "faults/vendor_calls.hpp"
#include "support/candidates.hpp"
#include "support/scratch_folder.hpp"
#include "vendor/onednn.hpp"

namespace gemmet::test {
namespace {

using testing::HasSubstr;

/// With no epilogue, so that running one twice changes nothing.
std::vector<Sample> plain_products() {
  constexpr DType f32 = DType::f32;
  return {
      {{{"a", f32, {24, 40}}, {"b", f32, {40, 32}}, {"out", f32, {24, 32}, true}},
       [](Context& ctx, const Views& v) { matmul(ctx, v[0], v[1], v[2]); }},
      {{{"x", f32, {2, 16, 6, 6}}, {"w", f32, {16, 16, 3, 3}}, {"out", f32, {2, 16, 4, 4}, true}},
       [](Context& ctx, const Views& v) { conv(ctx, v[0], v[1], v[2]); }}};
}

/// The sample, and then its call again on oneDNN, which the rules choose on few processors.
Sample again_on_onednn(Sample sample) {
  sample.run = [once = sample.run](Context& ctx, const Views& views) {
    for (const Way& way : ways_to_run(ctx, watched(ctx, [&] { once(ctx, views); }), false)) {
      if (way.candidate == "onednn") way.run(nullptr);
    }
  };
  return sample;
}

class VendorFailure : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (GetParam() == Device::cpu() && !vendor::onednn::is_present()) {
      GTEST_SKIP() << "OpenBLAS's calls cannot fail, and oneDNN is absent";
    }
  }

  /// Returns whether the program made that call.
  bool survives(Program& program, Failure failure, std::size_t spared,
                const ContextOptions& options) {
    std::optional<Context> own;
    try {
      {
        const VendorFault fault{failure, spared};
        program.run(own.emplace(GetParam(), options));
        own.reset();
        release_memory();
      }
      EXPECT_TRUE(program.result_is_right()) << VendorFault::victim() << " failed unnoticed";
    } catch (const Error& error) {
      expect_a_cause(error, failure);
      if (!own) return true;
      own->synchronize();
      EXPECT_TRUE(program.wrote_only_its_outputs()) << VendorFault::victim();
      program.reset();
      program.run(*own);
      EXPECT_TRUE(program.result_is_right()) << "after " << VendorFault::victim() << " failed";
    }
    return !VendorFault::victim().empty();
  }

  /// The same, and nothing is left behind.
  bool survives_whole(Program& program, Failure failure, std::size_t spared,
                      const ContextOptions& options = {}) {
    SCOPED_TRACE(spared);
    program.reset();
    const std::int64_t live = live_vendor_objects();
    const bool has_struck = survives(program, failure, spared, options);
    ctx().clear_plan_cache();
    release_memory();
    // rocBLAS would abort in destroying a handle that will not give up its memory.
    const int abandoned = VendorFault::victim() == "rocblas_set_workspace" ? 1 : 0;
    EXPECT_LE(live_vendor_objects() - live, abandoned) << VendorFault::victim() << " failed";
    EXPECT_GE(live_vendor_objects(), live) << VendorFault::victim() << " failed";
    return has_struck;
  }

  static void expect_a_cause(const Error& error, Failure failure) {
    SCOPED_TRACE(VendorFault::victim() + " failed, and gemmet said: " + error.what());
    ASSERT_NE(VendorFault::victim(), "");
    if (const auto* const vendors = dynamic_cast<const VendorError*>(&error)) {
      EXPECT_NE(vendors->call(), "");
      EXPECT_NE(vendors->status(), 0);
      EXPECT_NE(vendors->reason(), "");
    } else if (VendorFault::victim().ends_with("GetDeviceCount")) {
      EXPECT_EQ(error.code(), ErrorCode::unavailable);
    } else {
      EXPECT_EQ(failure, Failure::no_memory);
      EXPECT_EQ(error.code(), ErrorCode::out_of_memory);
    }
  }

  void fail_each_call(Failure failure) {
    int faults = 0;
    const auto fail_each = [&](Program& program) {
      for (std::size_t spared = 0; !HasFailure(); ++spared, ++faults) {
        if (!survives_whole(program, failure, spared)) return;
      }
    };
    for_each_program(ctx(), fail_each);
    if (GetParam() == Device::cpu()) {
      for (const Sample& sample : plain_products()) {
        Program program{ctx(), again_on_onednn(sample), nullptr};
        fail_each(program);
      }
    }
    EXPECT_GT(faults, 20);
    RecordProperty("faults", faults);
  }
};

TEST_P(VendorFailure, IsAnErrorWithItsCauseAndTheContextGoesOn) {
  fail_each_call(Failure::internal);
}

TEST_P(VendorFailure, ForWantOfMemoryIsTheSame) { fail_each_call(Failure::no_memory); }

TEST_P(VendorFailure, WhileTuningLeavesARightPlan) {
  Draw draw{5};
  for (const Operation& operation : operations()) {
    if (operation.name != (GetParam() == Device::cpu() ? "conv" : "matmul")) continue;
    Program program{ctx(), operation.sample(DType::f32, draw), nullptr};
    // On the CPU, gemmet's own kernels have their turns before oneDNN.
    const std::chrono::milliseconds budget{GetParam() == Device::cpu() ? 200 : 5};
    bool has_struck = true;
    // The tuner makes thousands of calls, and soon only repeats itself.
    for (std::size_t spared = 0; has_struck && !HasFailure(); spared += 1 + (spared / 16)) {
      const ScratchFolder folder;
      has_struck = survives_whole(
          program, Failure::internal, spared,
          {.tuning = {.enabled = true, .store = folder / "store", .budget = budget}});
    }
  }
}

TEST_P(VendorFailure, ALostDeviceIsNamedAndAllOwnersEndQuietly) {
  if (GetParam() == Device::cpu()) GTEST_SKIP() << "the CPU cannot be lost";
  for_each_program(ctx(), [&](Program& program) {
    for (std::size_t spared = 0; !HasFailure(); spared += 1 + (spared / 8)) {
      program.reset();
      auto own = std::make_unique<Context>(GetParam());
      Tensor owned = own->empty(DType::f32, {4});
      const VendorFault fault{Failure::device_lost, spared};
      try {
        program.run(*own);
        if (VendorFault::victim().empty()) return;
      } catch (const Error& error) {
        expect_a_cause(error, Failure::device_lost);
      }
      EXPECT_THAT([&] { program.run(*own); },
                  testing::ThrowsMessage<VendorError>(HasSubstr("the device is lost")))
          << "from " << VendorFault::victim() << " on";
      own.reset();
      owned = {};
    }
  });
}

GEMMET_ON_EVERY_DEVICE(VendorFailure);

}  // namespace
}  // namespace gemmet::test
