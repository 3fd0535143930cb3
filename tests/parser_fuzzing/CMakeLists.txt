# Each NAME.cpp here is the libFuzzer target fuzz_NAME. scripts/fuzz-parsers builds and runs them.
option(GRADC_FUZZ "Build the libFuzzer targets, with Clang and GRADC_SANITIZE=address,undefined,fuzzer-no-link" OFF)
if(NOT GRADC_FUZZ)
  return()
endif()

# Its kernels read no file, and Clang takes over ten minutes to instrument them for fuzzing.
target_compile_options(gradc_cpu PRIVATE -fno-sanitize=all)

set(needs_expression gradc_reference)
set(needs_graph gradc_reference)
set(needs_onnx gradc_reference)
set(needs_steps gradc_runtime)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE gradc_load ${needs_${name}})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()

# The only external data that a fuzzed model can reach.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/model/weights.bin "0123456789abcdef0123456789abcdef")
target_compile_definitions(fuzz_onnx PRIVATE GRADC_MODEL_FOLDER="${CMAKE_CURRENT_BINARY_DIR}/model")
