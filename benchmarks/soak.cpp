// Many threads make many calls over more shapes than the plan cache holds. Memory must level off.
//     bench_soak [DEVICE [CALLS]]

#include <fmt/core.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <chrono>
#include <fstream>
#include <gemmet/gemmet.hpp>
#include <iostream>
#include <random>
#include <thread>

#ifdef GEMMET_HAS_CUDA
#include <gemmet/vendor/cuda.hpp>
#endif

namespace {

using namespace gemmet;

constexpr int thread_count = 8;
constexpr int shape_count = 5000;
constexpr int rounds = 10;
constexpr std::int64_t most_elements = 1 << 18;

double resident_megabytes() {
  double pages = 0;
  std::ifstream{"/proc/self/statm"} >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / 1e6;
}

/// It counts other processes' memory too.
double free_device_megabytes([[maybe_unused]] Device device) {
#ifdef GEMMET_HAS_CUDA
  if (device.kind() == DeviceKind::cuda) {
    const vendor::cuda::DeviceScope scope{device.index()};
    return static_cast<double>(vendor::cuda::free_bytes()) / 1e6;
  }
#endif
  return 0;
}

class Worker {
 public:
  explicit Worker(Device device) : ctx_(device) { fill(ctx_, 1, ones_); }

  /// Throws if it checks the call's last output, and finds it wrong.
  void call(int shape, bool checks) {
    const auto [out, expected] = enqueue(shape);
    if (!checks) return;
    const std::int64_t count = out.layout().element_count();
    std::array<Float16, 1> last{};
    ctx_.download(out_.slice(0, count - 1, count), View{last});
    if (std::abs(last[0] - expected) > 1e-3 * expected) {
      throw std::runtime_error(fmt::format("shape {} gave {}", shape, float{last[0]}));
    }
  }

  void finish() { ctx_.synchronize(); }

 private:
  static View dense(Tensor& storage, const Dims& shape) {
    return storage.slice(0, 0, Layout{DType::f16, shape}.element_count()).reshape(shape);
  }

  /// Each value of `shape` is a distinct problem. Returns out, and its elements' expected value.
  std::pair<View, double> enqueue(int shape) {
    const int family = shape % 25;
    const int size = 8 + (shape / 25);
    const int other = 4 * (family + 1);
    if (shape % 100 == 0) {
      const View out = dense(out_, {1, 16, 6, size});
      conv(ctx_, dense(ones_, {1, 16, 8, size + 2}), dense(ones_, {16, 16, 3, 3}), out);
      return {out, 144};
    }
    const View out = dense(out_, {other, size});
    if (family < 4) {
      softmax(ctx_, dense(ones_, {other, size}), out);
      return {out, 1.0 / size};
    }
    if (family < 7) {
      avg_pool(ctx_, dense(ones_, {1, other, 2 * size}), 2, out.reshape({1, other, size}));
      return {out, 1};
    }
    const int k = 8 * family;
    matmul(ctx_, dense(ones_, {other, k}), dense(ones_, {size, k}).t(), out,
           {.bias = dense(ones_, {size}), .activation = Activation::relu()});
    return {out, k + 1};
  }

  Context ctx_;
  Tensor ones_ = ctx_.empty(DType::f16, {most_elements});
  Tensor out_ = ctx_.empty(DType::f16, {most_elements});
};

int soak(Device device, long calls) {
  const auto start = std::chrono::steady_clock::now();
  const long calls_a_turn = calls / rounds / thread_count;
  Context watcher{device};
  fmt::print("{:>9} {:>8} {:>6} {:>9} {:>15}\n", "calls", "seconds", "plans", "host MB",
             "device MB free");
  long done = 0;
  const auto report = [&]() noexcept {
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    fmt::print("{:>9} {:>8.1f} {:>6} {:>9.1f} {:>15.1f}\n", done += calls_a_turn * thread_count,
               time.count(), watcher.cached_plan_count(), resident_megabytes(),
               free_device_megabytes(device));
    static_cast<void>(std::fflush(stdout));
  };
  std::barrier turn{thread_count, report};
  std::atomic<bool> has_failed = false;
  const auto work = [&](unsigned seed) {
    try {
      Worker worker{device};
      std::mt19937 generator{seed};
      for (int round = 0; round < rounds; ++round) {
        for (long call = 0; call < calls_a_turn; ++call) {
          worker.call(static_cast<int>(generator() % shape_count), call % 32 == 0);
        }
        worker.finish();
        turn.arrive_and_wait();
      }
    } catch (const std::exception& error) {
      std::cerr << error.what() << '\n';
      has_failed = true;
      turn.arrive_and_drop();
    }
  };
  std::vector<std::jthread> threads(thread_count);
  for (unsigned seed = 0; seed < threads.size(); ++seed) threads[seed] = std::jthread{work, seed};
  threads.clear();
  return has_failed ? 1 : 0;
}

}  // namespace

int main(int argc, char** argv) try {
  return soak(argc > 1 ? Device::parse(argv[1]) : devices().front(),
              argc > 2 ? std::stol(argv[2]) : 1'000'000);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
