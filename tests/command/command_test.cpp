#include <cmath>
#include <nlohmann/json.hpp>

#include "support/device_test.hpp"
#include "support/process.hpp"

namespace gemmet::test {
namespace {

using Json = nlohmann::json;
using testing::HasSubstr;
using Words = std::vector<std::string>;

constexpr const char* small_list =
    "m,n,k,trans_a,epilogue\n33,17,65,T,\n64,64,64,N,bias+relu\n33,17,65,T,\n"
    "n,c,h,w,k,r,s,pad\n2,8,12,12,16,3,3,1\n";

Outcome command(const Words& arguments, const std::string& input = "", Words environment = {}) {
  environment.push_back(built("bin/gemmet"));
  environment.insert(environment.end(), arguments.begin(), arguments.end());
  return run_program(environment, input);
}

Json json_of(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return Json::parse(outcome.out);
}

TEST(Command, InfoGivesEachLibrarysVersionOrWhyItHasNone) {
  const Json info = json_of(command({"info", "--json"}));
  EXPECT_EQ(info.at("devices").size(), devices().size());
  for (const char* name : {"cublas", "cublaslt", "cudnn", "rocblas", "openblas", "onednn"}) {
    const Json& library = info.at("libraries").at(name);
    if (library.at("version").is_null()) {
      EXPECT_NE(library.at("reason"), "") << name;
    } else {
      EXPECT_THAT(library.at("version").get<std::string>(),
                  testing::MatchesRegex("[0-9]{1,2}\\.[0-9]{1,2}\\.[0-9]+"));
    }
  }
  EXPECT_THAT(command({"info"}).out, HasSubstr("cpu"));
}

TEST(Command, ProblemsListsTheDistinctOnes) {
  const Json problems = json_of(command({"problems", "-", "--json"}, small_list)).at("problems");
  ASSERT_EQ(problems.size(), 3);
  Json first = problems[0];
  first.merge_patch({{"op", "matmul"},
                     {"dtype", "f32"},
                     {"m", 33},
                     {"n", 17},
                     {"k", 65},
                     {"batch", 1},
                     {"count", 2}});
  EXPECT_EQ(problems[0], first);
  EXPECT_EQ(problems[2].at("op"), "conv");
}

TEST(Command, BadUsageAndBadInputGiveStatusTwo) {
  for (const Words& arguments : {Words{},
                                 {"polish"},
                                 {"problems"},
                                 {"problems", "no-such-file.csv"},
                                 {"problems", "."},
                                 {"bench", "--device", "abacus"},
                                 {"bench", "--dtype", "f7"},
                                 {"bench", "--layout", "hwcn"},
                                 {"bench", "-", "--json"}}) {
    const Outcome outcome = command(arguments, "m,n,k\n1,2,x\n");
    EXPECT_EQ(outcome.status, 2) << testing::PrintToString(arguments);
    EXPECT_EQ(outcome.out, "");
    EXPECT_NE(outcome.err, "");
  }
}

TEST(Command, AnAbsentDeviceIsAFailure) {
  const Outcome outcome = command({"bench", "--device", "cuda:99"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("cuda"));
}

TEST(Command, AProblemThatCannotRunFailsAlone) {
  const Outcome outcome = command({"bench", "-", "--device", "cpu", "--json"},
                                  "m,n,k\n9999999,9999999,1\n4,4,4\n0,4,4\n");
  EXPECT_EQ(outcome.status, 1);
  const Json rows = Json::parse(outcome.out).at("rows");
  EXPECT_EQ(rows.at(0).at("ok"), false);
  EXPECT_EQ(rows.at(1).at("ok"), true);
  EXPECT_EQ(rows.at(2).at("ok"), true);
}

TEST(Loader, ALibraryThatCannotBeUsedIsExplainedAndTheCpuStillWorks) {
  for (const auto& [path, saying] : {std::pair{built("lib/absent.so"), "No such file"},
                                     {"libm.so.6", "lacks the symbol"},
                                     {built("lib/libtest_future_onednn.so"), "major version 99"}}) {
    const Words environment{"GEMMET_ONEDNN_LIBRARY=" + path};
    const Json library =
        json_of(command({"info", "--json"}, "", environment)).at("libraries").at("onednn");
    EXPECT_TRUE(library.at("version").is_null());
    EXPECT_THAT(library.at("reason").get<std::string>(),
                testing::AllOf(HasSubstr(path), HasSubstr(saying)));
    const Json bench =
        json_of(command({"bench", "-", "--device", "cpu", "--json"}, small_list, environment));
    EXPECT_EQ(bench.at("rows").at(2).at("ok"), true);
  }
}

using Bench = DeviceTest;

TEST_P(Bench, ChecksAndTimesEachProblem) {
  GEMMET_SKIP_ON_AMD("conv");
  for (const char* dtype : {"f16", "f32", "f64"}) {
    const Json bench = json_of(command(
        {"bench", "-", "--device", to_string(GetParam()), "--dtype", dtype, "--json"}, small_list));
    EXPECT_EQ(bench.at("device"), to_string(GetParam()));
    ASSERT_EQ(bench.at("rows").size(), 3);
    std::vector<double> speedups;
    for (const Json& row : bench.at("rows")) {
      EXPECT_EQ(row.at("problem").at("dtype"), dtype);
      EXPECT_EQ(row.at("ok"), true);
      EXPECT_EQ(row.at("source"), "rule");
      EXPECT_NE(row.at("plan"), "");
      EXPECT_LT(row.at("error"), 1e-3);
      if (row.at("baseline_us").is_null()) continue;
      speedups.push_back(row.at("baseline_us").get<double>() / row.at("us").get<double>());
    }
    double product = 1;
    for (const double speedup : speedups) product *= speedup;
    ASSERT_EQ(bench.at("geomean_speedup").is_null(), speedups.empty());
    if (speedups.empty()) continue;
    EXPECT_NEAR(std::pow(bench.at("geomean_speedup").get<double>(), speedups.size()) / product, 1,
                1e-9);
  }
}

TEST_P(Bench, CoversEveryBlasRoutine) {
  std::string list = "routine,n,m,inc,offset,dtype\n";
  for (const char* name : {"asum", "nrm2", "iamax", "dot", "dotc", "axpy", "scal", "swap", "copy",
                           "gemv", "ger", "syrk", "trsm"}) {
    list.append(name).append(",70,50,2,1,c64\n").append(name).append(",70,,,,f64\n");
  }
  const Json bench =
      json_of(command({"bench", "-", "--device", to_string(GetParam()), "--json"}, list));
  ASSERT_EQ(bench.at("rows").size(), 26);
  EXPECT_GT(bench.at("copy_gbps"), 0);
  for (const Json& row : bench.at("rows")) {
    EXPECT_EQ(row.at("ok"), true) << row;
    EXPECT_TRUE(row.at("baseline_us").is_number()) << row;
  }
}

TEST_P(Bench, GivesTheShareOfTheCopyRateForSkinnyProducts) {
  const Json bench = json_of(command({"bench", "-", "--device", to_string(GetParam()), "--json"},
                                     "m,n,k\n4,150000,4\n64,64,64\n"));
  const Json& skinny = bench.at("rows").at(0);
  const double rate = skinny.at("gbps");
  EXPECT_NEAR(rate * skinny.at("us").get<double>() * 1e3, 4 * ((2 * 600'000) + 16), 1e-3);
  EXPECT_TRUE(bench.at("rows").at(1).at("gbps").is_null());
  EXPECT_NEAR(bench.at("geomean_copy_share"), rate / bench.at("copy_gbps").get<double>(), 1e-9);
}

TEST_P(Bench, CoversEveryLayer) {
  GEMMET_SKIP_ON_AMD("layers");
  std::string list = "op,n,c,h,w,window\n";
  for (const char* name :
       {"relu", "silu", "leaky_relu", "hardswish", "hardsigmoid", "copy", "transpose", "fill",
        "max_pool", "avg_pool", "global_max_pool", "global_avg_pool", "softmax", "log_softmax",
        "layer_norm", "rms_norm", "batch_norm"}) {
    list.append(name).append(",2,5,6,7,2\n");
  }
  const Json bench =
      json_of(command({"bench", "-", "--device", to_string(GetParam()), "--json"}, list));
  ASSERT_EQ(bench.at("rows").size(), 17);
  for (const Json& row : bench.at("rows")) {
    EXPECT_EQ(row.at("ok"), true) << row;
    EXPECT_GT(row.at("gbps"), 0) << row;
    EXPECT_TRUE(row.at("gflops").is_null()) << row;
  }
}

TEST_P(Bench, CoversArithmeticAndTimesItAgainstACopy) {
  GEMMET_SKIP_ON_AMD("arithmetic");
  const Json bench = json_of(command({"bench", "-", "--device", to_string(GetParam()), "--json"},
                                     "op,n,c,h,broadcast,dtype\n"
                                     "add,10,30,1,,f32\nsubtract,10,30,1,row,i64\n"
                                     "multiply,10,30,1,column,c64\ndivide,10,30,1,scalar,i32\n"
                                     "divide,10,30,3,row,f16\ndivide,10,30,1,none,i32\n"
                                     "maximum,10,30,3,column,bf16\nminimum,10,30,1,scalar,f64\n"
                                     "exp,10,30,1,,f16\nlog,10,30,1,,bf16\n"
                                     "sqrt,10,30,1,,f32\nrsqrt,10,30,1,,f64\n"));
  const Json& rows = bench.at("rows");
  ASSERT_EQ(rows.size(), 12);
  for (const Json& row : rows) {
    EXPECT_EQ(row.at("ok"), true) << row;
    EXPECT_LT(row.at("error").get<double>(), 1e-2) << row;
    EXPECT_TRUE(row.at("baseline_us").is_number()) << row;
  }
  const std::array bytes{900 * 4, 630 * 8, 610 * 8, 600 * 4};
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    EXPECT_NEAR(rows[i].at("gbps").get<double>() * rows[i].at("us").get<double>() * 1e3, bytes[i],
                1e-6);
  }
}

TEST_P(Bench, PrintsATableAndNoProgressOffATerminal) {
  GEMMET_SKIP_ON_AMD("conv");
  const Outcome outcome = command({"bench", "-", "--device", to_string(GetParam())}, small_list);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.out, HasSubstr("Geomean speedup"));
  EXPECT_EQ(outcome.err, "");
}

GEMMET_ON_EVERY_DEVICE(Bench);

}  // namespace
}  // namespace gemmet::test
