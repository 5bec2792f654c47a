#include "backends/cpu/row_gemm/row_gemm.hpp"

#include "backends/cpu/common/work_stealing.hpp"
#include "backends/cpu/row_gemm/row_groups.hpp"
#include "backends/cpu/row_gemm/row_output.hpp"
#include "backends/cpu/row_gemm/tile_product.hpp"
#include "core/integers.hpp"

namespace gemmet::detail::cpu {
namespace {

constexpr std::int64_t most_tile_rows = 384;
constexpr TileSize loop_tile{8, tile_column_unit};

/// Roughly one thread's time for so many rows by so many matrices, which take a while to read.
double cycles_of(const RowGemm& gemm, double rows, double matrices) {
  return (rows + (4 * matrices)) * static_cast<double>(gemm.out.size(-1) + 16) *
         static_cast<double>(gemm.a.size(-1) + 16) * (gemm.gate ? 2 : 1) / 32;
}

std::int64_t workers_for(double cycles, std::int64_t most) {
  constexpr double least_cycles_per_thread = 6000;
  return static_cast<std::int64_t>(
      std::clamp(cycles / least_cycles_per_thread, 1.0, static_cast<double>(most)));
}

class TileRunner final : public RowGemmRunner {
 public:
  TileRunner(const RowGemm& gemm, const Microkernel* kernel, TileSize size, std::int64_t workers)
      : gemm_(gemm),
        size_(size),
        workers_(workers),
        has_kernel_(kernel != nullptr),
        product_(product_for(gemm.b, gemm.format, kernel)),
        gate_product_(gemm.gate ? product_for(gemm.gate, gemm.gate_format, kernel) : nullptr),
        output_(gemm),
        c_stride_(in_odd_lines(size.columns * bytes_of(accumulator_of(gemm.out.dtype)))),
        c_bytes_(size.rows * c_stride_),
        worker_bytes_(gemm.gate ? (2 * c_bytes_) + std::max(product_->scratch_bytes(),
                                                            gate_product_->scratch_bytes())
                                : c_bytes_ + product_->scratch_bytes()) {}

  std::size_t workspace_bytes() const override {
    return has_kernel_ ? static_cast<std::size_t>(workers_ * worker_bytes_) : 0;
  }

  void run(const RowGemmArguments& arguments) const override {
    const RowGroups groups{gemm_, arguments.extras};
    const EpilogueParams params{static_cast<const MatmulArguments&>(arguments)};
    clear_rows_from(groups.first_spare_row(), arguments.data.out);
    if (groups.used_rows() == 0) return;
    const double cycles = cycles_of(gemm_, static_cast<double>(groups.used_rows()),
                                    static_cast<double>(groups.count_slabs(size_.rows)));
    const std::int64_t workers = workers_for(cycles, workers_);
    const TileSize size = tile_for(groups, workers);
    const std::int64_t across = divide_up(gemm_.out.size(-1), size.columns);
    const std::int64_t count = groups.count_slabs(size.rows) * across;
    WorkStealing tasks{count, std::min(count, workers)};
    const auto work = [&](std::int64_t worker) {
      alignas(64) std::array<std::byte, 2 * loop_tile.rows*(loop_tile.columns + 8) * 8> stack;
      std::byte* const own =
          has_kernel_ ? arguments.workspace + (worker * worker_bytes_) : stack.data();
      RowGroups::Cursor cursor;
      tasks.work(worker, [&](std::int64_t task) {
        const std::int64_t column = task % across * size.columns;
        run_tile({arguments, params, groups}, groups.slab_at(task / across, size.rows, cursor),
                 column, std::min(size.columns, gemm_.out.size(-1) - column), own);
      });
    };
    parallel_chunks(std::min(count, workers), work, length_of(cycles));
  }

 private:
  struct Call {
    const RowGemmArguments& arguments;
    const EpilogueParams& params;
    const RowGroups& groups;
  };

  std::unique_ptr<const TileProduct> product_for(const Operand& matrices,
                                                 const PackedFormat& format,
                                                 const Microkernel* kernel) const {
    if (kernel == nullptr) return loop_product(gemm_, matrices, format);
    return format.bits != 0 ? code_product(gemm_, format, *kernel, size_)
                            : dense_product(gemm_, matrices, *kernel, size_);
  }

  void clear_rows_from(std::int64_t first, std::byte* out) const {
    const Operand& of_out = gemm_.out;
    if (!gemm_.ends || first == gemm_.rows[0]) return;
    const CopyRow copy = row_copier(of_out.dtype);
    alignas(double) static constexpr std::array<std::byte, sizeof(double)> zero{};
    parallel_for(gemm_.rows[0] - first, of_out.size(-1), [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = first + begin; row < first + end; ++row) {
        copy(zero.data(), 0, of_out.size(-1),
             out + (row * of_out.stride(-2) * bytes_of(of_out.dtype)), of_out.stride(-1));
      }
    });
  }

