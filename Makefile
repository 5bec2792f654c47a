# A thin front for CMakePresets.json. PRESET=cpu-only leaves CUDA out.
PRESET ?= release
BUILD := $(if $(filter release,$(PRESET)),build,build-$(PRESET))

.PHONY: all run test test-rocm sanitizer-packages sanitized-builds sanitize lint clean

all:
	@scripts/install-packages.sh
	@scripts/python-env.sh $(BUILD)
	cmake --preset $(PRESET) $(CMAKE_FLAGS)
	cmake --build --preset $(PRESET)

# A folder that already has the tests keeps its settings, so that none of it is compiled again.
run:
	@scripts/install-packages.sh --no-tests
	@scripts/python-env.sh $(BUILD) scipy-openblas32
	@grep -qs gemmet_tests $(BUILD)/build.ninja || \
	  cmake --preset $(PRESET) -DGEMMET_THIS_MACHINE=ON $(CMAKE_FLAGS)
	cmake --build --preset $(PRESET) --target gemmet gemmet_command
	$(BUILD)/bin/gemmet bench

test: all
	ctest --preset $(PRESET)

# On an AMD card. It fails if there is none.
test-rocm: all
	GEMMET_TEST_NEEDS=rocm $(BUILD)/bin/gemmet_tests --gtest_filter='*/rocm:Rocm*'

sanitizer-packages:
	@scripts/install-packages.sh
	@scripts/install-packages.sh clang-22 libclang-rt-22-dev libomp-22-dev llvm-22

sanitized-builds: sanitizer-packages
	cmake --preset asan && cmake --build --preset asan
	cmake --preset tsan && cmake --build --preset tsan

sanitize: sanitized-builds
	ctest --preset asan
	ctest --preset tsan

lint: all
	scripts/lint.sh $(BUILD)

clean:
	rm -rf $(BUILD)
