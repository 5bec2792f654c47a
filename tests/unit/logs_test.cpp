#include <fmt/core.h>

#include <sstream>

#include "lists/list_reader.hpp"
#include "support/device_test.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::tools {
namespace {

using test::refuses;
using test::replaced;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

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
    problems.push_back(fmt::format("{} {}", count, to_text(workload)));
  }
  return problems;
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

TEST(Logs, RecordedCallsOfFormatOne) {
  EXPECT_THAT(problems_in(recorded + "\n      4 " + recorded + "\n"),
              ElementsAre("5 matmul f16 4x5x6 recorded bias+elu"));
  const Workload workload = read(recorded).entries().at(0).workload;
  EXPECT_EQ("gemmet-call 1 " + std::get<Recorded>(workload.shape).text, recorded);
  EXPECT_EQ(workspace_limit_of(workload), 1024);
  EXPECT_THAT(
      std::get<Recorded>(read(recorded, {DType::f64, {}}).entries().at(0).workload.shape).text,
      HasSubstr("b=f64:6x4:1,6:8"));
}

TEST(Logs, ABulletDoesNotSwallowTheCallsUnderIt) {
  EXPECT_THAT(problems_in("- nightly run\n      3 " + command + "\n  # " + command + "\n      2 " +
                          replaced(command, "-m 4", "-m 8") + "\n  " + plain_trace() + "      4 " +
                          recorded),
              ElementsAre("3 matmul f32 4x5x6 TN", "2 matmul f32 8x5x6 TN", "1 matmul f16 4x5x6 NN",
                          "4 matmul f16 4x5x6 recorded bias+elu"));
  EXPECT_THAT([] { read("- run\n  " + command + "\n  " + command + " --beta much"); },
              refuses("log:3", "beta"));
}

TEST(Logs, OutputBeforeACallNeitherHidesNorCountsIt) {
  EXPECT_THAT(problems_in("epoch 3 done" + item + "\n100 images " + command +
                          "\n      2 [rank 0] " + command),
              ElementsAre("9 matmul f64 4x5x6 NT", "3 matmul f32 4x5x6 TN"));
}

TEST(Logs, WhatMayHideCallsGetsOneWarning) {
  const std::string noise = "m,n,k\n1,2,3\n" + std::string(100000, '.') + "\n";
  std::istringstream input{command + "\n" + noise + noise};
  std::ostringstream warnings;
  EXPECT_EQ(read_list(input, "log", {}, warnings).entries().size(), 1);
  EXPECT_EQ(warnings.str(),
            "log:2: a list below a log's calls is not read\n"
            "log:4: a call would be missed in a line this long\n");
}

TEST(Logs, WhatCannotBeExpressedIsCountedAndNamed) {
  const WorkloadList list =
      read(replaced(plain_trace(), "R_16F", "R_8F_E4M3") + plain_trace(" epilogue=EPILOGUE_DRELU") +
           plain_trace(" epilogue=EPILOGUE_DRELU") +
           "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_4_5_6\n" + "7 " +
           replaced(command, "gemm", "gemm_batched") + "\n" + replaced(item, "dgemm", "dtrsm"));
  EXPECT_THAT(list.entries(), testing::IsEmpty());
  EXPECT_THAT(list.skipped(), testing::UnorderedElementsAre(
                                  Pair(HasSubstr("R_8F_E4M3"), 1), Pair(HasSubstr("DRELU"), 2),
                                  Pair(HasSubstr("scaledgemm"), 1),
                                  Pair(HasSubstr("gemm_batched"), 7), Pair(HasSubstr("dtrsm"), 9)));
}

TEST(Logs, ABadCallIsRefusedByLineAndCause) {
  for (const auto& [line, saying] : std::vector<std::pair<std::string, std::string>>{
           {plain_trace().substr(0, 200), "computeDesc"},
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
           {recorded + " colour=red", "colour"},
           {command + std::string(100000, ' '), "longer"}}) {
    EXPECT_THAT([&] { read(fmt::format("{}\n\n{}", command, line)); }, refuses("log:3", saying))
        << line.substr(0, 200);
  }
}

}  // namespace
}  // namespace gemmet::tools
