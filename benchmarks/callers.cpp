// What the same work costs when many threads share it: `bench_callers [SIZE [CALLS]]`.
// The work is f32 GEMMs of SIZE cubed (700), and then convolutions of about as many operations.

#include <fmt/core.h>

#include <atomic>
#include <barrier>
#include <chrono>
#include <ctime>
#include <gemmet/gemmet.hpp>
#include <string>
#include <thread>
#include <vector>

namespace gm = gemmet;

namespace {

/// Prints the time of `calls` of `operation(ctx, out)`. Each caller has made one beforehand.
template <class Operation>
void measure(const char* name, int callers, int calls, const gm::Layout& layout,
             const Operation& operation) {
  std::barrier together{callers + 1};
  std::atomic<int> left = calls;
  std::vector<std::jthread> threads;
  threads.reserve(callers);
  for (int caller = 0; caller < callers; ++caller) {
    threads.emplace_back([&] {
      gm::Context ctx{gm::Device::cpu()};
      gm::Tensor out = ctx.empty(layout);
      operation(ctx, out);
      together.arrive_and_wait();
      together.arrive_and_wait();
      while (left-- > 0) operation(ctx, out);
      together.arrive_and_wait();
    });
  }
  together.arrive_and_wait();
  const auto start = std::chrono::steady_clock::now();
  const std::clock_t start_of_processor = std::clock();
  together.arrive_and_wait();
  together.arrive_and_wait();
  const std::chrono::duration<double> wall = std::chrono::steady_clock::now() - start;
  fmt::print("{:6} {:3} callers: {:6.2f} s, and {:6.2f} s of processor time\n", name, callers,
             wall.count(), static_cast<double>(std::clock() - start_of_processor) / CLOCKS_PER_SEC);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::int64_t size = argc > 1 ? std::stoi(argv[1]) : 700;
  const int calls = argc > 2 ? std::stoi(argv[2]) : 600;
  constexpr auto weights = std::int64_t{9} * 64 * 64;
  const std::int64_t width = std::max<std::int64_t>(size * size / weights, 3);
  const std::vector<float> values((size * std::max(size, 64 * width)) + weights, 1);
  const gm::ConstView a{values, {size, size}};
  const gm::ConstView x = gm::ConstView{values, {1, size, width, 64}}.permute({0, 3, 1, 2});
  const gm::ConstView w{values, {64, 64, 3, 3}};
  for (const int callers : {1, 2, 16, 300}) {
    measure("matmul", callers, calls, a.layout(),
            [&](gm::Context& ctx, gm::Tensor& out) { gm::matmul(ctx, a, a, out); });
  }
  for (const int callers : {1, 2, 16, 300}) {
    measure("conv", callers, calls, x.layout(),
            [&](gm::Context& ctx, gm::Tensor& out) { gm::conv(ctx, x, w, out, {.padding = 1}); });
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
