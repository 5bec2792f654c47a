// Times opening a store of 100,000 entries, and adding one to it.
//
//     bench_store NEW_FILE

#include "tune/store.hpp"

#include <fmt/core.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "bench/rig.hpp"

namespace {

using namespace gemmet::detail;

constexpr int entries = 100'000;

StoreKey key_of(int rows) {
  return {
      "NVIDIA H100 80GB HBM3, 132 SMs", "cublaslt 13.1.0",
      fmt::format(
          "matmul a=f16:{0}x768:768,1:16 b=f16:768x3072:1,768:16 out=f16:{0}x3072:3072,1:16 "
          "alpha=host "
          "beta=none activation=identity:0 precision=strict deterministic=1 workspace=1073741824",
          rows)};
}

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2 || std::filesystem::exists(argv[1])) {
    std::cerr << "usage: bench_store NEW_FILE\n";
    return 2;
  }
  const std::string path = argv[1];
  const StoredChoice choice{"cublaslt:66.24.35.1.0.0.3.0.2", 1e-5, 2e-5};
  Warnings warnings;
  Store{path, false}.add(key_of(0), choice, warnings);
  {
    std::ofstream file{path, std::ios::app};
    for (int rows = 1; rows < entries; ++rows) {
      const StoreKey key = key_of(rows);
      file << fmt::format("{}\t{}\t{}\t{}\t10.00\t20.00\n", key.device, key.libraries, key.problem,
                          choice.choice);
    }
  }
  std::vector<double> opening;
  std::vector<double> adding;
  bool is_fine = true;
  for (int round = 0; round < 9; ++round) {
    Store store{path, false};
    opening.push_back(seconds_for([&] { store.refresh(warnings); }));
    adding.push_back(seconds_for(
        [&] { is_fine &= store.add(key_of(entries + round), choice, warnings).is_in_file; }));
    is_fine &= store.find(key_of(entries - 1)).has_value();
  }
  fmt::print("{} entries, {} MB: opening {:.1f} ms, adding one {:.1f} ms\n", entries,
             std::filesystem::file_size(path) / 1000000, gemmet::tools::median_of(opening) * 1e3,
             gemmet::tools::median_of(adding) * 1e3);
  std::filesystem::remove(path);
  return is_fine && warnings.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
