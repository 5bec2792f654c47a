#include <sstream>

#include "families/convolution.hpp"
#include "families/gemm.hpp"
#include "lists/list_reader.hpp"
#include "support/device_test.hpp"
#include "support/scratch_folder.hpp"

namespace gemmet::tools {
namespace {

using test::refuses;

std::string gemm(const GemmShape& shape, DType dtype = DType::f32, const Epilogue& epilogue = {}) {
  return identity_of(Gemm{shape, dtype, epilogue});
}

class CsvList : public testing::Test {
 protected:
  std::vector<WorkloadList::Entry> read(const std::string& text, const Overrides& overrides = {}) {
    std::istringstream input{text};
    return read_list(input, "list", overrides, warnings).entries();
  }
  /// The identity of the one problem in a list.
  std::string only(const std::string& text, const Overrides& overrides = {}) {
    const auto entries = read(text, overrides);
    EXPECT_EQ(entries.size(), 1) << text;
    return identity_of(*entries.at(0).workload);
  }
  std::ostringstream warnings;
};

TEST_F(CsvList, TakesTheSameRowHoweverItWasSaved) {
  using namespace std::string_literals;
  for (const std::string& text :
       {"m,n,k\n1,2,3\n"s, "m,n,k\r\n1,2,3"s, "m,n,k\r1,2,3\r"s, "\xef\xbb\xbfm,n,k\n1,2,3\n"s,
        "K;M;N\n3;1;2\n;;\n"s, "m\tn\tk\n1\t2\t3\n"s, "# note\n\n\"m\", \"n\" ,k\n 1,\"2\",3.0\n"s,
        "\xff\xfem\0,\0n\0,\0k\0\n\0001\0,\0002\0,\0003\0"s}) {
    EXPECT_EQ(only(text), gemm({1, 2, 3})) << text;
  }
  EXPECT_EQ(warnings.str(), "");
}

TEST_F(CsvList, DecodesUtf16OfEitherOrderAndAnyLength) {
  // A no-break space, and a pair of surrogates that in time straddles two blocks.
  std::u16string text = u"\ufeffname,m,n,k\r\n";
  for (int row = 0; row < 40000; ++row) text += u"\U0001F600,1,\u00a02,3\r\n";
  const auto bytes = [&](bool is_big_endian) {
    std::string all;
    for (const char16_t unit : text) {
      all += static_cast<char>(is_big_endian ? unit >> 8U : unit);
      all += static_cast<char>(is_big_endian ? unit : unit >> 8U);
    }
    return all;
  };
  for (const bool is_big_endian : {false, true}) {
    const auto entries = read(bytes(is_big_endian));
    ASSERT_EQ(entries.size(), 1);
    EXPECT_EQ(identity_of(*entries[0].workload), gemm({1, 2, 3}));
    EXPECT_EQ(entries[0].count, 40000);
  }
  text += std::u16string{0xd800} + u",1,2,3\n";
  EXPECT_THAT([&] { read(bytes(false)); }, refuses("list:40002", "UTF-16"));
}

TEST_F(CsvList, RefusesASizeThatIsCutWithinACharacter) {
  using namespace std::string_literals;
  const std::string whole = "\xff\xfem\0,\0n\0,\0k\0\n\0001\0,\0002\0,\0006\0004\0"s;
  EXPECT_EQ(only(whole), gemm({1, 2, 64}));
  EXPECT_THAT([&] { read(whole.substr(0, whole.size() - 1)); }, refuses("list:2", "k"));
}

TEST_F(CsvList, WarnsOfRowsAboveTheFirstHeader) {
  only("Sizes of 2030, 3 models\nm,n,k\n1,2,3\n");
  EXPECT_EQ(warnings.str(), "");
  for (const std::string header : {"# m,n,k", "M,N,Kdim"}) {
    warnings.str("");
    only(header + "\n1,2,3\n7,8,9\nop,n,c\nrelu,4,5\n");
    EXPECT_EQ(warnings.str(), "list:2: rows above the first header are not read\n");
  }
}

TEST_F(CsvList, ANameMayHoldAnything) {
  const auto entries = read(test::contents_of(GEMMET_DATA_DIR "/names.csv"));
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(identity_of(*entries[0].workload), gemm({48, 64, 24}));
  EXPECT_EQ(identity_of(*entries[1].workload), gemm({40, 64, 24}));
  for (const std::string name :
       {"#", "#N/A", "#qkv", "5\" disk", "\"a, \"\"b\"\"\"", "\"a\r\n\r\n# b\nm,n,k\n\"", "- a",
        "GemmTunableOp_float_NN", "rocblas-bench -f gemm -m 9 -n 9 -k 9"}) {
    EXPECT_EQ(only("name,m,n,k\n" + name + ",1,2,3\n"), gemm({1, 2, 3}));
    EXPECT_EQ(only("m,n,k,name\n1,2,3," + name + '\n'), gemm({1, 2, 3}));
  }
  EXPECT_EQ(warnings.str(), "");
  EXPECT_EQ(only("name\tm\tn\tk\tset\n\t1\t2\t3\t#a\n"), gemm({1, 2, 3}));
  EXPECT_EQ(only("#,m,n,k,\"time\n(us)\",dtype\n#1,1,2,3,,f16\n"), gemm({1, 2, 3}, DType::f16));
}

TEST_F(CsvList, TellsACommentFromARow) {
  for (const char* comment : {"# note", "#note", "####", "## Sizes, large", "# 1, 2", "#,,,",
                              "# name,m,n,k,dtype", "# a,\"quote"}) {
    EXPECT_EQ(only("name,m,n,k\n" + std::string{comment} + "\na,1,2,3\n"), gemm({1, 2, 3}));
  }
  EXPECT_EQ(only("m,n,k\n#4,5,6\n# 4,5,6\n#4,x,6\n####\n1,2,3\n"), gemm({1, 2, 3}));
  EXPECT_EQ(only("dtype,m,n,k\n#f16,4,5,6\n,1,2,3\n"), gemm({1, 2, 3}));
  EXPECT_EQ(warnings.str(), "");
  EXPECT_EQ(only("name,m,n,k\n# of heads,1,2,3\n"), gemm({1, 2, 3}));
  EXPECT_THAT(warnings.str(), testing::StartsWith("list:2: this is read as a row"));
  for (const char* row : {"#1,1,x,3", "#1,1,2", "#1,####,####,####"}) {
    EXPECT_THAT([&] { read("name,m,n,k\na,1,1,1\n" + std::string{row}); }, refuses("list:3"));
  }
}

TEST_F(CsvList, AQuoteThatIsNotClosedSwallowsNoRows) {
  for (const std::string& rows :
       {std::string{"1,2,3,\"a\n4,5,6,b\n"}, std::string{"1,2,3,\"a\n4,5,6,\"b\"\n"},
        "1,2,3,\"a\n" + std::string(100000, '\n') + "\"\n"}) {
    EXPECT_THAT([&] { read("m,n,k,name\n1,1,1,\n" + rows); }, refuses("list:3", "quote"));
  }
  EXPECT_THAT([&] { read("m,n,k,\"name\n1,2,3,a\n"); }, refuses("list:1", "quote"));
  EXPECT_THAT([&] { read("m,n,k,name\n1,1,1,\"a\nb\"\n1,x,1,\n"); }, refuses("list:4", "'x'"));
}

TEST_F(CsvList, TheLeadingDimensionOfOneColumnDoesNotMatter) {
  EXPECT_EQ(only("m,n,k,ldb,ldc\n4,1,6,1,1\n4,1,6,0,9\n4,1,6,,\n"), gemm({4, 1, 6}));
  // It still spaces the matrices of a batch.
  EXPECT_EQ(only("m,n,k,batch,ldc\n4,1,6,2,9\n"),
            gemm({.m = 4, .k = 6, .batch = 2, .stride_c = 9}));
}

TEST_F(CsvList, ReadsEveryColumnOfAGemm) {
  EXPECT_EQ(only("set,m,n,k,trans_a,trans_b,batch,lda,ldb,ldc,dtype,epilogue\n"
                 "train,4,5,6,T,N,7,8,9,10,bf16,bias+gelu_tanh\n"),
            gemm({4, 5, 6, 'T', 'N', 7, 8, 9, 10}, DType::bf16,
                 {.bias = true, .activation = ActivationKind::gelu_tanh}));
  EXPECT_EQ(only("m,n,k,precision\n1,1,1,f32_split\n"), gemm({.precision = Precision::f32_split}));
  EXPECT_THROW(read("m,n,k,precision\n1,1,1,fast\n"), InvalidArgument);
}

TEST_F(CsvList, ReadsEveryColumnOfAConvolution) {
  const std::string text =
      "w,h,c,n,k,s,r,pad_w,pad_h,stride_w,stride_h,dilation,groups,layout\n"
      "20,30,4,2,6,3,5,1,2,3,4,2,2,nchw\n";
  ConvShape right{2, 4, 30, 20, 6, 5, 3, 2, 1, 4, 3, 2, 2, 2, false};
  EXPECT_EQ(only(text), identity_of(Convolution{right}));
  right.channels_last = true;
  EXPECT_EQ(only(text, {DType::f16, true}), identity_of(Convolution{right, DType::f16}));
}

TEST_F(CsvList, NamesAnActivationAsALayerOrInAnEpilogue) {
  for (const auto& [listed, shown] : {std::pair<std::string, std::string>{"silu", "swish"},
                                      {"leaky_relu", "leaky_relu"},
                                      {"hardswish", "hardswish"},
                                      {"hardsigmoid", "hardsigmoid"}}) {
    EXPECT_THAT(only("op,n,c\n" + listed + ",2,3\n"), testing::StartsWith(shown + " f32 2x3"));
    EXPECT_THAT(only("m,n,k,epilogue\n1,2,3,bias_" + listed),
                testing::StartsWith("matmul f32 1x2x3 NN bias+" + shown));
  }
}

TEST_F(CsvList, AHeaderThatFitsTwoKindsOfTableIsOfOne) {
  using testing::StartsWith;
  EXPECT_THAT(only("routine,m,n,k\ngemv,1,2,3\n"), StartsWith("gemv "));
  EXPECT_THAT(only("op,routine,n,c\nrelu,dot,2,3\n"), StartsWith("relu "));
  EXPECT_THAT(only("op,n,c,h,w,k,r,s\nrelu,1,1,1,1,1,1,1\n"), StartsWith("conv "));
  EXPECT_THAT(only("m,n,c,h,w,k,r,s\n1,1,1,1,1,1,1,1\n"), StartsWith("matmul "));
}

TEST_F(CsvList, ReadsArithmetic) {
  const std::string header = "op,n,c,broadcast,dtype\n";
  EXPECT_THAT(only(header + "add,2,3,row,i64\n"), testing::StartsWith("add i64 2x3 row"));
  EXPECT_EQ(only(header + "add,2,3,none,\n"), only("op,n,c\nadd,2,3\n"));
  EXPECT_EQ(warnings.str(), "");
  for (const auto& [row, saying] : {std::pair{"add,2,3,diagonal,", "not one of none, row"},
                                    {"exp,2,3,row,", "exp has one input"},
                                    {"exp,2,3,,i32", "exp cannot be i32"},
                                    {"maximum,2,3,,c64", "maximum cannot be c64"},
                                    {"add,2,3,,i8", "dtype"},
                                    {"relu,2,3,,i32", "dtype"}}) {
    EXPECT_THAT([&] { read(header + row); }, refuses("list:2", saying));
  }
}

TEST_F(CsvList, CountsRepeatsAndKeepsTheOrder) {
  const auto entries = read("m,n,k,lda\n9,9,9,\n1,1,1,\n9,9,9,9\nn,c,h,w,k,r,s\n1,1,1,1,1,1,1\n");
  ASSERT_EQ(entries.size(), 3);
  EXPECT_EQ(identity_of(*entries[0].workload), gemm({9, 9, 9}));
  EXPECT_EQ(entries[0].count, 2);
  EXPECT_EQ(identity_of(*entries[2].workload), identity_of(Convolution{ConvShape{}}));
}

TEST_F(CsvList, WarnsOfAColumnThatItIgnores) {
  read("m,n,k,colour\n1,2,3,red\n");
  EXPECT_EQ(warnings.str(), "list:1: ignoring the column 'colour'\n");
}

TEST_F(CsvList, RefusesABadRowByLineAndColumn) {
  for (const auto& [row, saying] : {std::pair{"1,x,3,,", "n: 'x'"},
                                    {"1,,3,,", "n: ''"},
                                    {"#DIV/0!,2,3,,", "m: '#div/0!'"},
                                    {"#SPILL!,,,,", "m: '#spill!'"},
                                    {"####,2,3,,", "m: '####'"},
                                    {"####,####,####,,", "m: '####'"},
                                    {"#NV,2,3,,", "m: '#nv'"},
                                    {"1,#CALC!,3,,", "n: '#calc!'"},
                                    {"-1,2,3,,", "m: must be 0 or more"},
                                    {"1,2,3.5,,", "k: '3.5'"},
                                    {"1,2,99999999999999999999,,", "too large"},
                                    {"9999999999,9999999999,1,,", "shape"},
                                    {"4,2,3,3,", "lda: must be 4 or more"},
                                    {"1,2,3,,f8", "dtype"},
                                    {"1,2", "has 2 cells"},
                                    {"1,2,3,,,7", "has 6 cells"}}) {
    EXPECT_THAT([&] { read("m,n,k,lda,dtype\n1,1,1,,\n" + std::string{row}); },
                refuses("list:3", saying));
  }
  EXPECT_THAT([&] { read("- run\n  m,n,k\n  1,1,1\n  #N/A,2,3"); }, refuses("list:4", "#n/a"));
  EXPECT_THAT([&] { read("op,n,c,h,w\nmax_pool,2,3,8,8"); }, refuses("list:2", "missing"));
  EXPECT_THAT([&] { read("op,n,c\nsoftmin,2,3"); }, refuses("list:2", "log_softmax"));
  EXPECT_THAT([&] { read("routine,n\nrot,2"); }, refuses("list:2", "trsm"));
  EXPECT_THAT([&] { read("n,c,h,w,k,r,s\n1,1,2,2,1,3,3"); }, refuses("list:2", "does not fit"));
  EXPECT_THAT([&] { read("m,n,k,m\n"); }, refuses("list:1", "twice"));
  EXPECT_THAT([&] { read("1,2,3\n"); }, refuses("list", "no header"));
  EXPECT_THAT([&] { read("m,n,k\n"); }, refuses("list", "no problems"));
  EXPECT_THAT([&] { read("m,n,k,name\n1,2,3," + std::string(100000, 'a')); },
              refuses("list:2", "longer"));
  EXPECT_THROW(read(std::string(100000, 'm')), InvalidArgument);
}

}  // namespace
}  // namespace gemmet::tools
