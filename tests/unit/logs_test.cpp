#include <fmt/core.h>

#include <sstream>

#include "lists/list_reader.hpp"
#include "support/device_test.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::tools {
namespace {

using test::contents_of;
using test::refuses;
using test::replaced;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;
using testing::StartsWith;

WorkloadList read(const std::string& text, const Overrides& overrides = {}) {
  std::istringstream input{text};
  std::ostringstream warnings;
  return read_list(input, "log", overrides, warnings);
}

/// Each problem as "count text".
std::vector<std::string> problems_in(const std::string& text) {
  const WorkloadList list = read(text);
  std::vector<std::string> problems;
  for (const auto& [workload, count] : list.entries()) {
    problems.push_back(fmt::format("{} {}", count, to_text(*workload)));
  }
  return problems;
}

std::string recorded_text(const Workload& workload) {
  const Fields fields = workload.fields();
  EXPECT_EQ(fields.back().key, "call");
  return std::get<std::string>(fields.back().value);
}

std::string warnings_of(const std::string& text) {
  std::istringstream input{text};
  std::ostringstream warnings;
  read_list(input, "log", {}, warnings);
  return warnings.str();
}

/// That it has these problems, and nothing to skip or to warn of.
void expect_whole(const std::string& text, const std::vector<std::string>& problems) {
  SCOPED_TRACE(text.substr(0, 2000));
  EXPECT_EQ(problems_in(text), problems);
  EXPECT_THAT(read(text).skipped(), IsEmpty());
  EXPECT_EQ(warnings_of(text), "");
}

std::string trace(const std::string& a, const std::string& b, const std::string& d,
                  const std::string& compute = "",
                  const std::string& rest = "beta=0 outOfPlace=0") {
  return fmt::format(
      "[2030-01-02 03:04:05][cublasLt][7][Trace][cublasLtHSHMatmul] A=0X10 Adesc=[type=R_16F {}] "
      "B=0X20 "
      "Bdesc=[type=R_16F {}] C=0X30 Cdesc=[type=R_16F {}] D=0X30 Ddesc=[type=R_16F {}] "
      "computeDesc=[computeType=COMPUTE_32F scaleType=R_32F{}] algo=[algoId=1] {} stream=0X0\n",
      a, b, d, d, compute, rest);
}

std::string plain_trace(const std::string& compute = "",
                        const std::string& rest = "beta=0 outOfPlace=0") {
  return trace("rows=4 cols=6 ld=4", "rows=6 cols=5 ld=6", "rows=4 cols=5 ld=4", compute, rest);
}

const std::string command =
    "./rocblas-bench -f gemm -r f32_r --transposeA T --transposeB N -m 4 -n 5 -k 6";
const std::string item =
    "- { rocblas_function: \"rocblas_dgemm\", transA: 'N', transB: 'T', M: 4, N: 5, K: 6, "
    "call_count: 9 }";
const std::string recorded =
    "gemmet-call 1 matmul a=f16:5x6:6,1:16 b=f16:6x4:1,6:2 bias=f16:5x4:0,1:16 out=f16:5x4:4,1:16 "
    "alpha=host "
    "beta=none activation=elu:1.5 precision=strict deterministic=1 workspace=1024";

const std::string lt_command =
    "hipblaslt-bench --api_method c -m 4 -n 5 -k 6 --lda 6 --ldb 6 --ldc 4 --ldd 4  --stride_a 0 "
    "--stride_b 0 --stride_c 0 --stride_d 0 --alpha 1.000000 --beta 0.000000 --transA T --transB N "
    "--batch_count 1 --scaleA 0 --scaleB 0  --a_type bf16_r --b_type bf16_r --c_type bf16_r "
    "--d_type bf16_r --scale_type f32_r --bias_type f32_r --compute_type f32_r --algo_method index "
    "--solution_index 77 --activation_type none --any_stride --cold_iters 0 --iters 0";
const std::string lt_item =
    "- { function: matmul, M: 4, N: 5, K: 6, transA: N, transB: T, gradient: false, bias_vector: "
    "true, a_type: f16_r, b_type: f16_r, d_type: f16_r, compute_type: c_f32_r, iters: 0, "
    "call_count: 2 }";

struct Sample {
  std::string line;
  std::int64_t count;
  std::string problem;

