# Only Highway's headers are used. Its shared library calibrates a timer as it loads, which would cost every process 5 ms.
find_path(HIGHWAY_INCLUDE_DIR hwy/highway.h REQUIRED)
gradc_library(cpu gradc_compiler Threads::Threads)
target_include_directories(gradc_cpu SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT GRADC_SANITIZE)
  # Interleaves the independent vectors of a chain, whose latencies the core could not overlap unaided.
  set_source_files_properties(simd/chain.cpp PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
  set_source_files_properties(tiles/loops.cpp PROPERTIES COMPILE_OPTIONS "-fvect-cost-model=cheap;-fno-math-errno")
endif()
target_compile_options(gradc_cpu PRIVATE -fno-strict-aliasing)  # Integers and bools travel through vectors of floats.
