// What the rest of the process does changes no bit of the CPU's results.

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <gemmet/gemmet.hpp>
#include <thread>

#include "support/process.hpp"
#include "support/scratch_folder.hpp"
#include "vendor/onednn.hpp"

namespace gemmet::test {
namespace {

using Words = std::vector<std::string>;

bool has_sanitizer() { return dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace") != nullptr; }

bool can_preload(const std::string& library) {
  return run_program({"LD_PRELOAD=" + library, "true"}).err.empty();
}

std::string run_host(const Words& scene, Words words) {
  // Three threads on any machine, so that work is cut into parts, and unevenly.
  words.insert(words.begin(), {"OMP_NUM_THREADS=3", "OMP_WAIT_POLICY=passive",
                               "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0"});
  words.push_back(built("bin/test_host"));
  words.insert(words.end(), scene.begin(), scene.end());
  const Outcome outcome = run_program(words);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.err, "");
  return outcome.out;
}

/// A store that gives oneDNN the host's calls with 37 rows or filters, which the rules would not.
class OnednnStore {
 public:
  OnednnStore() {
    run_host({"alone"}, {"GEMMET_TUNE=1", "GEMMET_STORE=" + path()});
    std::istringstream tuned{contents_of(path())};
    std::string kept;
    for (std::string line; std::getline(tuned, line);) {
      if (line.find('\t') == line.npos) kept += line + '\n';
      if (line.find(":37x") == line.npos) continue;
      // The first three fields are the key.
      const std::size_t choice = line.find('\t', line.find(":37x"));
      kept += line.substr(0, choice) + "\tonednn\t1.00\t1.00\n";
    }
    write_file(path(), kept);
  }

  std::string path() const { return folder_ / "store"; }

 private:
  ScratchFolder folder_;
};

std::string hash_of(const Words& scene, Words words = {}) {
  static const OnednnStore store;
  words.insert(words.begin(), {"GEMMET_STORE=" + store.path(), "GEMMET_STORE_READ_ONLY=1"});
  return run_host(scene, words);
}

class Host : public testing::Test {
 protected:
  static void expect_no_change_from(const std::string& library) {
    const std::string alone = hash_of({"alone"});
    EXPECT_EQ(hash_of({"alone"}, {"LD_PRELOAD=" + built(library)}), alone);
    EXPECT_EQ(hash_of({"load", built(library)}), alone);
  }
};

TEST_F(Host, AnotherBlasTakesNoCall) {
  if (has_sanitizer()) GTEST_SKIP() << "a sanitizer forbids RTLD_DEEPBIND";
  expect_no_change_from("other/libopenblas.so.0");
  expect_no_change_from("other/libscipy_openblas.so");
}

TEST_F(Host, AnotherOnednnTakesNoCall) {
  if (!vendor::onednn::is_present()) GTEST_SKIP() << "oneDNN is absent";
  if (has_sanitizer()) GTEST_SKIP() << "a sanitizer forbids RTLD_DEEPBIND";
  expect_no_change_from("other/libdnnl.so.2");
  expect_no_change_from("other/libdnnl.so.3");
}

TEST_F(Host, OpenMPsThreadCountChangesNoBit) {
  EXPECT_EQ(hash_of({"set", "omp_set_num_threads"}), hash_of({"alone"}));
}

TEST_F(Host, ItsOwnOpenBlasThreadCountChangesNoBit) {
  if (!can_preload("libopenblas.so.0")) GTEST_SKIP() << "there is no shared OpenBLAS";
  EXPECT_EQ(hash_of({"set", "openblas_set_num_threads"}, {"LD_PRELOAD=libopenblas.so.0"}),
            hash_of({"alone"}));
}

TEST_F(Host, OnednnsDefaultMathModeChangesNoBit) {
  if (!vendor::onednn::is_present()) GTEST_SKIP() << "oneDNN is absent";
  const std::string strict = hash_of({"alone"});
  EXPECT_EQ(hash_of({"alone"}, {"ONEDNN_DEFAULT_FPMATH_MODE=BF16"}), strict);
  EXPECT_EQ(hash_of({"alone"}, {"DNNL_DEFAULT_FPMATH_MODE=ANY"}), strict);
  // Only a processor with AMX acts on the mode. On any, oneDNN logs it unless it is strict.
  const std::string log =
      hash_of({"alone"}, {"ONEDNN_DEFAULT_FPMATH_MODE=BF16", "ONEDNN_VERBOSE=1"});
  EXPECT_THAT(log, testing::HasSubstr(",convolution,"));
  EXPECT_THAT(log, testing::HasSubstr(",matmul,"));
  EXPECT_THAT(
      log, testing::Not(testing::ContainsRegex(",(convolution|matmul),[^\n]*fpmath[a-z_:]*bf16")));
}

TEST_F(Host, HundredsOfCallersGetTheBitsOfOne) {
  EXPECT_EQ(hash_of({"crowd", "300"}), hash_of({"alone"}));
}

TEST_F(Host, AChildComputesThoughOtherThreadsWereInCalls) {
  if (has_sanitizer()) GTEST_SKIP() << "a sanitizer's own locks do not all survive fork";
  EXPECT_EQ(hash_of({"fork", "25"}), hash_of({"alone"}));
}

/// conda-forge puts this runtime in libgomp's place. It has handlers of its own for `fork`.
TEST_F(Host, AChildComputesUnderLlvmsOpenMP) {
  if (has_sanitizer()) GTEST_SKIP() << "a sanitizer's own locks do not all survive fork";
  if (!can_preload("libomp.so.5")) GTEST_SKIP() << "LLVM's OpenMP is absent";
  EXPECT_EQ(hash_of({"fork", "25"}, {"LD_PRELOAD=libomp.so.5"}), hash_of({"alone"}));
}

/// A host may hold, as it forks, the lock that its allocator is waiting for.
TEST_F(Host, ForkDoesNotWaitForTheUsersAllocator) {
  struct Waiting final : Allocator {
    void* allocate(std::size_t bytes) override {
      entered.set_value();
      released.get_future().wait();
      return ::operator new(bytes, std::align_val_t{alignment});
    }
    void deallocate(void* block, std::size_t /*bytes*/) noexcept override {
      ::operator delete(block, std::align_val_t{alignment});
    }
    std::promise<void> entered;
    std::promise<void> released;
  };
  const auto allocator = std::make_shared<Waiting>();
  const std::jthread caller{[&] {
    Context ctx{Device::cpu(), {.allocator = allocator}};
    std::vector<Float16> in(std::size_t{64} * 64);
    std::vector<Float16> out(in.size());
    matmul(ctx, ConstView{in, {64, 64}}, ConstView{in, {64, 64}}, View{out, {64, 64}});
  }};
  allocator->entered.get_future().wait();
  auto forked = std::async(std::launch::async, [] {
    const pid_t child = fork();
    if (child == 0) _exit(0);
    return waitpid(child, nullptr, 0) == child;
  });
  EXPECT_EQ(forked.wait_for(std::chrono::seconds{30}), std::future_status::ready);
  allocator->released.set_value();
  EXPECT_TRUE(forked.get());
}

}  // namespace
}  // namespace gemmet::test