  std::string times(std::int64_t factor) const {
    return fmt::format("{} matmul {}", factor * count, problem);
  }
};

/// A call of each format.
std::vector<Sample> samples() {
  return {{replaced(plain_trace("", "beta=1 outOfPlace=0"), "\n", ""), 1, "f16 4x5x6 NN beta"},
          {"GemmTunableOp_Half_TN,tn_40_50_60_ld_64_60_400", 1, "f16 40x50x60 TN ld 64,60,400"},
          {"GemmAndBiasTunableOp_float_NN,nn_4_5_60,Default,0.01", 1, "f32 4x5x60 NN bias"},
          {command + "0 --beta 1 --ldc 400", 1, "f32 4x5x60 TN ld 60,60,400 beta"},
          {item, 9, "f64 4x5x6 NT"},
          {lt_command, 1, "bf16 4x5x6 TN"},
          {lt_item, 2, "f16 4x5x6 NT bias"},
          {recorded, 1, "f16 4x5x6 recorded bias+elu"}};
}

TEST(Logs, CublasltsTrace) {
  EXPECT_THAT(
      problems_in("loading\nm,n,k\n" + plain_trace() + "loss 1,2,3\n" + std::string(100000, '.') +
                  "\n" + replaced(plain_trace(), "[Trace]", "[Api]") + "step 2: " + plain_trace()),
      ElementsAre("2 matmul f16 4x5x6 NN"));
  EXPECT_THAT(
      problems_in(trace("rows=6 cols=4 ld=8 batchCount=3",
                        "rows=6 cols=5 ld=6 batchCount=3 stridedBatchOffset=30",
                        "rows=4 cols=5 ld=4 batchCount=3 stridedBatchOffset=20",
                        " transa=OP_T epilogue=EPILOGUE_GELU_BIAS") +
                  trace("rows=4 cols=6 ld=6 order=ORDER_ROW", "rows=6 cols=5 ld=6",
                        "rows=4 cols=5 ld=5 order=ORDER_ROW") +
                  plain_trace("", "beta=? outOfPlace=0") + plain_trace("", "beta=1 outOfPlace=1") +
                  replaced(plain_trace(), "Ddesc=[type=R_16F", "Ddesc=[type=R_32F") +
                  replaced(replaced(plain_trace(), "R_16F", "R_32F"), "COMPUTE_32F",
                           "COMPUTE_32F_FAST_TF32")),
      ElementsAre("1 matmul f16 4x5x6 TN batch 3 ld 8,6,4 strides 0,30,20 bias+gelu_tanh",
                  "1 matmul f16 4x5x6 TN by rows", "1 matmul f16 4x5x6 NN beta",
                  "1 matmul f16 4x5x6 NN residual", "1 matmul f16 4x5x6 NN to f32",
                  "1 matmul f32 4x5x6 NN tf32"));
}

TEST(Logs, TunableOpsFiles) {
  const std::string file =
      "Validator,PT_VERSION,2.9.0\nGemmTunableOp_Half_TN,tn_4_5_6,Gemm_Rocblas_7,inf\n"
      "GemmTunableOp_Half_TN,tn_4_5_6_ld_6_6_4\nGemmAndBiasTunableOp_tf32_NN,nn_4_5_6_ld_9_6_4\n"
      "GemmStridedBatchedTunableOp_c10::complex<float>_NT,nt_4_5_6_B_7_ld_4_5_4,Default,0.01\n";
  for (const std::string& text :
       {file, "\xef\xbb\xbf" + replaced(replaced(file, ",", ";"), "\n", "\r\n\r\n")}) {
    EXPECT_THAT(problems_in(text),
                ElementsAre("2 matmul f16 4x5x6 TN", "1 matmul f32 4x5x6 NN ld 9,6,4 tf32 bias",
                            "1 matmul c64 4x5x6 NT batch 7"));
  }
}

TEST(Logs, RocblassCommands) {
  EXPECT_THAT(
      problems_in(
          "#!/bin/sh\n     12 /opt/bin" + command.substr(1) + " --alpha -1 -i 50\n" + command +
          " --lda 6 -v\n" +
          "rocblas-bench -f gemm_ex -r h -m 4 -n 5 -k 6 --beta -1.0 --compute_type s; touch x\n"
          "rocblas-bench -f gemm_strided_batched_ex -m 4 -n 5 -k 6 --a_type bf16_r --b_type bf16_r "
          "--c_type f32_r "
          "--d_type f32_r --stride_b 0 --batch 2\n"),
      ElementsAre("13 matmul f32 4x5x6 TN", "1 matmul f16 4x5x6 NN beta",
                  "1 matmul bf16 4x5x6 NN batch 2 strides 24,0,20 to f32"));
}

TEST(Logs, RocblassProfileInEitherStyleOfYaml) {
  EXPECT_THAT(problems_in("---\n" + item + "\n  done\n" + replaced(item, " M:", "\n    M:") +
                          "\n- rocblas_function: rocblas_gemm_ex\n  M: 4\n  N: 5\n  K: 6\n  "
                          "a_type: f16_r\n  beta: 2\n  iters: 3\n"),
              ElementsAre("18 matmul f64 4x5x6 NT", "3 matmul f16 4x5x6 NN beta"));
}

TEST(Logs, HipblasltsCommands) {
  const auto with = [](const std::string& options) { return lt_command + ' ' + options + '\n'; };
  expect_whole(
      with("--bias_vector --bias_source d --activation_type gelu") +
          with("--batch_count 3 --stride_a 24 --stride_d 20 --beta 1 --d_type f32_r") +
          "/opt/rocm/bin/hipblaslt-bench -m 1 -n 2 -k 3 --activation_type relu -v\n"
          "hipblaslt-bench --sizem=1 --sizen=2 --sizek=3 -r f32_r --compute_type xf32_r\n"
          "hipblaslt-bench -m 1 -n 2 -k 3 --precision f32_r --compute_type f32_r\n",
      {"1 matmul bf16 4x5x6 TN bias+gelu_tanh",
       "1 matmul bf16 4x5x6 TN batch 3 strides 24,0,20 beta to f32", "1 matmul f16 1x2x3 NN relu",
       "1 matmul f32 1x2x3 NN tf32", "1 matmul f32 1x2x3 NN"});
  for (const auto& [options, reason] : {std::pair{"--a_type f8_r", "f8_r"},
                                        {"--gradient", "gradient"},
                                        {"--use_e --lde 4", "use_e"},
                                        {"--scaleA 2", "scaleA"},
                                        {"--scaleAlpha_vector", "scaleAlpha_vector"},
                                        {"--grouped_gemm -m 8", "grouped_gemm"},
                                        {"--activation_type clamp", "clamp"}}) {
    EXPECT_THAT(read(with(options)).skipped(), ElementsAre(Pair(HasSubstr(reason), 1)));
  }
}

TEST(Logs, ACommandGoesOnAfterABackslashAndEndsWhereAShellWouldEndIt) {
  expect_whole(replaced(command, " --transposeA", " \\\n  --transposeA") + " \\\n--beta 1\n" +
                   command + " # -k 7\n" + command + "| head -n 1\n" + command + ">out 2>&1\n",
               {"1 matmul f32 4x5x6 TN beta", "3 matmul f32 4x5x6 TN"});
}

TEST(Logs, TunableOpsOwnCopyOfACallIsNotCountedAgain) {
  expect_whole("GemmTunableOp_Half_TN,tn_4_5_6,Default,0.01," + lt_item + "\n",
               {"1 matmul f16 4x5x6 TN"});
}

TEST(Logs, OutputInsideTunableOpsNameDoesNotHideTheCall) {
  expect_whole("GemmTunableOp_Half_TN step 2,tn_4_5_6\n", {"1 matmul f16 4x5x6 TN"});
}

TEST(Logs, FilesAsUsersHaveThem) {
  expect_whole(contents_of(GEMMET_DATA_DIR "/one_column.csv"),
               {"1 matmul f32 48x1x24 TT batch 100", "1 matmul f32 48x64x24 NN"});
  expect_whole(contents_of(GEMMET_DATA_DIR "/amd_commands.log"),
               {"1 matmul f32 48x64x24 NN", "1 matmul f16 96x32x40 NT"});
  expect_whole(contents_of(GEMMET_DATA_DIR "/prefixed.log"),
               {"1 matmul f32 48x64x24 NN", "1 matmul f32 40x64x24 NN"});
}

TEST(Logs, TheLeadingDimensionOfOneColumnDoesNotMatter) {
  expect_whole(
      "GemmTunableOp_Half_NN,nn_4_1_6_ld_4_1_1\nGemmTunableOp_Half_NN,nn_4_1_6_ld_4_9_9\n" +
          trace("rows=4 cols=6 ld=4", "rows=6 cols=1 ld=1", "rows=4 cols=1 ld=1") +
          "GemmTunableOp_Half_TT,tt_1_5_1_ld_0_1_1\n" +
          trace("rows=1 cols=6 ld=1 order=ORDER_ROW", "rows=6 cols=5 ld=6",
                "rows=1 cols=5 ld=1 order=ORDER_ROW") +
          // That of one row is the step between its elements.
          "GemmTunableOp_Half_NN,nn_1_5_6_ld_3_6_1\n",
      {"3 matmul f16 4x1x6 NN", "1 matmul f16 1x5x1 TT", "1 matmul f16 1x5x6 TN by rows",
       "1 matmul f16 1x5x6 NN ld 3,6,1"});
}

TEST(Logs, ALaunchersPrefixNeitherHidesNorCountsACall) {
  for (const Sample& sample : samples()) {
    for (const std::string prefix : {"[rank0]: ",
                                     "[default3]:",
                                     "[1,2]<stdout>:",
                                     "[2] ",
                                     "12: ",
                                     " 3: ",
                                     "node-1: ",
                                     "web-1  | ",
                                     "#8 1.250 ",
                                     "2030-01-02T03:04:05.678Z ",
                                     "2030-01-02 03:04:05,678 INFO ",
                                     "20300102 03:04:05 ",
                                     "1893553445 ",
                                     "1893553445.25 ",
                                     "     7\t",
                                     "0 ",
                                     "+ mpirun -n 2 ",
                                     "\x1b[36m(Worker pid=7)\x1b[0m",
                                     "epoch 1, loss 0.5, {'a': 1} ",
                                     "#### 40% "}) {
      expect_whole(prefix + sample.line + "\x1b[0m\n" + sample.line + '\n', {sample.times(2)});
    }
  }
}

TEST(Logs, CountsOfUniqMultiply) {
  for (const Sample& sample : samples()) {
    for (const auto& [prefix, count] : {std::pair{"      3 ", 3},
                                        {"   3 ", 3},
                                        {"3 ", 3},
                                        {"     12 [rank0]: ", 12},
                                        {"      2  3: ", 2},
                                        {"12345678 rank 0: ", 12345678},
                                        {"      2       3 ", 6}}) {
      expect_whole(prefix + sample.line + '\n', {sample.times(count)});
    }
  }
}

TEST(Logs, EveryCallOnALineIsRead) {
  for (const Sample& first : samples()) {
    for (const Sample& second : samples()) {
      for (const std::string between : {"", " ", "[rank1]: "}) {
        const std::string line = "      2 " + first.line + between + second.line + "\n\n";
        expect_whole(line, first.line == second.line
                               ? std::vector{first.times(4)}
                               : std::vector{first.times(2), second.times(2)});
      }
    }
  }
}

TEST(Logs, CallsAreReadInLinesOfAnyLength) {
  for (const Sample& sample : samples()) {
    // The pieces part at every place in a call.
    std::string line = "      2 " + std::string(100000, '.');
    for (std::size_t gap = 1; gap <= 1000; ++gap) line += sample.line + std::string(gap, ' ');
    expect_whole(
        fmt::format("{0}\n{1}{0}\n# {1}\n{2}\n", std::string(100000, '.'), line, sample.line),
        {sample.times(2001)});
  }
}

TEST(Logs, ACutLastLineCostsOnlyItself) {
  for (const Sample& sample : samples()) {
    for (std::size_t size = 1; size < sample.line.size(); ++size) {
      const std::string log = sample.line + '\n' + sample.line.substr(0, size);
      const std::vector<std::string> problems = problems_in(log);
      // It may have lost nothing that matters.
      if (problems == std::vector{sample.times(2)}) continue;
      EXPECT_THAT(problems, ElementsAre(sample.times(1))) << log;
      EXPECT_THAT(warnings_of(log), StartsWith("log:2: ")) << log;
    }
    EXPECT_THAT(problems_in(sample.line + '\n' + sample.line), ElementsAre(sample.times(2)));
  }
  EXPECT_THAT(warnings_of(item + '\n' + command), HasSubstr("taken to be whole"));
  // A later run may add to the file.
  const std::string cut = plain_trace().substr(0, plain_trace().find(" beta"));
  EXPECT_THAT(problems_in(cut + plain_trace()), ElementsAre("1 matmul f16 4x5x6 NN"));
  EXPECT_THAT(warnings_of(cut + plain_trace()), HasSubstr("cut short"));
}

TEST(Logs, WhatIsNoCallIsPassedOver) {
  for (const std::string line :
       {"$ rocblas-bench --help", "hipblaslt-bench --version", "rocblas-bench --yaml list.yaml",
        "bash: rocblas-bench: command not found", "ls rocblas-bench.log -l", "no rocblas_function",
        "error in function: matmul", "grep gemmet-call record", "Validator,PT_VERSION,2.9.0",
        "finding fastest for GemmTunableOp_Half_TN(tn_4_5_6) out of 3 candidates",
        "GemmTunableOp_Half_TN(tn_4_5_6) -> Default,0.01",
        "ResultEntry found for GemmTunableOp_Half_TN,tn_4_5_6", "a \"quote", "config {"}) {
    expect_whole(fmt::format("{0}\n{1}\n{0}\n", line, command), {"1 matmul f32 4x5x6 TN"});
  }
}

TEST(Logs, ATableAboveTheCallsDoesNotSpoilThem) {
  const std::string log = "m,n,k\nwarming up\n\"open\n" + command + '\n' + command + '\n';
  EXPECT_THAT(problems_in(log), ElementsAre("2 matmul f32 4x5x6 TN"));
  EXPECT_THAT(warnings_of(log), StartsWith("log:2: row: "));
}

TEST(Logs, AReleasedRecordIsReadWhole) {
  const std::string record = contents_of(GEMMET_DATA_DIR "/record.txt");
  const WorkloadList list = read(record);
  std::string again;
  for (const auto& [workload, count] : list.entries()) {
    again += "gemmet-call 1 " + recorded_text(*workload) + '\n';
  }
  EXPECT_EQ(list.entries().size(), 9);
  EXPECT_EQ(again, record);
}

TEST(Logs, RecordedCallsOfFormatOne) {
  EXPECT_THAT(problems_in(recorded + "\n      4 " + recorded + "\n"),
              ElementsAre("5 matmul f16 4x5x6 recorded bias+elu"));
  const auto workload = read(recorded).entries().at(0).workload;
  EXPECT_EQ("gemmet-call 1 " + recorded_text(*workload), recorded);
  EXPECT_EQ(workload->workspace_limit(), 1024);
  EXPECT_THAT(recorded_text(*read(recorded, {DType::f64, {}}).entries().at(0).workload),
              HasSubstr("b=f64:6x4:1,6:8"));
}

TEST(Logs, ABulletDoesNotSwallowTheCallsUnderIt) {
  EXPECT_THAT(problems_in("- nightly run\n      3 " + command + "\n  # " + command + "\n      2 " +
                          replaced(command, "-m 4", "-m 8") + "\n  " + plain_trace() + "      4 " +
                          recorded),
              ElementsAre("3 matmul f32 4x5x6 TN", "2 matmul f32 8x5x6 TN", "1 matmul f16 4x5x6 NN",
                          "4 matmul f16 4x5x6 recorded bias+elu"));
  EXPECT_THAT(warnings_of("- run\n  a: " + command + "\n  b: " + command + " --beta much\n"),
              StartsWith("log:3: a call is skipped: beta"));
}

TEST(Logs, OutputBeforeACallNeitherHidesNorCountsIt) {
  EXPECT_THAT(problems_in("epoch 3 done" + item + "\n100 images " + command +
                          "\n      2 [rank 0] " + command),
              ElementsAre("9 matmul f64 4x5x6 NT", "3 matmul f32 4x5x6 TN"));
}

TEST(Logs, AListBelowACallGetsOneWarning) {
  EXPECT_EQ(warnings_of(command + "\nm,n,k\n1,2,3\nm,n,k\n"),
            "log:2: a list below a log's calls is not read\n");
  EXPECT_EQ(warnings_of("m,n,k\n1,2,3\n" + command + "\n4,5,6\n"),
            "log:4: a list below a log's calls is not read\n");
}

TEST(Logs, WhatCannotBeExpressedIsCountedAndNamed) {
  const WorkloadList list =
      read(replaced(plain_trace(), "R_16F", "R_8F_E4M3") + plain_trace(" epilogue=EPILOGUE_DRELU") +
           plain_trace(" epilogue=EPILOGUE_DRELU") +
           "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_4_5_6\n" + "7 " +
           replaced(command, "gemm", "gemm_batched") + "\n" + replaced(item, "dgemm", "dtrsm"));
  EXPECT_THAT(list.entries(), IsEmpty());
  EXPECT_THAT(list.skipped(), testing::UnorderedElementsAre(
                                  Pair(HasSubstr("R_8F_E4M3"), 1), Pair(HasSubstr("DRELU"), 2),
                                  Pair(HasSubstr("scaledgemm"), 1),
                                  Pair(HasSubstr("gemm_batched"), 7), Pair(HasSubstr("dtrsm"), 9)));
}

TEST(Logs, ABadCallIsNamedByLineAndCauseAndCostsOnlyItself) {
  for (const auto& [line, saying] : std::vector<std::pair<std::string, std::string>>{
           {plain_trace().substr(0, 200), "computeDesc"},
           {plain_trace().substr(0, plain_trace().find(" beta")), "beta"},
           {replaced(plain_trace(), "rows=6", "rows=x"), "Bdesc: rows"},
           {replaced(plain_trace(), "rows=6", "rows=3"), "size of the product"},
           {replaced(plain_trace(), "ld=6", "ld=2"), "ldb"},
           {"GemmTunableOp_Half_TN,tn_4_5", "k: ''"},
           {"GemmTunableOp_Half_TN", "params"},
           {replaced(command, "-m 4", "-m -4"), "m: must be 0"},
           {replaced(command, "A T", "A \x1b"), "transposeA: '?'"},
           {command + " --beta much", "beta"},
           {item.substr(0, 60), "YAML"},
           {replaced(item, "9", "0"), "call_count"},
           {replaced(recorded, "call 1", "call 2"), "format"},
           {replaced(recorded, "6x4:1", "7x4:1"), "rows"},
           {replaced(recorded, "4,1:16 alpha", "0,1:16 alpha"), "repeats"},
           {replaced(recorded, " beta", " colour=red beta"), "colour"},
           {replaced(lt_command, "-k 6", ""), "k: ''"},
           {"[rank0]: - rocblas_function: rocblas_sgemm", "m: ''"}}) {
    SCOPED_TRACE(line);
    const std::string log = fmt::format("{0}\n\n{1}\n{0}\n", command, line);
    EXPECT_THAT(problems_in(log), ElementsAre("2 matmul f32 4x5x6 TN"));
    EXPECT_THAT(read(log).skipped(), ElementsAre(Pair(HasSubstr("cannot be read"), 1)));
    EXPECT_THAT(warnings_of(log), testing::AllOf(StartsWith("log:3: "), HasSubstr(saying)));
    EXPECT_THAT([&] { read('\n' + line + '\n'); }, refuses("log:2", saying));
  }
}

TEST(Logs, ManyBadCallsAreAllCountedAndFewAreNamed) {
  std::string log = command + '\n';
  for (int line = 0; line < 100; ++line) log += "rocblas-bench -f gemm -m $M\n";
  EXPECT_THAT(read(log).skipped(), ElementsAre(Pair(testing::_, 100)));
  EXPECT_EQ(std::ranges::count(warnings_of(log), '\n'), 21);
}

TEST(Logs, Utf16JoinedToUtf8GetsAWarning) {
  std::string wide = "\xff\xfe";
  for (const char letter : command + '\n') wide += {letter, '\0'};
  EXPECT_THAT(warnings_of(command + '\n' + wide + '\n' + command + '\n'),
              StartsWith("log:2: lines with NUL bytes"));
}

TEST(Logs, ACommandWithoutSizesIsCounted) {
  EXPECT_THAT(read(command + "\nhipblaslt-bench -r f16_r --transA T\n").skipped(),
              ElementsAre(Pair(testing::_, 1)));
}

}  // namespace
}  // namespace gemmet::tools
