// A GEMM sharded by rows across MPI ranks. Each has its own device, and all share a tuning store.
//
//     mpirun -n 2 example_mpi_matmul [STORE]

#include <mpi.h>

#include <gemmet/gemmet.hpp>
#include <iostream>
#include <vector>

namespace gm = gemmet;

namespace {

constexpr int m = 512;
constexpr int n = 96;
constexpr int k = 200;

struct Ranks {
  int own = 0;
  int count = 0;
  /// The rank within this node.
  int local = 0;
};

Ranks find_ranks() {
  Ranks ranks;
  MPI_Comm_rank(MPI_COMM_WORLD, &ranks.own);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks.count);
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &ranks.local);
  MPI_Comm_free(&machine);
  return ranks;
}

gm::Device device_for(int local_rank) {
  const std::vector<gm::Device> devices = gm::devices();
  const std::size_t gpus = devices.size() - 1;  // The last is the CPU.
  return gpus == 0 ? devices.back() : devices[local_rank % gpus];
}

/// Each rank's part of a matrix of m rows, in elements.
struct Shards {
  Shards(int ranks, int columns) {
    for (int rank = 0; rank < ranks; ++rank) {
      starts.push_back(m * rank / ranks * columns);
      sizes.push_back(m * (rank + 1) / ranks * columns - starts.back());
    }
  }
  std::vector<int> starts;
  std::vector<int> sizes;
};

/// Small integers, so that every sum is exact.
std::vector<float> pattern(int count, int period) {
  std::vector<float> values(count);
  for (int index = 0; index < count; ++index) {
    values[index] = static_cast<float>(index % period - 3);
  }
  return values;
}

std::vector<float> multiply(const Ranks& ranks, const std::vector<float>& rows_of_a,
                            const std::vector<float>& whole_b, const std::string& store) {
  const auto rows = std::ssize(rows_of_a) / k;
  gm::Context ctx{device_for(ranks.local), {.tuning = {.enabled = true, .store = store}}};
  const gm::Tensor a = ctx.upload(gm::ConstView{rows_of_a, {rows, k}});
  const gm::Tensor b = ctx.upload(gm::ConstView{whole_b, {k, n}});
  gm::Tensor c = ctx.empty(gm::DType::f32, {rows, n});
  for (const gm::Explanation& choice : gm::explain(ctx, [&] { gm::matmul(ctx, a, b, c); })) {
    std::cout << "rank " << ranks.own << " on " << to_string(ctx.device()) << ": " << choice.plan
              << ", source " << to_string(choice.source) << std::endl;
  }
  std::vector<float> rows_of_c(rows * n);
  ctx.download(c, gm::View{rows_of_c, c.shape()});
  return rows_of_c;
}

bool is_product(const std::vector<float>& a, const std::vector<float>& b,
                const std::vector<float>& c) {
  for (int index = 0; index < m * n; ++index) {
    float sum = 0;
    for (int term = 0; term < k; ++term) sum += a[index / n * k + term] * b[term * n + index % n];
    if (c[index] != sum) return false;
  }
  return true;
}

bool run(const std::string& store) {
  const Ranks ranks = find_ranks();
  const bool is_root = ranks.own == 0;
  const Shards of_a{ranks.count, k};
  const Shards of_c{ranks.count, n};

  const std::vector<float> a = pattern(is_root ? m * k : 0, 7);
  std::vector<float> b = is_root ? pattern(k * n, 11) : std::vector<float>(std::size_t{k} * n);
  std::vector<float> own_a(of_a.sizes[ranks.own]);
  MPI_Scatterv(a.data(), of_a.sizes.data(), of_a.starts.data(), MPI_FLOAT, own_a.data(),
               of_a.sizes[ranks.own], MPI_FLOAT, 0, MPI_COMM_WORLD);
  MPI_Bcast(b.data(), k * n, MPI_FLOAT, 0, MPI_COMM_WORLD);

  // Ranks may all write to the store at once. But if the root goes first, it autotunes undisturbed,
  // and the others find its choice there.
  if (!is_root) MPI_Barrier(MPI_COMM_WORLD);
  const std::vector<float> own_c = multiply(ranks, own_a, b, store);
  if (is_root) MPI_Barrier(MPI_COMM_WORLD);

  std::vector<float> c(is_root ? m * n : 0);
  MPI_Gatherv(own_c.data(), of_c.sizes[ranks.own], MPI_FLOAT, c.data(), of_c.sizes.data(),
              of_c.starts.data(), MPI_FLOAT, 0, MPI_COMM_WORLD);
  if (!is_root) return true;
  const bool is_right = is_product(a, b, c);
  std::cout << "The joined product is " << (is_right ? "right" : "wrong") << ".\n";
  return is_right;
}

}  // namespace

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  const bool is_right = run(argc > 1 ? argv[1] : "plans.gemmet");
  MPI_Finalize();
  return is_right ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return MPI_Abort(MPI_COMM_WORLD, 1);  // Or the other ranks would wait for ever.
}
