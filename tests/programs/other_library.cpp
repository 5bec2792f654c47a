// Stands for a host's own BLAS or oneDNN. It is built under their sonames, and ends the process if
// gemmet calls it.

#include <cstdlib>

#define GEMMET_TRAP(name) \
  extern "C" void name() { std::abort(); }

GEMMET_TRAP(cblas_sgemm)
GEMMET_TRAP(cblas_sgemv)
GEMMET_TRAP(cblas_ssyrk)
GEMMET_TRAP(cblas_strsm)
GEMMET_TRAP(openblas_get_config)
GEMMET_TRAP(scipy_cblas_sgemm)
GEMMET_TRAP(scipy_cblas_ssyrk)
GEMMET_TRAP(scipy_openblas_get_config)
// Those that OpenBLAS and oneDNN call in themselves.
GEMMET_TRAP(blas_memory_alloc)
GEMMET_TRAP(scipy_openblas_get_num_threads)
GEMMET_TRAP(scipy_goto_set_num_threads)
GEMMET_TRAP(dnnl_version)
GEMMET_TRAP(dnnl_engine_create)
GEMMET_TRAP(dnnl_memory_desc_init_by_tag)
GEMMET_TRAP(dnnl_primitive_desc_iterator_create)
