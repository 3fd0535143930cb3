# Each NAME.cpp here is the libFuzzer target fuzz_NAME. scripts/fuzz-parsers builds and runs them.
option(GRADC_FUZZ "Build the libFuzzer targets, with Clang and GRADC_SANITIZE=address,undefined,fuzzer-no-link" OFF)
if(NOT GRADC_FUZZ)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(fuzz_${name} ${source})
  target_link_libraries(fuzz_${name} PRIVATE $<IF:$<STREQUAL:${name},steps>,gradc_runtime,gradc_formats>)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
endforeach()
