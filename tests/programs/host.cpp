// A host of the shared library on the CPU: `host SCENE [ARGUMENT]`. It prints a hash of results
// that every scene must agree on, and fails if any thread or child got others.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <gemmet/gemmet.hpp>
#include <iostream>
#include <random>
#include <thread>
#include <vector>

namespace gm = gemmet;

namespace {

const std::vector<float> values = [] {
  std::vector<float> all(1 << 17);
  std::minstd_rand generator{1};
  for (float& value : all) value = std::uniform_real_distribution<float>{-0.1F, 0.1F}(generator);
  return all;
}();

/// Calls that are large enough for threads, and whose sums are long enough to be cut into panels.
std::size_t compute(gm::Context& ctx) {
  const gm::ConstView a{values, {101, 701}};
  const gm::ConstView square{values, {101, 101}};
  std::string bits;
  const auto add = [&](const gm::Dims& shape, const auto& call) {
    std::vector<float> out(values.begin(),
                           values.begin() + gm::Layout{gm::DType::f32, shape}.element_count());
    call(gm::View{out, shape});
    bits.append(reinterpret_cast<const char*>(out.data()), out.size() * sizeof(float));
  };
  add({101, 101}, [&](const gm::View& out) { gm::matmul(ctx, a, a.t(), out); });
  add({101, 1}, [&](const gm::View& out) { gm::matmul(ctx, a, a.slice(0, 0, 1).t(), out); });
  add({101, 101}, [&](const gm::View& out) { gm::blas::syrk(ctx, a, out); });
  add({101, 70},
      [&](const gm::View& out) { gm::blas::trsm(ctx, square, out, {.unit_diagonal = true}); });
  add({1, 16, 12, 12}, [&](const gm::View& out) {
    gm::conv(ctx, gm::ConstView{values, {1, 64, 14, 14}}, gm::ConstView{values, {16, 64, 3, 3}},
             out);
  });
  // The tests' tuning store gives these two to oneDNN.
  add({37, 101}, [&](const gm::View& out) { gm::matmul(ctx, a.slice(0, 0, 37), a.t(), out); });
  add({1, 37, 12, 12}, [&](const gm::View& out) {
    gm::conv(ctx, gm::ConstView{values, {1, 64, 14, 14}}, gm::ConstView{values, {37, 64, 3, 3}},
             out);
  });
  return std::hash<std::string>{}(bits);
}

std::size_t compute() { return compute(gm::default_context(gm::Device::cpu())); }

bool crowd_agrees(int callers) {
  const std::size_t alone = compute();
  std::atomic<bool> agrees = true;
  {
    std::barrier start{callers};
    std::vector<std::jthread> threads;
    threads.reserve(callers);
    for (int caller = 0; caller < callers; ++caller) {
      threads.emplace_back([&] {
        start.arrive_and_wait();
        if (compute() != alone) agrees = false;
      });
    }
  }
  return agrees;
}

/// The first forks meet the threads as they load oneDNN, and later ones as they plan and compute.
bool children_agree(int children) {
  const auto keep_busy = [](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      gm::Context ctx{gm::Device::cpu()};
      compute(ctx);
      ctx.clear_plan_cache();
    }
  };
  const std::array threads{std::jthread{keep_busy}, std::jthread{keep_busy}};
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return false;
  for (int turn = 0; turn < children; ++turn) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(30);
      const std::size_t hash = compute();
      _exit(write(ends[1], &hash, sizeof hash) == sizeof hash ? 0 : 1);
    }
    int status = -1;
    std::size_t hash = 0;
    if (waitpid(child, &status, 0) != child || status != 0 ||
        read(ends[0], &hash, sizeof hash) != sizeof hash || hash != compute()) {
      return false;
    }
  }
  return true;
}

/// Calls a function of a library that was preloaded.
bool set_threads_by(const char* setter) {
  auto* const set = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, setter));
  if (set != nullptr) set(1);
  return set != nullptr;
}

bool play(std::string_view scene, const char* argument) {
  if (scene == "crowd") return crowd_agrees(std::stoi(argument));
  if (scene == "fork") return children_agree(std::stoi(argument));
  if (scene == "set") return set_threads_by(argument);
  if (scene == "load") return dlopen(argument, RTLD_NOW | RTLD_GLOBAL) != nullptr;
  return scene == "alone";
}

}  // namespace

int main(int argc, char** argv) try {
  alarm(120);  // A deadlock fails the test.
  if (argc < 2 || !play(argv[1], argc > 2 ? argv[2] : "")) return 1;
  std::cout << compute() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
