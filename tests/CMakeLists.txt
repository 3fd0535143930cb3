find_package(doctest REQUIRED)

add_library(doctest_main STATIC main.cpp)
target_link_libraries(doctest_main PUBLIC doctest::doctest)
# Tests do little work of their own, so they are built for a short compile.
target_compile_options(doctest_main PUBLIC -O0)
target_compile_definitions(doctest_main PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS GRADC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_include_directories(doctest_main PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})

# The doctest suite test_NAME from the sources in this folder, which links the further arguments.
function(gradc_suite name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(test_${name} ${sources})
  target_link_libraries(test_${name} PRIVATE doctest_main ${ARGN})
  add_test(NAME ${name} COMMAND test_${name})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt backends/*/CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
