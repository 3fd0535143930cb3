# Only Highway's headers are used. Its shared library calibrates a timer as it loads, which would cost every process 5 ms.
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
gradc_library(cpu gradc_compiler Threads::Threads)
target_include_directories(gradc_cpu SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})
target_compile_definitions(gradc_cpu PRIVATE HWY_IS_DEBUG_BUILD=0)  # Its assertions would need that library.
# Integers and bools travel through vectors of floats, and nothing reads errno.
target_compile_options(gradc_cpu PRIVATE -fno-strict-aliasing -fno-math-errno)
set_source_files_properties(tiles/loops.cpp kernels/scatter.cpp kernels/elimination.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)  # Links no OpenMP library.
# Highway compiles each of these again for every instruction set, by having it include itself.
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp)
set_source_files_properties(${simd_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
