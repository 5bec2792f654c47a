#include <nlohmann/json.hpp>

#include "support/device_test.hpp"
#include "support/process.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::test {
namespace {

using Json = nlohmann::json;
using testing::HasSubstr;
using testing::MatchesRegex;
using Words = std::vector<std::string>;

class TuneCommand : public DeviceTest {
 protected:
  Outcome command(Words words, const std::string& input = "") {
    words.insert(words.begin(), built("bin/gemmet"));
    words.insert(words.end(), {"--device", to_string(GetParam()), "--budget", "0.1", "--json"});
    return run_program(words, input);
  }

  Outcome program(Words environment) {
    environment.insert(environment.end(), {built("bin/test_layers"), to_string(GetParam())});
    return run_program(environment);
  }

  static std::vector<Json> column(const Outcome& outcome, const char* name) {
    const Json all = Json::parse(outcome.out);
    std::vector<Json> cells;
    for (const Json& row : all.at("rows")) cells.push_back(row.value(name, Json{}));
    return cells;
  }

  ScratchFolder folder;
  std::string store = folder / "store";
};

TEST_P(TuneCommand, ARecordBecomesPlansForTheSameProgram) {
  const std::string record = folder / "record";
  EXPECT_THAT(program({"GEMMET_RECORD=" + record}).out, MatchesRegex("(rule [^\n]+\n){3}[0-9]+\n"));
  const Outcome tuned = command({"tune", record, "--store", store});
  ASSERT_EQ(tuned.status, 0) << tuned.err << tuned.out;
  EXPECT_EQ(column(tuned, "problem").at(0).at("count"), 3);

  const Outcome served = program({"GEMMET_STORE=" + store, "GEMMET_STORE_READ_ONLY=1"});
  EXPECT_THAT(served.out, MatchesRegex("(store [^\n]+\n){3}[0-9]+\n"));
  EXPECT_EQ(served.err, "");
  const Outcome benched = command({"bench", record, "--store", store});
  EXPECT_EQ(benched.status, 0) << benched.out;
  EXPECT_THAT(column(benched, "source"), testing::ElementsAre("store", "store", "store"));
  EXPECT_EQ(column(benched, "plan"), column(tuned, "plan"));
}

TEST_P(TuneCommand, ASecondProcessMeasuresNothingAndGivesTheSameBits) {
  const Words environment{"GEMMET_TUNE=1", "GEMMET_STORE=" + store, "GEMMET_LOG=1"};
  const Outcome first = program(environment);
  EXPECT_THAT(first.out, MatchesRegex("(measured [^\n]+\n){3}[0-9]+\n"));
  EXPECT_THAT(first.err,
              testing::AllOf(HasSubstr("(measured, "), HasSubstr("outer_product: it is not")));
  const std::string stored = contents_of(store);
  const Outcome second = program(environment);
  EXPECT_EQ(second.out, replaced(first.out, "measured ", "store "));
  EXPECT_THAT(second.err,
              testing::AllOf(HasSubstr("(store, "), testing::Not(HasSubstr("measured"))));
  EXPECT_EQ(contents_of(store), stored);
}

TEST_P(TuneCommand, TakesARecordOfFp8) {
  GEMMET_SKIP_ON_AMD("FP8");
  const std::string record =
      "gemmet-call 1 scaled_matmul a=f8_e4m3:16x64:64,1:16 b=f8_e5m2:64x32:1,64:16 "
      "bias=bf16:16x32:0,1:16 out=bf16:16x32:32,1:16 c=f32:16x32:1,0:16 d=f32:16x32:0,1:16 "
      "alpha=host "
      "beta=none activation=identity:0 precision=strict deterministic=1 workspace=1048576\n";
  const Outcome tuned = command({"tune", "-", "--store", store}, record);
  ASSERT_EQ(tuned.status, 0) << tuned.err << tuned.out;
  const Outcome benched = command({"bench", "-", "--store", store}, record);
  EXPECT_EQ(benched.status, 0) << benched.out;
  EXPECT_THAT(column(benched, "source"), testing::ElementsAre("store"));
  EXPECT_EQ(command({"bench", "-", "--dtype", "f32"}, record).status, 0);
}

TEST_P(TuneCommand, BenchWeighsItsTotalByCounts) {
  const Outcome outcome =
      command({"bench", "-", "--tune", "--explain"},
              "100 rocblas-bench -f gemm -m 40 -n 30 -k 20 --beta 1\nrocblas-bench -f axpy -n 4\n"
              "rocblas-bench -f gemm_strided_batched -m 9 -n 8 -k 70 --stride_b 0 --batch 3\n"
              "[Trace][cublasLtMatmul] Adesc=[type=R_32F rows=4 cols=6 ld=6 order=ORDER_ROW] "
              "Bdesc=[type=R_32F rows=6 cols=5 ld=6] "
              "Ddesc=[type=R_32F rows=4 cols=5 ld=7 order=ORDER_ROW] "
              "computeDesc=[computeType=COMPUTE_32F] beta=0\n");
  ASSERT_EQ(outcome.status, 0) << outcome.err << outcome.out;
  const Json all = Json::parse(outcome.out);
  for (const auto& [name, total] :
       {std::pair{"us", "total_us"}, {"baseline_us", "baseline_total_us"}}) {
    const std::vector<Json> times = column(outcome, name);
    EXPECT_NEAR(
        all.at(total),
        (100 * times.at(0).get<double>()) + times.at(1).get<double>() + times.at(2).get<double>(),
        1e-6);
  }
  EXPECT_THAT(column(outcome, "source"), testing::Each("measured"));
  EXPECT_GT(column(outcome, "candidates").at(0).size(), 2);
  EXPECT_EQ(all.at("skipped").at(0).at("count"), 1);
}

TEST_P(TuneCommand, AProblemThatIsTooLargeFailsAlone) {
  const Outcome outcome =
      command({"tune", "-", "--store", store}, "m,n,k\n3000000,3000000,8\n0,1,1\n8,8,8\n");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(column(outcome, "stored"), testing::ElementsAre(false, false, true));
  EXPECT_THAT(column(outcome, "failure").at(0).get<std::string>(), HasSubstr("bytes"));
}

TEST_P(TuneCommand, SaysWhatIsWrongWithTheStoreOrTheInput) {
  const std::string list = "m,n,k\n8,8,8\n";
  EXPECT_EQ(command({"tune", "-"}, list).status, 2);
  EXPECT_EQ(command({"tune", "-", "--store", store}, list + "8,x,8\n").status, 2);
  EXPECT_THAT(command({"bench", "-", "--store", store}, list).err, HasSubstr("cannot be read"));
  EXPECT_FALSE(std::filesystem::exists(store));

  write_file(store, "gemmet tuning store, format 9\n");
  const Outcome newer = command({"tune", "-", "--store", store}, list);
  EXPECT_EQ(newer.status, 1);
  EXPECT_THAT(newer.err, HasSubstr("format 9"));
  write_file(store, "gemmet tuning store, format 1\n\x01\x02");
  const Outcome damaged = command({"tune", "-", "--store", store}, list);
  EXPECT_EQ(damaged.status, 0);
  EXPECT_THAT(damaged.err, HasSubstr(store + ".damaged"));
  EXPECT_THAT(program({"GEMMET_TUNE=maybe"}).err, HasSubstr("GEMMET_TUNE"));
  EXPECT_THAT(program({"GEMMET_RECORD=" + (folder / "no/such")}).err, HasSubstr("GEMMET_RECORD"));
  const Outcome full = program({"GEMMET_RECORD=/dev/full"});
  EXPECT_EQ(full.status, 0);
  EXPECT_THAT(full.err,
              MatchesRegex("gemmet: warning: the file of GEMMET_RECORD will lack[^\n]+\n"));
}

TEST_P(TuneCommand, AFileThatIsNoStoreIsLeftAsItIs) {
  const std::string list = folder / "list.csv";
  write_file(list, "m,n,k\n8,8,8\n");
  for (const Words& words : {Words{"tune", list, "--store", list},
                             {"bench", list, "--tune", "--store", list},
                             {"bench", list, "--store", list},
                             {"tune", list, "--store", folder / ""}}) {
    const Outcome outcome = command(words);
    EXPECT_EQ(outcome.status, 2);
    EXPECT_EQ(outcome.out, "");
    EXPECT_THAT(outcome.err, HasSubstr("is no store"));
  }
  EXPECT_EQ(run_program({"GEMMET_STORE=" + list, built("bin/gemmet"), "tune", list}).status, 2);
  // A program goes on, with its choices in memory.
  const Outcome served = program({"GEMMET_TUNE=1", "GEMMET_STORE=" + list});
  EXPECT_THAT(served.out, MatchesRegex("(measured [^\n]+\n){3}[0-9]+\n"));
  EXPECT_THAT(served.err, HasSubstr("is no store"));
  EXPECT_EQ(contents_of(list), "m,n,k\n8,8,8\n");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator{folder / ""}, {}), 1);
}