  /// It follows from this run's groups. Each worker gets several tiles, to even out their times.
  TileSize tile_for(const RowGroups& groups, std::int64_t workers) const {
    const std::int64_t n = gemm_.out.size(-1);
    const std::int64_t slabs = groups.count_slabs(size_.rows);
    std::int64_t across = divide_up(n, size_.columns);
    if (slabs * across < 4 * workers) across = round_up(across, workers);
    const std::int64_t columns = round_up(divide_up(n, across), tile_column_unit);
    // Slabs are cut only as a last resort, since each reads its matrix.
    const std::int64_t wanted = divide_up(workers, divide_up(n, columns));
    if (slabs >= wanted) return {size_.rows, columns};
    const std::int64_t rows = std::max<std::int64_t>(divide_up(groups.used_rows(), wanted), 24);
    return {std::min(size_.rows, rows), columns};
  }

  void run_tile(const Call& call, const Slab& slab, std::int64_t column, std::int64_t columns,
                std::byte* own) const {
    const auto& data = call.arguments.data;
    const auto& extras = call.arguments.extras;
    const Dims group = index_at(slab.group, gemm_.groups);
    const auto in_group = [&](const std::byte* first, const Operand& operand) {
      return operand ? first + (offset_of(group, operand.strides) * bytes_of(operand.dtype))
                     : nullptr;
    };
    std::array<const std::byte*, most_tile_rows> rows;
    const std::byte* const a = in_group(data.a, gemm_.a);
    Dims row = index_at(slab.row, gemm_.rows);
    for (std::int64_t at = 0; at < slab.rows; ++at, advance(row, gemm_.rows)) {
      const std::int64_t offset = gemm_.take ? call.groups.taken(row[0]) * gemm_.a.stride(-2)
                                             : offset_of(row, gemm_.a.strides, group.size());
      rows[at] = a + (offset * bytes_of(gemm_.a.dtype));
    }
    std::byte* const gate_sums = own + (gemm_.gate ? c_bytes_ : 0);
    const auto tile = [&](const std::byte* matrix, const std::byte* order, std::byte* sums) {
      return RowTile{{rows.data(), static_cast<std::size_t>(slab.rows)},
                     matrix,
                     reinterpret_cast<const std::int32_t*>(order),
                     column,
                     columns,
                     sums,
                     c_stride_,
                     gate_sums + c_bytes_};
    };
    product_->multiply(tile(in_group(data.b, gemm_.b), in_group(extras.order, gemm_.order), own));
    if (gemm_.gate) {
      gate_product_->multiply(tile(in_group(extras.gate, gemm_.gate),
                                   in_group(extras.gate_order, gemm_.gate_order), gate_sums));
    }
    row = index_at(slab.row, gemm_.rows);
    for (std::int64_t at = 0; at < slab.rows; ++at, advance(row, gemm_.rows)) {
      Dims index = joined(group, row);
      index.push_back(column);
      output_.store(call.params, extras.gate_bias, index, columns, own + (at * c_stride_),
                    gate_sums + (at * c_stride_));
    }
  }

  RowGemm gemm_;
  /// The most that a run may use.
  TileSize size_;
  std::int64_t workers_;
  bool has_kernel_;
  std::unique_ptr<const TileProduct> product_;
  std::unique_ptr<const TileProduct> gate_product_;
  RowOutput output_;
  /// A worker has the sums, the gate's if there is one, and the products' scratch memory.
  std::int64_t c_stride_;
  std::int64_t c_bytes_;
  std::int64_t worker_bytes_;
};

}  // namespace

std::vector<const Microkernel*> row_gemm_kernels(const RowGemm& gemm) {
  std::vector<const Microkernel*> kernels = microkernels_for(gemm.a.dtype);
  // No kernel for few rows sums as AMX does. Packed weights are bf16 only without their scales.
  std::erase_if(kernels, [&](const Microkernel* kernel) {
    return gemm.is_ordered && (kernel->needs == InstructionSet::amx ||
                               (gemm.format.bits != 0 && kernel->element == KernelElement::bf16));
  });
  return kernels;
}

std::unique_ptr<const RowGemmRunner> row_gemm_runner(const RowGemm& gemm, const Microkernel* kernel,
                                                     std::size_t workspace_limit) {
  const std::int64_t rows = std::max<std::int64_t>(count_of(gemm.rows), 1);
  const auto groups = static_cast<double>(count_of(gemm.groups));
  const double all_rows = static_cast<double>(rows) * (gemm.ends ? 1 : groups);
  std::int64_t workers =
      workers_for(cycles_of(gemm, all_rows, std::min(groups, all_rows)), thread_count());
  if (kernel == nullptr) return std::make_unique<TileRunner>(gemm, kernel, loop_tile, workers);
  TileSize size{std::min(rows, most_tile_rows), 0};
  // A few rows take long lines of an N-major matrix.
  size.columns = std::min<std::int64_t>(round_up(gemm.out.size(-1), tile_column_unit),
                                        size.rows <= 32 ? 2048 : 512);
  for (;;) {
    auto runner = std::make_unique<TileRunner>(gemm, kernel, size, workers);
    if (runner->workspace_bytes() <= workspace_limit) return runner;
    if (size.rows > 48) {
      size.rows /= 2;
    } else if (size.columns > tile_column_unit) {
      size.columns = round_up(size.columns / 2, tile_column_unit);
    } else if (size.rows > 4) {
      size.rows = 4;
    } else if (workers > 1) {
      workers /= 2;
    } else {
      return runner;
    }
  }
}

}  // namespace gemmet::detail::cpu