TEST_P(TuneCommand, AReadOnlyStoreIsNotTunedInto) {
  const auto read_only = [&](const Words& more) {
    Words words{"GEMMET_STORE_READ_ONLY=1", built("bin/gemmet")};
    words.insert(words.end(), more.begin(), more.end());
    words.insert(words.end(), {"-", "--store", store, "--device", to_string(GetParam())});
    return run_program(words, "m,n,k\n8,8,8\n");
  };
  const Outcome tuned = read_only({"tune"});
  EXPECT_EQ(tuned.status, 2);
  EXPECT_THAT(tuned.err, HasSubstr("GEMMET_STORE_READ_ONLY"));
  EXPECT_EQ(read_only({"bench", "--tune", "--budget", "0.1"}).status, 0);
  EXPECT_FALSE(std::filesystem::exists(store));
}

TEST_P(TuneCommand, OperationsCarryNvtxRanges) {
  const std::string listener = built("lib/libtest_nvtx_listener.so");
  if (!std::filesystem::exists(listener)) GTEST_SKIP() << "the build found no NVTX";
  EXPECT_THAT(program({"NVTX_INJECTION64_PATH=" + listener}).err,
              testing::AllOf(HasSubstr("<plan><copy>"), HasSubstr("<matmul><matmul>"),
                             HasSubstr("<conv>")));
}

GEMMET_ON_CPU_AND_CUDA(TuneCommand);

}  // namespace
}  // namespace gemmet::test
